//! A pool says whether its current generation has reached its cluster.

use anyhow::Result;
use keelson_e2e_hive::{Hive, Pool, Scenario, in_both_generations, scenario};
use keelson_harness::inspection::as_reader;
use keelson_harness::witness::stop;
use keelson_harness::{Object, eventually};
use serde_json::{Value, json};

use crate::{APPLIED, GENERATED, SYNCED};

async fn applied_pool(hive: &Hive, cluster: &str) -> Result<Pool> {
    let pool = hive.cluster(cluster).create().await?.pool("worker").zones(&["a"]).create().await?;
    pool.until_true(SYNCED).await.map(|_| pool)
}

async fn until_waiting(hive: &Hive, count: usize) -> Result<()> {
    let gauge = async || {
        let metrics = hive.controller.metrics().await?.unwrap_or_default();
        let line = metrics.lines().find(|line| line.starts_with("keelson_waiting_objects{"));
        Ok(line.and_then(|line| line.rsplit(' ').next()?.parse::<usize>().ok()))
    };
    eventually(&format!("{count} pools count as waiting"), gauge, |now| *now == Some(count)).await.map(drop)
}

#[tokio::test]
async fn an_edit_or_a_deletion_that_cannot_reach_its_cluster_is_reported_and_counts_as_waiting() -> Result<()>
{
    scenario(async |hive| {
        let (asleep, paused, lost) = tokio::try_join!(
            applied_pool(hive, "asleep"),
            applied_pool(hive, "paused"),
            applied_pool(hive, "lost")
        )?;
        asleep.cluster.deployment.patch(json!({"spec": {"powerState": "Hibernating"}})).await?;
        paused.cluster.annotate("syncset-pause", Some("true")).await?;
        lost.cluster.set_condition("Unreachable", "True").await?;
        hive.reconcile_again(&[&asleep, &paused, &lost]).await?;
        let cases = [(&asleep, "hibernating"), (&paused, "syncset-pause"), (&lost, "reachable")];
        for (pool, _) in cases {
            assert!(pool.get().await?.is(SYNCED), "a pool without an edit has nothing to wait for");
        }

        for (pool, cause) in cases {
            pool.edit(json!({"replicas": 2})).await?;

            let edited = pool.until("is not synced", |pool| !pool.is(SYNCED)).await?.condition(APPLIED);
            assert!(
                edited.status == "False" && edited.message.starts_with("generation 2 is not applied: "),
                "{edited:?}"
            );
            assert!(edited.message.contains(cause), "{edited:?}");
            pool.until_event("says so", |event| event.reason == "NotApplied" && event.note == edited.message)
                .await?;
            assert!(hive.controller.logs()?.contains(&edited.message));
        }
        until_waiting(hive, 3).await?;

        asleep.remove().await?;
        asleep.until_failed(APPLIED, "the deletion is not applied: the cluster is hibernating").await?;
        asleep.cluster.deployment.patch(json!({"spec": {"powerState": "Running"}})).await?;
        paused.cluster.annotate("syncset-pause", None).await?;
        lost.cluster.set_condition("Unreachable", "False").await?;

        asleep.until_gone().await?;
        for pool in [&paused, &lost] {
            assert_eq!(pool.until_true(APPLIED).await?.condition(APPLIED).message, "generation 2 is applied");
            assert_eq!(pool.spread().await?, "a=2");
        }
        until_waiting(hive, 0).await
    })
    .await
}

#[tokio::test]
async fn a_mistyped_zone_subnet_or_secret_ends_synced_and_counts_as_waiting() -> Result<()> {
    scenario(async |hive| {
        let (zone, subnet) = tokio::try_join!(applied_pool(hive, "zone"), applied_pool(hive, "subnet"))?;
        let secret = hive.synced_pool("secret").await?;
        secret.until_true(SYNCED).await?;

        let real_subnet = zone.cluster.vpc.subnet("a", "own").await?;
        zone.edit_platform(json!({"zones": ["us-east-2x"], "subnets": [real_subnet]})).await?;
        subnet.edit_platform(json!({"subnets": ["subnet-0123456789abcdef0"]})).await?;
        let mistyped = json!({"aws": {"credentialsSecretRef": {"name": "mistyped"}}});
        secret.cluster.deployment.patch(json!({"spec": {"platform": mistyped}})).await?;

        for (pool, cause, status, start) in [
            (
                &zone,
                "no such zone; its zones are us-east-2a, us-east-2b, us-east-2c",
                "False",
                "generation 2 is not applied",
            ),
            (&subnet, "InvalidSubnetID.NotFound", "False", "generation 2 is not applied"),
            (&secret, "mistyped: it does not exist", "Unknown", "generation 1 cannot be confirmed"),
        ] {
            pool.until_failed(GENERATED, "").await?;
            let pool = pool.get().await?;
            let applied = pool.condition(APPLIED);
            assert!(!pool.is(SYNCED) && applied.status == status, "{pool:?}");
            assert!(applied.message.starts_with(start) && applied.message.contains(cause), "{applied:?}");
        }
        until_waiting(hive, 3).await
    })
    .await
}

