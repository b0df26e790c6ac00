//! Cluster modules, one for each group of machines.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{
    COMPUTE_CLUSTER, Calls, Method, Outcome, STANDALONE_POOL, Settings, VmSeed,
};
use keelson_e2e_vsphere::{KUBEADM_CONTROL_PLANE, MACHINE_DEPLOYMENT, VSPHERE_MACHINE_TEMPLATE, Vsphere};
use keelson_harness::capi::{Cluster, is_provisioned};
use keelson_harness::inspection::doctor;
use keelson_harness::witness::{ensure_only_read, new_token, nudge, stop, until_passes};
use keelson_harness::{Handle, Kind, Object};
use serde_json::{Value, json};

use super::{PAUSED, annotated, delete, is_unclaimed, refuse_updates, until_false, with_anti_affinity};

pub const READY: &str = "ClusterModulesReady";

/// The recorded UUIDs, sorted.
pub fn recorded(infra: &Object) -> Vec<String> {
    let ids = infra.items("/spec/clusterModules").filter_map(|module| module["moduleUUID"].as_str());
    let mut ids: Vec<_> = ids.map(String::from).collect();
    ids.sort();
    ids
}

pub async fn existing(vsphere: &Vsphere) -> Result<Vec<String>> {
    Ok(vsphere.vcenter.modules().await?.into_iter().map(|module| module.id).collect())
}

/// Creates a module with a VM that belongs to no object of this management cluster.
pub async fn module_with_foreign_vm(vsphere: &Vsphere) -> Result<String> {
    let vcenter = &vsphere.vcenter;
    let module = vcenter.add_module(&vcenter.find(COMPUTE_CLUSTER).await?).await?;
    let vm = vcenter.add_vm(&VmSeed::named("foreign")).await?;
    vcenter.add_to_module(&module, &vm.id).await.map(|()| module)
}

/// Waits until the cluster has `count` modules, and checks that vCenter has just those.
pub async fn until_modules(vsphere: &Vsphere, cluster: &Cluster, count: usize) -> Result<Object> {
    let has_them = |infra: &Object| recorded(infra).len() == count && infra.is(READY);
    let infra = cluster.infra.until(&format!("has {count} modules"), has_them).await?;
    assert_eq!(recorded(&infra), existing(vsphere).await?);
    Ok(infra)
}

/// A cluster whose control plane and MachineDeployment share a name, and that MachineDeployment.
pub async fn cluster_with_two_modules(vsphere: &Vsphere) -> Result<(Cluster, Handle)> {
    let cluster = vsphere.ready_cluster("alpha").await?;
    let template = vsphere.machine_template("nodes", json!({})).await?;
    vsphere.control_plane(&cluster, "same", &template).await?;
    let deployment = vsphere.machine_deployment(&cluster, "same", &template).await?;
    until_modules(vsphere, &cluster, 2).await?;
    Ok((cluster, deployment))
}

