//! `plan` lists the writes for each cluster, and makes none of them.

use std::convert::identity;

use anyhow::Result;
use futures::future::try_join_all;
use keelson_e2e_hive::{Scenario, in_both_generations, scenario};
use keelson_harness::Presence;
use keelson_harness::api_fault::{Injected, calls};
use keelson_harness::witness::{ensure_only_read, new_token, stop};
use serde_json::json;

use crate::SYNCED;

fn assert_lines(plan: &str, lines: &[&str]) {
    let mut rest = plan;
    for line in lines {
        let after = rest.split_once(line).map(|(_, after)| after);
        assert!(after.is_some(), "{line:?} is missing or out of order in\n{plan}");
        rest = after.unwrap_or_default();
    }
}

#[tokio::test]
async fn each_create_change_and_delete_is_listed_with_the_fields_that_differ() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let pool = cluster.pool("worker").zones(&["a", "b"]).synced("a=3 b=2").await?;
        stop(hive).await?;
        let zones = json!({"aws": {"zones": ["us-east-2b", "us-east-2c"]}});
        pool.edit(json!({"replicas": 7, "labels": {"tier": "web"}, "platform": zones})).await?;
        let (token, changes) = (new_token(hive).await?, cluster.remote.changes());

        let text = hive.controller.run(&["plan"]).await?;
        let json = hive.controller.run(&["plan", "-o", "json"]).await?;

        assert_eq!((text.code, json.code), (1, 1), "{text:?}");
        assert_lines(
            &text.stdout,
            &[
                "+ create MachineSet alpha-x7k2p-worker-us-east-2c: 3 replicas of m6i.xlarge in us-east-2c",
                "~ update MachineSet alpha-x7k2p-worker-us-east-2b: spec.replicas 2 -> 4",
                r#"spec.template.spec.metadata.labels.tier none -> "web""#,
                "- destroy MachineSet alpha-x7k2p-worker-us-east-2a: 3 replicas",
                "1 object: 3 changes, 1 destructive.",
            ],
        );
        let listed = &json.json()?["objects"][0]["changes"];
        assert_eq!([0, 1, 2].map(|index| &listed[index]["action"]), ["create", "update", "destroy"]);
        assert_eq!(cluster.remote.changes(), changes);
        ensure_only_read(&token)?;

        hive.controller.start().await?;
        pool.until_spread("b=4 c=3").await?;
        assert_eq!(cluster.remote.changes().len(), changes.len() + 3);
        hive.controller.run(&["plan"]).await?.success().map(drop)
    })
    .await
}

#[tokio::test]
async fn autoscalers_and_deletions_are_planned_too() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let doomed = cluster.pool("doomed").zones(&["a"]).create().await?;
        doomed.until_true(SYNCED).await?;
        stop(hive).await?;
        doomed.remove().await?;
        cluster.pool("scaled").zones(&["a"]).autoscaling(1, 4).create().await?;

        let plan = hive.controller.run(&["plan"]).await?;

        assert_lines(
            &plan.stdout,
            &[
                "- destroy MachineSet alpha-x7k2p-doomed-us-east-2a: 5 replicas, as the pool is being deleted",
                "+ create MachineSet alpha-x7k2p-scaled-us-east-2a: 1 replica",
                "+ create MachineAutoscaler alpha-x7k2p-scaled-us-east-2a: from 1 to 4 replicas",
                "+ create ClusterAutoscaler default",
                "2 objects: 4 changes, 1 destructive.",
            ],
        );
        assert_eq!(cluster.remote.writes().len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_paused_cluster_is_skipped_and_a_dead_one_makes_the_exit_code_2() -> Result<()> {
    in_both_generations(Scenario::stopped, async |hive| {
        let (paused, dead) = (hive.cluster("paused").create().await?, hive.cluster("dead").create().await?);
        paused.annotate("syncset-pause", Some("true")).await?;
        paused.pool("worker").create().await?;
        assert_lines(
            &hive.controller.run(&["plan"]).await?.success()?.stdout,
            &["Skipped:", "syncset-pause"],
        );
        dead.pool("worker").create().await?;
        dead.remote.set_presence(Presence::Refusing).await?;

        let plan = hive.controller.run(&["plan"]).await?;

        assert_eq!(plan.code, 2, "{plan:?}");
        assert_lines(&plan.stdout, &["Could not be evaluated:", "dead", "list the remote MachineSets"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn clusters_that_hang_are_planned_concurrently() -> Result<()> {
    let patient = Scenario::default().stopped().flag("--remote-timeout", "1h");
    (patient.flag("--machinepool-concurrency", "1"))
        .run(async |hive| {
            let mut hangs = Vec::new();
            for name in ["alpha", "beta"] {
                let pool = hive.cluster(name).create().await?.pool("worker").create().await?;
                hangs.push(pool.cluster.remote.inject(calls("list", "machinesets").hold_reply()));
            }
            let release = async {
                try_join_all(hangs.iter().map(|hang| hang.wait_for_hits(1))).await?;
                hangs.iter().for_each(Injected::clear);
                anyhow::Ok(())
            };

            let (plan, ()) = tokio::try_join!(hive.controller.run(&["plan", "-o", "json"]), release)?;

            assert_eq!(plan.json()?["summary"]["changes"], 6);
            Ok(())
        })
        .await
}
