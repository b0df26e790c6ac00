//! VSphereClusterIdentity: its Secret, and who may use it.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{PASSWORD, USERNAME};
use keelson_e2e_vsphere::{VSPHERE_CLUSTER_IDENTITY, scenario};
use keelson_harness::{Kind, Object};
use serde_json::json;

use super::{
    PAUSED, SECRET_FINALIZER, annotated, delete, is_unclaimed, refuse_updates, until_false,
    without_annotation,
};

#[tokio::test]
async fn an_identity_holds_its_own_secret_and_releases_it_in_the_end() -> Result<()> {
    scenario(async |vsphere| {
        let owner = vsphere.identity("shared", json!({})).await?;
        assert_eq!(owner.until_true("Available").await?["status"]["ready"], true);
        let secret = vsphere.api.object(Kind::SECRET, "shared");
        let held = secret.get().await?;
        assert_eq!(held.owner(VSPHERE_CLUSTER_IDENTITY.kind), Some(owner.name()));
        assert_eq!(held.finalizers(), [SECRET_FINALIZER]);

        let competitor = vsphere.identity("competitor", json!({"secretName": "shared"})).await?;
        assert_eq!(
            competitor.until_reason("Available", "SecretAlreadyInUse").await?["status"]["ready"],
            false
        );
        delete(&competitor).await?;
        assert_eq!(secret.get().await?, held);

        owner.patch(json!({"spec": {"secretName": "late"}})).await?;
        assert_eq!(owner.until_reason("Available", "SecretNotAvailable").await?["status"]["ready"], false);
        assert!(is_unclaimed(&secret.get().await?));
        owner.patch(annotated(PAUSED)).await?;
        owner.until_true("Paused").await?;
        let late = vsphere.api.create(vsphere.credentials("late", USERNAME, PASSWORD)).await?;
        let freeze = refuse_updates(vsphere, "secrets", &late).await?;
        owner.patch(without_annotation(PAUSED)).await?;
        owner.until_reason("Available", "SettingSecretOwnerReferenceFailed").await?;
        freeze.delete().await?;
        owner.until_true("Available").await?;

        delete(&owner).await?;
        assert_eq!((is_unclaimed(&late.get().await?), vsphere.vcenter.calls().len()), (true, 0));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_cluster_uses_an_identity_only_while_its_namespace_is_allowed() -> Result<()> {
    scenario(async |vsphere| {
        // The file has valid credentials, but a broken identity must not fall back to it.
        vsphere.write_credentials_file(USERNAME, PASSWORD)?;
        let identity = vsphere.identity("shared", json!({"allowedNamespaces": null})).await?;
        let cluster = vsphere.cluster_with_identity("alpha", &identity).create().await?;
        let allow = async |allowed| identity.patch(json!({"spec": {"allowedNamespaces": allowed}})).await;
        let namespace = vsphere.cluster_scope.object(Kind::new("v1", "Namespace"), &vsphere.namespace);
        let label = async |team| namespace.patch(json!({"metadata": {"labels": {"team": team}}})).await;

        until_false(&cluster.infra, "VCenterAvailable", "no namespace may use it").await?;
        allow(json!({"selector": {"matchLabels": {"team": "blue"}}})).await?;
        until_false(&cluster.infra, "VCenterAvailable", "do not select the namespace").await?;
        assert_eq!(vsphere.vcenter.calls().len(), 0);
        label("blue").await?;
        cluster.infra.until_true("Ready").await?;

        label("green").await?;
        until_false(&cluster.infra, "Ready", "do not select the namespace").await?;
        allow(json!({"selector": null})).await?;
        cluster.infra.until_true("Ready").await?;

        let other = vsphere.cluster_with_identity("beta", &identity).create().await?;
        other.until_provisioned().await?;
        other.delete().await?;
        let is_intact = |object: Object| !object.is_deleting() && object.finalizers().len() == 1;
        assert!(is_intact(identity.get().await?));
        assert!(is_intact(vsphere.api.object(Kind::SECRET, "shared").get().await?));

        // A cluster that may not use the identity does not block its deletion.
        allow(json!(null)).await?;
        delete(&identity).await?;
        until_false(&cluster.infra, "Ready", "does not exist").await?;
        cluster.delete().await
    })
    .await
}

#[tokio::test]
async fn a_deleted_identity_serves_its_clusters_until_they_are_gone() -> Result<()> {
    scenario(async |vsphere| {
        let identity = vsphere.identity("shared", json!({})).await?;
        let cluster = vsphere.cluster_with_identity("alpha", &identity).create().await?;
        let machine = vsphere.machine(&cluster, "worker").create().await?;
        machine.infra.until_true("Ready").await?;

        identity.delete().await?;

        let waiting = identity.until_reason("Available", "Deleting").await?.condition("Available");
        assert!(waiting.status == "True" && waiting.message.contains("/alpha"), "{waiting:?}");
        machine.delete().await?;
        assert_eq!(vsphere.vcenter.vms().await?.len(), 0);
        cluster.delete().await?;
        identity.until_gone().await?;
        assert!(is_unclaimed(&vsphere.api.object(Kind::SECRET, "shared").get().await?));
        Ok(())
    })
    .await
}
