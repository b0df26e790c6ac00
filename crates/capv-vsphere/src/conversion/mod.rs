//! Serves v1beta1 in addition to the stored version, through a conversion webhook.

mod certificate;
mod translation;
mod webhook;

use futures::FutureExt;
use keelson_core::Manager;
use keelson_core::crd::storage;
use keelson_core::preview::PreviewRules;
use kube::Client;
use serde_json::Value;
use tower::BoxError;
use tracing::warn;

pub use self::webhook::WebhookFlags;
use crate::api::{self, v1beta1};

/// Sets up the webhook for a running controller, and the same conversion for `plan` and `doctor`.
pub fn register(manager: &mut Manager, flags: WebhookFlags) {
    manager.startup_hook(|manager, client| start(manager, client, flags).boxed_local());
    manager.wrap_inspection_client(|client| translation::client(client).boxed_local());
    manager.add_preview_rules(Versions);
}

/// Converts the v1beta1 objects in the files of `plan -f`.
struct Versions;

impl PreviewRules for Versions {
    fn convert(&self, object: &mut Value, api_version: &str) {
        if object["kind"].as_str().is_some_and(|kind| kind.starts_with("VSphere")) {
            convert(object, api_version);
        }
    }
}

/// Starts the webhook and the migration of stored objects, if there is a certificate.
async fn start(manager: &mut Manager, client: Client, flags: WebhookFlags) -> Result<(), BoxError> {
    let Some(certificate) = flags.certificate()? else {
        let problem = format!("there is no certificate at {}", flags.certificate_file().display());
        ensure_no_v1beta1_is_stored(&client).await.map_err(|why| format!("{problem}, and {why}"))?;
        warn!("{problem}, so this process does not convert {}", v1beta1::VERSION);
        return Ok(());
    };
    manager.serve_webhook(&flags.address(), webhook::router(), certificate).await?;
    manager.migrate_stored_objects(api::crd_names());
    Ok(())
}

async fn ensure_no_v1beta1_is_stored(client: &Client) -> Result<(), BoxError> {
    let version = v1beta1::VERSION;
    for crd in api::crd_names() {
        if storage::versions_in_etcd(client, crd).await?.iter().any(|stored| stored == version) {
            let plural = crd.split('.').next().unwrap_or(crd);
            let remedy = "install cert-manager and the manifests, or set --webhook-cert-dir";
            return Err(format!(
                "{plural} may still be stored as {version}, which only the conversion webhook can read; {remedy}"
            )
            .into());
        }
    }
    Ok(())
}

/// Converts an object to `api_version`. It cannot fail, because one refused object would make its whole
/// kind unreadable.
fn convert(object: &mut Value, api_version: &str) {
    if !object.is_object() || object["apiVersion"] == api_version {
        return;
    }
    if api_version.rsplit('/').next() == Some(v1beta1::VERSION) {
        v1beta1::to_v1beta1(object);
    } else {
        v1beta1::to_v1beta2(object);
    }
    object["apiVersion"] = api_version.into();
}
