//! What a MachinePool reports.

use anyhow::Result;
use keelson_e2e_hive::{Pool, scenario};
use keelson_harness::Object;
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::witness::stop;
use serde_json::{Value, json};

use crate::{SYNCED, node, taint};

async fn until_error(pool: &Pool, reason: &str) -> Result<String> {
    let has_it = |pool: &Object| pool.text("/status/machineSets/0/errorReason") == reason;
    let pool = pool.until(&format!("reports the error {reason:?}"), has_it).await?;
    Ok(pool.text("/status/machineSets/0/errorMessage").to_owned())
}

#[tokio::test]
async fn a_synced_pool_has_hives_conditions_and_follows_its_sets_ready_counts() -> Result<()> {
    scenario(async |hive| {
        let draft = hive.cluster("alpha").create().await?.pool("worker").zones(&["b", "a"]).spec(json!({
            "labels": {"z": "1", "a": "2"},
            "machineLabels": {"rack": "7"},
            "taints": [taint("z", "1", "NoSchedule"), taint("a", "2", "NoExecute")],
        }));
        let pool = draft.synced("a=2 b=3").await?;

        pool.set("a").patch_status(json!({"replicas": 1, "readyReplicas": 1})).await?;

        let pool_now = pool.until("counts it", |pool| pool["status"]["machineSets"][1]["readyReplicas"] == 1).await?;
        let mut status = pool_now["status"].clone();
        status.as_object_mut().map(|fields| fields.remove("conditions"));
        let set = |zone, replicas, ready| {
            let name = pool.cluster.set_name("worker", zone);
            json!({"name": name, "replicas": replicas, "readyReplicas": ready, "minReplicas": replicas, "maxReplicas": replicas})
        };
        let expected = json!({
            "replicas": 5,
            "machineSets": [set("b", 3, 0), set("a", 2, 1)],
            "ownedLabels": ["a", "z"],
            "ownedMachineLabels": ["rack"],
            "ownedTaints": [{"key": "a", "effect": "NoExecute"}, {"key": "z", "effect": "NoSchedule"}],
            "controlledByReplica": 0,
        });
        assert_eq!(status, expected);
        for (type_, status, reason) in [
            ("MachineSetsGenerated", "True", "MachineSetGenerationSucceeded"),
            (SYNCED, "True", "SyncSucceeded"),
            ("InvalidSubnets", "False", "ValidSubnets"),
            ("UnsupportedConfiguration", "False", "ConfigurationSupported"),
            ("NotEnoughReplicas", "Unknown", "Initialized"),
            ("NoMachinePoolNameLeasesAvailable", "Unknown", "Initialized"),
        ] {
            let condition = pool_now.condition(type_);
            assert_eq!((&*condition.status, &*condition.reason), (status, reason), "{type_}");
        }
        let is_stamped = |condition: &Value| condition["lastProbeTime"].is_string();
        assert!(pool_now.items("/status/conditions").all(is_stamped), "{pool_now:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_set_that_is_not_ready_shows_its_own_error_or_else_its_machines() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let pool = cluster.pool("worker").zones(&["a", "b"]).synced("a=3 b=2").await?;
        let (set, neighbour) = (pool.set("a").get().await?, pool.set("b").get().await?);
        let failed = |reason: &str, message: &str| json!({"errorReason": reason, "errorMessage": message});
        cluster.add_machine(&set, "healthy", json!({"phase": "Running"})).await?;
        cluster.add_machine(&neighbour, "next-door", failed("Unrelated", "another set's")).await?;

        cluster.add_machine(&set, "second", failed("InsufficientResources", "no capacity")).await?;
        hive.reconcile_again(&[&pool]).await?;
        assert_eq!(until_error(&pool, "InsufficientResources").await?, "no capacity");

        cluster.add_machine(&set, "first", failed("InvalidConfiguration", &"x".repeat(200_000))).await?;
        hive.reconcile_again(&[&pool]).await?;
        let message = until_error(&pool, "MultipleMachinesFailed").await?;
        let names: Vec<_> = message.lines().filter_map(|line| line.split(' ').next()).collect();
        assert!(names == ["first", "second"] && message.len() < 1000, "{message}");

        pool.set("a")
            .patch_status(
                json!({"replicas": 3, "errorReason": "InvalidConfiguration", "errorMessage": "its own"}),
            )
            .await?;
        assert_eq!(until_error(&pool, "InvalidConfiguration").await?, "its own");

        pool.set("a")
            .patch_status(json!({"readyReplicas": 3, "errorReason": null, "errorMessage": null}))
            .await?;
        assert_eq!(until_error(&pool, "").await?, "");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_label_stays_owned_until_it_has_left_every_set() -> Result<()> {
    scenario(async |hive| {
        let draft = hive.cluster("alpha").create().await?.pool("worker").zones(&["a", "b"]);
        let pool = draft.spec(json!({"labels": {"tier": "web"}})).create().await?;
        pool.until_true(SYNCED).await?;
        let second = calls("patch", "machinesets").containing(pool.set("b").name());
        let refusal = pool.cluster.remote.inject(second.instead(Outcome::Status(500)));

        pool.edit(json!({"labels": null})).await?;

        pool.until_failed(SYNCED, "refused by a fault").await?;
        assert_eq!(pool.get().await?["status"]["ownedLabels"], json!(["tier"]));
        refusal.clear();
        assert_eq!(pool.until_true(SYNCED).await?["status"]["ownedLabels"], Value::Null);
        assert_eq!(node(&pool.set("b").get().await?)["metadata"]["labels"]["tier"], Value::Null);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn machines_that_cannot_be_listed_are_asked_for_once_in_a_pass_and_fail_nothing() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        pool.until_true(SYNCED).await?;
        stop(hive).await?;
        let broken = pool.cluster.remote.inject(calls("list", "machines").instead(Outcome::Status(500)));

        hive.controller.run(&["plan"]).await?.success()?;

        assert_eq!(broken.hits(), 1);
        Ok(())
    })
    .await
}
