//! VSphereClusters that are copied, restored or mistyped.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, Outcome};
use keelson_e2e_vsphere::{KUBEADM_CONTROL_PLANE, scenario};
use keelson_harness::backup::{Backup, set_controller};
use keelson_harness::witness::{nudge, stop};
use keelson_harness::{Kind, Object, merge};
use serde_json::json;

use super::modules::{
    READY, cluster_with_two_modules, existing, module_with_foreign_vm, recorded, until_modules,
};
use super::{PAUSED, annotated, delete, is_unclaimed, until_false, using_secret, with_anti_affinity};

#[tokio::test]
async fn a_copy_cannot_use_the_originals_modules_and_its_deletion_leaves_them() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let (original, _) = cluster_with_two_modules(vsphere).await?;
            let (infra, changes) = (original.infra.get().await?, vsphere.vcenter.changes().len());
            let modules = json!({"clusterModules": infra["spec"]["clusterModules"]});

            for (name, annotations) in
                [("beta", json!({})), ("gamma", infra["metadata"]["annotations"].clone())]
            {
                let draft = vsphere.cluster(name).spec(modules.clone());
                let copy = draft.infra(json!({"metadata": {"annotations": annotations}})).create().await?;

                until_false(&copy.infra, READY, &format!("VSphereCluster {}/alpha", vsphere.namespace))
                    .await?;
                copy.infra.patch(json!({"spec": {"server": "127.0.0.1:1"}})).await?;
                copy.delete().await?;
            }

            nudge(vsphere, &[&original.infra]).await?;
            assert_eq!(recorded(&until_modules(vsphere, &original, 2).await?), recorded(&infra));
            assert_eq!(vsphere.vcenter.changes().len(), changes);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn deleting_a_verbatim_copy_waits_for_no_machine_and_deletes_nothing_else() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let (original, _) = cluster_with_two_modules(vsphere).await?;
            vsphere.machine(&original, "worker").without_bootstrap_data().create().await?;
            let (infra, secret) = (original.infra.get().await?, vsphere.api.object(Kind::SECRET, "alpha"));
            let (mut manifest, before) = (infra.as_restored(), secret.get().await?);
            let owners = &infra["metadata"]["ownerReferences"];
            merge(&mut manifest, json!({"metadata": {"name": "copy", "ownerReferences": owners}}));
            let copy = vsphere.api.create(manifest).await?;
            until_false(&copy, "Ready", "it belongs to VSphereCluster alpha").await?;

            delete(&copy).await?;

            assert_eq!((existing(vsphere).await?, secret.get().await?), (recorded(&infra), before));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_module_with_the_vms_of_another_management_cluster_is_left_alone() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let theirs = module_with_foreign_vm(vsphere).await?;
            let modules = json!([{"controlPlane": true, "targetObjectName": "theirs", "moduleUUID": theirs}]);
            let copy = vsphere.cluster("alpha").spec(json!({"clusterModules": modules})).create().await?;
            copy.until_provisioned().await?;

            copy.delete().await?;

            assert_eq!(existing(vsphere).await?, [theirs]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_secret_that_a_restored_cluster_has_yet_to_adopt_outlives_another_that_names_it() -> Result<()> {
    scenario(async |vsphere| {
        let same_name = vsphere.ready_cluster("alpha").await?;
        let restored = vsphere.cluster_without_identity("beta").spec(using_secret("alpha"));
        restored.infra(annotated(PAUSED)).create().await?;

        same_name.delete().await?;

        assert!(is_unclaimed(&vsphere.api.object(Kind::SECRET, "alpha").get().await?));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn modules_survive_a_restore_and_a_spec_that_lost_them_and_a_refused_read_holds_the_deletion()
-> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let ((cluster, deployment), vcenter) =
                (cluster_with_two_modules(vsphere).await?, &vsphere.vcenter);
            let (secret, plane) = (
                vsphere.api.object(Kind::SECRET, "alpha"),
                vsphere.api.object(KUBEADM_CONTROL_PLANE, "same"),
            );
            let before = existing(vsphere).await?;
            stop(vsphere).await?;
            Backup::of(&[&cluster.infra, &secret, &plane, &deployment]).await?.restore(&vsphere.api).await?;
            set_controller(&cluster.infra, &cluster.core).await?;
            cluster.infra.patch(json!({"spec": {"clusterModules": null}})).await?;

            vsphere.controller.start().await?;

            assert_eq!(recorded(&until_modules(vsphere, &cluster, 2).await?), before);
            assert_eq!(vcenter.changes().len(), 2);

            let nothing = Outcome::Json(200, json!({"value": {"summaries": []}}));
            vcenter.inject(Calls::to(Method::ListModules).instead(nothing));
            let refusal = vcenter.inject(Calls::to(Method::ListModuleMembers).instead(Outcome::Http(403)));
            cluster.infra.delete().await?;
            let is_held = |it: &Object| {
                it.condition(READY).reason == "Deleting" && it.condition(READY).message.contains("HTTP 403")
            };
            assert_eq!(recorded(&cluster.infra.until("is held", is_held).await?), before);
            refusal.clear();
            cluster.infra.until_gone().await?;
            assert_eq!((existing(vsphere).await?.len(), secret.find().await?), (0, None));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_cluster_with_a_misspelt_server_and_no_module_can_be_deleted() -> Result<()> {
    let scenario = with_anti_affinity();
    scenario
        .run(async |vsphere| {
            let cluster = vsphere.cluster("alpha").spec(json!({"server": "127.0.0.1:1"})).create().await?;
            let template = vsphere.machine_template("nodes", json!({"server": null})).await?;
            vsphere.machine_deployment(&cluster, "workers", &template).await?;
            until_false(&cluster.infra, "Ready", "cannot reach vCenter").await?;

            cluster.delete().await
        })
        .await
}
