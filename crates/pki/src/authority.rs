//! Certificate authorities, and the client certificates that they sign.

use std::fmt;

use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use jiff::{SignedDuration, Timestamp};
use pem::Pem;
use rcgen::KeyUsagePurpose::{DigitalSignature, KeyCertSign, KeyEncipherment};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyIdMethod,
};
use x509_parser::der_parser::asn1_rs::Tag;
use x509_parser::prelude::{ASN1Time, FromDer, ParsedExtension, X509Certificate, X509Name};

use crate::key::PrivateKey;
use crate::{Error, Pair, text};

const AUTHORITY_LIFETIME: SignedDuration = SignedDuration::from_hours(3650 * 24);
/// New certificates are backdated by this much, in case the verifier's clock is behind ours.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);
/// The signature algorithms that we and Go use, one for each supported key type.
static SIGNATURES: [&dyn VerificationAlgorithm; 5] = [
    &signature::RSA_PKCS1_2048_8192_SHA256,
    &signature::ECDSA_P256_SHA256_ASN1,
    &signature::ECDSA_P384_SHA384_ASN1,
    &signature::ECDSA_P521_SHA512_ASN1,
    &signature::ED25519,
];

/// A certificate authority. Without its key it can be trusted, but cannot sign.
pub struct Authority {
    bundle: String,
    /// The certificate of the bundle that the key belongs to.
    own: Pem,
    key: Option<PrivateKey>,
}

/// The identity in a client certificate.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// The common name, which Kubernetes takes as the user.
    pub user: &'a str,
    /// The organisation, which Kubernetes takes as a group.
    pub group: Option<&'a str>,
}

impl Authority {
    /// Generates a self-signed CA that is valid for ten years and cannot sign intermediate CAs.
    pub fn generate(common_name: &str, now: Timestamp) -> Result<Self, Error> {
        let key = PrivateKey::generate()?;
        let mut params = params(Subject { user: common_name, group: None }, now, AUTHORITY_LIFETIME)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyCertSign);
        let signed = params.self_signed(&key.signer).map_err(|_| Error::Failed("sign a certificate"))?;
        let own = Pem::new(text::CERTIFICATE, signed.der().to_vec());
        Ok(Self { bundle: text::encode(std::slice::from_ref(&own)), own, key: Some(key) })
    }

    /// Parses a bundle of certificates, and optionally the private key of one of them.
    pub fn parse(certificates: &[u8], key: Option<&[u8]>) -> Result<Self, Error> {
        let blocks = text::blocks(certificates, |label| label == text::CERTIFICATE);
        let parsed = blocks.iter().map(|block| decode(block.contents())).collect::<Result<Vec<_>, _>>()?;
        if parsed.is_empty() {
            return Err(Error::BadCertificate);
        }
        let key = key.map(PrivateKey::parse).transpose()?;
        let has_key = |certificate: &X509Certificate| {
            let public = &*certificate.public_key().subject_public_key.data;
            key.as_ref().is_none_or(|key| key.signer.public_key_raw() == public)
        };
        let (own, certificate) = blocks
            .iter()
            .zip(&parsed)
            .find(|(_, certificate)| has_key(certificate))
            .ok_or(Error::KeyMismatch)?;
        // An X.509 version 1 certificate has no extensions, so it cannot be marked as a CA.
        if !certificate.is_ca() && certificate.version().0 > 0 {
            return Err(Error::NotAnAuthority);
        }
        Ok(Self { bundle: text::encode(&blocks), own: own.clone(), key })
    }

    /// The CA's certificates and private key, as PEM.
    pub fn pair(&self) -> Pair {
        Pair { certificate: self.bundle.clone(), key: self.key.as_ref().map(|key| key.pem.clone()) }
    }

    /// Generates a key, and a certificate for it that is valid only for client authentication.
    pub fn issue_client(
        &self,
        subject: Subject,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Pair, Error> {
        let signer = &self.key.as_ref().ok_or(Error::NoPrivateKey)?.signer;
        let own = decode(self.own.contents())?;
        let expiry = expiry(&own)?;
        if expiry < now {
            return Err(Error::Expired(expiry));
        }
        let mut params = params(subject, now, lifetime)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);

        let mut issuer = CertificateParams::default();
        issuer.distinguished_name = name(own.subject()).ok_or(Error::UnsupportedSubject)?;
        if let Some(identifier) = key_identifier(&own) {
            issuer.key_identifier_method = KeyIdMethod::PreSpecified(identifier);
            params.use_authority_key_identifier_extension = true;
        }
        let key = PrivateKey::generate()?;
        let signed = params.signed_by(&key.signer, &Issuer::new(issuer, signer));
        let signed = signed.map_err(|_| Error::Failed("sign a certificate"))?;
        // Go finds the issuer by comparing names byte for byte, and rcgen cannot reproduce every name.
        if decode(signed.der())?.issuer().as_raw() != own.subject().as_raw() {
            return Err(Error::UnsupportedSubject);
        }
        let certificate = text::encode(&[Pem::new(text::CERTIFICATE, signed.der().to_vec())]);
        Ok(Pair { certificate, key: Some(key.pem) })
    }

    /// Whether this CA signed the first certificate in the PEM text. A rotated CA keeps its name, so the
    /// signature is checked too.
    pub fn has_issued(&self, certificate: &[u8]) -> bool {
        let blocks = text::blocks(certificate, |label| label == text::CERTIFICATE);
        let issued = blocks.first().map(|block| decode(block.contents()));
        let (Some(Ok(issued)), Ok(own)) = (issued, decode(self.own.contents())) else { return false };
        let verifies = |algorithm: &&'static dyn VerificationAlgorithm| {
            UnparsedPublicKey::new(*algorithm, &own.public_key().subject_public_key.data)
                .verify(issued.tbs_certificate.as_ref(), &issued.signature_value.data)
                .is_ok()
        };
        issued.issuer().as_raw() == own.subject().as_raw() && SIGNATURES.iter().any(verifies)
    }
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").field("bundle", &self.bundle).finish_non_exhaustive()
    }
}

