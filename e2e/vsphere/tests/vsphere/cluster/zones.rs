//! Deployment zones: their checks, and how clusters offer them as failure domains.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{
    COMPUTE_CLUSTER, Calls, DATASTORE, Method, NETWORK, Outcome, PASSWORD, PORT_GROUP, STANDALONE_POOL,
    USERNAME,
};
use keelson_e2e_vsphere::{Scenario, VSPHERE_DEPLOYMENT_ZONE, Vsphere, scenario};
use keelson_harness::backup::Backup;
use keelson_harness::capi::{Cluster, ClusterDraft, is_provisioned};
use keelson_harness::witness::{ensure_only_read, new_token, stop, until_passes};
use keelson_harness::{Handle, Kind, Object};
use serde_json::{Value, json};

use super::{PAUSED, SECRET_FINALIZER, annotated, delete, resyncing, until_false, without_annotation};
use crate::machine::in_zone;

const DOMAINS_READY: &str = "FailureDomainsReady";
const PLACEMENT: &str = "PlacementConstraintReady";
const VALIDATED: &str = "FailureDomainValidated";

fn cluster_with_zones(vsphere: &Vsphere) -> ClusterDraft {
    vsphere.cluster("alpha").spec(json!({"failureDomainSelector": vsphere.zone_selector()}))
}

async fn zone_with_domain(vsphere: &Vsphere, name: &str, zone: Value, domain: Value) -> Result<Handle> {
    vsphere.failure_domain(name, domain).await?;
    vsphere.zone(name, zone).await
}

fn published(infra: &Object) -> Vec<&str> {
    infra.items("/status/failureDomains").filter_map(|domain| domain["name"].as_str()).collect()
}

async fn until_published(cluster: &Cluster, zones: &[&Handle]) -> Result<Object> {
    let names: Vec<_> = zones.iter().map(|zone| zone.name()).collect();
    let is_converged = |infra: &Object| published(infra) == names && infra.is("Ready");
    cluster.infra.until(&format!("offers {names:?}"), is_converged).await
}

