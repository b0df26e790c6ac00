//! Chooses the credentials for an object, and logs in with them to a server that may have them.

mod doctor;
mod lockout;
mod trusted;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use keelson_cloud::SecretError;
use keelson_conditions::Condition;
use keelson_core::{Attempt, Cache, Failure, HasConditions, Key, LazyCache, Pass, Reconciled};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

pub use self::doctor::{Untrusted, servers_of};
pub use self::lockout::RefusalLease;
use self::trusted::Listing;
pub use self::trusted::{InitialVCenter, TrustedVCenters};
use crate::api::{IdentityKind, VSphereCluster, VSphereClusterIdentity};
use crate::conditions::{NO_ACCESS, VCENTER_AVAILABLE, VCENTER_UNREACHABLE, is_definite};
use crate::vcenter::{self, Credentials, Endpoint, Session, Sessions};

const MAX_FILE_BYTES: usize = 64 * 1024;

pub struct Logins {
    pub sessions: Sessions,
    pub trusted: TrustedVCenters,
    pub refusal_lease: RefusalLease,
    /// The credentials for objects that have no identity.
    pub file: PathBuf,
    /// The namespace of the controller, which holds the Secrets of VSphereClusterIdentities.
    pub own_namespace: String,
    pub secrets: LazyCache<Secret>,
    pub identities: Cache<VSphereClusterIdentity>,
    pub namespaces: Cache<Namespace>,
}

/// A vCenter, and the cluster whose identity is to be used for it.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub server: &'a str,
    /// That of a VM or a zone. The cluster's and the list's count too, if they are for the same server.
    pub thumbprint: Option<&'a str>,
    /// Without one, the credentials file is used.
    pub cluster: Option<&'a VSphereCluster>,
}

impl<'a> Access<'a> {
    pub fn of(cluster: &'a VSphereCluster) -> Self {
        let (server, thumbprint) = (&cluster.spec.server, cluster.spec.thumbprint.as_deref());
        Self { server, thumbprint, cluster: Some(cluster) }
    }

    /// Whether the password is one that an administrator shares among namespaces.
    fn is_shared(self) -> bool {
        self.cluster.is_none_or(|cluster| cluster.spec.identity(IdentityKind::Secret).is_none())
    }

    /// A template's thumbprint cannot be edited, so once a certificate is renewed another must do.
    fn endpoint(self) -> vcenter::Result<Endpoint> {
        let mut endpoint = Endpoint::parse(self.server)?;
        let is_same = |server| Endpoint::parse(server).is_ok_and(|it| it.address() == endpoint.address());
        let cluster = self.cluster.filter(|cluster| is_same(&cluster.spec.server));
        let of_cluster = cluster.and_then(|cluster| cluster.spec.thumbprint.as_deref());
        endpoint.trust.add_thumbprint(of_cluster.unwrap_or_default())?;
        match endpoint.trust.add_thumbprint(self.thumbprint.unwrap_or_default()) {
            Err(error) if endpoint.trust.is_empty() => Err(error),
            _ => Ok(endpoint),
        }
    }

    fn failure(self, error: &vcenter::Error) -> Failure {
        let failure = keelson_core::cloud::failure(format!("log in to {}", self.server), error);
        let reason = if is_definite(&failure) { NO_ACCESS } else { VCENTER_UNREACHABLE };
        failure.with_reason(reason)
    }
}