#[tokio::test]
async fn a_pool_from_hive_on_a_hibernating_cluster_says_that_it_cannot_be_confirmed() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let cluster =
                hive.cluster("alpha").subnets_in(&[]).with(json!({"spec": {"powerState": "Hibernating"}}));
            let pool = cluster.create().await?.pool("worker").create().await?;
            pool.set_conditions(&[json!({"type": SYNCED, "status": "True", "reason": "SyncSucceeded"})])
                .await?;

            hive.controller.start().await?;

            let applied = pool.until("is not synced", |pool| !pool.is(SYNCED)).await?.condition(APPLIED);
            assert_eq!(applied.status, "Unknown");
            assert_eq!(applied.message, "generation 1 cannot be confirmed: the cluster is hibernating");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_plan_names_the_fields_in_which_a_set_differs_but_not_the_installers_own_spelling() -> Result<()>
{
    in_both_generations(Scenario::stopped, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let name = cluster.set_name("worker", "a");
        cluster.add_pools_set(&name, "worker", "a", json!({"spec": {"replicas": 5}})).await?;
        let pool = cluster.pool("worker").zones(&["a"]).create().await?;
        let plan =
            async || anyhow::Ok(Object(as_reader(hive, &["plan", "-o", "json"]).await?.success()?.json()?));
        assert_eq!(plan().await?["summary"]["waiting"], 0);

        pool.edit_platform(json!({"type": "c7i.large", "rootVolume": {"size": 200}})).await?;

        let plan = plan().await?;
        let reason = plan.text("/objects/0/reason");
        for part in [&name, "instanceType", "blockDevices[0].ebs.volumeSize", "to apply"] {
            assert!(reason.contains(part), "{plan:?}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn scaling_a_set_down_gives_an_event() -> Result<()> {
    in_both_generations(std::convert::identity, async |hive| {
        let pool = hive.cluster("alpha").create().await?.pool("worker").zones(&["a"]).synced("a=5").await?;
        pool.edit(json!({"replicas": 6})).await?;
        pool.until_spread("a=6").await?;

        pool.edit(json!({"replicas": 2})).await?;

        let event = pool.until_event("says so", |event| event.reason == "ScaledDown").await?;
        assert_eq!(
            event.note,
            format!("Scaled MachineSet {} down from 6 to 2 replicas", pool.set("a").name())
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_clusters_additional_log_fields_are_on_the_lines_of_its_pools() -> Result<()> {
    scenario(async |hive| {
        let annotated = |fields: &str| json!({"metadata": {"annotations": {"hive.openshift.io/additional-log-fields": fields}}});
        for (name, fields) in [("alpha", r#"{"team": "data", "shard": 7, "level": "forged"}"#), ("beta", "not JSON")] {
            let cluster = hive.cluster(name).with(annotated(fields)).create().await?;
            cluster.pool("worker").zones(&["a"]).create().await?.until_true(SYNCED).await?;
        }
        stop(hive).await?;

        let log = hive.controller.logs()?;
        let lines: Vec<Value> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        let create_of = |cluster: &str| {
            let start = format!("create MachineSet {cluster}");
            lines.iter().find(|line| line["change"].as_str().is_some_and(|change| change.starts_with(&start))).unwrap()
        };
        let fields = |line: &Value| json!(["team", "shard", "component", "level"].map(|name| &line[name]));
        assert_eq!(fields(create_of("alpha")), json!(["data", 7, "hive", "INFO"]));
        assert_eq!(fields(create_of("beta")), json!([null, null, null, "INFO"]));
        Ok(())
    })
    .await
}
