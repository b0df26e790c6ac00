//! The token and the client certificate of a kubeconfig's user, kept current as client-go keeps them.
//!
//! Files are read again every minute, and an exec plugin is run again when its credential expires. Both also
//! happen after the API server has answered 401. No error quotes a credential.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::HeaderValue;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_cloud::{read_text_file, secret_bytes, secret_token};
use kube::config::AuthInfo;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;
use tokio::sync::Mutex;
use tower::BoxError;
use tracing::warn;

use super::exec_plugin;

const FILE_RELOAD_INTERVAL: SignedDuration = SignedDuration::from_secs(60);
/// A bundle of all public CAs has about 200 KiB.
const MAX_FILE_KIB: u32 = 1024;

/// The source of a user's credentials, and the latest that it has given.
pub(super) struct Credentials {
    user: AuthInfo,
    latest: Arc<Mutex<Arc<Credential>>>,
}

/// What a request is authenticated with.
pub(super) struct Credential {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<Arc<CertifiedKey>>,
    expires: Option<Timestamp>,
    was_refused: AtomicBool,
}

impl Credentials {
    /// Loads the user's token, certificate or plugin, and removes them from `user`. What remains is
    /// impersonation, a password and an `auth-provider`.
    pub fn take_from(user: &mut AuthInfo) -> Result<Self, String> {
        let user = AuthInfo {
            token: user.token.take(),
            token_file: user.token_file.take(),
            client_certificate: user.client_certificate.take(),
            client_certificate_data: user.client_certificate_data.take(),
            client_key: user.client_key.take(),
            client_key_data: user.client_key_data.take(),
            exec: user.exec.take(),
            ..AuthInfo::default()
        };
        Ok(Self { latest: Arc::new(Mutex::new(Arc::new(load(&user)?))), user })
    }

    /// The credential for the next request.
    pub async fn current(self: &Arc<Self>) -> Result<Arc<Credential>, BoxError> {
        let mut latest = Arc::clone(&self.latest).lock_owned().await;
        if !latest.is_outdated() {
            return Ok(Arc::clone(&latest));
        }
        // The task holds the lock, so a plugin that outlasts this request's timeout is not started twice.
        let credentials = Arc::clone(self);
        let renewal = tokio::task::spawn_blocking(move || {
            *latest = Arc::new(match load(&credentials.user) {
                Ok(renewed) => renewed,
                Err(error) if credentials.user.exec.is_some() => return Err(error),
                // The file may be half written, or may have been removed on purpose after the start.
                Err(error) => {
                    warn!(error, "cannot reload the credentials for the API server; keeping the last ones");
                    Credential::new(
                        latest.authorization.clone(),
                        latest.certificate.clone(),
                        Some(next_reload()),
                    )
                }
            });
            Ok(Arc::clone(&latest))
        });
        Ok(renewal.await??)
    }
}

impl Credential {
    fn new(
        authorization: Option<HeaderValue>,
        certificate: Option<Arc<CertifiedKey>>,
        expires: Option<Timestamp>,
    ) -> Self {
        Self { authorization, certificate, expires, was_refused: AtomicBool::new(false) }
    }

    /// Makes the next request load the credential again.
    pub fn mark_refused(&self) {
        self.was_refused.store(true, Ordering::Relaxed);
    }

    fn is_outdated(&self) -> bool {
        self.was_refused.load(Ordering::Relaxed) || self.expires.is_some_and(|time| time <= Timestamp::now())
    }
}

fn load(user: &AuthInfo) -> Result<Credential, String> {
    let inline_token = non_empty(user.token.as_ref().map(ExposeSecret::expose_secret));
    let authorization = match (non_empty(user.token_file.as_deref()), inline_token) {
        (Some(file), inline) => {
            let token =
                read_file("tokenFile", file).or_else(|error| inline.map(String::from).ok_or(error))?;
            Some(bearer("its `tokenFile`", &token)?)
        }
        (None, inline) => inline.map(|token| bearer("its `token`", token)).transpose()?,
    };
    let (chain, key) = (user.client_certificate_data.as_deref(), user.client_key_data.as_ref());
    let chain = inline_or_file("client-certificate", chain, user.client_certificate.as_deref())?;
    let key = inline_or_file("client-key", key.map(ExposeSecret::expose_secret), user.client_key.as_deref())?;
    let certificate = chain.map(|chain| certified_key(&chain, &key.unwrap_or_default())).transpose()?;

    if let (Some(plugin), None, None) = (&user.exec, &authorization, &certificate) {
        let issued = exec_plugin::run(plugin)?;
        let (token, chain) =
            (non_empty(Some(&issued.token)), non_empty(Some(&issued.client_certificate_data)));
        return Ok(Credential::new(
            token.map(|token| bearer("the exec plugin's token", token)).transpose()?,
            chain
                .map(|chain| certified_key(chain.as_bytes(), issued.client_key_data.as_bytes()))
                .transpose()?,
            issued.expiration_timestamp.map(|time| time.0),
        ));
    }
    let has_files = user.token_file.is_some() || user.client_certificate.is_some();
    Ok(Credential::new(authorization, certificate, has_files.then(next_reload)))
}

fn next_reload() -> Timestamp {
    Timestamp::now() + FILE_RELOAD_INTERVAL
}

fn bearer(origin: &str, token: &str) -> Result<HeaderValue, String> {
    let token = secret_token(token.as_bytes()).map_err(|error| format!("{origin} {error}"))?;
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|error| error.to_string())?;
    header.set_sensitive(true);
    Ok(header)
}

fn certified_key(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok();
    let chain =
        chain.filter(|chain| !chain.is_empty()).ok_or("its client certificate is not in PEM format")?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().and_then(|key| any_supported_type(&key).ok());
    let pair = CertifiedKey::new(chain, key.ok_or("its client key is not an unencrypted key in PEM format")?);
    // Any other error means that rustls cannot parse the certificate. That is so for X.509 v1, which
    // `openssl x509 -req` makes and the API server accepts.
    if pair.keys_match() == Err(rustls::InconsistentKeys::KeyMismatch.into()) {
        return Err("its client key does not belong to its client certificate".into());
    }
    Ok(Arc::new(pair))
}

/// Reads the PEM text that a kubeconfig gives either in base64 as `<field>-data`, or as the path `<field>`.
pub(super) fn inline_or_file(
    field: &str,
    inline: Option<&str>,
    file: Option<&str>,
) -> Result<Option<Vec<u8>>, String> {
    let pem = match (non_empty(inline), non_empty(file)) {
        (Some(inline), _) => (BASE64_STANDARD.decode(inline.replace(['\r', '\n'], "")))
            .map_err(|_| format!("its `{field}-data` is not base64"))?,
        (None, Some(file)) => read_file(field, file)?.into(),
        (None, None) => return Ok(None),
    };
    Ok(Some(secret_bytes(&pem).unwrap_or_default().into()))
}

fn read_file(field: &str, path: &str) -> Result<String, String> {
    read_text_file(Path::new(path), MAX_FILE_KIB).map_err(|error| format!("its `{field}` {path} {error}"))
}

/// Go cannot tell an empty field from a missing one, so its programs write and accept both.
pub(super) fn non_empty(field: Option<&str>) -> Option<&str> {
    field.filter(|text| !text.is_empty())
}