#[tokio::test]
async fn a_cluster_offers_the_ready_zones_that_it_selects_on_its_server() -> Result<()> {
    scenario(async |vsphere| {
        let east = zone_with_domain(vsphere, "east", json!({}), json!({})).await?;
        let west = zone_with_domain(vsphere, "west", json!({"controlPlane": false}), json!({})).await?;
        let spelled = format!("https://{}", vsphere.vcenter.server());
        vsphere.zone("respelled", json!({"server": spelled})).await?;
        // With no cluster and no file, the zone has no credentials.
        assert_eq!(
            until_false(&east, "VCenterAvailable", "credentials file").await?["status"]["ready"],
            false
        );
        until_false(&west, "VCenterAvailable", "credentials file").await?;

        let cluster = cluster_with_zones(vsphere).create().await?;

        let first = cluster.infra.until("is provisioned", is_provisioned).await?;
        let domain = |zone: &Handle, takes: bool| json!({"name": zone.name(), "controlPlane": takes});
        assert_eq!(first["status"]["failureDomains"], json!([domain(&east, true), domain(&west, false)]));
        assert!(first.is(DOMAINS_READY), "{first:?}");

        let nowhere = json!({"spec": {"placementConstraint": {"folder": "nowhere"}}});
        west.patch(nowhere.clone()).await?;
        assert_eq!(published(&until_false(&cluster.infra, DOMAINS_READY, west.name()).await?), [east.name()]);
        east.patch(nowhere).await?;
        let none = until_false(&cluster.infra, DOMAINS_READY, east.name()).await?;
        assert_eq!((published(&none), is_provisioned(&none)), (vec![], true));

        let select =
            async |selector| cluster.infra.patch(json!({"spec": {"failureDomainSelector": selector}})).await;
        select(json!({"matchLabels": {"tier": "gold"}})).await?;
        assert_eq!(until_published(&cluster, &[]).await?.condition(DOMAINS_READY).status, "");
        east.patch(json!({"spec": {"placementConstraint": null}})).await?;
        west.patch(json!({"spec": {"placementConstraint": null}})).await?;
        select(json!({"matchLabels": null})).await?;
        // The zones of earlier scenarios still exist, and one of their vCenters may have had the same port.
        let has_both = |infra: &Object| [&east, &west].iter().all(|it| published(infra).contains(&it.name()));
        cluster.infra.until("offers all zones", has_both).await?;
        select(json!({"matchExpressions": [{"key": "tier", "operator": "Near"}]})).await?;
        assert!(has_both(&until_false(&cluster.infra, "Ready", "failureDomainSelector").await?));
        select(Value::Null).await?;
        assert_eq!(until_published(&cluster, &[]).await?.condition(DOMAINS_READY).status, "");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_new_cluster_protects_its_secret_while_it_waits_for_a_zone_to_be_checked() -> Result<()> {
    let stopped = Scenario::default().stopped();
    stopped
        .run(async |vsphere| {
            let zone = vsphere.zone("east", json!({})).await?;
            zone.patch(annotated(PAUSED)).await?;
            let cluster = cluster_with_zones(vsphere).create().await?;

            vsphere.controller.start().await?;

            let waiting = until_false(&cluster.infra, "Ready", "waiting for these zones").await?;
            assert_eq!((published(&waiting), is_provisioned(&waiting)), (vec![zone.name()], false));
            let secret = vsphere.api.object(Kind::SECRET, "alpha").get().await?;
            assert_eq!(secret.finalizers(), [SECRET_FINALIZER]);

            zone.patch(without_annotation(PAUSED)).await?;
            assert_eq!(until_false(&zone, VALIDATED, "it does not exist").await?["status"]["ready"], false);
            cluster.until_provisioned().await?;

            vsphere.failure_domain("east", json!({})).await?;
            until_published(&cluster, &[&zone]).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn each_misconfiguration_of_a_zone_has_its_own_reason() -> Result<()> {
    let slow_retries =
        Scenario::default().flag("--error-backoff-min", "1m").flag("--error-backoff-max", "1m");
    slow_retries
        .run(async |vsphere| {
            vsphere.write_credentials_file(USERNAME, PASSWORD)?;
            vsphere.pin_vcenter().await?;
            let placed = |constraint| (json!({"placementConstraint": constraint}), json!({}));
            let within = |domain| (json!({}), domain);
            let topology = |fields| within(json!({"topology": fields}));
            let unknown_cluster = json!({"zone": {"type": "Datacenter", "name": "region-h", "tagCategory": "region-h"},
                "topology": {"computeCluster": "nowhere"}});
            let groups = json!({"hosts": {"vmGroupName": "vms", "hostGroupName": "hosts"}});
            for (name, (zone, domain), type_, reason) in [
                ("a", placed(json!({"resourcePool": "nowhere"})), PLACEMENT, "ResourcePoolNotFound"),
                ("b", placed(json!({"folder": "nowhere"})), PLACEMENT, "FolderNotFound"),
                ("c", placed(json!({"resourcePool": STANDALONE_POOL})), VALIDATED, "ResourcePoolNotFound"),
                ("d", topology(json!({"datacenter": "nowhere"})), VALIDATED, "ValidationFailed"),
                ("e", within(json!({"region": {"tagCategory": "none"}})), VALIDATED, "RegionMisconfigured"),
                ("f", within(json!({"zone": {"name": "none"}})), VALIDATED, "ZoneMisconfigured"),
                ("g", within(json!({"zone": {"type": "Datacenter"}})), VALIDATED, "ZoneMisconfigured"),
                ("h", within(unknown_cluster), VALIDATED, "ComputeClusterNotFound"),
                ("i", topology(json!({"datastore": "nowhere"})), VALIDATED, "DatastoreNotFound"),
                ("j", topology(json!({"networks": [NETWORK, "nowhere"]})), VALIDATED, "NetworkNotFound"),
                ("k", topology(json!({"networkConfigurations": [{"networkName": "x"}]})), VALIDATED, "NetworkNotFound"),
                ("l", topology(groups), VALIDATED, "HostsMisconfigured"),
            ] {
                let zone = zone_with_domain(vsphere, name, zone, domain).await?;

                let checked = zone.until_reason(type_, reason).await?;

                assert_eq!(checked["status"]["ready"], false, "{checked:?}");
                assert_eq!(checked.condition("Ready").message, checked.condition(type_).message);
            }
            assert_eq!(vsphere.vcenter.changes().len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn every_host_of_a_group_needs_the_tag_of_the_right_category_and_a_rule_must_join_the_groups()
-> Result<()> {
    scenario(async |vsphere| {
        vsphere.write_credentials_file(USERNAME, PASSWORD)?;
        vsphere.pin_vcenter().await?;
        let (vcenter, compute) = (&vsphere.vcenter, vsphere.vcenter.find(COMPUTE_CLUSTER).await?);
        let hosts = vcenter.hosts(&compute).await?;
        let tag = vcenter.add_tag(&vcenter.add_category("racks").await?, "one").await?;
        let same_name = vcenter.add_tag(&vcenter.add_category("floors").await?, "one").await?;
        vcenter.attach_tag(&tag, &hosts[0]).await?;
        vcenter.attach_tag(&same_name, &hosts[1]).await?;
        let domain = json!({
            "zone": {"type": "HostGroup", "tagCategory": "racks", "name": "one"},
            "topology": {
                "hosts": {"vmGroupName": "vms", "hostGroupName": "rack"},
                "datastore": DATASTORE,
                "networks": [NETWORK, PORT_GROUP],
            },
        });
        let zone = zone_with_domain(vsphere, "east", json!({}), domain).await?;

        until_false(&zone, VALIDATED, "does not exist or is empty").await?;
        vcenter.add_host_group(&compute, "rack", &hosts[..2]).await?;
        until_false(&zone, VALIDATED, &format!("not attached to HostSystem:{}", hosts[1].id)).await?;
        vcenter.attach_tag(&tag, &hosts[1]).await?;
        zone.until_reason(VALIDATED, "HostsMisconfigured").await?;
        vcenter.add_vm_group(&compute, "vms", &[]).await?;
        vcenter.add_affinity_rule(&compute, "vms", "rack", false).await?;

        assert_eq!(zone.until_true("Ready").await?["status"]["ready"], true);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_zone_is_withdrawn_for_a_misconfiguration_but_not_for_an_outage() -> Result<()> {
    let resyncing = resyncing();
    resyncing
        .run(async |vsphere| {
            let vcenter = &vsphere.vcenter;
            // The older cluster's credentials are tried first.
            let mistyped = vsphere.api.create(vsphere.credentials("mistyped", USERNAME, "mistyped")).await?;
            let identity = json!({"identityRef": {"kind": "Secret", "name": mistyped.name()}});
            let older = vsphere.cluster_without_identity("aardvark").spec(identity).create().await?;
            let zone = zone_with_domain(vsphere, "east", json!({}), json!({})).await?;
            let cluster = cluster_with_zones(vsphere).create().await?;
            zone.until_true("Ready").await?;
            until_published(&cluster, &[&zone]).await?;
            older.delete().await?;

            for (calls, status) in [(Calls::to(Method::ListAttachedTags), 500), (Calls::all(), 503)] {
                let fault = vcenter.inject(calls.instead(Outcome::Http(status)));
                let unchecked = until_false(&zone, "Synced", &status.to_string()).await?;
                assert!(unchecked["status"]["ready"] == true && unchecked.is("Ready"), "{unchecked:?}");
                until_passes(vsphere, &[&cluster.infra], 2).await?;
                assert_eq!(published(&cluster.infra.get().await?), [zone.name()]);
                fault.clear();
            }
            zone.until_true("Synced").await?;
            cluster.infra.until_true("Synced").await?;

            stop(vsphere).await?;
            let token = new_token(vsphere).await?;
            vsphere.controller.start().await?;
            until_passes(vsphere, &[&zone, &cluster.infra], 2).await?;
            ensure_only_read(&token)?;

            let compute = vcenter.find(COMPUTE_CLUSTER).await?;
            vcenter.detach_tag(&vcenter.tags_of(&compute).await?[0], &compute).await?;
            assert_eq!(published(&until_false(&cluster.infra, DOMAINS_READY, zone.name()).await?).len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_zone_waits_for_its_machines_and_leaves_its_failure_domain() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let domain = vsphere.failure_domain("east", json!({})).await?;
        let first = vsphere.zone("east", json!({})).await?;
        let second = vsphere.zone("twin", json!({"failureDomain": domain.name()})).await?;
        first.until_true("Ready").await?;
        let in_zone = json!({"metadata": {"finalizers": ["example.com/hold"]}, "spec": {"failureDomain": first.name()}});
        let machine = vsphere.machine(&cluster, "worker").without_bootstrap_data().core(in_zone).create().await?;

        first.delete().await?;

        assert_eq!(until_false(&first, "Ready", "worker").await?.condition(VALIDATED).reason, "Deleting");
        machine.core.delete().await?;
        first.until_gone().await?;
        let as_go_left_it = json!([second.until_true("Ready").await?.as_owner()]);
        vsphere.controller.kill().await?;
        domain.patch(json!({"metadata": {"ownerReferences": as_go_left_it}})).await?;
        second.delete().await?;
        vsphere.controller.start().await?;
        second.until_gone().await?;
        assert_eq!(domain.get().await?.owner(VSPHERE_DEPLOYMENT_ZONE.kind), None);

        let misconfigured = vsphere.failure_domain("west", json!({"zone": {"name": "none"}})).await?;
        let zone = vsphere.zone("west", json!({})).await?;
        zone.until_reason(VALIDATED, "ZoneMisconfigured").await?;
        delete(&zone).await?;
        misconfigured.get().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_zone_stays_published_through_a_restore_and_its_copy_is_deleted_without_harm() -> Result<()> {
    scenario(async |vsphere| {
        let domain = vsphere.failure_domain("east", json!({})).await?;
        let zone = vsphere.zone("east", json!({})).await?;
        let cluster = cluster_with_zones(vsphere).create().await?;
        until_published(&cluster, &[&zone]).await?;
        let draft = vsphere.machine(&cluster, "worker").without_bootstrap_data();
        draft.core(in_zone(vsphere, "east")).create().await?;
        stop(vsphere).await?;
        Backup::of(&[&domain, &zone]).await?.restore(&vsphere.cluster_scope).await?;
        // Velero restores no status. The pause keeps the zone in that state while the cluster is reconciled.
        zone.patch(annotated(PAUSED)).await?;

        vsphere.controller.start().await?;

        let unchecked = until_false(&cluster.infra, DOMAINS_READY, "waiting for these zones").await?;
        assert_eq!((published(&unchecked), is_provisioned(&unchecked)), (vec![zone.name()], true));
        zone.patch(without_annotation(PAUSED)).await?;
        let mut manifest = zone.until_true("Ready").await?.as_restored();
        manifest["metadata"]["name"] = vsphere.unique("east-copy").into();
        let copy = vsphere.cluster_scope.create(manifest).await?;
        until_published(&cluster, &[&zone, &copy]).await?;

        delete(&copy).await?;

        until_published(&cluster, &[&zone]).await?;
        assert!(zone.get().await?.is("Ready") && !domain.get().await?.is_deleting());
        assert_eq!(vsphere.vcenter.changes().len(), 0);
        Ok(())
    })
    .await
}
