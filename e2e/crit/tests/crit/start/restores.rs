//! Restores as Velero performs them: one object at a time, without status, UIDs or owner references.

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_crit::{
    CRIT_CONFIG, CRIT_CONTROL_PLANE, Crit, NODE, Plane, RACK_CLUSTER, RACK_MACHINE, RACK_MACHINE_TEMPLATE,
    Scenario, scenario,
};
use keelson_harness::api_fault::calls;
use keelson_harness::backup::Backup;
use keelson_harness::capi::{CLUSTER, MACHINE};
use keelson_harness::witness::{stop, until_passes};
use keelson_harness::{ApiProxy, Kind, Object, eventually};
use serde_json::json;

use super::{
    adopted_plane, count_objects, creates_and_deletes, is_controlled_by, owners, until_all_created,
    until_false_with,
};

pub(super) const RESTORE_SETTLE_TIME: &str = "--restore-settle-time";
pub(super) const PLANE: [Kind; 4] = [CLUSTER, RACK_CLUSTER, RACK_MACHINE_TEMPLATE, CRIT_CONTROL_PLANE];
pub(super) const HOSTS: [Kind; 3] = [MACHINE, RACK_MACHINE, CRIT_CONFIG];

/// A backup of a management cluster whose objects have been deleted. The hosts keep running.
pub(super) struct LostCluster<'a> {
    crit: &'a Crit,
    plane: &'a Plane,
    objects: Vec<Object>,
}

impl<'a> LostCluster<'a> {
    /// Stops the controller, backs up the objects, and deletes them.
    pub(super) async fn of(crit: &'a Crit, plane: &'a Plane) -> Result<Self> {
        stop(crit).await?;
        let mut objects = Vec::new();
        for kind in PLANE.into_iter().chain(HOSTS).chain([Kind::SECRET]) {
            // The items in a list of Secrets have no `kind`, so each is read again.
            for listed in crit.api.list(kind).await? {
                objects.push(crit.api.object(kind, listed.name()).get().await?);
            }
        }
        crit.hosts.hold_deletions();
        for object in objects.iter().rev() {
            crit.api.handle(object).force_out().await?;
        }
        crit.hosts.release_deletions();
        Ok(Self { crit, plane, objects })
    }

