//! Shares one login among all objects that use the same server and credentials.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use futures::future::join_all;
use keelson_cloud::TtlCache;
use keelson_core::KeyedLock;
use keelson_core::cloud::Verb;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};
use url::Url;

use super::collector::Collector;
use super::inventory::LookupCache;
use super::login::{Connection, Service};
use super::rest::Rest;
use super::wire::xml::Element;
use super::{About, Credentials, Endpoint, Error, MoRef, Refusals, Result, Settings};

/// The answer to a shared read is dropped after this long, even if no resync has asked for a newer one.
const SHARED_READ_TTL: Duration = Duration::from_hours(1);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    endpoint: Endpoint,
    username: String,
    password_digest: Vec<u8>,
}

impl Key {
    fn new(endpoint: &Endpoint, credentials: &Credentials) -> Self {
        let password = credentials.password.expose_secret().as_bytes();
        Self {
            endpoint: endpoint.clone(),
            username: credentials.username.clone(),
            password_digest: digest(&SHA256, password).as_ref().to_vec(),
        }
    }
}

struct Entry {
    session: Arc<Session>,
    last_used: Instant,
}

type Entries = Mutex<HashMap<Key, Entry>>;
/// By server, compute cluster and group name. Two accounts may edit the same group.
pub(super) type GroupLocks = KeyedLock<(Url, MoRef, String)>;

pub struct Sessions {
    settings: Settings,
    entries: Arc<Entries>,
    group_locks: Arc<GroupLocks>,
    pub refusals: Arc<Refusals>,
}

impl Sessions {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            entries: Arc::default(),
            group_locks: Arc::default(),
            refusals: Arc::new(Refusals::new(settings.login_retry)),
        }
    }

    /// Returns the logged-in session. This makes no call if it is already logged in. Do not hold it for
    /// longer than one pass.
    pub async fn get(&self, endpoint: &Endpoint, credentials: &Credentials) -> Result<Arc<Session>> {
        let key = Key::new(endpoint, credentials);
        let session = self.session(&key, credentials)?;
        session.connection.login(None).await?;
        self.close_replaced(&key, &session);
        Ok(session)
    }

    /// Whether [`get`](Self::get) would need no login.
    pub fn is_logged_in(&self, endpoint: &Endpoint, credentials: &Credentials) -> bool {
        let entries = self.entries.lock();
        entries
            .get(&Key::new(endpoint, credentials))
            .is_some_and(|entry| entry.session.connection.is_logged_in())
    }

    fn session(&self, key: &Key, credentials: &Credentials) -> Result<Arc<Session>> {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get_mut(key) {
            entry.last_used = Instant::now();
            return Ok(Arc::clone(&entry.session));
        }
        let connection =
            Arc::new(Connection::new(&key.endpoint, credentials, self.settings, Arc::clone(&self.refusals))?);
        let session = Arc::new(Session {
            collector: Collector::start(Arc::clone(&connection)),
            rest: Arc::new(Rest::new(Arc::clone(&connection))),
            cache: LookupCache::new(self.settings.inventory_ttl),
            misses: TtlCache::new(self.settings.inventory_ttl),
            shared_reads: LookupCache::new(SHARED_READ_TTL),
            group_locks: Arc::clone(&self.group_locks),
            created: Instant::now(),
            connection,
        });
        entries.insert(key.clone(), Entry { session: Arc::clone(&session), last_used: Instant::now() });
        tokio::spawn(close_when_idle(Arc::downgrade(&self.entries), key.clone(), Arc::downgrade(&session)));
        Ok(session)
    }

    /// After a login with a new password, closes the account's unused sessions that have an older password.
    fn close_replaced(&self, key: &Key, session: &Session) {
        let is_replaced = |other: &Key, entry: &mut Entry| {
            (&other.endpoint, &other.username) == (&key.endpoint, &key.username)
                && entry.session.created < session.created
                && !entry.is_in_use()
                && entry.session.connection.is_logged_in()
        };
        for (_, entry) in self.entries.lock().extract_if(is_replaced) {
            tokio::spawn(async move { entry.session.close().await });
        }
    }

    /// Closes every session, at shutdown.
    pub async fn logout_all(&self) {
        let entries = std::mem::take(&mut *self.entries.lock());
        join_all(entries.values().map(|entry| entry.session.close())).await;
    }
}

