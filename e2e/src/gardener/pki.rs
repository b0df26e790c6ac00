//! A shoot's certificate authorities as gardenlet stores them, and an API server that trusts them.

use std::fs;

use anyhow::{Context, Result};
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use x509_parser::pem::parse_x509_pem;

use super::draft::DOMAIN;
use crate::crit::Pair;
use crate::harness::https::Credentials;
use crate::harness::{ControlPlane, Output, leash, reserve_port};

/// How a seed stores a shoot's CAs.
#[derive(Clone, Copy, Debug)]
pub enum Layout {
    /// Since Gardener v1.45: one CA for the server, another for its clients, and a bundle to trust.
    SecretsManager,
    /// Before that: only the Secret `ca`.
    Legacy,
}

/// A CA with a PKCS#1 key.
pub struct Authority {
    /// Its certificate, in PEM.
    pub certificate: String,
    /// Its key, in PEM.
    pub key: String,
    params: CertificateParams,
}

/// A real kube-apiserver with a certificate for the shoot's domain, on loopback.
pub struct ShootApiServer {
    plane: ControlPlane,
    _port: TcpSocket,
}

impl Layout {
    pub(super) fn secrets(self) -> Result<Vec<Value>> {
        let server = Authority::named("ca")?;
        Ok(match self {
            Self::Legacy => vec![secret("ca", &json!({}), &server.data())],
            Self::SecretsManager => vec![
                server.managed_secret("ca", "ca", 1_700_000_000),
                Authority::named("ca-client")?.managed_secret(
                    "ca-client-5f1e0c2a",
                    "ca-client",
                    1_700_000_000,
                ),
                Authority::bundle_secret("ca-bundle-9d3b7a41", &[&server], 1_700_000_000),
            ],
        })
    }
}

impl Authority {
    /// The fixture stores `ca` and `ca-client`. Equal names give equal certificates throughout a process.
    pub fn named(name: &str) -> Result<Self> {
        let (key, mut params) = (rsa_key(name)?, subject(&format!("kubernetes-{name}")));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: params.self_signed(&KeyPair::from_pem(&key)?)?.pem(), key, params })
    }

    /// Its Secret, as the secrets manager labels it.
    pub fn managed_secret(&self, name: &str, role: &str, issued: u64) -> Value {
        secret(name, &managed(role, issued), &self.data())
    }

    /// The Secret with the server CAs that clients should trust.
    pub fn bundle_secret(name: &str, authorities: &[&Self], issued: u64) -> Value {
        let bundle: String = authorities.iter().map(|authority| authority.certificate.as_str()).collect();
        secret(name, &managed("ca-bundle", issued), &json!({"bundle.crt": bundle}))
    }

    /// The Secret `firewall-controller` as the Go controller left it, with a certificate that ends in `year`.
    pub fn client_secret(&self, trust: &Self, domain: &str, year: i32) -> Result<Value> {
        let (key, mut params) = (rsa_key("firewall-controller")?, subject("system:firewall-controller"));
        params.distinguished_name.push(DnType::OrganizationName, "firewall-controller");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let certificate = params.signed_by(&KeyPair::from_pem(&key)?, &self.issuer()?)?.pem();
        let kubeconfig = serde_saphyr::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "shoot", "cluster": {
                "server": format!("https://api.{domain}"),
                "certificate-authority-data": BASE64_STANDARD.encode(&trust.certificate),
            }}],
            "users": [{"name": "shoot", "user": {
                "client-certificate-data": BASE64_STANDARD.encode(&certificate),
                "client-key-data": BASE64_STANDARD.encode(&key),
            }}],
            "contexts": [{"name": "shoot", "context": {"cluster": "shoot", "user": "shoot"}}],
            "current-context": "shoot",
        }))?;
        let data = json!({
            "ca.crt": self.certificate,
            "firewall-controller.crt": certificate,
            "firewall-controller.key": key,
            "kubeconfig": kubeconfig,
        });
        Ok(secret("firewall-controller", &json!({}), &data))
    }

    /// Whether a certificate, in PEM, bears its signature.
    pub fn has_signed(&self, certificate: &str) -> Result<bool> {
        let (_, block) = parse_x509_pem(certificate.as_bytes()).context("read the certificate")?;
        let (signed, key) = (block.parse_x509()?, KeyPair::from_pem(&self.key)?);
        let verifier = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key_raw());
        Ok(verifier.verify(signed.tbs_certificate.as_ref(), &signed.signature_value.data).is_ok())
    }

    fn data(&self) -> Value {
        json!({"ca.crt": self.certificate, "ca.key": self.key})
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::new(self.params.clone(), KeyPair::from_pem(&self.key)?))
    }
}

impl ShootApiServer {
    /// Starts one whose certificate is from `server`, and that knows only clients with one from `clients`.
    pub async fn start(server: &Authority, clients: &Authority) -> Result<Self> {
        let (port, key) = (reserve_port()?, KeyPair::generate()?);
        let address = port.local_addr()?;
        let mut params = CertificateParams::new([format!("api.{DOMAIN}"), address.ip().to_string()])?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &server.issuer()?)?;
        let credentials = Credentials { certificate, key, authority: Some(server.certificate.clone()) };
        let plane = ControlPlane::start_with_client_ca(address, &credentials, &clients.certificate).await?;
        Ok(Self { plane, _port: port })
    }

    /// Runs `kubectl auth whoami` with a kubeconfig. It dials loopback, and expects the shoot's name there.
    pub async fn who_is(&self, kubeconfig: &str) -> Result<Output> {
        let directory = leash::directory("firewall")?;
        let file = directory.path().join("kubeconfig");
        fs::write(&file, kubeconfig)?;
        let flags = [
            format!("--kubeconfig={}", file.display()),
            format!("--server={}", self.plane.url()),
            format!("--tls-server-name=api.{DOMAIN}"),
        ];
        let [file, server, name] = &flags;
        self.plane.kubectl(&[file, server, name, "auth", "whoami", "--output=json"]).await
    }
}

/// A PKCS#1 key, which is made once for each name and process.
fn rsa_key(name: &str) -> Result<String> {
    Ok(Pair::authority(name)?.private)
}

fn subject(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn managed(role: &str, issued: u64) -> Value {
    json!({
        "name": role,
        "managed-by": "secrets-manager",
        "manager-identity": "gardenlet",
        "issued-at-time": issued.to_string(),
    })
}

fn secret(name: &str, labels: &Value, data: &Value) -> Value {
    let metadata = json!({"name": name, "labels": labels});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
}
