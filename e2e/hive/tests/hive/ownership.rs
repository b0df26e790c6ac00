//! Which sets belong to a pool, and which of their fields the pool controls.

use std::convert::identity;

use anyhow::Result;
use keelson_e2e_hive::{POOL_LABEL, in_both_generations, on_v1alpha1, provider_spec, scenario};
use keelson_harness::{Handle, Object, manifests};
use serde_json::json;

use crate::{SYNCED, node, node_patch, provider_patch, taint, without_zeros};

#[tokio::test]
async fn a_set_that_is_not_ours_is_never_changed_or_deleted() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let (infra, wanted) = (&cluster.infra, cluster.set_name("worker", "a"));
        let near_misses =
            json!({"hive.openshift.io/machine-pool-name": "worker", "hive.openshift.io/managed": "true"});
        let elsewhere = hive.remote_server.api()?.within("default");
        let mut same_name = cluster.set_manifest(&wanted, "worker", "a");
        same_name["metadata"]["labels"][POOL_LABEL] = json!("worker");
        let foreign = [
            cluster.add_set("hand-made", "worker", "a", json!({})).await?,
            cluster.add_set(&format!("{wanted}-gpu"), "worker", "a", json!({})).await?,
            cluster.add_set(&format!("{infra}-worker-us-east-2z"), "worker", "b", json!({})).await?,
            cluster.add_set("labelled", "worker", "c", json!({"metadata": {"labels": near_misses}})).await?,
            cluster
                .add_set("unreadable", "worker", "c", provider_patch(&json!({"placement": 7, "ami": []})))
                .await?,
            elsewhere.apply(same_name).await?,
        ];
        let read_all = async || futures::future::try_join_all(foreign.iter().map(Handle::get)).await;
        let before = read_all().await?;

        let pool = cluster.pool("worker").synced("a=2 b=2 c=1").await?;
        let other = cluster.pool("worker-us").zones(&["a"]).synced("a=5").await?;
        pool.edit(json!({"replicas": 3, "labels": {"tier": "web"}})).await?;
        pool.until_spread("a=1 b=1 c=1").await?;
        pool.remove().await?;
        pool.until_spread("").await?;
        hive.reconcile_again(&[&other]).await?;
        assert_eq!(other.spread().await?, "a=5");
        other.remove().await?;
        other.until_spread("").await?;

        assert_eq!(read_all().await?, before);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_unlabelled_set_that_holds_a_wanted_name_is_left_alone_until_it_is_labelled() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let unlabelled = cluster.add_set(&cluster.set_name("worker", "a"), "worker", "a", json!({})).await?;
        let before = unlabelled.get().await?;

        let pool = cluster.pool("worker").create().await?;

        let message = pool.until_failed(SYNCED, POOL_LABEL).await?;
        assert!(message.contains(unlabelled.name()), "{message}");
        assert_eq!(pool.get().await?.condition(SYNCED).reason, "MachineSetSyncFailed");
        assert_eq!(unlabelled.get().await?, before);

        unlabelled.patch(json!({"metadata": {"labels": {POOL_LABEL: "worker"}}})).await?;

        assert_eq!(pool.until_spread("a=2 b=2 c=1").await?[0]["metadata"]["uid"], before["metadata"]["uid"]);
        pool.until_true(SYNCED).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn sets_are_matched_by_label_and_zone_preferring_the_generated_name_and_then_the_oldest() -> Result<()>
{
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let add = async |name: &str, zone| cluster.add_pools_set(name, "worker", zone, json!({})).await;
        let by_id = provider_patch(&json!({"subnet": {"filters": null, "id": "subnet-0123"}}));
        add("older-in-a", "a").await?;
        add("older-in-b", "b").await?;
        cluster.add_pools_set("renamed-in-c", "worker", "c", by_id).await?;
        // Creation times count whole seconds.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        add(&cluster.set_name("worker", "a"), "a").await?;
        add("newer-in-b", "b").await?;
        let unreadable =
            cluster.add_pools_set("unreadable", "worker", "b", provider_patch(&json!(null))).await?;

        let pool = cluster.pool("worker").create().await?;

        pool.until("names the set that it cannot read", |pool| {
            pool["status"].to_string().contains("unreadable")
        })
        .await?;
        assert_eq!(cluster.remote.changes(), [""; 0]);

        unreadable.delete().await?;

        let sets = pool.until_spread("a=2 b=2 c=1").await?;
        assert_eq!(
            sets.iter().map(Object::name).collect::<Vec<_>>(),
            [pool.set("a").name(), "older-in-b", "renamed-in-c"]
        );
        assert!(cluster.remote.writes().iter().all(|call| call.request.verb != "create"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn what_others_wrote_on_a_set_survives_our_edits() -> Result<()> {
    in_both_generations(identity, async |hive| {
        let pool = hive.cluster("alpha").create().await?.pool("worker").zones(&["a"]).synced("a=5").await?;
        let set = pool.set("a");
        set.patch(json!({
            "metadata": {"labels": {"team": "x"}, "annotations": {"machine.openshift.io/vCPU": "4"}},
            "spec": {"deletePolicy": "Oldest", "minReadySeconds": 30, "template": {
                "metadata": {"annotations": {"note": "kept"}},
                "spec": {
                    "lifecycleHooks": {"preDrain": [{"name": "Backup", "owner": "storage"}]},
                    "providerSpec": {"value": {"fieldOfTomorrow": {"nested": [1, 2.5]}, "placement": {"tenancy": "host"}}},
                },
            }},
        }))
        .await?;
        // The real CRD has this field only behind a feature gate.
        if manifests::upstream()?.is_none() {
            set.patch(json!({"spec": {"authoritativeAPI": "MachineAPI"}})).await?;
        }
        let before = set.get().await?;

        let taints = json!([taint("gpu", "a10", "NoSchedule")]);
        pool.edit(json!({"replicas": 2, "labels": {"tier": "web"}, "taints": taints})).await?;

        let after = pool.until_spread("a=2").await?.remove(0);
        let mut expected = before["spec"].clone();
        expected["replicas"] = json!(2);
        expected["template"]["spec"]["metadata"]["labels"] = json!({"tier": "web"});
        expected["template"]["spec"]["taints"] = taints;
        assert_eq!(without_zeros(&after["spec"]), without_zeros(&expected));
        assert_eq!(provider_spec(&after), provider_spec(&before));
        for field in ["labels", "uid"] {
            assert_eq!(after["metadata"][field], before["metadata"][field]);
        }
        assert_eq!(after.annotation("machine.openshift.io/vCPU"), Some("4"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_machine_pool_removes_only_the_labels_and_taints_that_it_applied() -> Result<()> {
    scenario(async |hive| {
        let (kept, dropped) = (taint("gpu", "a10", "NoSchedule"), taint("gpu", "a10", "NoExecute"));
        let draft = hive.cluster("alpha").create().await?.pool("worker").zones(&["a"]).spec(json!({
            "labels": {"kept": "ours", "dropped": "ours"},
            "machineLabels": {"kept": "ours", "dropped": "ours"},
            "taints": [kept, dropped],
        }));
        let pool = draft.synced("a=5").await?;
        pool.until_true(SYNCED).await?;
        let mut theirs = taint("maintenance", "first", "NoExecute");
        theirs["timeAdded"] = json!("2024-01-01T00:00:00Z");
        let labels = json!({"labels": {"kept": "theirs", "added": "theirs"}});
        let taints = [&theirs, &taint("maintenance", "again", "NoExecute"), &dropped, &taint("gpu", "theirs", "NoSchedule")];
        let template = json!({"metadata": labels, "spec": {"metadata": labels, "taints": taints}});
        pool.set("a").patch(json!({"spec": {"template": template}})).await?;

        pool.edit(json!({"replicas": 4, "labels": {"dropped": null}, "machineLabels": {"dropped": null}, "taints": [kept]}))
            .await?;

        let set = pool.until_spread("a=4").await?.remove(0);
        assert_eq!(node(&set)["metadata"]["labels"], json!({"kept": "ours", "added": "theirs"}));
        let machine_labels = &set["spec"]["template"]["metadata"]["labels"];
        assert_eq!(["kept", "added", "dropped"].map(|key| machine_labels[key].as_str()), [Some("ours"), Some("theirs"), None]);
        let mut taints: Vec<_> = set.items("/spec/template/spec/taints").collect();
        taints.sort_by_key(|taint| taint["key"].as_str());
        assert_eq!(taints, [&kept, &theirs]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_v1alpha1_pool_replaces_labels_and_taints_as_hive_did() -> Result<()> {
    on_v1alpha1()
        .run(async |hive| {
            let draft = hive.cluster("alpha").create().await?.pool("worker").zones(&["a"]);
            let set = draft.spec(json!({"labels": {"tier": "web"}})).synced("a=5").await?.set("a");

            let added =
                json!({"metadata": {"labels": {"added": "1"}}, "taints": [taint("added", "1", "NoExecute")]});
            set.patch(node_patch(&added)).await?;

            let set = set.until("has no taint", |set| without_zeros(node(set))["taints"].is_null()).await?;
            assert_eq!(node(&set)["metadata"]["labels"], json!({"tier": "web"}));
            Ok(())
        })
        .await
}
