//! Certificate authorities and keys, in the form that Secrets store them.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::jiff::tz::TimeZone;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_RSA_SHA256, PublicKeyData, SigningKey,
};
use serde_json::{Value, json};
use x509_parser::asn1_rs::{Any, BitString, Class, FromDer, Sequence, Tag, ToDer};
use x509_parser::pem::parse_x509_pem;

use crate::https::Credentials;
use crate::{Object, lock};

/// The length of the PKCS#8 header that precedes the PKCS#1 encoding of a 2048-bit RSA key.
const PKCS8_HEADER_LENGTH: usize = 26;

/// Generating RSA keys is slow, so all scenarios in a process share them.
static KEYS: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

/// The `tls.crt` and `tls.key` of a Secret, in PEM.
#[derive(Clone)]
pub struct Pair {
    /// A certificate, or a public key.
    pub public: String,
    /// The private key.
    pub private: String,
}

impl Pair {
    /// A CA like those of the Go controller, with serial number 0 and a PKCS#1 key. CAs with the same `name`
    /// share a key.
    pub fn authority(name: &str) -> Result<Self> {
        let private = rsa_key(name)?;
        let mut params = parameters("kubernetes", 3650)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.serial_number = Some(vec![0].into());
        params.key_usages = vec![
            KeyUsagePurpose::DigitalSignature,
            KeyUsagePurpose::KeyEncipherment,
            KeyUsagePurpose::KeyCertSign,
        ];
        Ok(Self { public: params.self_signed(&KeyPair::from_pem(&private)?)?.pem(), private })
    }

    /// The keys that sign service accounts' tokens.
    pub fn service_account() -> Result<Self> {
        let private = rsa_key("sa")?;
        Ok(Self {
            public: pem("PUBLIC KEY", &KeyPair::from_pem(&private)?.subject_public_key_info()),
            private,
        })
    }

    /// Reads the pair from a Secret.
    pub fn of(secret: &Object) -> Result<Self> {
        Ok(Self { public: secret.secret_value("tls.crt")?, private: secret.secret_value("tls.key")? })
    }

    /// The pair as a Secret's `stringData`.
    pub fn string_data(&self) -> Value {
        json!({"tls.crt": self.public, "tls.key": self.private})
    }

    /// An admin kubeconfig for a cluster with this CA. Its client certificate expires in `days_left` days.
    pub fn kubeconfig(&self, cluster: &str, server: SocketAddr, days_left: i64) -> Result<String> {
        let private = rsa_key("administrator")?;
        let params = administrator_parameters(days_left)?;
        let certificate = params.signed_by(&KeyPair::from_pem(&private)?, &self.issuer()?)?.pem();
        let (user, context) = (format!("{cluster}-admin"), format!("{cluster}-admin@{cluster}"));
        Ok(serde_saphyr::to_string(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": cluster, "cluster": {
                "server": format!("https://{server}"),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.public),
            }}],
            "users": [{"name": user, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(certificate),
                "client-key-data": BASE64_STANDARD.encode(private),
            }}],
            "contexts": [{"name": context, "context": {"cluster": cluster, "user": user}}],
            "current-context": context,
        }))?)
    }

    /// An administrator's client certificate from this CA, which expires after `lifetime`.
    pub fn administrator(&self, lifetime: Duration) -> Result<Self> {
        let private = rsa_key("administrator")?;
        let mut params = administrator_parameters(1)?;
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed()? + lifetime;
        Ok(Self { public: params.signed_by(&KeyPair::from_pem(&private)?, &self.issuer()?)?.pem(), private })
    }

    /// Signs a certificate of this CA again without its version and extensions. That is the X.509 v1 format,
    /// which `openssl x509 -req` writes before OpenSSL 3.2.
    pub fn reissue_as_v1(&self, issued: &Self) -> Result<Self> {
        let (_, block) = parse_x509_pem(issued.public.as_bytes())?;
        let (_, whole) = Sequence::from_der(&block.contents)?;
        let certificate = whole.der_iter::<Any, _>().collect::<Result<Vec<_>, _>>()?;
        let [signed, algorithm, _] = &certificate[..] else { bail!("a certificate has three parts") };
        let mut fields = Vec::new();
        for field in Sequence::new(signed.data.into()).der_iter::<Any, _>() {
            let field = field?;
            if field.class() != Class::ContextSpecific {
                fields.extend(field.to_der_vec()?);
            }
        }
        let signed = Sequence::new(fields.into()).to_der_vec()?;
        let signature = BitString::new(0, &KeyPair::from_pem(&self.private)?.sign(&signed)?).to_der_vec()?;
        let whole =
            Sequence::new([signed, algorithm.to_der_vec()?, signature].concat().into()).to_der_vec()?;
        Ok(Self { public: pem("CERTIFICATE", &whole), private: issued.private.clone() })
    }

    /// A certificate from this CA for an API server at this address.
    pub fn serving_credentials(&self, address: SocketAddr) -> Result<Credentials> {
        let key = KeyPair::generate()?;
        let mut params = parameters("kube-apiserver", 365)?;
        params.subject_alt_names = vec![rcgen::SanType::IpAddress(address.ip())];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let certificate = params.signed_by(&key, &self.issuer()?)?;
        Ok(Credentials { certificate, key, authority: Some(self.public.clone()) })
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        let key = KeyPair::from_pem(&self.private).context("read the CA's key")?;
        let (_, block) = parse_x509_pem(self.public.as_bytes()).context("read the CA's certificate")?;
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        for attribute in block.parse_x509()?.subject().iter_attributes() {
            let oid: Vec<_> = attribute.attr_type().iter().into_iter().flatten().collect();
            // TLS verifiers compare names byte for byte, so keep the original encoding.
            let value = match attribute.attr_value().tag() {
                Tag::PrintableString => DnValue::PrintableString(attribute.as_str()?.try_into()?),
                _ => attribute.as_str()?.into(),
            };
            params.distinguished_name.push(DnType::from_oid(&oid), value);
        }
        Ok(Issuer::new(params, key))
    }
}

fn administrator_parameters(days_left: i64) -> Result<CertificateParams> {
    let mut params = parameters("kubernetes-admin", days_left)?;
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    Ok(params)
}

fn parameters(common_name: &str, days_left: i64) -> Result<CertificateParams> {
    let in_days = |days: i64| {
        let date = (Timestamp::now() + SignedDuration::from_hours(days * 24)).to_zoned(TimeZone::UTC);
        anyhow::Ok(rcgen::date_time_ymd(date.year().into(), date.month().try_into()?, date.day().try_into()?))
    };
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = in_days((days_left - 365).min(-1))?;
    params.not_after = in_days(days_left)?;
    Ok(params)
}

fn rsa_key(name: &str) -> Result<String> {
    let mut keys = lock(&KEYS);
    if let Some((_, key)) = keys.iter().find(|(known, _)| known == name) {
        return Ok(key.clone());
    }
    let pkcs8 = KeyPair::generate_for(&PKCS_RSA_SHA256)?.serialize_der();
    let key = pem("RSA PRIVATE KEY", &pkcs8[PKCS8_HEADER_LENGTH..]);
    keys.push((name.to_owned(), key.clone()));
    Ok(key)
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<_> = der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}
