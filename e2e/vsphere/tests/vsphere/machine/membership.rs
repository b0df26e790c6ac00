//! VM groups, cluster modules and tags.

use anyhow::Result;
use futures::future::try_join_all;
use keelson_e2e_vsphere::vcsim::{Calls, Method, Outcome, Vm, VmSeed};
use keelson_e2e_vsphere::{Scenario, Vsphere, scenario};
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::{Object, eventually};
use serde_json::json;

use super::{VM_GROUP, in_zone, nudge, running, until_not_ready, worker, zone_with_group};

async fn in_east(vsphere: &Vsphere, cluster: &Cluster, name: String) -> Result<Machine> {
    vsphere.machine(cluster, &name).core(in_zone(vsphere, "east")).create().await
}

/// Checks that a call to `method` named the VM before it was powered on.
fn assert_before_start(vsphere: &Vsphere, method: Method, vm: &Vm) {
    let calls = vsphere.vcenter.changes();
    let first = |method| calls.iter().position(|call| call.method == method && call.contains(&vm.id.id));
    assert!(first(method).is_some() && first(method) < first(Method::PowerOnVm), "{}", vm.name);
}

#[tokio::test]
async fn many_vms_join_a_group_at_once_and_none_is_lost() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let mut members = vec![vcenter.add_vm(&VmSeed::named("stranger")).await?.id];
        let compute = zone_with_group(vsphere, "east", &members).await?;
        let edits = vcenter.hold_tasks(Calls::to(Method::ReconfigureComputeResource));

        let machines = (0..8).map(|index| in_east(vsphere, &cluster, format!("node-{index}")));
        let machines = try_join_all(machines).await?;
        // A VM joins its group right after its metadata is written.
        let at_the_door =
            |vms: &[Vm]| vms.iter().filter(|vm| vm.metadata().is_ok()).count() == machines.len();
        vsphere.until_vms("all are about to join", at_the_door).await?;
        assert_eq!(edits.wait_for_tasks(1).await?.len(), 1);
        assert!(vcenter.calls_to(Method::PowerOnVm).is_empty());
        edits.release().await?;

        for machine in &machines {
            let vm = running(vsphere, machine).await?;
            assert_before_start(vsphere, Method::ReconfigureComputeResource, &vm);
            members.push(vm.id);
        }
        members.sort();
        assert_eq!(vcenter.vm_group(&compute, VM_GROUP).await?, members);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_group_edit_from_before_a_restart_does_not_undo_a_later_one() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let compute = zone_with_group(vsphere, "east", &[]).await?;
        let edit = vcenter.hold_tasks(Calls::to(Method::ReconfigureComputeResource).times(1));
        let early = in_east(vsphere, &cluster, "early".into()).await?;
        let task = edit.wait_for_tasks(1).await?.remove(0);
        vsphere.controller.kill().await?;
        let (late, before) = (in_east(vsphere, &cluster, "late".into()).await?, vcenter.calls().len());

        vsphere.controller.start().await?;
        let has_decided = async || {
            let waits = vcenter.calls()[before..].iter().any(|call| call.contains(&task.id));
            Ok(waits || late.infra.get().await?.is("Ready"))
        };
        eventually("the controller waits for the edit, or goes past it", has_decided, |yes| *yes).await?;
        edit.release().await?;

        let mut members = [running(vsphere, &early).await?.id, running(vsphere, &late).await?.id];
        members.sort();
        assert_eq!(vcenter.vm_group(&compute, VM_GROUP).await?, members);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_control_plane_and_a_deployment_of_one_name_keep_their_vms_in_separate_modules() -> Result<()> {
    let scenario = Scenario::default().flag("--feature-gates", "NodeAntiAffinity=true");
    scenario
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let template = vsphere.machine_template("nodes", json!({})).await?;
            let plane = vsphere.control_plane(&cluster, "same", &template).await?;
            let deployment = vsphere.machine_deployment(&cluster, "same", &template).await?;
            let has_both = |infra: &Object| infra.items("/spec/clusterModules").count() == 2;
            let infra = cluster.infra.until("has two modules", has_both).await?;
            let first =
                vsphere.in_control_plane(vsphere.machine(&cluster, "first"), &plane).await?.create().await?;
            let node = vsphere.in_deployment(vsphere.machine(&cluster, "node"), &deployment).create().await?;
            let loner = worker(vsphere, &cluster, "loner", json!({})).await?;
            running(vsphere, &loner).await?;

            for record in infra.items("/spec/clusterModules") {
                let machine = if record["controlPlane"] == true { &first } else { &node };
                let vm = running(vsphere, machine).await?;
                assert_before_start(vsphere, Method::AddModuleMembers, &vm);
                let object = vsphere.vsphere_vm(machine).get().await?;
                assert_eq!(object["status"]["moduleUUID"], record["moduleUUID"]);
                let mut modules = vsphere.vcenter.modules().await?.into_iter();
                let module = modules.find(|module| record["moduleUUID"] == module.id);
                assert_eq!(module.map(|module| module.members), Some(vec![vm.id.id]));
            }

            node.delete().await?;
            assert_eq!(vsphere.vcenter.modules().await?.iter().flat_map(|module| &module.members).count(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn tags_are_attached_by_id_and_never_detached() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let mut tags = Vec::new();
        for category in ["team", "stage", "backup"] {
            tags.push(vcenter.add_tag(&vcenter.add_category(category).await?, "blue").await?);
        }
        tags.sort();
        let machine = worker(vsphere, &cluster, "worker", json!({"tagIDs": tags[..2]})).await?;
        let unknown = worker(vsphere, &cluster, "unknown", json!({"tagIDs": ["urn:nothing"]})).await?;
        let vm = running(vsphere, &machine).await?;
        assert_eq!(vcenter.tags_of(&vm.id).await?, tags[..2]);

        vcenter.attach_tag(&tags[2], &vm.id).await?;
        vcenter.detach_tag(&tags[0], &vm.id).await?;
        nudge(&vsphere.vsphere_vm(&machine)).await?;

        eventually("the tag is back", async || vcenter.tags_of(&vm.id).await, |now| *now == tags).await?;
        until_not_ready(&unknown.infra, "failed to attach the VM's tags").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_vm_that_its_module_refuses_is_started_and_ready_all_the_same() -> Result<()> {
    let scenario = Scenario::default().flag("--feature-gates", "AllAlpha=true");
    scenario
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let template = vsphere.machine_template("nodes", json!({})).await?;
            let deployment = vsphere.machine_deployment(&cluster, "nodes", &template).await?;
            cluster.infra.until("has a module", |it| it.items("/spec/clusterModules").count() == 1).await?;
            let refusal = Outcome::Json(200, json!({"value": {"success": false}}));
            vsphere.vcenter.inject(Calls::to(Method::AddModuleMembers).instead(refusal));

            let node = vsphere.in_deployment(vsphere.machine(&cluster, "node"), &deployment).create().await?;

            running(vsphere, &node).await?;
            let object = vsphere.vsphere_vm(&node);
            object.until_event("says so", |event| event.reason == "NotInClusterModule").await?;
            assert_eq!(object.get().await?.text("/status/moduleUUID"), "");
            Ok(())
        })
        .await
}
