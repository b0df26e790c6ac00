//! `doctor` finds what is wrong, and changes nothing.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::{Scenario, in_both_generations, scenario};
use keelson_harness::Presence;
use keelson_harness::inspection::{as_reader, doctor};
use keelson_harness::witness::stop;
use serde_json::json;

use crate::{SYNCED, on_no_platform};

#[tokio::test]
async fn each_clusters_kubeconfig_and_aws_key_are_tried() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let (locked, keyless) =
            (hive.synced_pool("locked").await?.cluster, hive.synced_pool("keyless").await?.cluster);
        stop(hive).await?;
        assert_eq!(hive.controller.run(&["doctor"]).await?.success()?.stdout, "There are no findings.\n");

        locked.remote.set_presence(Presence::Refusing).await?;
        keyless
            .set_cloud_secret(json!({"aws_access_key_id": "AKIAUNKNOWN", "aws_secret_access_key": "unknown"}))
            .await?;

        let expected = ["keyless", "locked"]
            .map(|name| format!("credentials: ClusterDeployment {}/{name}", hive.namespace));
        assert_eq!(doctor(hive).await?.findings(), expected);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_labelled_set_of_no_pool_is_an_orphan_and_a_pool_on_an_unsupported_platform_is_reported()
-> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let leaving = cluster.pool("leaving").create().await?;
        leaving.until_true(SYNCED).await?;
        stop(hive).await?;
        leaving.remove().await?;
        cluster.pool("pending").create().await?;
        cluster.add_set("unlabelled", "worker", "a", json!({})).await?;
        let (poolless, elsewhere) = (
            hive.cluster("beta").create().await?,
            hive.cluster("gamma").with(on_no_platform()).create().await?,
        );
        let changes = cluster.remote.changes();
        assert_eq!(doctor(hive).await?.findings(), [""; 0]);

        poolless.add_pools_set("left-behind", "gone", "a", json!({})).await?;
        elsewhere.pool("worker").create().await?;

        let expected = [
            format!("orphan: MachineSet left-behind of cluster {}/beta", hive.namespace),
            format!("unsupported: ClusterDeployment {}/gamma", hive.namespace),
        ];
        assert_eq!(doctor(hive).await?.findings(), expected);
        assert_eq!((cluster.remote.changes(), poolless.remote.changes()), (changes, vec![]));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_cluster_that_is_down_is_listed_as_unchecked_and_its_aws_key_is_still_tried() -> Result<()> {
    in_both_generations(Scenario::stopped, async |hive| {
        let cluster = hive.cluster("alpha").subnets_in(&[]).create().await?;
        cluster.set_condition("Unreachable", "True").await?;
        let run = async || as_reader(hive, &["doctor", "-o", "json"]).await;

        let output = run().await?;

        let unchecked = output.json()?["unchecked"].to_string();
        let expected = format!("the MachineSets of ClusterDeployment {}/alpha: Hive", hive.namespace);
        assert!(output.code == 2 && unchecked.contains(&expected), "{output:?}");
        hive.aws.revoke(&cluster.key);
        assert_eq!(run().await?.json()?["findings"][0]["check"], "credentials");
        assert_eq!(cluster.remote.calls().len(), 0);
        Ok(())
    })
    .await
}
