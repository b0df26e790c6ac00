//! Fakes cert-manager, and the routing from the API server to a conversion webhook.

use std::net::SocketAddr;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{Api, Kind, Object, manifests};

/// Certificates.
pub const CERTIFICATE: Kind = Kind::new("cert-manager.io/v1", "Certificate");
const ISSUER: Kind = Kind::new(CERTIFICATE.api_version, "Issuer");

/// The CRDs of Issuer and Certificate.
pub fn crds() -> [Value; 2] {
    [ISSUER, CERTIFICATE].map(manifests::open_crd)
}

/// Issues a new certificate for each Certificate, valid for its DNS names and for loopback. Returns the
/// Secrets.
pub async fn issue(api: &Api) -> Result<Vec<Object>> {
    let mut secrets = Vec::new();
    for wanted in api.list(CERTIFICATE).await? {
        let names = wanted.items("/spec/dnsNames").filter_map(Value::as_str).chain(["127.0.0.1"]);
        let issued = rcgen::generate_simple_self_signed(names.map(String::from).collect::<Vec<_>>())?;
        let (namespace, certificate) = (wanted.text("/metadata/namespace"), issued.cert.pem());
        let data = json!({"tls.crt": certificate, "tls.key": issued.signing_key.serialize_pem()});
        let metadata = json!({"name": wanted["spec"]["secretName"]});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        secrets.push(api.within(namespace).apply(secret).await?.get().await?);

        let source = format!("{namespace}/{}", wanted.name());
        let asks_for_it = |crd: &Object| crd.annotation("cert-manager.io/inject-ca-from") == Some(&source);
        configure_webhooks(api, asks_for_it, &json!({"caBundle": BASE64_STANDARD.encode(certificate)}))
            .await?;
    }
    Ok(secrets)
}

/// Makes the API server call this address instead of any conversion webhook's Service.
pub async fn route(api: &Api, webhook: SocketAddr) -> Result<()> {
    let has_webhook = |crd: &Object| crd["spec"]["conversion"]["strategy"] == "Webhook";
    configure_webhooks(
        api,
        has_webhook,
        &json!({"service": null, "url": format!("https://{webhook}/convert")}),
    )
    .await
}

async fn configure_webhooks(api: &Api, which: impl Fn(&Object) -> bool, client: &Value) -> Result<()> {
    for crd in api.list(Kind::CRD).await?.iter().filter(|crd| which(crd)) {
        let patch = json!({"spec": {"conversion": {"webhook": {"clientConfig": client}}}});
        api.object(Kind::CRD, crd.name()).patch(patch).await?;
    }
    Ok(())
}
