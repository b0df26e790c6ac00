//! Invalid specs. A test hub has no admission webhook, so specs that Hive would refuse reach the controller.

use anyhow::Result;
use keelson_e2e_hive::{on_v1alpha1, scenario};
use keelson_harness::api_fault::{Outcome, calls};
use serde_json::json;

use crate::{GENERATED, SYNCED};

#[tokio::test]
async fn a_bad_pool_says_what_is_wrong_writes_nothing_and_does_not_block_other_pools() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let pool = |name| cluster.pool(name).zones(&["a"]);
        let both = json!({"autoscaling": {"minReplicas": 1, "maxReplicas": 2}});
        let owner = json!({"userTags": {"kubernetes.io/cluster/alpha-x7k2p": "shared"}});
        let cases = [
            (pool("master"), "must not be empty, master or w"),
            (pool("w"), "must not be empty, master or w"),
            (pool("misnamed").metadata(json!({"name": "other"})), "must be named alpha-misnamed"),
            (pool("both").spec(both), "both replicas and autoscaling"),
            (pool("inverted").autoscaling(3, 2), "from 3 to 2"),
            (pool("untyped").platform(json!({"type": ""})), "platform.aws.type"),
            (pool("twice").zones(&["a", "b", "a"]), "us-east-2a twice"),
            (pool("everywhere").zones(&["a"; 101]), "the limit is 100"),
            (pool("blank").platform(json!({"zones": [""]})), "cannot name a set"),
            (pool("path").platform(json!({"zones": ["../a"]})), "cannot name a set"),
            (pool("a-name-that-leaves-no-room-for-the-zones-name"), "over 63 characters"),
            (pool("owner").platform(owner), "kubernetes.io/cluster/alpha-x7k2p"),
            (
                pool("metadata").platform(json!({"metadataService": {"authentication": "yes"}})),
                "Required or Optional",
            ),
            (
                pool("elsewhere").spec(json!({"platform": {"aws": null, "gcp": {"type": "n2"}}})),
                "no platform.aws",
            ),
        ];

        for (draft, complaint) in cases {
            draft.create().await?.until_failed(GENERATED, complaint).await?;
        }

        assert_eq!(cluster.remote.changes(), [""; 0]);
        pool("sound").create().await?.until_true(SYNCED).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_bad_edit_changes_none_of_the_pools_sets() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.synced_pool("alpha").await?;
        pool.until_true(SYNCED).await?;
        let before = pool.sets().await?;

        pool.edit(json!({"replicas": 2, "platform": {"aws": {"zones": ["us-east-2a", "us-east-2z"]}}}))
            .await?;
        pool.until_failed(GENERATED, "us-east-2z").await?;
        pool.edit(json!({"name": "renamed"})).await?;
        pool.until_failed(GENERATED, "must be named alpha-renamed").await?;

        assert_eq!(pool.sets().await?, before);
        pool.edit(json!({"name": "worker", "platform": {"aws": {"zones": null}}})).await?;
        pool.until_spread("a=1 b=1 c=0").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_bad_v1alpha1_pool_is_reported_in_an_event_and_changes_no_set() -> Result<()> {
    on_v1alpha1()
        .run(async |hive| {
            let pool = hive.synced_pool("alpha").await?;
            let (sound, changes) =
                (pool.get().await?["spec"]["compute"][0].clone(), pool.cluster.remote.changes());

            for (compute, complaint) in [
                (json!([sound, sound]), "two pools have that name"),
                (json!(vec![&sound; 101]), "the limit is 100"),
                (json!([{"name": "worker", "replicas": -2}]), "replicas is -2"),
                (json!([{"name": "worker", "replicas": 1_i64 << 40}]), "replicas is 1099511627776"),
                (json!([{"name": "worker", "replicas": "five"}]), "spec.compute[0].replicas"),
                (json!([{"name": "Worker", "platform": sound["platform"]}]), "cannot name a set"),
                (json!([{"platform": sound["platform"]}]), "cannot name a set"),
                (json!({"name": "worker"}), "spec.compute:"),
            ] {
                pool.patch(json!({"spec": {"compute": compute}})).await?;
                pool.until_failed(GENERATED, complaint).await?;
            }

            assert_eq!(pool.cluster.remote.changes(), changes);
            hive.synced_pool("beta").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_set_that_the_cluster_refuses_is_reported_in_the_clusters_words() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let webhook = cluster.remote.inject(calls("create", "machinesets").instead(Outcome::Status(422)));

        let pool = cluster.pool("worker").create().await?;

        let message = pool.until_failed(SYNCED, "refused by a fault").await?;
        assert!(message.contains(pool.set("a").name()), "{message}");
        let reported = pool.get().await?;
        assert!(reported.is(GENERATED) && reported.condition(SYNCED).reason == "MachineSetSyncFailed");
        webhook.clear();
        pool.until_true(SYNCED).await.map(drop)
    })
    .await
}
