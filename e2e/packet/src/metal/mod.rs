//! A stateful simulator of the Equinix Metal API, served on a loopback port.
//!
//! It follows the published OpenAPI description, adds the replies that users have reported from the
//! field, and shares no type with the client under test. The service has shut down, so where neither
//! source says what happens, a comment marks the choice as assumed.
//!
//! ```
//! use keelson_e2e_packet::metal::{Calls, Operation, Outcome, Settings, Simulator};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! let metal = Simulator::start(Settings::default()).await?;
//! let project = metal.add_project();
//! metal.inject(Calls::to(Operation::CreateDevice).times(1).after_work(Outcome::Cut));
//! // Run a controller with `metal.url()`, `metal.api_key()` and `project`.
//! assert!(metal.violations().is_empty());
//! # Ok(()) }
//! ```

mod api;
mod catalog;
mod cloud;
mod conformance;
mod controls;
mod fault;
mod model;
mod request;
mod server;

use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use anyhow::{Result, anyhow};
use keelson_harness::fault_proxy::{FaultProxy, ProxyLink};
use keelson_harness::openapi::Description;
use keelson_harness::plain_http::Server;
use keelson_harness::{lock, manifests};

use self::cloud::Cloud;
use self::conformance::Conformance;
pub use self::fault::{Calls, Fault, Injected, Outcome};
pub use self::model::{
    Assignment, BgpConfig, Device, DeviceAddress, DeviceSeed, Failure, HELD, Ip, IpSeed, Place,
    ReservationState, Settings,
};
pub use self::request::{Operation, Request};

const BASE_PATH: &str = "/metal/v1";

/// The API description, which is read once for the whole process.
static UPSTREAM: LazyLock<Result<Option<Arc<Description>>>> = LazyLock::new(|| {
    manifests::upstream()?.map(|upstream| load(&upstream.join("packet/openapi"))).transpose()
});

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
    /// Starts with no projects. If `KEELSON_UPSTREAM` is set, traffic is checked against the
    /// description under its `packet/openapi`.
    pub async fn start(settings: Settings) -> Result<Self> {
        let description = UPSTREAM.as_ref().map_err(|error| anyhow!("KEELSON_UPSTREAM: {error:#}"))?;
        Self::serve(settings, description.clone()).await
    }

    /// Starts a simulator whose traffic is checked against `openapi3.yaml` in `directory`.
    pub async fn start_with_description(settings: Settings, directory: &Path) -> Result<Self> {
        Self::serve(settings, Some(load(directory)?)).await
    }

    async fn serve(settings: Settings, description: Option<Arc<Description>>) -> Result<Self> {
        let shared = Arc::new(Shared {
            cloud: Mutex::new(Cloud::new(settings)),
            faults: Mutex::default(),
            fault_proxy_link: ProxyLink::default(),
            log: Mutex::default(),
            conformance: Conformance::new(description),
        });
        let answering = Arc::clone(&shared);
        let server = Server::start(move |request| server::answer(Arc::clone(&answering), request)).await?;
        Ok(Self { url: format!("http://{}{BASE_PATH}", server.address), shared, _server: server })
    }

    /// The base URL, ending in `/metal/v1`.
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

    /// [Clears](Injected::clear) every fault.
    pub fn clear_faults(&self) {
        for fault in lock(&self.shared.faults).drain(..) {
            fault.clear();
        }
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.shared.log).clone()
    }

    /// The requests so far for one operation.
    pub fn requests_to(&self, operation: Operation) -> Vec<Request> {
        lock(&self.shared.log).iter().filter(|request| request.operation == operation).cloned().collect()
    }

    /// The ways in which the traffic so far violates the OpenAPI description. Without a description, only
    /// calls that the simulator does not know are reported.
    pub fn violations(&self) -> Vec<String> {
        let invented_states = self.shared.cloud().invented_states.clone();
        self.shared.conformance.violations(&invented_states)
    }
}

fn load(directory: &Path) -> Result<Arc<Description>> {
    Description::load(&directory.join("openapi3.yaml")).map(Arc::new)
}
