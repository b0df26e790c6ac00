//! Chooses the credentials for an object, checks that its server may receive them, and logs in.

mod doctor;
mod lockout;
mod trusted;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, Secret};
use keelson_capi_types::contract;
use keelson_cloud::{FileError, SecretError, read_text_file};
use keelson_conditions::Condition;
use keelson_core::{Attempt, Cache, Failure, HasConditions, Key, LazyCache, Pass, Reconciled};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;

pub use self::doctor::{Untrusted, servers_of};
pub use self::lockout::RefusalLease;
use self::trusted::TrustLookup;
pub use self::trusted::{InitialVCenter, TrustedVCenters};
use crate::api::{IdentityKind, VSphereCluster, VSphereClusterIdentity, VSphereVM};
use crate::conditions::{NO_ACCESS, VCENTER_AVAILABLE, VCENTER_UNREACHABLE, needs_user_action};
use crate::vcenter::{self, Credentials, Endpoint, Session, Sessions};

const MAX_FILE_KIB: u32 = 64;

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
    /// The thumbprint of a VM or a zone. Those of the cluster and of the trusted list are accepted too, if
    /// they are for the same server.
    pub thumbprint: Option<&'a str>,
    /// If there is no cluster, the credentials file is used.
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

    /// Accepts the cluster's thumbprint as well as the object's. A template's thumbprint cannot be edited, so
    /// it is stale after the certificate is renewed.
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

    /// A cluster's own Secret may go to any server. Under `plan -f`, that must be a server to which a stored
    /// cluster already sends it, or on which one of that cluster's VMs is.
    async fn ensure_known_destination<K: Reconciled>(self, pass: &Pass<K>) -> Result<(), Failure> {
        let Some(cluster) = self.cluster else { return Ok(()) };
        let Some(name) = cluster.spec.identity(IdentityKind::Secret) else { return Ok(()) };
        let secret = Key::of(&cluster.metadata).sibling(name);
        let is_sent_by = |stored: &VSphereCluster| {
            stored.namespace() == cluster.namespace()
                && stored.spec.identity(IdentityKind::Secret) == Some(name)
        };
        let by_cluster = |stored: &VSphereCluster| is_sent_by(stored) && stored.spec.server == self.server;
        let Err(unknown) = pass.ensure_known_destination(&secret, self.server, by_cluster).await else {
            return Ok(());
        };
        // The files may have given the cluster another Secret, so its VMs count only if the stored one has this.
        let owner = contract::cluster_name(&cluster.metadata);
        let is_same =
            |stored: &VSphereCluster| is_sent_by(stored) && contract::cluster_name(&stored.metadata) == owner;
        let has_secret =
            pass.ensure_known_destination(&secret, &format!("of {owner:?}"), is_same).await.is_ok();
        let by_vm = |vm: &VSphereVM| {
            vm.namespace() == cluster.namespace()
                && contract::cluster_label(&vm.metadata) == owner
                && vm.spec.clone.server.as_deref() == Some(self.server)
        };
        let is_known = has_secret && pass.ensure_known_destination(&secret, self.server, by_vm).await.is_ok();
        if is_known { Ok(()) } else { Err(no_access(unknown)) }
    }

    fn failure(self, error: &vcenter::Error) -> Failure {
        let failure = keelson_core::cloud::failure(format!("log in to {}", self.server), error);
        let reason = if needs_user_action(&failure) { NO_ACCESS } else { VCENTER_UNREACHABLE };
        failure.with_reason(reason)
    }
}

