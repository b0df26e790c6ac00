//! `doctor` finds what is wrong, and changes nothing.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::{in_both_generations, scenario};
use keelson_harness::Presence;
use keelson_harness::inspection::doctor;
use keelson_harness::witness::stop;
use serde_json::json;

use crate::{SYNCED, on_gcp};

#[tokio::test]
async fn each_clusters_kubeconfig_and_aws_key_are_tried() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let (locked, keyless) =
            (hive.synced_pool("locked").await?.cluster, hive.synced_pool("keyless").await?.cluster);
        stop(hive).await?;
        assert_eq!(hive.controller.run(&["doctor"]).await?.success()?.stdout, "There are no findings.\n");

        locked.remote.set_presence(Presence::Refusing).await?;
        keyless
            .set_aws_secret(json!({"aws_access_key_id": "AKIAUNKNOWN", "aws_secret_access_key": "unknown"}))
            .await?;

        let expected = ["keyless", "locked"]
            .map(|name| format!("credentials: ClusterDeployment {}/{name}", hive.namespace));
        assert_eq!(doctor(hive).await?.findings(), expected);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_labelled_set_of_no_pool_is_an_orphan_and_a_pool_on_another_cloud_forbids_the_takeover()
-> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let leaving = cluster.pool("leaving").create().await?;
        leaving.until_true(SYNCED).await?;
        stop(hive).await?;
        leaving.remove().await?;
        cluster.pool("pending").create().await?;
        cluster.add_set("unlabelled", "worker", "a", json!({})).await?;
        let (poolless, elsewhere) =
            (hive.cluster("beta").create().await?, hive.cluster("gamma").with(on_gcp()).create().await?);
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