    /// Restores the remaining objects of these kinds, except for the object named `late`.
    async fn restore_except(&mut self, kinds: &[Kind<'_>], late: &str) -> Result<()> {
        for kind in kinds {
            for object in self.objects.extract_if(.., |it| it["kind"] == kind.kind && it.name() != late) {
                self.crit.api.create(object.as_restored()).await?;
            }
        }
        if kinds.contains(&CLUSTER) {
            self.plane.cluster.mark_provisioned().await?;
        }
        Ok(())
    }

    pub(super) async fn restore(&mut self, kinds: &[Kind<'_>]) -> Result<()> {
        self.restore_except(kinds, "").await
    }

    /// Restores the plane first and `machine` last, and checks that the plane waits for it.
    pub(super) async fn restore_slowly(mut self, machine: &str) -> Result<()> {
        self.restore(&PLANE).await?;
        self.crit.controller.start().await?;
        until_awaiting(self.crit, self.plane, machine).await?;
        self.restore(&[Kind::SECRET]).await?;
        self.restore_except(&HOSTS, machine).await?;
        until_awaiting(self.crit, self.plane, machine).await?;
        self.restore(&HOSTS).await
    }
}

pub(super) async fn until_awaiting(crit: &Crit, plane: &Plane, what: &str) -> Result<()> {
    until_false_with(plane, "Converged", what).await?;
    until_passes(crit, &[plane], 2).await
}

/// Returns once the garbage collector has removed the `orphan` finalizer. The controller must be stopped.
async fn delete_and_orphan(crit: &Crit, plane: &Plane) -> Result<()> {
    crit.kubectl(&["delete", "ccp", plane.name(), "--cascade=orphan", "--wait=false"]).await?.success()?;
    plane
        .until("has released its dependents", |plane| !plane.finalizers().contains(&"orphan"))
        .await
        .map(drop)
}

/// A plane of two replicas whose restore still lacks one Machine, and the name of that Machine. The
/// controller is stopped, and has not seen the restored plane.
async fn partly_restored<'a>(crit: &'a Crit, plane: &'a Plane) -> Result<(LostCluster<'a>, String)> {
    let late = plane.machines().await?[0].name().to_owned();
    let mut lost = LostCluster::of(crit, plane).await?;
    lost.restore(&[Kind::SECRET]).await?;
    lost.restore(&PLANE).await?;
    lost.restore_except(&HOSTS, &late).await?;
    Ok((lost, late))
}

/// Fails unless both Machines and the CA exist, and the plane has not adopted them.
async fn assert_all_kept(plane: &Plane) -> Result<()> {
    let mut kept = plane.machines().await?;
    kept.push(plane.cluster.secret("ca").get().await?);
    assert_eq!(kept.len(), 3, "{kept:?}");
    assert!(kept.iter().all(|object| !object.is_deleting() && owners(object).is_empty()), "{kept:?}");
    Ok(())
}

async fn until_no_secret(crit: &Crit) -> Result<()> {
    let names =
        async || Ok(crit.api.list(Kind::SECRET).await?.iter().map(|it| it.name().to_owned()).collect());
    eventually("no Secret is left", names, |names: &Vec<String>| names.is_empty()).await.map(drop)
}

#[tokio::test]
async fn a_plane_that_is_restored_before_its_machines_creates_none_and_adopts_them() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 2).await?;
            let (old, before) = (plane.machines().await?, creates_and_deletes(crit)?);

            LostCluster::of(crit, &plane).await?.restore_slowly(old[0].name()).await?;

            let (machines, object) = (plane.until_converged().await?, plane.get().await?);
            assert!(machines.iter().all(|machine| is_controlled_by(machine, &object)), "{machines:?}");
            assert_eq!(creates_and_deletes(crit)?, before);
            let age = crit.machine(old[0].name()).get().await?;
            assert_eq!(
                age.annotation("keelson/created-at"),
                Some(old[0].text("/metadata/creationTimestamp"))
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_plane_restored_in_its_first_start_makes_no_new_authority_and_no_second_cluster() -> Result<()> {
    scenario(async |crit| {
        crit.hosts.hold_boots();
        let plane = crit.plane(&crit.cluster("alpha").create().await?).replicas(1).create().await?;
        until_all_created(&plane).await?;
        let has_data = |all: &[Object]| all[0]["spec"]["bootstrap"]["dataSecretName"].is_string();
        let machine = plane.until_machines("it has its data", has_data).await?.remove(0);
        let mut lost = LostCluster::of(crit, &plane).await?;
        let before = creates_and_deletes(crit)?;

        lost.restore(&PLANE).await?;
        crit.controller.start().await?;
        until_awaiting(crit, &plane, machine.name()).await?;
        lost.restore(&HOSTS).await?;
        crit.config_of(&machine).until_reason("DataSecretRestored", "NotFound").await?;
        until_awaiting(crit, &plane, "Secret alpha-ca").await?;
        lost.restore(&[Kind::SECRET]).await?;
        crit.hosts.release_boots();

        plane.until_converged().await?;
        assert_eq!(creates_and_deletes(crit)?, before);
        // Every Secret has an owner again, so the kubeconfig is renewed and no Secret outlives the cluster.
        for secret in crit.api.list(Kind::SECRET).await? {
            crit.api
                .object(Kind::SECRET, secret.name())
                .until("has an owner", |secret| !owners(secret).is_empty())
                .await?;
        }
        plane.delete().await?;
        plane.until_gone().await?;
        plane.cluster.core.force_out().await?;
        until_no_secret(crit).await
    })
    .await
}

#[tokio::test]
async fn a_cluster_deleted_right_after_a_restore_removes_its_machines_even_one_that_is_late() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 2).await?;
            let (mut lost, late) = partly_restored(crit, &plane).await?;

            plane.delete_with_cluster().await?;
            crit.controller.start().await?;

            until_awaiting(crit, &plane, &late).await?;
            lost.restore(&HOSTS).await?;
            plane.until_gone().await?;
            assert_eq!(plane.machines().await?, []);
            plane.cluster.secret("ca").until_gone().await
        })
        .await
}