#[tokio::test]
async fn modules_come_and_go_with_their_groups_and_cost_two_calls_at_rest() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let (cluster, deployment) = cluster_with_two_modules(vsphere).await?;
            let compute = vsphere.vcenter.find(COMPUTE_CLUSTER).await?;
            assert!(vsphere.vcenter.modules().await?.iter().all(|module| module.cluster == compute.id));

            // The checks of the template would add calls of their own.
            let template = vsphere.api.object(VSPHERE_MACHINE_TEMPLATE, "nodes");
            template.patch(annotated(PAUSED)).await?;
            template.until_true("Paused").await?;
            stop(vsphere).await?;
            let (token, earlier) = (new_token(vsphere).await?, vsphere.vcenter.calls().len());
            vsphere.controller.set_flag("--sync-period", "100ms").start().await?;
            until_passes(vsphere, &[&cluster.infra], 4).await?;
            stop(vsphere).await?;
            ensure_only_read(&token)?;
            let calls: Vec<_> = vsphere.vcenter.calls()[earlier..].iter().map(|call| call.method).collect();
            let passes: Vec<_> = calls.split_inclusive(|call| *call == Method::ListModules).collect();
            // The calls before these include those that fill the cache of names.
            assert_eq!(passes[2..4], [[Method::RetrievePropertiesEx, Method::ListModules]; 2]);

            vsphere.controller.unset_flag("--sync-period").start().await?;
            deployment.patch(json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
            deployment.delete().await?;
            let left = &until_modules(vsphere, &cluster, 1).await?["spec"]["clusterModules"][0];
            assert_eq!((&left["controlPlane"], &left["targetObjectName"]), (&json!(true), &json!("same")));
            delete(&vsphere.api.object(KUBEADM_CONTROL_PLANE, "same")).await?;
            cluster.infra.until("has no modules", |it| it.condition(READY).status.is_empty()).await?;
            assert_eq!(existing(vsphere).await?.len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_module_is_created_again_only_after_a_404() -> Result<()> {
    let resyncing = with_anti_affinity().flag("--sync-period", "300ms");
    resyncing
        .run(async |vsphere| {
            let ((cluster, _), vcenter) = (cluster_with_two_modules(vsphere).await?, &vsphere.vcenter);
            let before = existing(vsphere).await?;

            let nothing = Outcome::Json(200, json!({"value": {"summaries": []}}));
            vcenter.inject(Calls::to(Method::ListModules).instead(nothing));
            for status in [500, 403] {
                let fault =
                    vcenter.inject(Calls::to(Method::ListModuleMembers).instead(Outcome::Http(status)));
                let shown = until_false(&cluster.infra, READY, &format!("HTTP {status}")).await?;
                assert_eq!((recorded(&shown), shown.is("Ready")), (before.clone(), true));
                fault.clear();
            }
            vcenter.clear_faults();
            until_modules(vsphere, &cluster, 2).await?;
            assert_eq!(vcenter.calls_to(Method::CreateModule).len(), 2);

            vcenter.delete_module(&before[0]).await?;

            cluster.infra.until("forgets it", |infra| !recorded(infra).contains(&before[0])).await?;
            assert!(recorded(&until_modules(vsphere, &cluster, 2).await?).contains(&before[1]));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_deletion_removes_every_module_and_keeps_the_record_of_any_that_remains() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let ((cluster, _), vcenter) = (cluster_with_two_modules(vsphere).await?, &vsphere.vcenter);
            let undeletable = existing(vsphere).await?.remove(0);
            let refusal =
                Calls::to(Method::DeleteModule).containing(&undeletable).instead(Outcome::Http(500));
            let refusal = vcenter.inject(refusal);

            cluster.infra.delete().await?;

            let held = until_false(&cluster.infra, "Ready", "destroy cluster module").await?;
            assert_eq!(
                (recorded(&held), existing(vsphere).await?),
                (vec![undeletable.clone()], vec![undeletable])
            );
            assert!(!vsphere.api.object(Kind::SECRET, "alpha").get().await?.is_deleting());
            vsphere.controller.unset_flag("--feature-gates").restart().await?;
            refusal.clear();
            cluster.infra.until_gone().await?;
            assert_eq!(
                (existing(vsphere).await?.len(), vcenter.calls_to(Method::CreateModule).len()),
                (0, 2)
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_edit_or_a_deletion_during_a_create_does_not_lose_the_module() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let (cluster, vcenter) = (vsphere.ready_cluster("alpha").await?, &vsphere.vcenter);
            let template = vsphere.machine_template("nodes", json!({})).await?;
            let start_creating = async |name| {
                let slow = vcenter.inject(Calls::to(Method::CreateModule).hold_reply());
                vsphere.machine_deployment(&cluster, name, &template).await?;
                slow.wait_for_hits(1).await.map(|()| slow)
            };

            let slow = start_creating("first").await?;
            cluster.infra.patch(annotated("example.com/touched")).await?;
            slow.clear();
            until_modules(vsphere, &cluster, 1).await?;

            let slow = start_creating("second").await?;
            cluster.infra.delete().await?;
            slow.clear();
            cluster.infra.until_gone().await?;
            assert_eq!(
                (existing(vsphere).await?.len(), vcenter.calls_to(Method::CreateModule).len()),
                (0, 2)
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_module_that_cannot_be_recorded_at_once_is_recorded_later() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let (cluster, vcenter) = (vsphere.ready_cluster("alpha").await?, &vsphere.vcenter);
            let template = vsphere.machine_template("nodes", json!({})).await?;
            let slow = vcenter.inject(Calls::to(Method::CreateModule).hold_reply());
            vsphere.machine_deployment(&cluster, "workers", &template).await?;
            slow.wait_for_hits(1).await?;
            let freeze = refuse_updates(vsphere, "vsphereclusters", &cluster.infra).await?;

            slow.clear();

            until_false(&cluster.infra, READY, "it is frozen").await?;
            freeze.delete().await?;
            until_modules(vsphere, &cluster, 1).await?;
            assert_eq!(vcenter.calls_to(Method::CreateModule).len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn doctor_lists_the_module_of_a_lost_reply_and_none_that_is_recorded_or_in_use() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let (cluster, vcenter) = (vsphere.ready_cluster("alpha").await?, &vsphere.vcenter);
            let template = vsphere.machine_template("nodes", json!({})).await?;
            vcenter.inject(Calls::to(Method::CreateModule).times(1).after_work(Outcome::Cut));
            vsphere.machine_deployment(&cluster, "workers", &template).await?;
            let kept = recorded(&cluster.infra.until_true(READY).await?);
            let lost: Vec<_> = existing(vsphere).await?.into_iter().filter(|id| !kept.contains(id)).collect();
            module_with_foreign_vm(vsphere).await?;

            let findings = doctor(vsphere).await?.findings();

            assert_eq!(findings, [format!("orphan: cluster module {} on {}", lost[0], vcenter.server())]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_module_of_a_deleted_group_goes_with_its_last_vm() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let (cluster, deployment) = cluster_with_two_modules(vsphere).await?;
            let machine =
                vsphere.in_deployment(vsphere.machine(&cluster, "node"), &deployment).create().await?;
            machine.infra.until_true("Ready").await?;

            delete(&deployment).await?;

            nudge(vsphere, &[&cluster.infra]).await?;
            assert_eq!(existing(vsphere).await?.len(), 2);
            machine.delete().await?;
            until_modules(vsphere, &cluster, 1).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_move_leaves_the_modules_and_the_secret() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let (cluster, _) = cluster_with_two_modules(vsphere).await?;
            cluster.infra.patch(annotated("clusterctl.cluster.x-k8s.io/delete-for-move")).await?;

            delete(&cluster.infra).await?;

            assert_eq!((existing(vsphere).await?.len(), vsphere.vcenter.changes().len()), (2, 2));
            assert!(is_unclaimed(&vsphere.api.object(Kind::SECRET, "alpha").get().await?));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_group_that_can_have_no_module_is_skipped_or_named() -> Result<()> {
    let stopped = with_anti_affinity().stopped();
    stopped
        .run(async |vsphere| {
            let cluster = vsphere.cluster("alpha").create().await?;
            let group = async |name, changes: Value| {
                let template = vsphere.machine_template(name, changes).await?;
                vsphere.machine_deployment(&cluster, name, &template).await.map(|group| (group, template))
            };
            group("elsewhere", json!({"server": "vcenter.invalid"})).await?;
            group("lonely", json!({"resourcePool": STANDALONE_POOL})).await?;
            let (_, plain) = group("plain", json!({"server": null})).await?;
            let foreign = json!({"infrastructureRef": {"kind": "OtherMachineTemplate"}});
            group("foreign", json!({}))
                .await?
                .0
                .patch(json!({"spec": {"template": {"spec": foreign}}}))
                .await?;
            let (broken, template) = group("broken", json!({"resourcePool": "nowhere"})).await?;

            vsphere.controller.start().await?;

            let infra = until_false(&cluster.infra, READY, r#"found no resource pool "nowhere""#).await?;
            assert_eq!((is_provisioned(&infra), recorded(&infra).len()), (false, 1));
            template.delete().await?;
            until_false(&cluster.infra, READY, "VSphereMachineTemplate broken does not exist").await?;
            broken.delete().await?;
            let infra =
                until_false(&cluster.infra, READY, "none exists for MachineDeployment lonely").await?;
            assert!(is_provisioned(&infra) && infra.is("Synced"), "{infra:?}");
            assert_eq!(infra.text("/spec/clusterModules/0/targetObjectName"), "plain");
            assert_eq!(existing(vsphere).await?.len(), 1);

            vsphere.control_plane(&cluster, "a", &plain).await?;
            vsphere.control_plane(&cluster, "b", &plain).await?;
            until_false(&cluster.infra, "Ready", "more than one KubeadmControlPlane: a, b").await?;
            cluster.infra.patch(json!({"spec": {"disableClusterModule": true}})).await?;
            assert_eq!(cluster.infra.until_true("Ready").await?.condition(READY).status, "");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_unsuitable_version_matters_only_while_modules_are_wanted() -> Result<()> {
    let old = with_anti_affinity().settings(Settings { version: "6.7.0".into(), ..Settings::default() });
    old.run(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let template = vsphere.machine_template("nodes", json!({})).await?;
        vsphere.machine_deployment(&cluster, "workers", &template).await?;
        let infra = until_false(&cluster.infra, READY, "need vCenter 7").await?;
        assert_eq!(infra.condition(READY).reason, "InvalidVCenterVersion");

        vsphere.vcenter.configure(|settings| settings.version = "unknown".into());
        vsphere.controller.restart().await?;
        until_false(&cluster.infra, READY, "no version number").await?;

        vsphere.controller.unset_flag("--feature-gates").restart().await?;
        assert_eq!(cluster.infra.until_true("Ready").await?.condition(READY).status, "");
        assert_eq!(vsphere.vcenter.changes().len(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_kinds_of_groups_and_templates_need_not_be_installed() -> Result<()> {
    let absent = [KUBEADM_CONTROL_PLANE.kind, MACHINE_DEPLOYMENT.kind, "VSphereMachineTemplate"];
    let bare = with_anti_affinity().private(move |manifests| {
        manifests.retain(|manifest| !absent.iter().any(|kind| manifest["spec"]["names"]["kind"] == *kind));
    });
    bare.run(async |vsphere| {
        let id = vsphere.vcenter.add_module(&vsphere.vcenter.find(COMPUTE_CLUSTER).await?).await?;
        let left_over = json!([{"controlPlane": true, "targetObjectName": "gone", "moduleUUID": id}]);

        let cluster = vsphere.cluster("alpha").spec(json!({"clusterModules": left_over})).create().await?;

        assert_eq!(recorded(&cluster.infra.until_true("Ready").await?), existing(vsphere).await?);
        assert_eq!(existing(vsphere).await?.len(), 0);
        Ok(())
    })
    .await
}
