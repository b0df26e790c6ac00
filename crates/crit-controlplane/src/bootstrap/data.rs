//! The Secret that holds the bootstrap data. It has the same name as its CritConfig.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use keelson_capi_types::{Cluster, contract};
use keelson_conditions::Condition;
use keelson_core::{Attempt, Failure, Result};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::{BootstrapReconciler, Pass};
use crate::api::{CritConfig, E2D_SIZE_ANNOTATION, File};
use crate::crit::Document;
use crate::crit::cloud_config::{self, PkiFile};
use crate::secret;

const VALUE: &str = "value";
const FORMAT: &str = "format";
const E2D_SIZE_PATH: &str = "/var/lib/crit/e2d-size";
/// This condition is removed when it is not false.
const DATA_RESTORED: &str = "DataSecretRestored";
/// A CritConfig and its data Secret have the same value in this annotation: the name and the UID that the
/// CritConfig had when it first wrote data. It links the two after a restore has dropped the Secret's owner.
const DATA_ID: &str = "keelson/data-id";
/// The digest of the spec that the data was first written from.
const DATA_DIGEST: &str = "keelson/data-digest";
/// The API server's size limit for a Secret, minus some room for the `format` key.
const MAX_DATA_BYTES: usize = 1023 * 1024;

impl BootstrapReconciler {
    /// Reads the data Secret, and fails if it belongs to something else. If the Secret was already reported
    /// to Cluster API, its owner is matched by name, because a restore changes UIDs.
    pub(super) async fn find_data(
        &self,
        pass: &Pass,
        is_reported: bool,
    ) -> Result<Option<Arc<Secret>>, Failure> {
        let Some(secret) = secret::find(pass, &self.secrets, pass.key()).await? else { return Ok(None) };
        let is_ours = if is_reported {
            secret.owner_references().is_empty() && document_in(&secret).is_some()
                || contract::owner_names::<CritConfig>(&secret.metadata).any(|name| name == pass.key().name)
        } else {
            let uid = pass.object().meta().uid.as_ref();
            secret.owner_references().iter().any(|owner| Some(&owner.uid) == uid)
                || is_restored_data(&secret, pass.object())
        };
        if !is_ours {
            let why = "a Secret of that name exists and does not belong to this CritConfig; delete it, or use another name";
            return Err(Failure::new(format!("keep the bootstrap data in Secret {}", pass.key()), why));
        }
        Ok(Some(secret))
    }

    /// Adopts the data Secret after a restore has dropped its owner. Otherwise the private keys in the Secret
    /// would outlive the Machine.
    pub(super) async fn adopt_data_secret(&self, pass: &mut Pass) -> Result<()> {
        let key = pass.key().clone();
        let message = format!("Secret {key} has not been found since the restore");
        pass.status_mut().conditions.set(Condition::no(DATA_RESTORED, "NotFound", message));
        let Some(secret) = secret::find(pass, &self.secrets, &key).await? else { return Ok(()) };
        if secret.owner_references().is_empty() && document_in(&secret).is_some() {
            secret::adopt(pass, &self.secrets, &secret).await?;
        }
        pass.status_mut().conditions.remove(DATA_RESTORED);
        Ok(())
    }

    /// Adopts a data Secret that was backed up before Cluster API had learnt its name.
    pub(super) async fn adopt_unreported_data_secret(&self, pass: &mut Pass) -> Result<()> {
        if data_id(pass.object()).is_some()
            && let Some(secret) = secret::find(pass, &self.secrets, pass.key()).await?
            && is_restored_data(&secret, pass.object())
        {
            secret::adopt(pass, &self.secrets, &secret).await?;
        }
        Ok(())
    }

