//! Issues the kubeconfig with which the firewall's controller reaches the shoot's API server.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_core::{Attempt, Defer, Failure, Result, Uncached};
use keelson_pki::kubeconfig::{Kubeconfig, Summary};
use keelson_pki::{Authority, Subject};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::json;

use crate::api::Cluster;
use crate::gardener::{Pass, code};
use crate::infrastructure::failure::with_code;

const ATTEMPT: &str = "issue the firewall controller's kubeconfig";
const SECRET: &str = "firewall-controller";
const KUBECONFIG: &str = "kubeconfig";
const SUBJECT: Subject = Subject { user: "system:firewall-controller", group: Some("firewall-controller") };
const LIFETIME: SignedDuration = SignedDuration::from_hours(3652 * 24);

/// The URL of the shoot's API server.
pub fn server(cluster: &Cluster) -> Result<String, Failure> {
    let server = cluster.domain().map(|domain| format!("https://api.{domain}"));
    server.ok_or_else(|| with_code(code::CONFIGURATION, ATTEMPT, "the shoot has no spec.dns.domain"))
}

/// Returns the stored kubeconfig if it would still work. Otherwise issues and stores a new one.
pub async fn kubeconfig(pass: &mut Pass, cluster: &Cluster) -> Result<Vec<u8>> {
    let issuer = Issuer::read(pass, server(cluster)?).await?;
    let key = pass.key().sibling(SECRET);
    let stored = pass.fetch::<Secret>(&key).await?;
    let current = stored.as_deref().and_then(|secret| value(secret, KUBECONFIG)).unwrap_or_default();
    let Some(problem) = issuer.problem_with(current, Timestamp::now()) else { return Ok(current.into()) };

    let name = key.namespace.clone();
    let data = tokio::task::spawn_blocking(move || issuer.issue(&name, Timestamp::now()))
        .await
        .attempt(ATTEMPT)?
        .attempt(ATTEMPT)?;
    let kubeconfig = data.get(KUBECONFIG).map(|kubeconfig| kubeconfig.0.clone()).unwrap_or_default();
    let written = if let Some(stored) = stored {
        pass.update(&Uncached, &*stored, problem, |secret| secret.data.get_or_insert_default().extend(data))
            .await
    } else {
        let metadata = ObjectMeta {
            namespace: Some(key.namespace.into()),
            name: Some(key.name.into()),
            ..ObjectMeta::default()
        };
        pass.create::<Secret>(
            vec![(metadata, json!({"type": "Opaque", "data": data}))],
            "the firewall needs a kubeconfig",
        )
        .await
    };
    written.defer().map(|_| kubeconfig)
}

struct Issuer {
    /// The CA whose client certificates the API server accepts.
    signer: Authority,
    /// The CAs that sign the API server's serving certificate.
    trust: Authority,
    server: String,
}

impl Issuer {
    /// Reads gardenlet's CAs. A missing CA is never generated, because the API server would not trust it.
    async fn read(pass: &Pass, server: String) -> Result<Self, Failure> {
        let missing = |what| Failure::new(ATTEMPT, format!("the namespace has no {what} yet"));
        let (signer, trust, trusted) = if let Some(signer) = newest(pass, "ca-client").await? {
            let bundle = newest(pass, "ca-bundle").await?;
            (
                signer,
                bundle.ok_or_else(|| missing("CA bundle (a Secret labelled name=ca-bundle)"))?,
                "bundle.crt",
            )
        } else {
            let only = pass.fetch::<Secret>(&pass.key().sibling("ca")).await?;
            let only =
                only.ok_or_else(|| missing("CA (a Secret labelled name=ca-client, or one named ca)"))?;
            (Arc::clone(&only), only, "ca.crt")
        };
        Ok(Self {
            signer: authority(&signer, "ca.crt", Some("ca.key"))?,
            trust: authority(&trust, trusted, None)?,
            server,
        })
    }

