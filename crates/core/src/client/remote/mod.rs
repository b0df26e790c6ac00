//! Clients for other clusters, from kubeconfigs that come out of Secrets.
//!
//! Whoever wrote the Secret also chose the server, so neither the kubeconfig nor the server is trusted.

mod api;
mod route;
#[cfg(test)]
mod tests;
mod validation;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PartialObjectMeta};
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use tracing::{Instrument, error_span};

pub use self::api::{Api, Client};
pub use self::route::{Authorities, Route};
pub use self::validation::KubeconfigRefused;
use self::validation::malformed;
use super::{Limits, Throttle};
use crate::cache::{Decoded, metadata_api, watch_events};
use crate::{Key, Kind};

/// Enough for a list of a thousand objects.
const MAX_REPLY_MIB: u32 = 8;
/// Far more than passes need. It slows the client down if a server closes each watch at once, or returns
/// pages without end.
const REQUESTS_PER_SECOND: f64 = 50.0;
const BURST: u32 = 300;

/// Builds a client for the current context of an untrusted kubeconfig. It does not connect yet.
pub fn connect(kubeconfig: &[u8], user_agent: &str, timeout: Duration) -> Result<Client, KubeconfigRefused> {
    connect_by(&Route::default(), kubeconfig, user_agent, timeout)
}

fn connect_by(
    route: &Route,
    kubeconfig: &[u8],
    user_agent: &str,
    timeout: Duration,
) -> Result<Client, KubeconfigRefused> {
    let limits = Limits {
        max_reply_mib: MAX_REPLY_MIB,
        shares_reply_budget: true,
        throttle: Throttle::new(REQUESTS_PER_SECOND, BURST).map(Arc::new),
        ..Limits::with_timeout(timeout)
    };
    let inner = super::connect(&route.configure(kubeconfig)?, user_agent, &limits)
        .map_err(|_| malformed("its CA or its `tls-server-name` is not valid"))?;
    let program = user_agent.split_once('/').map_or(user_agent, |(program, _version)| program);
    Ok(Client { inner, field_manager: program.into() })
}

/// Keeps one client for each kubeconfig Secret, so that connections are reused.
pub struct Clients {
    user_agent: &'static str,
    timeout: Duration,
    by_secret: Mutex<HashMap<(Key, Route), Arc<Connection>>>,
}

/// The client for one version of a Secret.
pub struct Connection {
    /// It expires when the Secret has changed, or when no pass reads the Secret any more.
    secret: Weak<Secret>,
    secret_key: Key,
    client: Client,
}

impl Clients {
    /// An empty set of clients. `timeout` applies to each request.
    pub fn new(user_agent: &'static str, timeout: Duration) -> Self {
        Self { user_agent, timeout, by_secret: Mutex::default() }
    }

    /// The client for the kubeconfig under the key `value` of a Secret from an [`LazyCache`](crate::LazyCache).
    pub fn get(&self, secret: &Arc<Secret>) -> Result<Client, KubeconfigRefused> {
        Ok(self.connection(secret, Route::default())?.client.clone())
    }

    /// Like [`get`](Self::get), but with a custom route. The connection can also be watched.
    pub fn connection(
        &self,
        secret: &Arc<Secret>,
        route: Route,
    ) -> Result<Arc<Connection>, KubeconfigRefused> {
        let (id, mut by_secret) = ((Key::of(&secret.metadata), route), self.by_secret.lock());
        if let Some(kept) = by_secret.get(&id).filter(|kept| kept.secret.as_ptr() == Arc::as_ptr(secret)) {
            return Ok(Arc::clone(kept));
        }
        let (secret_key, route) = &id;
        by_secret.retain(|(key, _), kept| {
            let is_superseded = key == secret_key && Arc::strong_count(kept) == 1;
            kept.secret.strong_count() > 0 && !is_superseded
        });
        let value = secret.data.as_ref().and_then(|data| data.get(route.data_key));
        let kubeconfig =
            value.ok_or_else(|| malformed(format!("its Secret has no key `{}`", route.data_key)))?;
        let connection = Arc::new(Connection {
            secret: Arc::downgrade(secret),
            secret_key: secret_key.clone(),
            client: connect_by(route, &kubeconfig.0, self.user_agent, self.timeout)?,
        });
        by_secret.insert(id, Arc::clone(&connection));
        Ok(connection)
    }
}

impl Connection {
    /// The client for reads and writes.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Watches the metadata of a kind in one namespace, and never returns. `on_change` gets each object
    /// that changes. It gets `None` after a relist, when anything may have changed.
    pub async fn watch_metadata<T: Kind>(
        &self,
        namespace: &str,
        mut on_change: impl FnMut(Option<&ObjectMeta>) + Send,
    ) {
        let api = metadata_api::<Decoded<T>>(&self.client.inner, namespace);
        let on_event = |event: Event<PartialObjectMeta<_>>| match event {
            Event::Init | Event::InitApply(_) => {}
            Event::InitDone => on_change(None),
            Event::Apply(object) | Event::Delete(object) => on_change(Some(&object.metadata)),
        };
        let span = error_span!(parent: None, "remote", kubeconfig = %self.secret_key);
        watch_events(api, None, on_event, || false).instrument(span).await;
    }
}