impl Entry {
    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.session) > 1
    }
}

async fn close_when_idle(entries: Weak<Entries>, key: Key, session: Weak<Session>) {
    let mut wait = Duration::ZERO;
    let idle_entry = loop {
        sleep(wait).await;
        let Some(entries) = entries.upgrade() else { return };
        let mut entries = entries.lock();
        let is_ours = |entry: &&mut Entry| Arc::as_ptr(&entry.session) == session.as_ptr();
        let Some(entry) = entries.get_mut(&key).filter(is_ours) else { return };
        let is_needed = entry.is_in_use() || entry.session.collector.follows_a_vm();
        if is_needed {
            entry.last_used = Instant::now();
        }
        wait = entry.session.connection.settings.idle.saturating_sub(entry.last_used.elapsed());
        if wait.is_zero() && !is_needed {
            break entries.remove(&key);
        }
        wait = wait.max(Duration::from_millis(10));
    };
    if let Some(entry) = idle_entry {
        entry.session.close().await;
    }
}

/// One account's access to one vCenter.
pub struct Session {
    pub(super) connection: Arc<Connection>,
    pub(super) rest: Arc<Rest>,
    pub(super) collector: Collector,
    pub(super) cache: LookupCache,
    /// The searches that matched nothing, by kind, folder and name.
    pub(super) misses: TtlCache<(&'static str, MoRef, String), ()>,
    shared_reads: LookupCache,
    pub(super) group_locks: Arc<GroupLocks>,
    created: Instant,
}

impl Session {
    /// The server's version and type, as of the last login.
    pub async fn about(&self) -> Result<About> {
        Ok(self.connection.login(None).await?.content.about())
    }

    /// Verifies with one small read that the login works, and replaces it if it has expired.
    pub async fn verify(&self) -> Result<()> {
        let login = self.connection.login(None).await?;
        let manager = login.content.object("sessionManager")?;
        // This property can be read without a login, and is then unset.
        if self.properties(&manager, &["currentSession"]).await?.at("currentSession").is_none() {
            self.connection.login(Some(login)).await?;
        }
        Ok(())
    }

    /// Lets the resyncs of many objects share one read. `read` runs unless one with the same key and type began
    /// after `since`, which is the pass's [`resync_since`](keelson_core::Pass::resync_since).
    pub async fn shared<T: Clone + Send + Sync + 'static>(
        &self,
        since: Option<Instant>,
        key: &[&str],
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let read = Box::pin(read);
        let Some(since) = since else { return read.await };
        self.shared_reads.expire::<T>(key, since);
        self.shared_reads.get(key, read).await
    }

    /// One of vCenter's singleton objects, by its name in the service content.
    pub(super) async fn service_object(&self, name: &str) -> Result<MoRef> {
        self.connection.login(None).await?.content.object(name)
    }

    pub(super) async fn read(&self, request: &Element) -> Result<Element> {
        Box::pin(self.connection.call(Service::Vim, Verb::Query, request)).await.map_err(Error::for_read)
    }

    pub(super) async fn mutate(&self, verb: Verb<'_>, request: &Element) -> Result<Element> {
        Box::pin(self.connection.call(Service::Vim, verb, request)).await
    }

    pub(super) async fn start_task(&self, verb: Verb<'_>, request: &Element) -> Result<MoRef> {
        self.mutate(verb, request).await?.require_ref("returnval")
    }

    async fn close(&self) {
        self.collector.stop();
        tokio::join!(self.connection.close(), self.rest.log_out());
    }
}

#[cfg(test)]
mod tests;
