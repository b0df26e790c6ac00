//! A field that is removed, by mistake or on purpose.

use std::convert::identity;

use anyhow::{Context, Result};
use keelson_e2e_hive::{MACHINE_POOL, Scenario, in_both_generations, on_v1alpha1, scenario};
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::manifests;
use keelson_harness::witness::{ensure_only_read, new_token, stop};
use serde_json::{Value, json};

use crate::{GENERATED, SYNCED, node, node_patch, taint};

#[tokio::test]
async fn a_pool_that_loses_its_replicas_keeps_its_machines_until_it_is_given_a_number() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let pool = hive.synced_pool("alpha").await?;

        pool.edit(json!({"replicas": null, "platform": {"aws": {"zones": ["us-east-2a"]}}})).await?;

        pool.until_failed(GENERATED, "set replicas to a number").await?;
        pool.cluster.pool("other").zones(&["a"]).synced("a=5").await?;
        assert_eq!(pool.spread().await?, "a=2 b=2 c=1");
        pool.edit(json!({"replicas": 0})).await?;
        pool.until_spread("a=0").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_pool_that_loses_its_autoscaling_keeps_its_machines_until_it_is_given_a_number() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.cluster("alpha").create().await?.pool("worker").autoscaling(3, 9).create().await?;
        pool.until_true(SYNCED).await?;
        let changes = pool.cluster.remote.changes();

        pool.edit(json!({"autoscaling": null})).await?;

        pool.until_failed(GENERATED, "set replicas to a number").await?;
        assert_eq!(pool.cluster.remote.changes(), changes);
        pool.edit(json!({"replicas": 2})).await?;
        pool.until_spread("a=1 b=1 c=0").await?;
        pool.until_bounds("").await
    })
    .await
}

#[tokio::test]
async fn a_v1alpha1_cluster_that_loses_its_list_of_pools_keeps_the_sets_until_it_is_given_a_list()
-> Result<()> {
    on_v1alpha1()
        .run(async |hive| {
            let pool = hive.synced_pool("alpha").await?;

            pool.patch(json!({"spec": {"compute": null}})).await?;

            pool.until_failed(GENERATED, "give an empty list").await?;
            assert_eq!(pool.spread().await?, "a=2 b=2 c=1");
            pool.patch(json!({"spec": {"compute": []}})).await?;
            pool.until_spread("").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_label_or_a_taint_that_a_failed_pass_applied_is_removed() -> Result<()> {
    scenario(async |hive| {
        let pool = hive.cluster("alpha").create().await?.pool("worker").zones(&["a", "b"]).create().await?;
        pool.until_true(SYNCED).await?;
        let before = pool.set("a").get().await?;
        let second = calls("patch", "machinesets").containing(pool.set("b").name());
        pool.cluster.remote.inject(second.instead(Outcome::Status(500)));
        let (labels, taints) = (json!({"tier": "web"}), [taint("gpu", "a10", "NoSchedule")]);
        pool.edit(json!({"labels": labels, "machineLabels": labels, "taints": taints})).await?;
        pool.until_failed(SYNCED, "refused by a fault").await?;
        assert_eq!(node(&pool.set("a").get().await?)["taints"], json!(taints));

        pool.edit(json!({"labels": null, "machineLabels": null, "taints": null})).await?;

        pool.until_true(SYNCED).await?;
        assert_eq!(pool.set("a").get().await?["spec"], before["spec"]);
        Ok(())
    })
    .await
}

/// The real MachinePool CRD of early 2023. Without `KEELSON_UPSTREAM`, a CRD whose status has the same few
/// fields.
fn crd_of_2023() -> Result<Value> {
    if let Some(upstream) = manifests::upstream()? {
        let file = upstream.join("hive/crds-2023/hive.openshift.io_machinepools.yaml");
        return manifests::read(&file)?.pop().context("the file is empty");
    }
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let list = json!({"type": "array", "items": open});
    let status = json!({"conditions": list, "machineSets": list, "replicas": {"type": "integer"}});
    let properties = json!({"spec": open, "status": {"type": "object", "properties": status}});
    let mut crd = manifests::open_crd(MACHINE_POOL);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": properties});
    Ok(crd)
}

#[tokio::test]
async fn labels_and_taints_are_removed_even_if_the_crd_prunes_the_owned_lists() -> Result<()> {
    let old_crd = crd_of_2023()?;
    // The HiveConfig CRD is left out too, to test a hub that has only the required kinds.
    let is_left_out =
        |crd: &Value| matches!(crd["spec"]["names"]["kind"].as_str(), Some("MachinePool" | "HiveConfig"));
    Scenario::default()
        .private(move |manifests| {
            manifests.retain(|manifest| !is_left_out(manifest));
            manifests.push(old_crd);
        })
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            let (ours, theirs) = (taint("gpu", "a10", "NoSchedule"), taint("theirs", "1", "NoExecute"));
            let of_hive =
                json!({"metadata": {"labels": {"tier": "web", "theirs": "1"}}, "taints": [ours, theirs]});
            let inherited = cluster.add_pools_set("of-hive", "worker", "a", node_patch(&of_hive)).await?;
            let draft = cluster.pool("worker").zones(&["a", "b"]);
            let pool = draft
                .spec(json!({"replicas": 2, "labels": {"tier": "web"}, "taints": [ours]}))
                .create()
                .await?;
            assert_eq!(pool.until_true(SYNCED).await?["status"]["ownedLabels"], Value::Null);

            pool.edit(json!({"replicas": 4, "labels": null, "taints": null})).await?;

            pool.until("reports its new size", |pool| pool["status"]["replicas"] == 4).await?;
            let (inherited, created) = (inherited.get().await?, pool.set("b").get().await?);
            assert_eq!(node(&inherited)["metadata"]["labels"], json!({"theirs": "1"}));
            assert_eq!(node(&inherited)["taints"], json!([theirs]));
            assert_eq!([&node(&created)["metadata"]["labels"], &node(&created)["taints"]], [&Value::Null; 2]);

            // The fields that this CRD prunes must not be written again in every pass.
            stop(hive).await?;
            let token = new_token(hive).await?;
            hive.controller.start().await?;
            hive.reconcile_again(&[&pool]).await?;
            ensure_only_read(&token)
        })
        .await
}