impl Logins {
    /// The shared session. It makes no call if that is logged in already.
    pub async fn session<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        access: Access<'_>,
    ) -> Result<Arc<Session>, Failure> {
        let (endpoint, listing) = self.endpoint(pass, access).await?;
        listing.admit(access)?;
        let credentials = self.credentials(pass, access.cluster).await?;
        if !self.sessions.is_logged_in(&endpoint, &credentials) {
            self.refusal_lease.recall(pass, &self.sessions.refusals).await;
        }
        self.sessions.get(&endpoint, &credentials).await.map_err(|error| listing.explain(access, &error))
    }

    /// The server with all that vouches for its certificate, and what the list says of it.
    async fn endpoint<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        access: Access<'_>,
    ) -> Result<(Endpoint, Listing), Failure> {
        // A server that is refused here may hold a password, so it is not named.
        let mut endpoint = access.endpoint().attempt("log in to vCenter").map_err(no_access)?;
        let listing = self.trusted.look_up(pass, &endpoint).await?;
        if let Some(trust) = &listing.trust {
            endpoint.trust.extend(trust);
        }
        Ok((endpoint, listing))
    }

    /// [`session`](Self::session), with one call to prove that the login still works.
    pub async fn verified_session<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        access: Access<'_>,
    ) -> Result<Arc<Session>, Failure> {
        let session = self.session(pass, access).await?;
        session.verify().await.map_err(|error| access.failure(&error))?;
        Ok(session)
    }

    /// [`session`](Self::session), for a kind that has the condition `VCenterAvailable`.
    pub async fn connect<K>(&self, pass: &mut Pass<K>, access: Access<'_>) -> Result<Arc<Session>, Failure>
    where
        K: Reconciled<Status: HasConditions>,
    {
        let session = self.session(pass, access).await?;
        pass.status_mut().conditions_mut().set(Condition::yes(VCENTER_AVAILABLE, "Available"));
        Ok(session)
    }

    /// The credentials of the cluster's identity or, if it has none, of the file. A broken identity
    /// never falls back to the file, whose account may be allowed more.
    async fn credentials<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        cluster: Option<&VSphereCluster>,
    ) -> Result<Credentials, Failure> {
        let Some((cluster, identity)) =
            cluster.and_then(|cluster| Some((cluster, cluster.spec.identity_ref.as_ref()?)))
        else {
            return read_file(&self.file).await.map_err(no_access);
        };
        let namespace = cluster.namespace().unwrap_or_default();
        let key = match identity.kind {
            IdentityKind::Secret => Key::new(namespace, &identity.name),
            IdentityKind::VSphereClusterIdentity => {
                self.shared_secret(pass, &identity.name, &namespace).map_err(no_access)?
            }
        };
        let unusable =
            |why: String| no_access(Failure::new("read the credentials", format!("Secret {key} {why}")));
        let secret =
            pass.get_lazy(&self.secrets, &key).await?.ok_or_else(|| unusable("does not exist".into()))?;
        let entry = |name| secret_text(&secret, name).map_err(unusable);
        Ok(Credentials::new(entry("username")?, entry("password")?))
    }

    /// The Secret of a VSphereClusterIdentity, if `namespace` may use it right now.
    fn shared_secret<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        name: &str,
        namespace: &str,
    ) -> Result<Key, Failure> {
        let step = || format!("use VSphereClusterIdentity {name}");
        let identity = pass
            .get(&self.identities, &Key::new("", name))?
            .ok_or_else(|| Failure::new(step(), "it does not exist"))?;
        if identity.status.as_ref().and_then(|status| status.ready) != Some(true) {
            return Err(Failure::new(step(), "it is not ready; its conditions say why"));
        }
        self.ensure_allowed(pass, &identity, namespace)?;
        Ok(Key::new(&self.own_namespace, &identity.spec.secret_name))
    }

    /// Fails unless clusters in `namespace` may use the identity.
    pub fn ensure_allowed<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        identity: &VSphereClusterIdentity,
        namespace: &str,
    ) -> Result<(), Failure> {
        let step = || format!("use VSphereClusterIdentity {}", identity.name_any());
        let allowed = identity.spec.allowed_namespaces.as_ref();
        let allowed = allowed
            .ok_or_else(|| Failure::new(step(), "it has no allowedNamespaces, so no namespace may use it"))?;
        let selector = Selector::try_from(allowed.selector.clone().unwrap_or_default()).attempt(step())?;
        if !pass
            .get(&self.namespaces, &Key::new("", namespace))?
            .is_some_and(|found| selector.matches(found.labels()))
        {
            return Err(Failure::new(
                step(),
                format!("its allowedNamespaces do not select the namespace {namespace}"),
            ));
        }
        Ok(())
    }
}

fn no_access(failure: Failure) -> Failure {
    failure.with_reason(NO_ACCESS)
}

/// A key's value, without the byte order mark of the file that it may have come from.
fn secret_text<'a>(secret: &'a Secret, name: &str) -> Result<&'a str, String> {
    let bytes = secret.data.as_ref().and_then(|data| data.get(name)).map_or(&[][..], |bytes| &bytes.0);
    keelson_cloud::secret_text(bytes).map_err(|error| match error {
        SecretError::Blank => format!("has no key `{name}`"),
        error => format!("has a `{name}` that {error}"),
    })
}

/// Read on every use, so that a new password needs no restart.
async fn read_file(path: &Path) -> Result<Credentials, Failure> {
    let step = || format!("read the credentials file {}", path.display());
    let bytes = tokio::fs::read(path).await.map_err(|error| {
        Failure::new(step(), format!("{error}; mount it, or give the VSphereCluster an identityRef"))
    })?;
    let (username, password) = parse_file(&bytes)
        .ok_or_else(|| Failure::new(step(), "it must be YAML with a `username` and a `password`"))?;
    Ok(Credentials::new(&username, &password))
}

/// Gives no reason for `None`, since the parser's would quote the password.
fn parse_file(bytes: &[u8]) -> Option<(String, String)> {
    #[derive(Deserialize)]
    struct File {
        username: String,
        password: String,
    }

    let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_FILE_BYTES)?;
    let File { username, password } = serde_saphyr::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    (!username.is_empty() && !password.is_empty()).then_some((username, password))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn a_byte_order_mark_is_no_part_of_a_secrets_value() {
        let read = |value: &[u8]| {
            let data = Some([("password".into(), ByteString(value.into()))].into());
            secret_text(&Secret { data, ..Secret::default() }, "password").map(String::from)
        };
        assert_eq!(read("\u{feff} pass".as_bytes()).unwrap(), " pass");
        assert_eq!(read("\u{feff}\r\n".as_bytes()).unwrap_err(), "has no key `password`");
        assert_eq!(read(b"\xff\xfep\0").unwrap_err(), "has a `password` that is not UTF-8 text");
    }

    #[test]
    fn a_password_stays_the_text_that_was_typed_however_the_file_was_saved() {
        for password in ["plain", "0123", "1e3", "yes"] {
            let clean = format!("username: admin\npassword: {password}\n");
            for text in [clean.replace('\n', "\r\n"), format!("\u{feff}{clean}"), clean] {
                assert_eq!(parse_file(text.as_bytes()), Some(("admin".into(), password.into())), "{text:?}");
            }
        }
        assert_eq!((parse_file(b"username: admin"), parse_file(b"username: a\npassword: ''")), (None, None));
    }
}
