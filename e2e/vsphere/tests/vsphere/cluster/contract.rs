//! Owners, pauses, the order of a deletion, and the process's flags.

use anyhow::Result;
use keelson_e2e_vsphere::{Scenario, VSPHERE_MACHINE, VSPHERE_VM, scenario};
use keelson_harness::Kind;
use keelson_harness::capi::{CLUSTER_NAME_LABEL, is_provisioned};
use keelson_harness::witness::{stop, until_passes};
use serde_json::json;

use super::{PAUSED, annotated, delete, resyncing, until_false, without_annotation};

#[tokio::test]
async fn a_cluster_that_is_unowned_filtered_out_or_managed_elsewhere_gets_no_write() -> Result<()> {
    let resyncing = resyncing();
    resyncing
        .run(async |vsphere| {
            let no_owner = json!({"metadata": {"ownerReferences": []}});
            let unowned = vsphere.cluster("unowned").infra(no_owner).create().await?;
            let managed = vsphere.cluster("managed").infra(annotated("cluster.x-k8s.io/managed-by"));
            let other = vsphere.cluster("other").label("cluster.x-k8s.io/watch-filter", "another");
            let (managed, other) = (managed.create().await?, other.create().await?);

            until_passes(vsphere, &[&unowned.infra, &managed.infra, &other.infra], 2).await?;

            assert_eq!(vsphere.controller.api_writes()?, []);
            assert_eq!(vsphere.vcenter.calls().len(), 0);
            let owner = unowned.core.get().await?.as_owner();
            unowned.infra.patch(json!({"metadata": {"ownerReferences": [owner]}})).await?;
            unowned.until_provisioned().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_pause_holds_back_provisioning_and_deletion() -> Result<()> {
    scenario(async |vsphere| {
        let draft = vsphere.cluster("alpha").spec(json!({"controlPlaneEndpoint": null}));
        let cluster = draft.core(json!({"spec": {"paused": true}})).create().await?;
        let secret = vsphere.api.object(Kind::SECRET, "alpha");

        assert!(!is_provisioned(&cluster.infra.until_true("Paused").await?));
        assert_eq!((secret.get().await?.finalizers().len(), vsphere.vcenter.calls().len()), (0, 0));
        cluster.set_paused(false).await?;
        let ready = cluster.infra.until_true("Ready").await?;
        assert!(is_provisioned(&ready) && ready["spec"]["controlPlaneEndpoint"].is_null(), "{ready:?}");

        cluster.infra.patch(annotated(PAUSED)).await?;
        cluster.infra.delete().await?;
        let seen = cluster.infra.get().await?["metadata"]["generation"].as_i64();
        cluster.infra.until("is held", |it| it.condition("Paused").observed_generation == seen).await?;
        assert!(!secret.get().await?.is_deleting());
        cluster.infra.patch(without_annotation(PAUSED)).await?;
        cluster.infra.until_gone().await?;
        secret.until_gone().await
    })
    .await
}

#[tokio::test]
async fn a_deletion_waits_for_machines_and_vms_even_with_the_cluster_gone() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        // Without the watch filter's label, nothing reconciles these.
        let member = async |kind: Kind<'_>, name: &str, cluster: &str| {
            let spec = json!({"template": "t", "network": {"devices": [{"networkName": "n"}]}});
            let metadata = json!({"name": name, "labels": {CLUSTER_NAME_LABEL: cluster}});
            let manifest =
                json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec});
            vsphere.api.create(manifest).await
        };
        let machine = member(VSPHERE_MACHINE, "ours", "alpha").await?;
        let vm = member(VSPHERE_VM, "ours", "alpha").await?;
        member(VSPHERE_MACHINE, "theirs", "beta").await?;

        delete(&cluster.core).await?;
        cluster.infra.delete().await?;

        let waiting = until_false(&cluster.infra, "Ready", "VSphereMachines").await?;
        assert_eq!(waiting.condition("VCenterAvailable").reason, "Deleting");
        machine.delete().await?;
        until_false(&cluster.infra, "Ready", "VSphereVMs").await?;
        let secret = vsphere.api.object(Kind::SECRET, "alpha");
        assert!(!secret.get().await?.is_deleting());
        vm.delete().await?;
        cluster.infra.until_gone().await?;
        secret.until_gone().await
    })
    .await
}

#[tokio::test]
async fn the_flags_of_the_go_controllers_deployment_start_it() -> Result<()> {
    let gates = "MultiNetworks=false,NodeAntiAffinity=false,AllAlpha=true,NamespaceScopedZones=false,\
        NodeAutoPlacement=false,PriorityQueue=false,ReconcilerRateLimiting=false";
    let flags = [
        ("--leader-elect", "true"),
        ("--insecure-diagnostics", "false"),
        ("--v", "4"),
        ("--feature-gates", gates),
        ("--enable-keep-alive", "true"),
        ("--keep-alive-duration", "5m0s"),
        ("--clustercache-concurrency", "100"),
        ("--clustercache-client-qps", "20"),
        ("--pod-name", "capv-controller-manager"),
        ("--network-provider", ""),
        ("--vm-operator-api-version", "v1alpha5"),
        ("--servicediscovery-concurrency", "10"),
        ("--vspherecluster_concurrency", "10"),
        ("--vsphereclusteridentity-concurrency", "10"),
        ("--vspheredeploymentzone-concurrency", "10"),
    ];
    let stock = flags
        .iter()
        .fold(Scenario::default().stopped(), |scenario, (flag, value)| scenario.flag(flag, value));
    stock
        .run(async |vsphere| {
            let cluster = vsphere.cluster("alpha").create().await?;
            let template = vsphere.machine_template("nodes", json!({})).await?;
            vsphere.machine_deployment(&cluster, "workers", &template).await?;

            vsphere.controller.start().await?;
            cluster.until_provisioned().await?;
            stop(vsphere).await?;

            assert!(vsphere.controller.api_calls()?.iter().any(|call| call.resource == "leases"));
            // NodeAntiAffinity stays off, although AllAlpha is on.
            assert_eq!(vsphere.vcenter.modules().await?.len(), 0);
            Ok(())
        })
        .await
}
