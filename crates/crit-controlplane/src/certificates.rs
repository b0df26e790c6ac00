//! The five Secrets that hold a cluster's certificate authorities and its service-account key.
//!
//! A lost Secret is never regenerated, because no running host would trust the new content. The content of an
//! existing Secret is never changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::Timestamp;
use keelson_capi_types::Cluster;
use keelson_core::{Error, Failure, Key, LazyCache, Pass, Reconciled, Result};
use keelson_pki::Authority;
pub use keelson_pki::Pair;

use crate::secret;

/// The condition reason for any failure to read or generate a certificate Secret.
pub const UNAVAILABLE: &str = "CertificatesUnavailable";

const CERTIFICATE: &str = "tls.crt";
const PRIVATE_KEY: &str = "tls.key";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    ClusterCa,
    EtcdCa,
    FrontProxyCa,
    AuthProxyCa,
    ServiceAccount,
}

impl Purpose {
    pub const ALL: [Self; 5] =
        [Self::ClusterCa, Self::EtcdCa, Self::FrontProxyCa, Self::AuthProxyCa, Self::ServiceAccount];

    /// The namespace and name of the Secret.
    pub fn key(self, cluster: &Cluster) -> Key {
        let suffix = match self {
            Self::ClusterCa => "ca",
            Self::EtcdCa => "etcd",
            Self::FrontProxyCa => "proxy",
            Self::AuthProxyCa => "auth-proxy",
            Self::ServiceAccount => "sa",
        };
        secret::key(cluster, suffix)
    }

    fn generate(self, now: Timestamp) -> Result<Pair, keelson_pki::Error> {
        match self {
            Self::ServiceAccount => Pair::generate_service_account(),
            _ => Ok(Authority::generate("kubernetes", now)?.pair()),
        }
    }

    fn parse(self, secret: &Secret) -> Result<Pair, Failure> {
        let unusable = |cause: String| unusable(&Key::of(&secret.metadata), &cause);
        let public = secret::value(secret, CERTIFICATE);
        let public = public.ok_or_else(|| unusable(format!("it has no {CERTIFICATE}")))?;
        let key = secret::value(secret, PRIVATE_KEY);
        let pair = match self {
            Self::ServiceAccount => Pair::parse_service_account(public, key),
            _ => Authority::parse(public, key).map(|authority| authority.pair()),
        };
        pair.map_err(|error| unusable(error.to_string()))
    }
}

/// The validated content of all five Secrets.
#[derive(Clone, Debug)]
pub struct Certificates([Pair; 5]);

impl Certificates {
    pub fn get(&self, purpose: Purpose) -> &Pair {
        &self.0[purpose as usize]
    }

    fn parse(cluster: &Cluster, found: &Found) -> Result<Self, Failure> {
        let [ca, etcd, front_proxy, auth_proxy, service_account] = Purpose::ALL.map(|purpose| {
            let missing = "it does not exist; if the cluster has ever run, restore it from a backup or from \
                           the pki folder of a control-plane host";
            purpose.parse(found.get(&purpose).ok_or_else(|| unusable(&purpose.key(cluster), missing))?)
        });
        Ok(Self([ca?, etcd?, front_proxy?, auth_proxy?, service_account?]))
    }
}

type Found = BTreeMap<Purpose, Arc<Secret>>;

/// Reads all five Secrets without changing them.
pub async fn read<K: Reconciled>(
    pass: &Pass<K>,
    secrets: &LazyCache<Secret>,
    cluster: &Cluster,
) -> Result<Certificates, Failure> {
    Certificates::parse(cluster, &find(pass, secrets, cluster).await?)
}

/// Reads one Secret, whether or not the others exist.
pub async fn read_one<K: Reconciled>(
    pass: &Pass<K>,
    secrets: &LazyCache<Secret>,
    cluster: &Cluster,
    purpose: Purpose,
) -> Result<Pair, Failure> {
    let key = purpose.key(cluster);
    let secret =
        secret::find(pass, secrets, &key).await.map_err(|failure| failure.with_reason(UNAVAILABLE))?;
    purpose.parse(&*secret.ok_or_else(|| unusable(&key, "it does not exist"))?)
}

