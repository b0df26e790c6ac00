//! What older releases, of the Go provider and of this one, have left on objects that are stored as v1beta2.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_e2e_vsphere::vcsim::NETWORK;
use keelson_e2e_vsphere::{VSPHERE_CLUSTER_TEMPLATE, VSPHERE_MACHINE, scenario};
use keelson_harness::capi::CLUSTER_NAME_LABEL;
use keelson_harness::witness::{nudge, stop};
use keelson_harness::{Handle, Kind, Object, merge};
use serde_json::{Value, json};

use super::bare_machine;
use crate::machine::{devices, in_zone, running, until_not_ready, worker};

const V1ALPHA3: &str = "infrastructure.cluster.x-k8s.io/v1alpha3";

fn manifest(kind: Kind, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, "spec": spec})
}

/// An owner reference as the Go provider v0.7 wrote it.
async fn v0_7_reference(owner: &Handle) -> Result<Value> {
    let mut reference = owner.get().await?.as_owner();
    reference["apiVersion"] = V1ALPHA3.into();
    Ok(reference)
}

#[tokio::test]
async fn secrets_with_the_finalizer_of_v0_7_can_be_deleted_after_their_owners() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let identity = vsphere.identity("shared", json!({})).await?;
        identity.until_true("Available").await?;
        stop(vsphere).await?;
        let [own, shared] = ["alpha", "shared"].map(|name| vsphere.api.object(Kind::SECRET, name));
        for (secret, owner) in [(&own, &cluster.infra), (&shared, &identity)] {
            let metadata = json!({
                "finalizers": ["identity/infrastructure.cluster.x-k8s.io"],
                "ownerReferences": [v0_7_reference(owner).await?],
            });
            secret.patch(json!({"metadata": metadata})).await?;
        }
        vsphere.controller.start().await?;

        cluster.delete().await?;
        identity.delete().await?;

        own.until_gone().await?;
        identity.until_gone().await?;
        assert_eq!(shared.get().await?.finalizers(), [""; 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_machine_that_only_its_vsphere_cluster_owns_is_deleted_with_that_cluster() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let metadata = json!({
            "labels": {CLUSTER_NAME_LABEL: "alpha"},
            "finalizers": ["vspheremachine.infrastructure.cluster.x-k8s.io"],
            "ownerReferences": [v0_7_reference(&cluster.infra).await?],
        });
        let mut abandoned = vsphere.labelled(manifest(VSPHERE_MACHINE, "abandoned", &bare_machine()));
        merge(&mut abandoned["metadata"], metadata);
        let abandoned = vsphere.api.create(abandoned).await?;

        cluster.infra.delete().await?;

        cluster.infra.until_gone().await?;
        assert_eq!(abandoned.find().await?, None);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_vm_of_v0_7_keeps_its_metadata_and_can_be_deleted_even_if_a_load_balancer_owns_it() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let device = json!({"networkName": NETWORK, "ipAddrs": ["192.0.2.7/24"]});
        let machine = worker(vsphere, &cluster, "worker", devices(&[device])).await?;
        let (vm, object) = (running(vsphere, &machine).await?, vsphere.vsphere_vm(&machine));
        let mut older = vm.metadata()?;
        let unwritten = json!({"dhcp4": null, "dhcp6": null, "accept-ra": null});
        merge(&mut older["network"]["ethernets"]["id0"], unwritten);
        let encoded = BASE64_STANDARD.encode(older.to_string());
        vsphere.vcenter.set_extra_config(&vm.id, "guestinfo.metadata", &encoded).await?;

        object
            .patch(json!({"metadata": {"ownerReferences": [v0_7_reference(&machine.infra).await?]}}))
            .await?;

        let owners = json!([machine.infra.get().await?.as_owner()]);
        let has_current_owner = |it: &Object| it["metadata"]["ownerReferences"] == owners;
        object.until("names its owner's current version", has_current_owner).await?;
        nudge(vsphere, &[&object]).await?;
        assert_eq!(vsphere.vm_of(&machine).await?.metadata()?, older);

        // The VM of an HAProxyLoadBalancer has no machine, and no controller is left for its owner.
        stop(vsphere).await?;
        let owner =
            json!({"apiVersion": V1ALPHA3, "kind": "HAProxyLoadBalancer", "name": "alpha", "uid": "1"});
        object.patch(json!({"metadata": {"annotations": null, "ownerReferences": [owner]}})).await?;
        machine.infra.force_out().await?;
        vsphere.controller.start().await?;
        object.delete().await?;
        object.until_gone().await?;
        assert_eq!(vsphere.vcenter.vms().await?.len(), 0);
        Ok(())
    })
    .await
}

/// The specs are what the last release stored for the templates of the Go provider's v1.15 ClusterClass.
#[tokio::test]
async fn templates_that_leave_the_server_to_a_patch_or_the_network_to_a_zone_are_usable() -> Result<()> {
    scenario(async |vsphere| {
        let empty = json!({"template": {"spec": {}}});
        vsphere.api.create(manifest(VSPHERE_CLUSTER_TEMPLATE, "class", &empty)).await?;
        let unnamed = devices(&[json!({"networkName": "", "dhcp4": true})]);
        let template = vsphere.machine_template("nodes", unnamed).await?.get().await?;
        let cluster = vsphere.ready_cluster("alpha").await?;
        vsphere.failure_domain("east", json!({"topology": {"networks": [NETWORK]}})).await?;
        vsphere.zone("east", json!({})).await?;

        let cloned =
            |name| vsphere.machine(&cluster, name).spec(template["spec"]["template"]["spec"].clone());
        let zoned = cloned("zoned").core(in_zone(vsphere, "east")).create().await?;
        let unzoned = cloned("unzoned").create().await?;

        assert_eq!(running(vsphere, &zoned).await?.nics()[0].text("backing/deviceName"), NETWORK);
        until_not_ready(&unzoned.infra, "has no networkName").await.map(drop)
    })
    .await
}
