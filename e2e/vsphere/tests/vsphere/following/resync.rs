//! What a resync or a retry costs vCenter, and what it still finds.

use anyhow::Result;
use futures::future::try_join_all;
use keelson_e2e_vsphere::vcsim::{Call, FOLDER, Method, STORAGE_POLICY, VmSeed};
use keelson_e2e_vsphere::{Scenario, scenario};
use keelson_harness::eventually;
use keelson_harness::witness::until_passes;
use serde_json::json;

use super::whole_reads;
use crate::machine::{VM_GROUP, in_zone, running, until_not_ready, worker, zone_with_group};

#[tokio::test]
async fn a_settled_fleet_is_resynced_in_batches_that_still_find_what_has_drifted() -> Result<()> {
    const MACHINES: usize = 6;
    let scenario = Scenario::default().flag("--feature-gates", "NodeAntiAffinity=true");
    (scenario.flag("--sync-period", "2s"))
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let compute = zone_with_group(vsphere, "east", &[]).await?;
            let template = vsphere.machine_template("nodes", json!({})).await?;
            let deployment = vsphere.machine_deployment(&cluster, "nodes", &template).await?;
            let tag = vcenter.add_tag(&vcenter.add_category("team").await?, "blue").await?;
            let machines = try_join_all((0..MACHINES).map(|number| {
                let draft =
                    vsphere.machine(&cluster, &format!("node-{number}")).core(in_zone(vsphere, "east"));
                let draft = draft.spec(json!({"tagIDs": [tag], "storagePolicyName": STORAGE_POLICY}));
                vsphere.in_deployment(draft, &deployment).create()
            }))
            .await?;
            let vms = try_join_all(machines.iter().map(|machine| running(vsphere, machine))).await?;
            let objects: Vec<_> = machines.iter().map(|machine| vsphere.vsphere_vm(machine)).collect();
            for (machine, object) in machines.iter().zip(&objects) {
                object.until("is in its module", |it| !it.text("/status/moduleUUID").is_empty()).await?;
                machine.core.until("names its host", |it| it.to_string().contains("esxi-host")).await?;
            }
            let objects = Vec::from_iter(&objects);
            until_passes(vsphere, &objects, 3).await?;

            let start = vcenter.calls().len();
            until_passes(vsphere, &objects, 2).await?;

            let mut calls = vcenter.calls().split_off(start);
            calls.retain(|call| vms.iter().any(|vm| call.contains(&vm.id.id)));
            let sizes = |call: &Call| {
                (
                    call.xml.all("specSet/objectSet").len(),
                    call.json["object_ids"].as_array().map_or(0, Vec::len),
                )
            };
            let mut batches: Vec<_> = calls.iter().map(sizes).collect();
            batches.sort_unstable();
            batches.dedup();
            assert_eq!(batches, [(0, MACHINES), (MACHINES, 0)], "{calls:#?}");

            let (metadata, reads) = (vms[1].decoded("guestinfo.metadata")?, whole_reads(vsphere, &vms[2]));
            vcenter.detach_tag(&tag, &vms[0].id).await?;
            vcenter.set_extra_config(&vms[1].id, "guestinfo.metadata", "e30=").await?;
            eventually("the tag is back", async || vcenter.tags_of(&vms[0].id).await, |now| now.len() == 1)
                .await?;
            let is_restored = |now: &String| *now == metadata;
            let stored = async || vcenter.vm(&vms[1].id).await?.decoded("guestinfo.metadata");
            eventually("the metadata is back", stored, is_restored).await?;
            assert_eq!(whole_reads(vsphere, &vms[2]), reads);

            vcenter.empty_vm_group(&compute, VM_GROUP).await?;
            let members = async || vcenter.vm_group(&compute, VM_GROUP).await;
            eventually("all are back in the group", members, |now| now.len() == MACHINES).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn clusters_and_templates_share_the_reads_of_their_resyncs() -> Result<()> {
    const CLUSTERS: usize = 6;
    let scenario = Scenario::default().flag("--feature-gates", "NodeAntiAffinity=true");
    (scenario.flag("--sync-period", "2s"))
        .run(async |vsphere| {
            let groups = try_join_all((0..CLUSTERS).map(async |number| {
                let name = format!("cluster-{number}");
                let cluster = vsphere.ready_cluster(&name).await?;
                let template = vsphere.machine_template(&name, json!({})).await?;
                vsphere.machine_deployment(&cluster, &name, &template).await?;
                cluster.infra.until_true("ClusterModulesReady").await?;
                template.until_true("Buildable").await?;
                anyhow::Ok([cluster.infra, template])
            }))
            .await?;
            let objects: Vec<_> = groups.iter().flatten().collect();
            until_passes(vsphere, &objects, 2).await?;

            let start = vsphere.vcenter.calls().len();
            until_passes(vsphere, &objects, 3).await?;

            // Each object has had at least two whole passes, which would each make these calls by themselves.
            let calls = vsphere.vcenter.calls().split_off(start);
            for read in ["cluster/modules", "runtime.inMaintenanceMode", "summary.storage", "Network.Assign"]
            {
                let count = calls.iter().filter(|call| call.contains(read)).count();
                assert!((1..2 * CLUSTERS).contains(&count), "{count} reads of {read}");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_misspelt_template_is_searched_for_once_and_is_found_when_it_appears() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let folder = vcenter.find(FOLDER).await?;
        let lists_vms = |call: &&Call| {
            call.contains("childEntity") && call.xml.texts("specSet/objectSet/obj").contains(&&*folder.id)
        };
        let listings = || vcenter.calls().iter().filter(lists_vms).count();
        let first = worker(vsphere, &cluster, "first", json!({"template": "late"})).await?;
        until_not_ready(&first.infra, "found no template").await?;
        let searched = listings();

        let second = worker(vsphere, &cluster, "second", json!({"template": "late"})).await?;
        until_not_ready(&second.infra, "found no template").await?;
        until_passes(vsphere, &[&vsphere.vsphere_vm(&first), &vsphere.vsphere_vm(&second)], 3).await?;

        assert!(searched > 0);
        assert_eq!((listings(), vcenter.calls_to(Method::CloneVm).len()), (searched, 0));
        vcenter.add_template(&VmSeed::named("late")).await?;
        running(vsphere, &first).await?;
        running(vsphere, &second).await.map(drop)
    })
    .await
}