    /// Returns the reason why a kubeconfig would not work on a new firewall, if there is one.
    fn problem_with(&self, kubeconfig: &[u8], now: Timestamp) -> Option<&'static str> {
        let Ok(summary) = Summary::of(kubeconfig) else { return Some("it has no readable kubeconfig") };
        if !self.signer.has_issued(summary.client.as_bytes()) {
            Some("its certificate is not from the current CA")
        } else if summary.expiry.is_none_or(|expiry| expiry <= now) {
            Some("its certificate has expired")
        } else if summary.server != self.server {
            Some("the API server's name has changed")
        } else if !summary.trusts(&self.trust) {
            Some("it does not trust the API server's current CA")
        } else {
            None
        }
    }

    /// Issues a client certificate, and returns the data for the Secret.
    fn issue(&self, name: &str, now: Timestamp) -> Result<BTreeMap<String, ByteString>, keelson_pki::Error> {
        let client = self.signer.issue_client(SUBJECT, now, LIFETIME)?;
        let authority = self.trust.pair().certificate;
        let kubeconfig = Kubeconfig {
            cluster: name,
            server: &self.server,
            authority: &authority,
            user: name,
            client: &client,
        }
        .to_yaml_with_context(name)?;
        let data = [
            ("ca.crt", authority),
            ("firewall-controller.crt", client.certificate),
            ("firewall-controller.key", client.key.unwrap_or_default()),
            (KUBECONFIG, kubeconfig),
        ];
        Ok(data.into_iter().map(|(key, text)| (key.into(), ByteString(text.into()))).collect())
    }
}

/// The newest of the Secrets that gardenlet keeps under this name. During a CA rotation there are several.
async fn newest(pass: &Pass, name: &str) -> Result<Option<Arc<Secret>>, Failure> {
    let selector = format!("managed-by=secrets-manager,manager-identity=gardenlet,name={name}");
    let issued = |secret: &Arc<Secret>| secret.labels().get("issued-at-time")?.parse::<i64>().ok();
    Ok(pass.fetch_labelled::<Secret>(&selector).await?.into_iter().max_by_key(issued))
}

fn authority(secret: &Secret, certificates: &str, key: Option<&str>) -> Result<Authority, Failure> {
    let attempt = format!("read the CA in Secret {}", secret.name_any());
    let required =
        |key| value(secret, key).ok_or_else(|| Failure::new(&attempt, format!("it has no key {key}")));
    Authority::parse(required(certificates)?, key.map(required).transpose()?).attempt(&attempt)
}

fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_is_reused_until_it_would_not_work() {
        let now: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        let [first, second] = [(); 2].map(|()| Authority::generate("ca", now).unwrap().pair());
        let issuer = |signer: &keelson_pki::Pair, trust: &str, server: &str| Issuer {
            signer: Authority::parse(signer.certificate.as_bytes(), signer.key.as_deref().map(str::as_bytes))
                .unwrap(),
            trust: Authority::parse(trust.as_bytes(), None).unwrap(),
            server: server.into(),
        };
        let original = issuer(&first, &second.certificate, "https://api.a");
        let kubeconfig = &original.issue("shoot--p--a", now).unwrap()[KUBECONFIG].0;
        let problem = |issuer: &Issuer, now| issuer.problem_with(kubeconfig, now).unwrap();

        assert_eq!(original.problem_with(kubeconfig, now), None);
        assert!(original.problem_with(b"", now).unwrap().contains("no readable"));
        assert!(problem(&original, now + LIFETIME).contains("expired"));
        assert!(
            problem(&issuer(&second, &second.certificate, "https://api.a"), now)
                .contains("not from the current")
        );
        assert!(
            problem(&issuer(&first, &second.certificate, "https://api.b"), now).contains("name has changed")
        );
        let rotating = format!("{}{}", second.certificate, first.certificate);
        assert!(problem(&issuer(&first, &rotating, "https://api.a"), now).contains("does not trust"));
    }
}
