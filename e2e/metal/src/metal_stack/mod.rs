//! A stateful simulator of metal-stack's metal-api, served on a loopback port.
//!
//! Its replies follow the server's source, and it shares no type with the client under
//! test. It has never been compared with a live server.
//!
//! ```
//! use keelson_e2e_metal::metal_stack::{Calls, Operation, Outcome, Settings, Simulator};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let metal = Simulator::start(Settings::default()).await?;
//! metal.inject(Calls::to(Operation::AllocateFirewall).times(1).after_work(Outcome::Cut));
//! // Run a controller with `metal.url()`, `TOKEN` and `PROJECT`.
//! assert!(metal.violations().is_empty());
//! # Ok(()) }
//! ```

mod api;
mod authentication;
pub mod catalog;
mod cloud;
mod conformance;
mod controls;
mod fault;
mod history;
mod model;
mod request;
mod server;

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use keelson_harness::fault_proxy::{FaultProxy, ProxyLink};
use keelson_harness::lock;
use keelson_harness::plain_http::Server;

pub use self::authentication::{Access, HMAC_KEY, TOKEN, mac};
use self::cloud::Cloud;
use self::conformance::Conformance;
pub use self::fault::{Calls, Fault, Injected, Outcome};
pub use self::history::{History, HistoryEntry, Transition};
pub use self::model::{Attachment, Boot, Firewall, Ip, Network, Settings};
pub use self::request::{Operation, Request};

const BASE_PATH: &str = "/metal";

/// A running simulator. Dropping it closes the port and every connection.
pub struct Simulator {
    url: String,
    shared: Arc<Shared>,
    _server: Server,
}

struct Shared {
    cloud: Mutex<Cloud>,
    faults: Mutex<Vec<Injected>>,
    fault_proxy_link: ProxyLink,
    log: Mutex<Vec<Request>>,
    conformance: Conformance,
}

impl Shared {
    /// The current state. Elapsed time is applied on each access, so no background timer can race with a
    /// test.
    fn cloud(&self) -> MutexGuard<'_, Cloud> {
        let mut cloud = lock(&self.cloud);
        cloud.advance();
        cloud
    }
}

impl Simulator {
    /// Starts with the [`catalog`] and nothing allocated. If `KEELSON_UPSTREAM` is set, traffic is checked
    /// against its `metal/metal-api.json`.
    pub async fn start(settings: Settings) -> Result<Self> {
        let shared = Arc::new(Shared {
            conformance: Conformance::new(settings.description.as_deref())?,
            cloud: Mutex::new(Cloud::new(settings)),
            faults: Mutex::default(),
            fault_proxy_link: ProxyLink::default(),
            log: Mutex::default(),
        });
        let answering = Arc::clone(&shared);
        let server = Server::start(move |request| server::answer(Arc::clone(&answering), request)).await?;
        Ok(Self { url: format!("http://{}{BASE_PATH}", server.address), shared, _server: server })
    }

    /// The endpoint, which has a base path.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Sends every request through the fault proxy.
    pub fn connect(&self, proxy: &FaultProxy) {
        self.shared.fault_proxy_link.connect(proxy);
    }

    /// Injects a fault. If several faults match a request, the one that was injected first applies.
    pub fn inject(&self, fault: Fault) -> Injected {
        let injected = Injected::new(fault);
        lock(&self.shared.faults).push(injected.clone());
        injected
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.shared.log).clone()
    }

    /// The requests so far for one operation.
    pub fn requests_to(&self, operation: Operation) -> Vec<Request> {
        lock(&self.shared.log).iter().filter(|request| request.operation == operation).cloned().collect()
    }

    /// The operations of all mutating calls so far, regardless of their outcome.
    pub fn writes(&self) -> Vec<Operation> {
        let log = lock(&self.shared.log);
        log.iter().map(|request| request.operation).filter(|operation| operation.is_write()).collect()
    }

    /// From now on, a request to change this machine, network or IP is a [violation](Self::violations).
    pub fn protect(&self, id: &str) {
        self.shared.conformance.protect(id);
    }

    /// The violations so far: unknown calls, searches without a project, and writes to
    /// [protected](Self::protect) resources. With a description, this also lists the traffic that violates
    /// the description.
    pub fn violations(&self) -> Vec<String> {
        self.shared.conformance.violations()
    }
}