/// Reads all five Secrets. Any that would be garbage-collected together with a Machine are given to `owner`.
///
/// Missing Secrets are generated only if `may_generate` is true. It must be false once any host may have
/// received them.
pub async fn ensure<K: Reconciled>(
    pass: &mut Pass<K>,
    secrets: &LazyCache<Secret>,
    cluster: &Cluster,
    owner: &OwnerReference,
    may_generate: bool,
) -> Result<Certificates> {
    let mut found = find(pass, secrets, cluster).await?;
    for secret in found.values() {
        secret::replace_short_lived_owners(pass, secrets, secret, owner)
            .await
            .map_err(with_unavailable_reason)?;
    }
    let missing: Vec<_> = Purpose::ALL.into_iter().filter(|purpose| !found.contains_key(purpose)).collect();
    if may_generate && !missing.is_empty() {
        found.iter().try_for_each(|(purpose, secret)| purpose.parse(secret).map(drop))?;
        generate(pass, cluster, owner, missing).await.map_err(with_unavailable_reason)?;
        // Read them back, because another writer may have created a Secret first.
        found = find(pass, secrets, cluster).await?;
    }
    Ok(Certificates::parse(cluster, &found)?)
}

async fn find<K: Reconciled>(
    pass: &Pass<K>,
    secrets: &LazyCache<Secret>,
    cluster: &Cluster,
) -> Result<Found, Failure> {
    let mut found = Found::new();
    for purpose in Purpose::ALL {
        let secret = secret::find(pass, secrets, &purpose.key(cluster)).await;
        let secret = secret.map_err(|failure| failure.with_reason(UNAVAILABLE))?;
        found.extend(secret.map(|secret| (purpose, secret)));
    }
    Ok(found)
}

async fn generate<K: Reconciled>(
    pass: &mut Pass<K>,
    cluster: &Cluster,
    owner: &OwnerReference,
    missing: Vec<Purpose>,
) -> Result<()> {
    let mut new = Vec::new();
    for purpose in missing {
        let key = purpose.key(cluster);
        let pair = secret::compute(format!("make Secret {key}"), move || purpose.generate(Timestamp::now()));
        let Pair { certificate, key: private_key } = pair.await?;
        new.push((key, vec![(CERTIFICATE, certificate), (PRIVATE_KEY, private_key.unwrap_or_default())]));
    }
    secret::create(pass, cluster, owner, new).await
}

/// The failure is permanent. Editing the Secret requeues every object that has read it.
fn unusable(key: &Key, cause: &str) -> Failure {
    Failure::new(format!("use Secret {key}"), cause).with_reason(UNAVAILABLE).permanent()
}

fn with_unavailable_reason(error: Error) -> Error {
    match error {
        Error::Failed(failure) => failure.with_reason(UNAVAILABLE).into(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use serde_json::json;

    use super::*;

    fn cluster() -> Cluster {
        serde_json::from_value(json!({"metadata": {"namespace": "a", "name": "demo"}})).unwrap()
    }

    fn stored(purpose: Purpose, certificate: &str, key: &str) -> (Purpose, Arc<Secret>) {
        let Key { namespace, name } = purpose.key(&cluster());
        let data = json!({CERTIFICATE: ByteString(certificate.into()), PRIVATE_KEY: ByteString(key.into())});
        let secret = json!({"metadata": {"namespace": namespace, "name": name}, "data": data});
        (purpose, serde_json::from_value(secret).unwrap())
    }

    #[test]
    fn each_secret_is_read_under_its_purpose_and_a_fault_names_the_secret() {
        let pairs = Purpose::ALL.map(|purpose| (purpose, purpose.generate(Timestamp::now()).unwrap()));
        let whole =
            |(purpose, pair): &(_, Pair)| stored(*purpose, &pair.certificate, pair.key.as_ref().unwrap());
        let found: Found = pairs.iter().map(whole).collect();
        let certificates = Certificates::parse(&cluster(), &found).unwrap();
        assert!(pairs.iter().all(|(purpose, pair)| certificates.get(*purpose) == pair));

        let with_etcd = |secret: Option<_>| {
            let mut found = found.clone();
            found.remove(&Purpose::EtcdCa);
            found.extend(secret.map(|(certificate, key)| stored(Purpose::EtcdCa, certificate, key)));
            Certificates::parse(&cluster(), &found)
        };
        let (certificate, other_key) = (&*pairs[1].1.certificate, pairs[0].1.key.as_deref().unwrap());
        assert_eq!(with_etcd(Some((certificate, "\n"))).unwrap().get(Purpose::EtcdCa).key, None);
        for (secret, cause) in [
            (None, "it does not exist"),
            (Some(("", other_key)), "it has no tls.crt"),
            (Some((certificate, other_key)), "the private key does not belong"),
        ] {
            let failure = with_etcd(secret).unwrap_err();
            assert_eq!(failure.reason(), Some(UNAVAILABLE));
            assert!(failure.to_string().contains(&format!("Secret a/demo-etcd: {cause}")), "{failure}");
        }
    }
}
