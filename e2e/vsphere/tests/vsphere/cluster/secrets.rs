//! The Secret that a cluster names as its identity.

use anyhow::Result;
use keelson_e2e_vsphere::scenario;
use keelson_e2e_vsphere::vcsim::{PASSWORD, USERNAME};
use keelson_harness::Kind;
use keelson_harness::capi::{CLUSTER_NAME_LABEL, is_provisioned};
use serde_json::json;

use super::{SECRET_FINALIZER, delete, is_unclaimed, until_false, using_secret};

#[tokio::test]
async fn a_missing_secret_is_awaited_then_adopted_and_kept_while_it_is_needed() -> Result<()> {
    scenario(async |vsphere| {
        vsphere.write_credentials_file(USERNAME, PASSWORD)?;
        let cluster = vsphere.cluster_without_identity("alpha").spec(using_secret("late")).create().await?;
        let odd = vsphere.cluster_without_identity("odd").spec(using_secret("no such/name")).create().await?;

        let refused = until_false(&cluster.infra, "VCenterAvailable", "late: it does not exist").await?;
        assert_eq!(refused.condition("VCenterAvailable").reason, "VCenterUnreachable");
        until_false(&odd.infra, "Ready", "not a valid name").await?;
        odd.delete().await?;
        assert!(!is_provisioned(&refused) && vsphere.vcenter.calls().is_empty(), "the file was used");

        let mut secret = vsphere.credentials("late", USERNAME, &format!("{PASSWORD}\n"));
        let mut outdated = refused.as_owner();
        outdated["apiVersion"] = "infrastructure.cluster.x-k8s.io/v1beta1".into();
        let other_owner = cluster.core.get().await?.as_owner();
        secret["metadata"]["ownerReferences"] = json!([other_owner, outdated]);
        let secret = vsphere.api.create(secret).await?;

        cluster.until_provisioned().await?;
        let adopted = secret.get().await?;
        assert_eq!(adopted["metadata"]["ownerReferences"], json!([other_owner, refused.as_owner()]));
        assert_eq!(adopted.finalizers(), [SECRET_FINALIZER]);
        secret.delete().await?;
        assert!(secret.get().await?.is_deleting());
        delete(&cluster.infra).await?;
        secret.until_gone().await
    })
    .await
}

#[tokio::test]
async fn a_cluster_that_was_refused_a_secret_leaves_it_to_its_owner() -> Result<()> {
    scenario(async |vsphere| {
        vsphere.ready_cluster("alpha").await?;
        vsphere.identity("shared", json!({})).await?.until_true("Available").await?;

        for (name, owner) in [("alpha", "VSphereCluster alpha"), ("shared", "VSphereClusterIdentity")] {
            let secret = vsphere.api.object(Kind::SECRET, name);
            let before = secret.get().await?;
            let competitor =
                vsphere.cluster_without_identity("beta").spec(using_secret(name)).create().await?;
            until_false(&competitor.infra, "VCenterAvailable", &format!("it belongs to {owner}")).await?;

            competitor.delete().await?;

            assert_eq!(secret.get().await?, before);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_secret_that_is_no_longer_named_is_released_and_kept() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let first = vsphere.api.object(Kind::SECRET, "alpha");
        let second = vsphere.api.create(vsphere.credentials("second", USERNAME, PASSWORD)).await?;

        cluster.infra.patch(json!({"spec": using_secret("second")})).await?;

        first.until("is released", is_unclaimed).await?;
        second.until("is adopted", |secret| secret.finalizers() == [SECRET_FINALIZER]).await?;

        // The controller sees this change and the deletion at the same time.
        vsphere.controller.kill().await?;
        cluster.infra.patch(json!({"spec": {"identityRef": null}})).await?;
        cluster.infra.delete().await?;
        vsphere.controller.start().await?;

        cluster.infra.until_gone().await?;
        assert!(is_unclaimed(&first.get().await?) && is_unclaimed(&second.get().await?));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_orphaning_deletion_leaves_the_secret_without_a_finalizer() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let secret = vsphere.api.object(Kind::SECRET, "alpha");
        vsphere.controller.kill().await?;
        // As the garbage collector does for `--cascade=orphan`.
        secret.patch(json!({"metadata": {"ownerReferences": null}})).await?;
        cluster.infra.delete().await?;

        vsphere.controller.start().await?;

        cluster.infra.until_gone().await?;
        assert!(is_unclaimed(&secret.get().await?));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn only_a_secret_with_the_clusters_name_or_label_is_deleted_with_it() -> Result<()> {
    scenario(async |vsphere| {
        for (name, secret, label, is_kept) in [
            ("alpha", "alpha", None, false),
            ("beta", "generated", Some("beta"), false),
            ("gamma", "of-the-team", None, true),
            ("delta", "of-another", Some("alpha"), true),
        ] {
            let secret = vsphere.api.create(vsphere.credentials(secret, USERNAME, PASSWORD)).await?;
            secret.patch(json!({"metadata": {"labels": {CLUSTER_NAME_LABEL: label}}})).await?;
            let cluster =
                vsphere.cluster_without_identity(name).spec(using_secret(secret.name())).create().await?;
            cluster.until_provisioned().await?;

            cluster.delete().await?;

            assert_eq!(secret.find().await?.map(|it| is_unclaimed(&it)), is_kept.then_some(true), "{name}");
        }
        Ok(())
    })
    .await
}
