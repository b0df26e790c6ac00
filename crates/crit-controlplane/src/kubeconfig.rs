//! The Secret with the workload cluster's admin kubeconfig.

use std::net::Ipv6Addr;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_capi_types::{ApiEndpoint, Cluster};
use keelson_core::{Failure, Key, LazyCache, Pass, Reconciled, Result};
use keelson_pki::kubeconfig::{Kubeconfig, Summary};
use keelson_pki::{Authority, Pair, Subject};
use kube::ResourceExt;
use url::Host;

use crate::certificates::{Certificates, Purpose};
use crate::secret;

const VALUE: &str = "value";
const ADMIN: Subject = Subject { user: "kubernetes-admin", group: Some("system:masters") };
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
const RENEW_WITHIN: SignedDuration = SignedDuration::from_hours(180 * 24);

pub fn key(cluster: &Cluster) -> Key {
    secret::key(cluster, "kubeconfig")
}

/// Creates the Secret if it is missing, and renews it if `owner` controls it. Any other Secret belongs to the
/// user and is left alone.
pub async fn ensure<K: Reconciled>(
    pass: &mut Pass<K>,
    secrets: &LazyCache<Secret>,
    cluster: &Cluster,
    owner: &OwnerReference,
    certificates: &Certificates,
) -> Result<()> {
    let (key, authority) = (key(cluster), certificates.get(Purpose::ClusterCa));
    let Some(secret) = secret::find(pass, secrets, &key).await? else {
        let text = issue(cluster, authority).await?;
        secret::create(pass, cluster, owner, vec![(key.clone(), vec![(VALUE, text)])]).await?;
        // Read it back into the cache, so that the rest of the pass finds it.
        secret::find(pass, secrets, &key).await?;
        return Ok(());
    };
    let is_ours = |reference: &OwnerReference| {
        reference.controller == Some(true) && secret::refers_to(reference, owner)
    };
    if !secret.owner_references().iter().any(is_ours) {
        return Ok(());
    }
    let present = secret::value(&secret, VALUE).unwrap_or_default();
    if let Some(why) = reason_to_reissue(present, &server(cluster)?, authority, Timestamp::now()) {
        let text = issue(cluster, authority).await?;
        let replace = |secret: &mut Secret| {
            secret.data.get_or_insert_default().insert(VALUE.into(), ByteString(text.into()));
        };
        // This write requeues the plane, and the next pass corrects the owner references.
        return pass.update(secrets, &*secret, &format!("reissue it, as {why}"), replace).await;
    }
    secret::replace_short_lived_owners(pass, secrets, &secret, owner).await
}

/// Returns why the kubeconfig must be reissued, or `None` if it is still good.
fn reason_to_reissue(
    kubeconfig: &[u8],
    server: &str,
    authority: &Pair,
    now: Timestamp,
) -> Option<&'static str> {
    let Ok(present) = Summary::of(kubeconfig) else { return Some("it cannot be read") };
    if present.server != server {
        Some("the cluster's endpoint has changed")
    } else if present.authority != authority.certificate {
        Some("the cluster's CA has changed")
    } else if present.expiry.is_none_or(|expiry| expiry.duration_since(now) < RENEW_WITHIN) {
        Some("its client certificate has less than 180 days left")
    } else {
        None
    }
}

async fn issue(cluster: &Cluster, authority: &Pair) -> Result<String, Failure> {
    let attempt = format!("sign a kubeconfig with Secret {}", Purpose::ClusterCa.key(cluster));
    let (name, server, authority) = (cluster.name_any(), server(cluster)?, authority.clone());
    secret::compute(attempt, move || render(&name, &server, &authority, Timestamp::now())).await
}

fn render(
    cluster: &str,
    server: &str,
    authority: &Pair,
    now: Timestamp,
) -> Result<String, keelson_pki::Error> {
    let Pair { certificate, key } = authority;
    let signer = Authority::parse(certificate.as_bytes(), key.as_deref().map(str::as_bytes))?;
    let client = &signer.issue_client(ADMIN, now, LIFETIME)?;
    Kubeconfig { cluster, server, authority: certificate, user: &format!("{cluster}-admin"), client }
        .to_yaml()
}

fn server(cluster: &Cluster) -> Result<String, Failure> {
    cluster.spec.endpoint().and_then(|endpoint| url(&endpoint)).ok_or_else(|| {
        let cause = "the Cluster's controlPlaneEndpoint needs a bare host name or IP address, and a port";
        Failure::new(format!("make Secret {}", key(cluster)), cause).permanent()
    })
}

fn url(endpoint: &ApiEndpoint) -> Option<String> {
    let (host, port) = (endpoint.host.trim(), u16::try_from(endpoint.port).ok()?);
    if host.parse::<Ipv6Addr>().is_ok() {
        return Some(format!("https://[{host}]:{port}"));
    }
    Host::parse(host).ok().map(|_| format!("https://{host}:{port}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubeconfig_lasts_until_it_ages_or_its_endpoint_or_ca_changes() {
        let (start, server) =
            ("2026-01-01T00:00:00Z".parse::<Timestamp>().unwrap(), "https://127.0.0.1:6443");
        let day = |count: i64| start + SignedDuration::from_hours(count * 24);
        let [ca, other] = [(); 2].map(|()| Authority::generate("kubernetes", start).unwrap().pair());
        let text = render("demo", server, &ca, start).unwrap().into_bytes();

        assert_eq!(reason_to_reissue(&text, server, &ca, day(185)), None);
        assert!(reason_to_reissue(&text, server, &ca, day(186)).unwrap().contains("180 days"));
        assert!(reason_to_reissue(&text, "https://127.0.0.2:6443", &ca, start).unwrap().contains("endpoint"));
        assert!(reason_to_reissue(&text, server, &other, start).unwrap().contains("CA"));
        assert!(reason_to_reissue(b"", server, &ca, start).unwrap().contains("cannot be read"));
        assert_eq!(
            reason_to_reissue(
                render("demo", server, &ca, day(190)).unwrap().as_bytes(),
                server,
                &ca,
                day(190)
            ),
            None
        );
    }

    #[test]
    fn only_a_bare_host_and_a_real_port_make_a_url() {
        for (host, port, wanted) in [
            ("API.example\n", 443, Some("https://API.example:443")),
            ("::1", 6443, Some("https://[::1]:6443")),
            ("[::1]", 6443, Some("https://[::1]:6443")),
            ("https://api.example", 6443, None),
            ("user@api.example", 6443, None),
            ("api.example", 65536, None),
        ] {
            assert_eq!(url(&ApiEndpoint { host: host.into(), port }).as_deref(), wanted, "{host}");
        }
    }
}
