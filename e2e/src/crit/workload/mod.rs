//! The API server of the cluster that a plane's hosts form.

mod simulated;
mod store;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use tokio::sync::OnceCell;

use self::simulated::Simulated;
use super::authority::Pair;
use crate::harness::api_fault::{Fault, Injected};
use crate::harness::fault_proxy::FaultProxy;
use crate::harness::https::{Port, Service};
use crate::harness::{Api, ApiCall, ControlPlane, Handle, Kind, Presence};
use crate::lock;

const SYSTEM_NAMESPACE: &str = "kube-system";
/// Who the generated kubeconfig makes the controller.
const ADMINISTRATOR: &str = "kubernetes-admin";

/// A Cluster's loopback endpoint. It refuses connections until the first host boots or a scenario starts
/// it. Then it has a certificate from the cluster's CA, and wants one from its clients.
pub struct Workload {
    server: OnceCell<Server>,
    /// Absent if the server is a real one.
    simulated: Option<Arc<Simulated>>,
    presence: Mutex<Presence>,
    authority: Handle,
    port: Port,
}

enum Server {
    Simulated(Service, Api),
    Real(ControlPlane, Api),
}

impl Workload {
    pub(super) fn reserve(management: &Api, cluster: &str, is_real: bool) -> Result<Self> {
        Ok(Self {
            server: OnceCell::new(),
            simulated: (!is_real).then(Arc::default),
            presence: Mutex::new(Presence::Up),
            authority: management.object(Kind::SECRET, &format!("{cluster}-ca")),
            port: Port::reserve()?,
        })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Its Nodes. If need be, this waits for the cluster's CA and starts the server. Requests made so are
    /// not among the [calls](Self::calls), and pass whatever the [presence](Self::set_presence).
    pub async fn api(&self) -> Result<Api> {
        if !self.server.initialized() {
            self.authority.until("exists", |_| true).await?;
        }
        self.started().await
    }

    /// As [`Self::api`], for the objects in `kube-system`.
    pub async fn system(&self) -> Result<Api> {
        Ok(self.api().await?.within(SYSTEM_NAMESPACE))
    }

    /// Starts it with another CA than the cluster's, as hosts do that find one in a reused etcd.
    pub async fn start_with(&self, authority: &Pair) -> Result<()> {
        ensure!(!self.server.initialized(), "the workload cluster has already started");
        self.server.get_or_try_init(|| self.start(authority)).await.map(drop)
    }

    /// Takes the simulated server away or brings it back, now or from when it starts.
    pub async fn set_presence(&self, presence: Presence) -> Result<()> {
        self.simulator()?;
        *lock(&self.presence) = presence;
        match self.server.get() {
            Some(Server::Simulated(service, _)) => self.port.offer(service, presence).await,
            _ => Ok(()),
        }
    }

    /// Sends every request to the simulated server through the fault proxy.
    pub fn connect(&self, proxy: &FaultProxy) -> Result<()> {
        self.simulator().map(|simulated| simulated.inlet.connect(proxy))
    }

    /// Arms a fault in the simulated server.
    pub fn inject(&self, fault: Fault) -> Result<Injected> {
        Ok(self.simulator()?.faults.inject(fault))
    }

    /// Every request made with the cluster's kubeconfig, oldest first.
    pub fn calls(&self) -> Result<Vec<ApiCall>> {
        match (&self.simulated, self.server.get()) {
            (Some(simulated), _) => Ok(lock(&simulated.calls).clone()),
            (None, Some(Server::Real(server, _))) => server.calls_by(ADMINISTRATOR),
            (None, _) => Ok(Vec::new()),
        }
    }

    /// Those of [`Self::calls`] that asked for a change.
    pub fn writes(&self) -> Result<Vec<ApiCall>> {
        Ok(self.calls()?.into_iter().filter(ApiCall::is_write).collect())
    }

    pub(super) async fn started(&self) -> Result<Api> {
        let start = || async { self.start(&Pair::of(&self.authority.get().await?)?).await };
        Ok(self.server.get_or_try_init(start).await?.api().clone())
    }

    pub(super) fn api_if_started(&self) -> Option<&Api> {
        self.server.get().map(Server::api)
    }

    pub(super) fn issued_tokens(&self) -> Vec<String> {
        self.simulated.iter().flat_map(|simulated| lock(&simulated.tokens).clone()).collect()
    }

    /// The kubeconfig is an administrator's, so no RBAC holds the controller to what it needs.
    pub(super) fn ensure_only_expected_calls(&self) -> Result<()> {
        for call in self.calls()?.iter().filter(|call| !call.user_agent.starts_with("kubectl")) {
            let in_system = call.namespace == SYSTEM_NAMESPACE;
            let is_expected = match (call.resource.as_str(), call.verb.as_str()) {
                ("nodes", "get" | "list") => true,
                ("pods", "get" | "list") | ("secrets", "get" | "create" | "patch" | "update" | "delete") => {
                    in_system
                }
                ("configmaps", "get") => in_system && call.name == "crit-config",
                ("daemonsets", "get" | "patch") => in_system && call.name == "kube-proxy",
                _ => false,
            };
            ensure!(is_expected, "the controller asked the workload cluster to {} {}", call.verb, call.uri);
        }
        Ok(())
    }

    async fn start(&self, authority: &Pair) -> Result<Server> {
        let address = self.address();
        let credentials = authority.serving_credentials(address)?;
        let Some(simulated) = &self.simulated else {
            // Hosts boot in a spawned task, which the harness's waits, not being `Send`, cannot be part of.
            let start = move || {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                runtime.block_on(ControlPlane::start_at(address, &credentials))
            };
            let server = tokio::task::spawn_blocking(start).await??;
            let api = server.api()?;
            return Ok(Server::Real(server, api));
        };
        let answering = Arc::clone(simulated);
        let service = Service::new(&credentials, move |request| Arc::clone(&answering).answer(request))?;
        let presence = *lock(&self.presence);
        self.port.offer(&service, presence).await?;
        Ok(Server::Simulated(service, simulated.api()))
    }

    fn simulator(&self) -> Result<&Simulated> {
        let Some(simulated) = &self.simulated else { bail!("a real API server takes no faults") };
        Ok(simulated)
    }
}

impl Server {
    fn api(&self) -> &Api {
        let (Self::Simulated(_, api) | Self::Real(_, api)) = self;
        api
    }
}
