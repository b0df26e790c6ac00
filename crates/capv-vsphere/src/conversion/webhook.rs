//! The conversion webhook, which the API server calls on any replica.

use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::{Json, Router};
use kube::core::Status;
use kube::core::conversion::{ConversionRequest, ConversionResponse, ConversionReview};
use rustls::server::ResolvesServerCert;

use super::certificate::{Files, ReloadingCertificate};
use super::convert;

/// The API server sends a whole list at once.
const MAX_REVIEW_BYTES: usize = 128 << 20;

/// Where the conversion webhook listens, and with which certificate.
#[derive(clap::Args)]
#[expect(clippy::struct_field_names, reason = "they are the flags' names")]
pub struct WebhookFlags {
    /// Port of the conversion webhook; 0 picks a free port
    #[arg(long, default_value = "9443", value_name = "PORT")]
    webhook_port: u16,
    /// Address that it listens on [default: all]
    #[arg(long, default_value = "", hide_default_value = true, value_name = "HOST")]
    webhook_host: String,
    /// Directory of its certificate and key; without them the webhook does not start
    #[arg(long, default_value = "/tmp/k8s-webhook-server/serving-certs", value_name = "DIR")]
    webhook_cert_dir: PathBuf,
    /// File name of the certificate
    #[arg(long, default_value = "tls.crt", value_name = "NAME")]
    webhook_cert_name: String,
    /// File name of the key
    #[arg(long, default_value = "tls.key", value_name = "NAME")]
    webhook_key_name: String,
}

impl WebhookFlags {
    pub(super) fn address(&self) -> String {
        let (host, port) = (self.webhook_host.trim_matches(['[', ']']), self.webhook_port);
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    pub(super) fn certificate_file(&self) -> PathBuf {
        self.webhook_cert_dir.join(&self.webhook_cert_name)
    }

    /// Returns `None` if the certificate file does not exist. A file that exists but is unusable is an error.
    pub(super) fn certificate(&self) -> Result<Option<Arc<dyn ResolvesServerCert>>, String> {
        let files = Files {
            certificate: self.certificate_file(),
            key: self.webhook_cert_dir.join(&self.webhook_key_name),
        };
        if files.certificate.try_exists().is_ok_and(|exists| !exists) {
            return Ok(None);
        }
        Ok(Some(Arc::new(ReloadingCertificate::new(files)?)))
    }
}

pub(super) fn router() -> Router {
    let handler = |Json(review)| std::future::ready(Json(answer(review).into_review()));
    Router::new().route("/convert", post(handler)).layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
}

fn answer(review: ConversionReview) -> ConversionResponse {
    let mut request = match ConversionRequest::from_review(review) {
        Ok(request) => request,
        Err(error) => return ConversionResponse::invalid(Status::failure(&error.to_string(), "BadRequest")),
    };
    let mut objects = std::mem::take(&mut request.objects);
    for object in &mut objects {
        convert(object, &request.desired_api_version);
    }
    ConversionResponse::for_request(request).success(objects)
}
