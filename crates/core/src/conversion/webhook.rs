//! The conversion webhook, which the API server calls on any replica.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::{Json, Router};
use rustls::server::ResolvesServerCert;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Conversion;
use super::certificate::{Files, Reloading};

/// The API server sends a whole list at once.
const MAX_REVIEW_BYTES: usize = 128 << 20;

/// Where the conversion webhook listens, and with which certificate.
#[derive(clap::Args)]
#[expect(clippy::struct_field_names, reason = "they are the flags' names")]
pub struct WebhookFlags {
    /// Port of the conversion webhook; 0 takes any free one
    #[arg(long, default_value = "9443", value_name = "PORT")]
    webhook_port: u16,
    /// Address that it listens on [default: all]
    #[arg(long, default_value = "", hide_default_value = true, value_name = "HOST")]
    webhook_host: String,
    /// Folder of its certificate and key; without them there is no webhook
    #[arg(long, default_value = "/tmp/k8s-webhook-server/serving-certs", value_name = "DIR")]
    webhook_cert_dir: PathBuf,
    /// The certificate's file
    #[arg(long, default_value = "tls.crt", value_name = "NAME")]
    webhook_cert_name: String,
    /// The key's file
    #[arg(long, default_value = "tls.key", value_name = "NAME")]
    webhook_key_name: String,
}

impl WebhookFlags {
    pub(crate) fn address(&self) -> String {
        let (host, port) = (self.webhook_host.trim_matches(['[', ']']), self.webhook_port);
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    pub(crate) fn certificate_file(&self) -> PathBuf {
        self.webhook_cert_dir.join(&self.webhook_cert_name)
    }

    /// `None` if there is no such file. One that is there must be usable.
    pub(crate) fn certificate(&self) -> Result<Option<Arc<dyn ResolvesServerCert>>, String> {
        let files = Files {
            certificate: self.certificate_file(),
            key: self.webhook_cert_dir.join(&self.webhook_key_name),
        };
        if files.certificate.try_exists().is_ok_and(|exists| !exists) {
            return Ok(None);
        }
        Ok(Some(Arc::new(Reloading::new(files)?)))
    }
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired_api_version: String,
    objects: Vec<Value>,
}

impl Conversion {
    pub(crate) fn router(self) -> Router {
        let answer = move |Json(Review { request })| std::future::ready(Json(self.answer(request)));
        Router::new().route("/convert", post(answer)).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
    }

    fn answer(self, Request { uid, desired_api_version, mut objects }: Request) -> Value {
        for object in &mut objects {
            self.convert(object, &desired_api_version);
        }
        let mut review = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "ConversionReview",
            "response": {"uid": uid, "result": {"status": "Success"}},
        });
        // `json!` would copy them.
        review["response"]["convertedObjects"] = Value::Array(objects);
        review
    }
}
