//! Zones in several compute clusters, each of which needs its own cluster modules.

use anyhow::{Context, Result};
use keelson_e2e_vsphere::Vsphere;
use keelson_e2e_vsphere::vcsim::{COMPUTE_CLUSTER, Method, RESOURCE_POOL, Settings};
use keelson_harness::capi::Machine;
use serde_json::{Value, json};

use super::modules::{existing, recorded, until_modules};
use super::with_anti_affinity;
use crate::machine::{in_zone, running, until_not_ready};

const SECOND_CLUSTER: &str = "/DC0/host/DC0_C1";

/// Creates the zone `east` in the first compute cluster, and `west` with this pool in the second.
async fn two_zones(vsphere: &Vsphere, west_pool: Value) -> Result<()> {
    vsphere.failure_domain("east", json!({})).await?;
    vsphere.zone("east", json!({})).await?;
    // The fixture tags only the datacenter and the first compute cluster.
    let tag = json!({"type": "Datacenter", "name": "region-west", "tagCategory": "region-west"});
    vsphere
        .failure_domain("west", json!({"zone": tag, "topology": {"computeCluster": SECOND_CLUSTER}}))
        .await?;
    vsphere.zone("west", json!({"placementConstraint": {"resourcePool": west_pool}})).await.map(drop)
}

/// Waits until the machine runs, checks that it is alone in a module of this compute cluster, and returns
/// the module's ID.
async fn module_of(vsphere: &Vsphere, machine: &Machine, compute_cluster: &str) -> Result<String> {
    let (vcenter, vm) = (&vsphere.vcenter, running(vsphere, machine).await?);
    assert_eq!(vm.pool, Some(vcenter.find(&format!("{compute_cluster}/Resources")).await?));
    let mut modules = vcenter.modules().await?.into_iter();
    let module = modules.find(|module| module.members == [vm.id.id.clone()]).context("it is in no module")?;
    assert_eq!(module.cluster, vcenter.find(compute_cluster).await?.id);
    assert_eq!(vsphere.vsphere_vm(machine).get().await?.text("/status/moduleUUID"), module.id);
    Ok(module.id)
}

#[tokio::test]
async fn a_group_keeps_its_stored_module_and_gets_one_more_for_a_second_compute_cluster() -> Result<()> {
    let settings = Settings { compute_clusters: 2, ..Settings::default() };
    let scenario = with_anti_affinity().settings(settings).stopped();
    scenario
        .run(async |vsphere| {
            let vcenter = &vsphere.vcenter;
            two_zones(vsphere, json!("DC0_C1/Resources")).await?;
            let stored = vcenter.add_module(&vcenter.find(COMPUTE_CLUSTER).await?).await?;
            let spec = json!({
                "failureDomainSelector": vsphere.zone_selector(),
                "clusterModules": [{"controlPlane": true, "targetObjectName": "plane", "moduleUUID": stored}],
            });
            let cluster = vsphere.cluster("alpha").spec(spec).create().await?;
            let template = vsphere.machine_template("nodes", json!({})).await?;
            let plane = vsphere.control_plane(&cluster, "plane", &template).await?;

            vsphere.controller.start().await?;

            assert!(recorded(&until_modules(vsphere, &cluster, 2).await?).contains(&stored));
            let member = async |zone| {
                let draft = vsphere.machine(&cluster, zone).core(in_zone(vsphere, zone));
                vsphere.in_control_plane(draft, &plane).await?.create().await
            };
            let (east, west) = (member("east").await?, member("west").await?);
            assert_eq!(module_of(vsphere, &east, COMPUTE_CLUSTER).await?, stored);
            module_of(vsphere, &west, SECOND_CLUSTER).await?;
            let calls = [Method::CreateModule, Method::AddModuleMembers].map(|it| vcenter.calls_to(it).len());
            assert_eq!(calls, [1, 2]);

            east.delete().await?;
            west.delete().await?;
            cluster.delete().await?;
            assert_eq!(existing(vsphere).await?.len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_template_can_leave_the_datacenter_and_the_pool_to_its_zones() -> Result<()> {
    let settings = Settings { datacenters: 2, compute_clusters: 2, ..Settings::default() };
    let scenario = with_anti_affinity().settings(settings).stopped();
    scenario
        .run(async |vsphere| {
            two_zones(vsphere, Value::Null).await?;
            let selector = json!({"failureDomainSelector": vsphere.zone_selector()});
            let cluster = vsphere.cluster("alpha").spec(selector).create().await?;
            let unplaced = json!({"datacenter": null, "resourcePool": null});
            let template = vsphere.machine_template("nodes", unplaced.clone()).await?;
            vsphere.control_plane(&cluster, "plane", &template).await?;
            let deployment_in = async |zone| {
                let deployment = vsphere.machine_deployment(&cluster, zone, &template).await?;
                deployment
                    .patch(json!({"spec": {"template": in_zone(vsphere, zone)}}))
                    .await
                    .map(|_| deployment)
            };
            let workers = deployment_in("west").await?;
            deployment_in("mistyped").await?;

            vsphere.controller.start().await?;

            cluster.until_provisioned().await?;
            until_modules(vsphere, &cluster, 3).await?;
            let in_west =
                |name, spec| vsphere.machine(&cluster, name).spec(spec).core(in_zone(vsphere, "west"));
            let node = vsphere.in_deployment(in_west("node", unplaced), &workers).create().await?;
            let stray = in_west("stray", json!({"resourcePool": RESOURCE_POOL})).create().await?;
            module_of(vsphere, &node, SECOND_CLUSTER).await?;
            until_not_ready(&stray.infra, "is not in the zone's compute cluster").await?;
            assert_eq!(vsphere.vcenter.vms_cloned(), 1);
            Ok(())
        })
        .await
}
