//! The certificates and keys that a host is given.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use keelson_capi_types::Cluster;
use keelson_core::{Failure, Key, Result};
use kube::Resource;

use super::{BootstrapReconciler, Pass, data};
use crate::certificates::{self, Certificates, Pair, Purpose};
use crate::crit::Role;
use crate::crit::cloud_config::PkiFile;
use crate::secret;

/// The public and the private file of each pair, below crit's `pki` directory.
const FILES: [(Purpose, [&str; 2]); 5] = [
    (Purpose::ClusterCa, ["ca.crt", "ca.key"]),
    (Purpose::EtcdCa, ["etcd/ca.crt", "etcd/ca.key"]),
    (Purpose::FrontProxyCa, ["front-proxy-ca.crt", "front-proxy-ca.key"]),
    (Purpose::AuthProxyCa, ["auth-proxy-ca.crt", "auth-proxy-ca.key"]),
    (Purpose::ServiceAccount, ["sa.pub", "sa.key"]),
];
const ETCD_CLIENT_FILES: [&str; 2] = ["etcd/client.crt", "etcd/client.key"];

impl BootstrapReconciler {
    pub(super) async fn pki(&self, pass: &mut Pass, cluster: &Cluster, role: Role) -> Result<Vec<PkiFile>> {
        if role == Role::Worker {
            let authority = certificates::read_one(pass, &self.secrets, cluster, Purpose::ClusterCa).await?;
            return Ok(files(FILES[0].1, Pair { key: None, ..authority }).collect());
        }
        let certificates = self.certificates(pass, cluster).await?;
        let pairs = FILES.map(|(purpose, names)| (names, certificates.get(purpose).clone()));
        let etcd_client = self.etcd_client(pass, cluster).await?.map(|pair| (ETCD_CLIENT_FILES, pair));
        Ok(pairs.into_iter().chain(etcd_client).flat_map(|(names, pair)| files(names, pair)).collect())
    }

    /// Makes the Cluster the owner of the certificates. The Go controller made the first CritConfig their
    /// owner, so they would be deleted together with that Machine.
    pub(super) async fn give_certificates_to_cluster(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
    ) -> Result<()> {
        let Some(owner) = owner_of_certificates(cluster) else { return Ok(()) };
        for purpose in Purpose::ALL {
            if let Some(secret) = pass.get_lazy(&self.secrets, &purpose.key(cluster)).await? {
                secret::replace_short_lived_owners(pass, &self.secrets, &secret, &owner).await?;
            }
        }
        Ok(())
    }

    async fn certificates(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Certificates> {
        let Some(owner) = owner_of_certificates(cluster) else {
            return Ok(certificates::read(pass, &self.secrets, cluster).await?);
        };
        let peers = self.peers(pass, cluster)?;
        let were_handed_out = cluster.status.initialization.control_plane_initialized
            || peers.iter().any(|peer| peer.data_secret_name().is_some());
        certificates::ensure(pass, &self.secrets, cluster, &owner, !were_handed_out).await
    }

    /// The client certificate for an external etcd, if the user has provided one.
    async fn etcd_client(&self, pass: &Pass, cluster: &Cluster) -> Result<Option<Pair>, Failure> {
        let key = secret::key(cluster, "apiserver-etcd-client");
        let Some(secret) = secret::find(pass, &self.secrets, &key).await? else { return Ok(None) };
        let pem = |name| data::text(&secret, name).map(String::from).ok_or_else(|| lacks(&key, name));
        Ok(Some(Pair { certificate: pem("tls.crt")?, key: Some(pem("tls.key")?) }))
    }
}

/// The Cluster, if it has no control plane object. This controller then generates the certificates. Otherwise
/// the control plane manages them, and the result is `None`.
fn owner_of_certificates(cluster: &Cluster) -> Option<OwnerReference> {
    cluster.owner_ref(&()).filter(|_| cluster.spec.control_plane_ref.name.is_empty())
}

fn files([public, private]: [&'static str; 2], pair: Pair) -> impl Iterator<Item = PkiFile> {
    let key = pair.key.map(|pem| PkiFile { name: private, pem, is_private: true });
    [PkiFile { name: public, pem: pair.certificate, is_private: false }].into_iter().chain(key)
}

fn lacks(key: &Key, name: &str) -> Failure {
    Failure::new(format!("use Secret {key}"), format!("it has no {name}"))
        .with_reason(certificates::UNAVAILABLE)
        .permanent()
}