impl Logins {
    /// Returns the shared session. This makes no call if the session is already logged in.
    pub async fn session<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        access: Access<'_>,
    ) -> Result<Arc<Session>, Failure> {
        let (endpoint, lookup) = self.endpoint(pass, access).await?;
        lookup.ensure_may_log_in(access)?;
        if lookup.trust.is_none() {
            access.ensure_known_destination(pass).await?;
        }
        let credentials = self.credentials(pass, access.cluster).await?;
        if !self.sessions.is_logged_in(&endpoint, &credentials) {
            self.refusal_lease.load(pass, &self.sessions.refusals).await;
        }
        self.sessions.get(&endpoint, &credentials).await.map_err(|error| lookup.explain(access, &error))
    }

    /// Returns the server with every thumbprint and CA that is accepted for it, and its entries in the
    /// trusted list.
    async fn endpoint<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        access: Access<'_>,
    ) -> Result<(Endpoint, TrustLookup), Failure> {
        // An invalid server string may contain a password, so the message does not quote it.
        let mut endpoint = access.endpoint().attempt("log in to vCenter").map_err(no_access)?;
        let lookup = self.trusted.look_up(pass, &endpoint).await?;
        if let Some(trust) = &lookup.trust {
            endpoint.trust.extend(trust);
        }
        Ok((endpoint, lookup))
    }

    /// Like [`session`](Self::session), and verifies with one call that the login still works. Resyncs
    /// share that call.
    pub async fn verified_session<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        access: Access<'_>,
    ) -> Result<Arc<Session>, Failure> {
        let session = self.session(pass, access).await?;
        let verified = session.shared(pass.resync_since(), &["login"], session.verify()).await;
        verified.map_err(|error| access.failure(&error))?;
        Ok(session)
    }

    /// Like [`session`](Self::session), and sets the condition `VCenterAvailable`.
    pub async fn connect<K>(&self, pass: &mut Pass<K>, access: Access<'_>) -> Result<Arc<Session>, Failure>
    where
        K: Reconciled<Status: HasConditions>,
    {
        let session = self.session(pass, access).await?;
        pass.status_mut().conditions_mut().set(Condition::yes(VCENTER_AVAILABLE, "Available"));
        Ok(session)
    }

    /// Reads the credentials of the cluster's identity, or the file if the cluster has none. A broken
    /// identity never falls back to the file, because that account may have more privileges.
    async fn credentials<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        cluster: Option<&VSphereCluster>,
    ) -> Result<Credentials, Failure> {
        let Some((cluster, identity)) =
            cluster.and_then(|cluster| Some((cluster, cluster.spec.identity_ref.as_ref()?)))
        else {
            return read_file(&self.file).map_err(no_access);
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
        let attempt = || format!("use VSphereClusterIdentity {name}");
        let identity = pass
            .get(&self.identities, &Key::new("", name))?
            .ok_or_else(|| Failure::new(attempt(), "it does not exist"))?;
        if identity.status.as_ref().and_then(|status| status.ready) != Some(true) {
            return Err(Failure::new(attempt(), "it is not ready; its conditions say why"));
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
        let attempt = || format!("use VSphereClusterIdentity {}", identity.name_any());
        let allowed = identity.spec.allowed_namespaces.as_ref();
        let allowed = allowed.ok_or_else(|| {
            Failure::new(attempt(), "it has no allowedNamespaces, so no namespace may use it")
        })?;
        let selector = Selector::try_from(allowed.selector.clone().unwrap_or_default()).attempt(attempt())?;
        if !pass
            .get(&self.namespaces, &Key::new("", namespace))?
            .is_some_and(|found| selector.matches(found.labels()))
        {
            return Err(Failure::new(
                attempt(),
                format!("its allowedNamespaces do not select the namespace {namespace}"),
            ));
        }
        Ok(())
    }
}

fn no_access(failure: Failure) -> Failure {
    failure.with_reason(NO_ACCESS)
}

/// The text of one key of a Secret, without a byte order mark or a final line break.
fn secret_text<'a>(secret: &'a Secret, name: &str) -> Result<&'a str, String> {
    let bytes = secret.data.as_ref().and_then(|data| data.get(name)).map_or(&[][..], |bytes| &bytes.0);
    keelson_cloud::secret_text(bytes).map_err(|error| match error {
        SecretError::Blank => format!("has no key `{name}`"),
        error => format!("has a `{name}` that {error}"),
    })
}

/// The file is read on every use, so that a new password needs no restart.
fn read_file(path: &Path) -> Result<Credentials, Failure> {
    let attempt = || format!("read the credentials file {}", path.display());
    let text = read_text_file(path, MAX_FILE_KIB).map_err(|error| match error {
        FileError::Unreadable(error) => {
            Failure::new(attempt(), format!("{error}; mount it, or give the VSphereCluster an identityRef"))
        }
        error => Failure::new(attempt(), format!("it {error}")),
    })?;
    let (username, password) = parse_file(&text)
        .ok_or_else(|| Failure::new(attempt(), "it must be YAML with a `username` and a `password`"))?;
    Ok(Credentials::new(&username, &password))
}

/// Returns no error message, because the parser's message would quote the password.
fn parse_file(text: &str) -> Option<(String, String)> {
    #[derive(Deserialize)]
    struct File {
        username: String,
        password: String,
    }

    let File { username, password } = serde_saphyr::from_str(text).ok()?;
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
                assert_eq!(parse_file(&text), Some(("admin".into(), password.into())), "{text:?}");
            }
        }
        assert_eq!((parse_file("username: admin"), parse_file("username: a\npassword: ''")), (None, None));
    }
}