#[tokio::test]
async fn a_data_secret_whose_machine_went_before_it_was_adopted_goes_with_the_cluster() -> Result<()> {
    scenario(async |crit| {
        let cluster = crit.cluster("alpha").create().await?;
        cluster.provide_credentials().await?;
        let plane = crit.plane(&cluster).external_etcd().replicas(1).create().await?;
        plane.until_converged().await?;
        let worker = crit.machine("worker");
        crit.worker(&cluster, worker.name()).create().await?;
        crit.api.object(CRIT_CONFIG, worker.name()).until_true("Ready").await?;
        let data = crit.api.object(Kind::SECRET, worker.name());
        let backup = Backup::of(&[&data]).await?;
        worker.delete().await?;
        data.until_gone().await?;
        backup.restore(&crit.api).await?;

        plane.delete_with_cluster().await?;

        plane.until_gone().await?;
        data.until_gone().await?;
        // The user's own Secrets stay.
        cluster.secret("ca").get().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_takeover_records_the_planes_secrets_before_it_touches_a_machine() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let cluster = crit.cluster("alpha").create().await?;
            let plane = crit.plane(&cluster).external_etcd().replicas(1).create_as_go_did().await?;
            let proxy = ApiProxy::interpose(crit).await?;
            let adoption = proxy.inject(calls("patch", "machines").hold_reply());

            crit.controller.start().await?;

            adoption.wait_for_hits(1).await?;
            let recorded = plane.get().await?;
            assert!(recorded.annotation("keelson/identity").is_some_and(|it| it.contains("alpha-ca")));
            adoption.clear();
            plane.until_converged().await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_machine_that_never_comes_back_is_replaced_only_once_its_node_has_gone() -> Result<()> {
    const SETTLE_TIME: Duration = Duration::from_secs(3);
    (Scenario::default().flag(RESTORE_SETTLE_TIME, &format!("{SETTLE_TIME:?}")).stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 1).await?;
            let (machine, before) = (plane.machines().await?.remove(0), creates_and_deletes(crit)?);
            let mut lost = LostCluster::of(crit, &plane).await?;
            lost.restore(&[Kind::SECRET]).await?;
            lost.restore(&PLANE).await?;

            // The settle time ends in the middle of a pass, while that adopts the Secrets.
            let proxy = ApiProxy::interpose(crit).await?;
            let adoption = proxy.inject(calls("patch", "secrets").hold_reply());
            crit.controller.start().await?;
            tokio::time::sleep(SETTLE_TIME).await;
            adoption.clear();

            until_awaiting(crit, &plane, &format!("Node {} has no Machine", machine.name())).await?;
            assert_eq!(creates_and_deletes(crit)?, before);
            plane.cluster.workload.api().await?.object(NODE, machine.name()).delete().await?;
            plane.until_converged().await?;

            // A deletion also stops waiting after the restore settle time.
            LostCluster::of(crit, &plane).await?.restore(&PLANE).await?;
            plane.delete().await?;
            crit.controller.start().await?;
            plane.until_gone().await?;
            assert_eq!(count_objects(crit, &plane.cluster).await?, [0; 3]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn machines_that_were_orphaned_on_purpose_are_not_taken_for_restored_ones() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 1).await?;
            stop(crit).await?;
            let before = creates_and_deletes(crit)?;
            // Earlier releases did not write this annotation.
            plane.patch(json!({"metadata": {"annotations": {"keelson/identity": null}}})).await?;
            delete_and_orphan(crit, &plane).await?;

            crit.controller.start().await?;

            plane.until_gone().await?;
            assert_eq!((creates_and_deletes(crit)?, owners(&plane.machines().await?[0])), (before, vec![]));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_plane_deleted_during_its_restore_removes_the_machines_it_adopted_and_a_late_one() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 2).await?;
            let (mut lost, late) = partly_restored(crit, &plane).await?;
            crit.controller.start().await?;
            until_false_with(&plane, "Converged", &late).await?;

            plane.delete().await?;

            plane.until_true("Deleting").await?;
            lost.restore(&HOSTS).await?;
            plane.until_gone().await?;
            assert_eq!(plane.machines().await?, []);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_orphaning_delete_during_a_restore_keeps_the_machines_that_were_adopted() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 2).await?;
            let (mut lost, late) = partly_restored(crit, &plane).await?;
            crit.controller.start().await?;
            until_false_with(&plane, "Converged", &late).await?;
            stop(crit).await?;

            delete_and_orphan(crit, &plane).await?;
            lost.restore(&HOSTS).await?;
            crit.controller.start().await?;

            plane.until_gone().await?;
            assert_all_kept(&plane).await
        })
        .await
}

#[tokio::test]
async fn an_orphaning_delete_before_any_adoption_keeps_the_machines_and_asks_the_user() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = adopted_plane(crit, 2).await?;
            let (mut lost, _) = partly_restored(crit, &plane).await?;

            delete_and_orphan(crit, &plane).await?;
            lost.restore(&HOSTS).await?;
            crit.controller.start().await?;

            until_awaiting(crit, &plane, "remove the plane's finalizer to keep them").await?;
            assert_all_kept(&plane).await
        })
        .await
}
