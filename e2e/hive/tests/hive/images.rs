//! Where a set's image comes from, and when an existing providerSpec is replaced.

use anyhow::Result;
use keelson_e2e_hive::{
    INSTALLER_AMI, MASTER_AMI, Pool, PoolDraft, named, on_v1alpha1, provider_spec, scenario,
};
use serde_json::{Value, json};

use crate::{GENERATED, provider_patch};

fn with_image(id: &str) -> Value {
    provider_patch(&json!({"ami": {"id": id}}))
}

async fn image_of(pool: &Pool, zone: &str) -> Result<Value> {
    Ok(provider_spec(&pool.set(zone).get().await?)["ami"].clone())
}

async fn first_image(draft: PoolDraft) -> Result<Value> {
    image_of(&draft.zones(&["a"]).synced("a=5").await?, "a").await
}

#[tokio::test]
async fn a_machine_pool_takes_its_own_image_then_the_annotations_then_the_first_masters() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        cluster.add_set("a-windows", "worker", "a", with_image("ami-windows")).await?;
        let master = cluster.master.get().await?;
        let mut later =
            json!({"apiVersion": master["apiVersion"], "kind": "Machine", "spec": master["spec"]});
        later["metadata"] = json!({"name": "alpha-x7k2p-master-1", "labels": master["metadata"]["labels"]});
        later["spec"]["providerSpec"]["value"]["ami"]["id"] = json!("ami-later");
        let later = cluster.remote.api.create(later).await?;
        let annotated = |name| cluster.pool(name).annotated("image-id-override", "ami-annotated");

        assert_eq!(
            first_image(annotated("own").platform(json!({"amiID": "ami-own"}))).await?["id"],
            "ami-own"
        );
        assert_eq!(
            first_image(annotated("annotated").platform(json!({"amiID": ""}))).await?["id"],
            "ami-annotated"
        );
        let plain = cluster.pool("plain").zones(&["a"]).synced("a=5").await?;
        assert_eq!(image_of(&plain, "a").await?, json!({"id": MASTER_AMI}));

        let by_filter = json!({"id": null, "filters": [{"name": "tag:Name", "values": ["anything"]}]});
        cluster.master.patch(json!({"spec": {"providerSpec": {"value": {"ami": by_filter}}}})).await?;
        assert_eq!(first_image(cluster.pool("filtered")).await?, named(&["alpha-x7k2p-ami-us-east-2"]));

        cluster.master.delete().await?;
        later.delete().await?;
        let orphan = cluster.pool("orphan").create().await?;
        orphan.until_failed(GENERATED, "master").await?;
        assert_eq!(orphan.spread().await?, "");
        // A pool that creates nothing needs no image.
        plain.edit(json!({"replicas": 2})).await?;
        plain.until_spread("a=2").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_v1alpha1_pool_takes_the_image_of_its_own_sets_then_a_workers_then_the_masters() -> Result<()> {
    on_v1alpha1()
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            let of_gcp =
                provider_patch(&json!({"kind": "GCPMachineProviderSpec", "ami": null, "placement": null}));
            cluster.add_set("a-blank", "worker", "a", with_image("")).await?;
            cluster.add_set("a-gcp", "worker", "a", of_gcp).await?;
            cluster.add_set("a-specless", "worker", "a", provider_patch(&Value::Null)).await?;
            cluster.add_set("a-windows", "windows", "a", with_image("ami-windows")).await?;

            let first = cluster.pool("first").zones(&["a"]).synced("a=5").await?;
            assert_eq!(image_of(&first, "a").await?["id"], MASTER_AMI);

            let workers = [
                cluster.add_set("c-worker", "worker", "a", with_image("ami-later")).await?,
                cluster.add_set("b-worker", "worker", "a", json!({})).await?,
            ];
            assert_eq!(first_image(cluster.pool("second")).await?["id"], INSTALLER_AMI);

            first.set("a").patch(with_image("ami-own")).await?;
            first.edit(json!({"platform": {"aws": {"zones": ["us-east-2a", "us-east-2b"]}}})).await?;
            first.until_spread("a=3 b=2").await?;
            assert_eq!(image_of(&first, "b").await?["id"], "ami-own");

            for source in workers.iter().chain([&cluster.master]) {
                source.delete().await?;
            }
            first.edit(json!({"replicas": 2})).await?;
            first.until_spread("a=1 b=1").await?;
            let orphan = cluster.pool("orphan").zones(&["a"]).create().await?;
            orphan.until_failed(GENERATED, "AMI").await?;
            assert_eq!(orphan.spread().await?, "");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_platform_override_replaces_the_provider_spec_but_leaves_boot_image_updates_alone() -> Result<()>
{
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let draft = cluster.pool("worker").zones(&["a"]).annotated("override-machinepool-platform", "true");
        let pool = draft.platform(json!({"spotMarketOptions": {}})).synced("a=5").await?;
        let set = pool.set("a");

        // The cluster updates the image, and rewrites the rest with Go's zero values.
        set.patch(provider_patch(&json!({"ami": {"id": "ami-updated"}, "keyName": "", "loadBalancers": []})))
            .await?;

        hive.reconcile_again(&[&pool]).await?;
        assert_eq!(cluster.remote.writes().len(), 1);

        pool.edit(json!({"platform": {"aws": {"type": "c7i.large", "spotMarketOptions": null}}})).await?;

        let replaced =
            set.until("has the new type", |set| provider_spec(set)["instanceType"] == "c7i.large").await?;
        let spec = provider_spec(&replaced);
        assert_eq!((&spec["ami"], &spec["spotMarketOptions"]), (&json!({"id": "ami-updated"}), &Value::Null));

        // An empty object requests spot instances, so it differs from an absent field.
        pool.edit(json!({"platform": {"aws": {"spotMarketOptions": {}}}})).await?;
        set.until("is on spot", |set| provider_spec(set)["spotMarketOptions"] == json!({})).await?;
        pool.edit(json!({"platform": {"aws": {"amiID": "ami-named"}}})).await?;
        set.until("has the named image", |set| provider_spec(set)["ami"] == json!({"id": "ami-named"}))
            .await?;

        hive.reconcile_again(&[&pool]).await?;
        assert_eq!(cluster.remote.writes().len(), 4);
        Ok(())
    })
    .await
}
