//! Creating, editing and deleting pools, with no faults.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::aws::REGION;
use keelson_e2e_hive::{FINALIZER, Generation, INSTANCE_TYPE, in_both_generations, provider_spec};
use keelson_harness::Object;
use serde_json::{Value, json};

use crate::{node, taint, without_zeros};

#[tokio::test]
async fn five_replicas_over_three_discovered_zones_follow_every_edit_and_the_deletion() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let pool = cluster.pool("worker").create().await?;

        let sets = pool.until_spread("a=2 b=2 c=1").await?;

        let names: Vec<_> = sets.iter().map(Object::name).collect();
        assert_eq!(names, ["a", "b", "c"].map(|zone| format!("alpha-x7k2p-worker-us-east-2{zone}")));
        let asked = &hive.aws.calls_to("DescribeAvailabilityZones")[0];
        assert_eq!((&asked.key, asked.region.as_str()), (&cluster.key.id, REGION));
        assert_eq!(asked.filter("region-name"), [REGION]);
        if hive.generation == Generation::V1 {
            assert_eq!(pool.get().await?.finalizers(), [FINALIZER]);
        }

        for (replicas, spread) in [(7, "a=3 b=2 c=2"), (1, "a=1 b=0 c=0"), (0, "a=0 b=0 c=0")] {
            pool.edit(json!({"replicas": replicas})).await?;
            pool.until_spread(spread).await?;
        }

        let (gpu, other_gpu) = (taint("gpu", "a10", "NoSchedule"), taint("gpu", "h100", "NoSchedule"));
        for (edit, labels, taints) in [
            (
                json!({"labels": {"tier": "web", "team": "x"}, "taints": [gpu]}),
                json!({"tier": "web", "team": "x"}),
                json!([gpu]),
            ),
            (
                json!({"labels": {"tier": "db", "team": null}, "taints": [other_gpu]}),
                json!({"tier": "db"}),
                json!([other_gpu]),
            ),
            (json!({"labels": null, "taints": null}), Value::Null, Value::Null),
        ] {
            pool.edit(edit).await?;
            for zone in ["a", "b", "c"] {
                let follows = |set: &Object| {
                    let node = without_zeros(node(set));
                    node["metadata"]["labels"] == labels && node["taints"] == taints
                };
                pool.set(zone)
                    .until(&format!("has the labels {labels} and the taints {taints}"), follows)
                    .await?;
            }
        }

        pool.remove().await?;

        pool.until_spread("").await?;
        if hive.generation == Generation::V1 {
            pool.until_gone().await?;
        }
        assert_eq!(cluster.sets().await?, []);
        let creates = cluster.remote.changes().into_iter().filter(|change| change.starts_with("create"));
        assert_eq!(creates.count(), 3);
        assert!(
            hive.controller.api_writes()?.iter().all(|call| !call.resource.starts_with("clusterdeployments"))
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_new_instance_type_reaches_only_sets_that_are_created_later() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let pool = cluster.pool("worker").zones(&["a"]).synced("a=5").await?;

        pool.edit(json!({"platform": {"aws": {"type": "c7g.large", "zones": ["us-east-2a", "us-east-2b"]}}}))
            .await?;

        let sets = pool.until_spread("a=3 b=2").await?;
        let types: Vec<_> = sets.iter().map(|set| &provider_spec(set)["instanceType"]).collect();
        assert_eq!(types, [INSTANCE_TYPE, "c7g.large"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_pool_may_be_named_edge_and_absent_replicas_mean_none() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;

        let pool = cluster.pool("edge").spec(json!({"replicas": null})).synced("a=0 b=0 c=0").await?;

        pool.until_event("warns of that", |event| event.is_warning && event.reason == "ReplicasUnset")
            .await?;
        Ok(())
    })
    .await
}
