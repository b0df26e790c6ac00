//! Finds the API versions in which etcd holds objects, and migrates the objects to the storage version.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition as Crd, CustomResourceDefinitionStatus as CrdStatus,
};
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::{info, warn};

use crate::backoff::Backoff;
use crate::untyped::{Collection, Edit, EditKind};
use crate::{Attempt, Failure, Key};

const BACKOFF: Backoff = Backoff { min: Duration::from_secs(1), max: Duration::from_secs(300) };

/// The version in which new objects are written.
pub fn stored_version(crd: &Crd) -> &str {
    crd.spec.versions.iter().find(|version| version.storage).map_or("", |version| &version.name)
}

/// Every version in which an object may still be stored.
pub fn stored_versions(crd: &Crd) -> &[String] {
    crd.status.as_ref().and_then(|status| status.stored_versions.as_deref()).unwrap_or_default()
}

/// Whether etcd may hold objects in another version than the current storage version.
pub fn needs_migration(crd: &Crd) -> bool {
    stored_versions(crd).iter().any(|version| version != stored_version(crd))
}

/// The objects of a CRD, at a version that needs no conversion once they are migrated.
pub fn objects_of(crd: &Crd) -> Collection {
    Collection::new(format!("{}/{}", crd.spec.group, stored_version(crd)), &crd.spec.names.plural)
}

/// Reads the installed CRD with this name.
pub async fn installed(client: &Client, name: &str) -> Result<Option<Crd>, Failure> {
    // The binary has the large decoder from a `Value` anyway. Decoding from bytes would add a second one.
    let crd: Option<Value> = Collection::of::<Crd>().get(client, &Key::new("", name)).await?;
    crd.map(serde_json::from_value).transpose().attempt(format!("decode the CRD {name}"))
}

/// Reads only the [`stored_versions`] of an installed CRD. Decoding its schemas would use megabytes at every
/// start.
pub async fn versions_in_etcd(client: &Client, name: &str) -> Result<Vec<String>, Failure> {
    #[derive(Deserialize)]
    struct Outline {
        status: Option<CrdStatus>,
    }

    let outline: Option<Outline> = Collection::of::<Crd>().get(client, &Key::new("", name)).await?;
    Ok(outline.and_then(|crd| crd.status?.stored_versions).unwrap_or_default())
}

/// The writes that migrate a kind, in order. An empty patch makes the API server rewrite an object in the
/// storage version.
pub async fn migration(client: &Client, crd: &Crd) -> Result<Vec<Edit>, Failure> {
    let objects = objects_of(crd);
    let all = objects.metadata(client, "").await?;
    let mut edits: Vec<_> = all.iter().map(|meta| objects.edit(meta, EditKind::Merge(json!({})))).collect();
    let finished = json!({"status": {"storedVersions": [stored_version(crd)]}});
    edits.push(Collection::of::<Crd>().edit_unchanged(&crd.metadata, finished));
    Ok(edits)
}

/// Migrates every kind, and retries each until it succeeds. Like every leader task, it never returns.
pub(crate) async fn migrate(client: Client, mut crds: Vec<&'static str>) -> Infallible {
    let mut failures = 0;
    while !crds.is_empty() {
        for crd in std::mem::take(&mut crds) {
            if let Err(failure) = migrate_kind(&client, crd).await {
                warn!(crd, error = %failure, "cannot migrate the stored objects yet");
                crds.push(crd);
            }
        }
        tokio::time::sleep(BACKOFF.delay(failures)).await;
        failures = failures.saturating_add(1);
    }
    std::future::pending().await
}

async fn migrate_kind(client: &Client, name: &str) -> Result<(), Failure> {
    // The storage version is always in the list, so a single entry needs no migration.
    if versions_in_etcd(client, name).await?.len() <= 1 {
        return Ok(());
    }
    let Some(crd) = installed(client, name).await?.filter(needs_migration) else { return Ok(()) };
    for edit in migration(client, &crd).await? {
        edit.send(client).await?;
    }
    info!(kind = crd.spec.names.kind, version = stored_version(&crd), "migrated the stored objects");
    Ok(())
}