    pub(super) async fn store_data(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        document: &Document,
        pki: &[PkiFile],
        stored: Option<&Secret>,
    ) -> Result<()> {
        const ATTEMPT: &str = "write the cloud-config";
        let config = Arc::clone(pass.object());
        let mut spec = config.spec.clone();
        if let Some(size) = config.annotations().get(E2D_SIZE_ANNOTATION) {
            spec.files.push(File { path: E2D_SIZE_PATH.into(), content: size.clone(), ..File::default() });
        }
        let value = cloud_config::write(&spec, document, pki).attempt(ATTEMPT)?;
        if value.len() > MAX_DATA_BYTES {
            let why = format!("it is larger than {} KiB; shorten spec.files", MAX_DATA_BYTES / 1024);
            return Err(Failure::new(ATTEMPT, why).permanent().into());
        }
        let data = secret_data([(VALUE, value.as_str()), (FORMAT, "cloud-config")]);
        if let Some(stored) = stored {
            let edit = |secret: &mut Secret| secret.data = Some(data);
            return pass
                .update(&self.secrets, stored, "bring the pool's bootstrap data up to date", edit)
                .await;
        }
        let new_id = || format!("{}/{}", config.name_any(), config.uid().unwrap_or_default());
        let id = data_id(&config).cloned().unwrap_or_else(new_id);
        pass.save("note the ID of the bootstrap data", |config| {
            let digest = spec_digest(config);
            config.annotations_mut().extend([(DATA_ID.into(), id.clone()), (DATA_DIGEST.into(), digest)]);
        })
        .await?;
        let mut metadata = secret_metadata(pass, cluster, &pass.key().name);
        metadata.annotations = Some([(DATA_ID.into(), id)].into());
        metadata.owner_references = Some(config.controller_owner_ref(&()).into_iter().collect());
        create_secret(pass, metadata, data).await
    }
}

/// Shows whether the spec has been edited since a Machine's data was written. Its host may have booted from
/// that data, which is therefore never rewritten.
pub fn report_later_edit(pass: &mut Pass) {
    let config = pass.object();
    let is_edited =
        config.annotations().get(DATA_DIGEST).is_some_and(|written| *written != spec_digest(config));
    let difference =
        is_edited.then(|| "the spec has changed since the bootstrap data was written".to_owned());
    contract::note_unapplied(&mut pass.status_mut().conditions, difference.as_slice());
}

fn spec_digest(config: &CritConfig) -> String {
    hex::encode(digest(&SHA256, json!(config.spec).to_string().as_bytes()))
}

/// The CritConfig's [`DATA_ID`], unless that was copied from a CritConfig of another name.
fn data_id(config: &CritConfig) -> Option<&String> {
    config.annotations().get(DATA_ID).filter(|id| id.split('/').next() == config.metadata.name.as_deref())
}

fn is_restored_data(secret: &Secret, config: &CritConfig) -> bool {
    secret.owner_references().is_empty()
        && data_id(config).is_some_and(|id| secret.annotations().get(DATA_ID) == Some(id))
}

/// Whether the Secret holds bootstrap data that Keelson wrote, and has lost its owner in a restore.
pub fn is_ownerless_data(secret: &Secret) -> bool {
    secret.owner_references().is_empty() && secret.annotations().contains_key(DATA_ID)
}

/// Whether the status was lost, and the data Secret has not been seen since.
pub fn may_lack_its_owner(pass: &Pass) -> bool {
    pass.status().data_secret_name.is_none() || pass.status().conditions.get(DATA_RESTORED).is_some()
}

/// The crit configuration that hosts get from a data Secret.
pub fn document_in(secret: &Secret) -> Option<Document> {
    cloud_config::document_in(text(secret, VALUE)?.as_bytes())
}

/// Whether the Go controller wrote the Secret. It never set the `format` key.
pub fn is_inherited(secret: &Secret) -> bool {
    text(secret, FORMAT).is_none()
}

/// The value of a key, unless it is empty or not text.
pub fn text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    str::from_utf8(secret::value(secret, key)?).ok()
}

pub fn secret_data<'a>(values: impl IntoIterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, ByteString> {
    values.into_iter().map(|(key, value)| (key.into(), ByteString(value.into()))).collect()
}

pub fn secret_metadata(pass: &Pass, cluster: &Cluster, name: &str) -> ObjectMeta {
    ObjectMeta {
        namespace: Some(pass.key().namespace.to_string()),
        name: Some(name.into()),
        labels: Some([(contract::CLUSTER_NAME_LABEL.into(), cluster.name_any())].into()),
        ..ObjectMeta::default()
    }
}

pub async fn create_secret(
    pass: &mut Pass,
    metadata: ObjectMeta,
    data: BTreeMap<String, ByteString>,
) -> Result<()> {
    pass.create::<Secret>(
        vec![(metadata, json!({"type": secret::TYPE, "data": data}))],
        "the Machine has no bootstrap data",
    )
    .await
}
