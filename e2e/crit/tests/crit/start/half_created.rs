//! Restores of a backup that was taken while the controller was in the middle of a create.

use anyhow::Result;
use keelson_e2e_crit::{CRIT_CONFIG, Cluster, Crit, Plane, RACK_MACHINE, Scenario};
use keelson_harness::api_fault::{Calls, Outcome, calls};
use keelson_harness::capi::MACHINE;
use keelson_harness::witness::until_passes;
use keelson_harness::{ApiProxy, Kind, Object, merge};
use serde_json::json;

use super::restores::{HOSTS, LostCluster, PLANE, RESTORE_SETTLE_TIME, until_awaiting};
use super::{cluster_with_credentials, count_objects, is_controlled_by, owners};

fn with_settle_time(time: &str) -> Scenario {
    Scenario::default().flag(RESTORE_SETTLE_TIME, time).stopped()
}

/// A plane of one replica, whose first start got as far as the `refused` calls and was then restored. The
/// controller is stopped.
async fn restored_at(crit: &Crit, cluster: &Cluster, refused: Calls) -> Result<(Plane, ApiProxy)> {
    let proxy = ApiProxy::interpose(crit).await?;
    let refusal = proxy.inject(refused.instead(Outcome::Status(500)));
    crit.controller.start().await?;
    let plane = crit.plane(cluster).replicas(1).create().await?;
    refusal.wait_for_hits(1).await?;
    let mut lost = LostCluster::of(crit, &plane).await?;
    refusal.clear();
    lost.restore(&[&PLANE[..], &HOSTS, &[Kind::SECRET]].concat()).await?;
    Ok((plane, proxy))
}

/// The same, with an infrastructure object and a CritConfig whose Machine was never created.
async fn restored_without_machine(crit: &Crit) -> Result<(Plane, ApiProxy)> {
    let cluster = cluster_with_credentials(crit, "alpha").await?;
    let restored = restored_at(crit, &cluster, calls("create", "machines")).await?;
    assert_eq!(count_objects(crit, &cluster).await?, [1, 1, 0]);
    Ok(restored)
}

async fn parts(crit: &Crit) -> Result<Vec<Object>> {
    Ok([crit.api.list(RACK_MACHINE).await?, crit.api.list(CRIT_CONFIG).await?].concat())
}

async fn assert_untouched(crit: &Crit, objects: &[Object]) -> Result<()> {
    for object in objects {
        let now = crit.api.handle(object).get().await?;
        assert!(!now.is_deleting() && owners(&now).is_empty(), "{now:?}");
    }
    Ok(())
}

#[tokio::test]
async fn parts_without_a_machine_are_deleted_after_the_settle_time_and_copies_are_not() -> Result<()> {
    with_settle_time("1h")
        .run(async |crit| {
            let (plane, _proxy) = restored_without_machine(crit).await?;
            let (orphans, mut copies) = (parts(crit).await?, Vec::new());
            for orphan in &orphans {
                let mut copy = orphan.as_restored();
                merge(&mut copy, json!({"metadata": {"name": "alpha-control-plane-copy2"}}));
                copies.push(crit.api.create(copy).await?.get().await?);
            }

            crit.controller.start().await?;
            until_awaiting(crit, &plane, "Machine alpha-control-plane-").await?;
            assert_untouched(crit, &orphans).await?;
            crit.controller.set_flag(RESTORE_SETTLE_TIME, "1s").restart().await?;

            plane.until_converged().await?;
            for orphan in &orphans {
                crit.api.handle(orphan).until_gone().await?;
            }
            assert_untouched(crit, &copies).await
        })
        .await
}

