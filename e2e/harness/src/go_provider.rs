//! Fakes the parts of a Go provider's installation that matter for a takeover: its webhooks and its
//! Deployment.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::https::{Credentials, Port, Presence, Request, Response, Service, whole};

/// A webhook server that admits everything, and converts between versions that have the same fields.
pub struct Webhooks {
    port: Port,
    service: Service,
    certificate: String,
}

impl Webhooks {
    /// Starts the server.
    pub async fn start() -> Result<Self> {
        let port = Port::reserve()?;
        let credentials = Credentials::self_signed(port.address)?;
        let service = Service::new(&credentials, |request| std::future::ready(answer(&request)))?;
        port.offer(&service, Presence::Up).await?;
        Ok(Self { port, service, certificate: credentials.certificate.pem() })
    }

    /// Stops the server, or starts it again.
    pub async fn set_presence(&self, presence: Presence) -> Result<()> {
        self.port.offer(&self.service, presence).await
    }

    /// The `clientConfig` by which the API server calls `path`.
    pub fn client_config(&self, path: &str) -> Value {
        let url = format!("https://{}{path}", self.port.address);
        json!({"url": url, "caBundle": BASE64_STANDARD.encode(&self.certificate)})
    }
}

fn answer(request: &Request) -> Result<Response> {
    let mut review: Value = serde_json::from_slice(request.body())?;
    let mut asked = review["request"].take();
    review["response"] = if review["kind"] == "AdmissionReview" {
        json!({"uid": asked["uid"], "allowed": true})
    } else {
        let version = asked["desiredAPIVersion"].clone();
        for object in asked["objects"].as_array_mut().into_iter().flatten() {
            object["apiVersion"] = version.clone();
        }
        json!({"uid": asked["uid"], "result": {"status": "Success"}, "convertedObjects": asked["objects"]})
    };
    Ok(http::Response::builder()
        .header("content-type", "application/json")
        .body(whole(review.to_string()))?)
}

/// A `Mutating` or `Validating` configuration with one webhook, for creates and updates of `plural`.
pub fn admission(
    type_: &str,
    metadata: &Value,
    (group, plural): (&str, &str),
    client_config: &Value,
) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": format!("{type_}WebhookConfiguration"),
        "metadata": metadata,
        "webhooks": [{
            "name": format!("{plural}.{group}"),
            "admissionReviewVersions": ["v1", "v1beta1"],
            "sideEffects": "None",
            "clientConfig": client_config,
            "rules": [{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [plural]}],
        }],
    })
}

/// A Deployment with one replica, which has this label and these arguments.
pub fn deployment(name: &str, (key, value): (&str, &str), arguments: &[&str]) -> Value {
    let labels = json!({key: value});
    let pod = json!({"containers": [{"name": "manager", "image": "registry.example/go", "args": arguments}]});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": labels},
        "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}
