//! A copy of an Infrastructure finds the original's resources by their tags, and must not touch them.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::catalog::LARGER_SIZE;
use keelson_e2e_metal::{Gardener, SHOOT, Scenario, Shoot, operation, scenario};
use keelson_harness::merge;
use serde_json::{Value, json};

use crate::{DEPENDENCIES, NO_CODE};

/// Metadata patches for three copies: one with all metadata, one with only the finalizer, and one with only
/// the spec.
fn kinds_of_copy() -> [Value; 3] {
    [json!({}), json!({"annotations": null}), json!({"annotations": null, "finalizers": null})]
}

/// Creates a copy that asks for a different firewall size.
async fn copy(
    gardener: &Gardener,
    original: &Shoot,
    namespace: &str,
    name: &str,
    metadata: Value,
) -> Result<Shoot> {
    let mut manifest = original.get().await?.as_restored();
    let spec = json!({"providerConfig": {"firewall": {"size": LARGER_SIZE}}});
    merge(&mut manifest, json!({"metadata": metadata, "spec": spec}));
    manifest["metadata"]["name"] = name.into();
    gardener.api.within(namespace).create(manifest).await?;
    Ok(Shoot::at(gardener, namespace, name))
}

async fn assert_copies_are_refused(
    gardener: &Gardener,
    original: &Shoot,
    namespace: &str,
    name: &str,
) -> Result<()> {
    let writes = gardener.metal.writes();
    for metadata in kinds_of_copy() {
        let copy = copy(gardener, original, namespace, name, metadata).await?;

        copy.until_error(&format!("belong to Infrastructure {}/{SHOOT}", gardener.namespace), DEPENDENCIES)
            .await?;
        original.reconcile().await?;
        copy.destroy().await?;

        assert_eq!(gardener.metal.writes(), writes);
    }
    Ok(())
}

#[tokio::test]
async fn a_copy_under_another_name_is_refused_and_its_deletion_frees_nothing() -> Result<()> {
    scenario(async |gardener| {
        let original = gardener.shoot().ready().await?;
        assert_copies_are_refused(gardener, &original, &gardener.namespace, "copy").await?;

        // A hand-written Cluster has no technical ID, so it does not identify the original.
        original.change_shoot(json!({"status": {"technicalID": null}})).await?;
        assert_copies_are_refused(gardener, &original, &gardener.namespace, "copy").await?;

        original.destroy().await?;
        gardener.ensure_nothing_left()
    })
    .await
}

/// This needs a private seed, because the controller watches all namespaces.
#[tokio::test]
async fn a_copy_in_another_namespace_is_refused_with_or_without_a_copy_of_the_cluster() -> Result<()> {
    (Scenario::default().private(|_| {}).stopped())
        .run(async |gardener| {
            gardener.controller.unset_flag("--namespace").start().await?;
            let (original, seed) = (gardener.shoot().ready().await?, gardener.api.cluster_scope());
            seed.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "copy"}}))
                .await?;
            let alone = copy(gardener, &original, "copy", SHOOT, json!({})).await?;
            alone.until_error("read Cluster copy", NO_CODE).await?;
            alone.destroy().await?;

            let mut cluster = original.cluster.get().await?.as_restored();
            cluster["metadata"]["name"] = "copy".into();
            let cluster = seed.create(cluster).await?;
            assert_copies_are_refused(gardener, &original, "copy", SHOOT).await?;
            cluster.patch(json!({"spec": {"shoot": {"status": {"technicalID": null}}}})).await?;
            assert_copies_are_refused(gardener, &original, "copy", SHOOT).await
        })
        .await
}

#[tokio::test]
async fn a_copy_does_not_inherit_from_an_original_that_has_moved_to_another_seed() -> Result<()> {
    scenario(async |gardener| {
        let original = gardener.shoot().ready().await?;
        let writes = gardener.metal.writes();
        let copy =
            copy(gardener, &original, &gardener.namespace, "copy", json!({"annotations": null})).await?;
        original.ask_for("migrate").await?;
        original.until("has migrated", |infra| operation(infra) == "Migrate Succeeded").await?;
        original.destroy().await?;

        copy.destroy().await?;

        assert_eq!(gardener.metal.writes(), writes);
        Ok(())
    })
    .await
}