#[tokio::test]
async fn parts_without_a_machine_are_deleted_with_their_cluster() -> Result<()> {
    with_settle_time("1s")
        .run(async |crit| {
            let (plane, _proxy) = restored_without_machine(crit).await?;
            plane.until("has its Cluster as owner", |plane| plane.owner("Cluster").is_some()).await?;

            plane.delete_with_cluster().await?;
            crit.controller.start().await?;

            plane.until_gone().await?;
            assert_eq!(count_objects(crit, &plane.cluster).await?, [0; 3]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn parts_that_show_that_their_machine_existed_are_kept_for_it() -> Result<()> {
    for has_server in [true, false] {
        with_settle_time("1s")
            .run(async |crit| {
                let (plane, _proxy) = restored_without_machine(crit).await?;
                let kept = parts(crit).await?;
                if has_server {
                    crit.api.handle(&kept[0]).patch(json!({"spec": {"providerID": "rack://1"}})).await?;
                } else {
                    let metadata = json!({"name": kept[1].name()});
                    crit.api
                        .create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
                        .await?;
                }

                crit.controller.start().await?;

                plane.until_converged().await?;
                assert_untouched(crit, &kept).await
            })
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn data_that_was_never_reported_is_adopted_and_not_written_again() -> Result<()> {
    with_settle_time("1h")
        .run(async |crit| {
            let proxy = ApiProxy::interpose(crit).await?;
            let refusal = proxy.inject(calls("patch", "critconfigs/status").instead(Outcome::Status(500)));
            crit.controller.start().await?;
            let cluster = cluster_with_credentials(crit, "alpha").await?;
            let plane = crit.plane(&cluster).replicas(1).create().await?;
            let machine = plane.until_machines("there is one", |all| all.len() == 1).await?.remove(0);
            let written = crit.data_of(&machine).until("exists", |_| true).await?;
            let mut lost = LostCluster::of(crit, &plane).await?;
            refusal.clear();

            lost.restore(&[&PLANE[..], &HOSTS, &[Kind::SECRET]].concat()).await?;
            crit.controller.start().await?;

            plane.until_converged().await?;
            let data = crit.data_of(&machine).get().await?;
            assert_eq!(data["data"], written["data"]);
            assert!(is_controlled_by(&data, &crit.config_of(&machine).get().await?), "{:?}", owners(&data));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_data_of_an_earlier_config_or_of_a_copys_original_is_not_adopted() -> Result<()> {
    with_settle_time("1h")
        .run(async |crit| {
            crit.hosts.hold_boots();
            crit.controller.start().await?;
            let cluster = cluster_with_credentials(crit, "alpha").await?;
            let first = crit.worker(&cluster, "host").control_plane().create().await?;
            first.until_data().await?;
            let (config, data) = (first.config.get().await?, first.data.get().await?);
            first.core.delete().await?;
            for gone in [crit.api.object(MACHINE, "host"), first.data] {
                gone.until_gone().await?;
            }

            for (name, annotations) in [("host", &json!({})), ("copy", &config["metadata"]["annotations"])] {
                let mut left_over = data.as_restored();
                merge(&mut left_over, json!({"metadata": {"name": name}}));
                let left_over = crit.api.create(left_over).await?.get().await?;
                let draft = crit.worker(&cluster, name).control_plane();
                let host = draft.patch(json!({"metadata": {"annotations": annotations}})).create().await?;

                let refuses = |it: &Object| it.condition("Ready").message.contains("does not belong");
                host.config.until("refuses the Secret", refuses).await?;
                assert_untouched(crit, &[left_over]).await?;
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn certificates_that_were_just_created_are_the_planes_again() -> Result<()> {
    with_settle_time("1s")
        .run(async |crit| {
            let cluster = crit.cluster("alpha").create().await?;
            let (plane, _proxy) = restored_at(crit, &cluster, calls("create", "secrets").skip(1)).await?;
            let authority = cluster.secret("ca").get().await?;

            crit.controller.start().await?;

            plane.until_converged().await?;
            until_passes(crit, &[&plane], 2).await?;
            let adopted = cluster.secret("ca").get().await?;
            assert_eq!(adopted["data"], authority["data"]);
            assert!(is_controlled_by(&adopted, &plane.get().await?), "{:?}", owners(&adopted));
            Ok(())
        })
        .await
}