pub fn decode(der: &[u8]) -> Result<X509Certificate<'_>, Error> {
    X509Certificate::from_der(der).map(|(_, certificate)| certificate).map_err(|_| Error::BadCertificate)
}

pub fn expiry(certificate: &X509Certificate) -> Result<Timestamp, Error> {
    // "Never expires" is encoded as the last second of 9999, which is beyond `Timestamp::MAX`.
    let seconds = certificate.validity().not_after.timestamp().min(Timestamp::MAX.as_second());
    Timestamp::from_second(seconds).map_err(|_| Error::BadCertificate)
}

fn params(subject: Subject, now: Timestamp, lifetime: SignedDuration) -> Result<CertificateParams, Error> {
    let date = |offset| {
        let seconds = now.checked_add(offset).ok().map(Timestamp::as_second).filter(|seconds| *seconds >= 0);
        let time = seconds.and_then(|seconds| ASN1Time::from_timestamp(seconds).ok());
        time.map(|time| time.to_datetime()).ok_or(Error::Failed("express the period of validity"))
    };
    let mut serial = [0; 16];
    aws_lc_rs::rand::fill(&mut serial).map_err(|_| Error::Failed("draw a serial number"))?;

    let mut params = CertificateParams::default();
    params.serial_number = Some(serial.to_vec().into());
    (params.not_before, params.not_after) = (date(-CLOCK_SKEW)?, date(lifetime)?);
    params.key_usages = vec![DigitalSignature, KeyEncipherment];
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = subject.group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, subject.user);
    Ok(params)
}

fn name(subject: &X509Name) -> Option<DistinguishedName> {
    let mut name = DistinguishedName::new();
    for attribute in subject.iter_attributes() {
        let text = str::from_utf8(attribute.attr_value().data).ok()?;
        let value = match attribute.attr_value().tag() {
            Tag::PrintableString => DnValue::PrintableString(text.try_into().ok()?),
            Tag::Ia5String => DnValue::Ia5String(text.try_into().ok()?),
            Tag::T61String => DnValue::TeletexString(text.try_into().ok()?),
            _ => DnValue::Utf8String(text.into()),
        };
        name.push(DnType::CustomDnType(attribute.attr_type().iter()?.collect()), value);
    }
    Some(name)
}

fn key_identifier(certificate: &X509Certificate) -> Option<Vec<u8>> {
    certificate.iter_extensions().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(identifier) => Some(identifier.0.into()),
        _ => None,
    })
}
