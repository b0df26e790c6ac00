//! The API server of an OpenShift cluster. It has the Machine API's kinds, and none of its controllers.

mod proxy;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::proxy::Proxy;
use super::kinds::{self, CLUSTER_AUTOSCALER};
use crate::harness::api_fault::{Fault, Faults, Injected};
use crate::harness::fault_proxy::{FaultProxy, Inlet};
use crate::harness::https::{Credentials, Port, Service};
use crate::harness::{Api, ApiCall, ControlPlane, Handle, Presence};
use crate::lock;

const NAMESPACE: &str = "openshift-machine-api";

static SHARED: OnceCell<Result<Arc<ControlPlane>, String>> = OnceCell::const_new();

/// A loopback endpoint with its own certificate and token, in front of a real API server that all share.
pub struct Remote {
    /// What the controller sees as `openshift-machine-api`. Requests made so are not among the calls.
    pub api: Api,
    /// What it sees as the ClusterAutoscaler `default`.
    pub cluster_autoscaler: Handle,
    /// Its CA, in PEM. The certificate is for 127.0.0.1 and `localhost`.
    pub authority: String,
    proxy: Arc<Proxy>,
    service: Service,
    port: Port,
}

/// One request of the controller.
#[derive(Clone, Debug)]
pub struct Call {
    /// What it asked for.
    pub request: ApiCall,
    /// Its `Host` header.
    pub host: String,
    /// Its body, or null.
    pub body: Value,
}

/// A way in which a cluster differs from the usual one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quirk {
    /// It lacks the autoscaler's CRDs.
    NoAutoscalerCrds,
    /// A set that has one replica is listed with none, as an older CRD leaves a set that names none.
    NoDefaultReplicas,
    /// Its list of sets takes 80 MiB.
    OversizedLists,
    /// Its lists of this resource, such as `machinesets`, are empty whatever it has.
    ListsNo(&'static str),
}

/// The real server, started by the first to ask.
pub(super) async fn server() -> Result<Arc<ControlPlane>> {
    let start = async || {
        let plane = ControlPlane::start().await?;
        plane.establish(&kinds::remote_crds()?).await.map(|()| Arc::new(plane))
    };
    let shared = SHARED.get_or_init(async || start().await.map_err(|error| format!("{error:#}")));
    shared.await.clone().map_err(|error| anyhow!(error))
}

impl Remote {
    pub(super) async fn start(server: &ControlPlane) -> Result<Self> {
        let client = server.client()?;
        let api = Api::new(client.clone());
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "remote-"}});
        let place = api.create(namespace).await?.name().to_owned();

        let serving = rcgen::generate_simple_self_signed(["127.0.0.1", "localhost"].map(String::from))?;
        let credentials =
            Credentials { certificate: serving.cert, key: serving.signing_key, authority: None };
        let proxy = Arc::new(Proxy {
            server: client,
            place,
            faults: Faults::default(),
            inlet: Inlet::default(),
            books: Mutex::default(),
            watching: Arc::default(),
        });
        let answering = Arc::clone(&proxy);
        let remote = Self {
            api: api.within(&proxy.place),
            cluster_autoscaler: api.object(CLUSTER_AUTOSCALER, &proxy.place),
            authority: credentials.certificate.pem(),
            service: Service::new(&credentials, move |request| Arc::clone(&answering).answer(request))?,
            port: Port::reserve()?,
            proxy,
        };
        remote.rotate_token();
        remote.set_presence(Presence::Up).await.map(|()| remote)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Creates its ClusterAutoscaler.
    pub async fn add_cluster_autoscaler(&self, spec: Value) -> Result<()> {
        let (api_version, kind) = (CLUSTER_AUTOSCALER.api_version, CLUSTER_AUTOSCALER.kind);
        let metadata = json!({"name": self.proxy.place});
        let manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        Api::new(self.proxy.server.clone()).create(manifest).await.map(drop)
    }

    /// An administrator's kubeconfig, with the token that is valid now.
    pub fn kubeconfig(&self) -> Value {
        let cluster = json!({
            "server": format!("https://{}", self.address()),
            "certificate-authority-data": BASE64_STANDARD.encode(&self.authority),
        });
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "remote", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.tokens().pop()}}],
            "contexts": [{"name": "admin", "context": {"cluster": "remote", "user": "admin"}}],
            "current-context": "admin",
        })
    }

    /// Refuses the token of every [kubeconfig](Self::kubeconfig) so far.
    pub fn rotate_token(&self) {
        lock(&self.proxy.books).tokens.push(format!("sha256~{:032x}", fastrand::u128(..)));
    }

    /// Takes it away, or brings it back on the same port.
    pub async fn set_presence(&self, presence: Presence) -> Result<()> {
        self.port.offer(&self.service, presence).await
    }

    /// Gives it a quirk, or takes that away.
    pub fn set_quirk(&self, quirk: Option<Quirk>) {
        lock(&self.proxy.books).quirk = quirk;
    }

    /// Sends every request through the fault proxy.
    pub fn connect(&self, proxy: &FaultProxy) {
        self.proxy.inlet.connect(proxy);
    }

    /// Arms a fault.
    pub fn inject(&self, fault: Fault) -> Injected {
        self.proxy.faults.inject(fault)
    }

    /// Every request of the controller, oldest first, whether or not it was granted.
    pub fn calls(&self) -> Vec<Call> {
        lock(&self.proxy.books).calls.clone()
    }

    /// Those of [`Self::calls`] that asked for a change.
    pub fn writes(&self) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.request.is_write()).collect()
    }

    /// [`Self::writes`] in a few words each: `create machinesets alpha-x7k2p-worker-us-east-2a`.
    pub fn changes(&self) -> Vec<String> {
        let describe = |Call { request, body, .. }: &Call| {
            let name = body["metadata"]["name"].as_str().unwrap_or(&request.name);
            format!("{} {} {name}", request.verb, request.resource)
        };
        self.writes().iter().map(describe).collect()
    }

    /// How many watches the controller has open.
    pub fn open_watches(&self) -> usize {
        Arc::strong_count(&self.proxy.watching) - 1
    }

    pub(super) fn tokens(&self) -> Vec<String> {
        lock(&self.proxy.books).tokens.clone()
    }

    /// Fails if the controller strayed outside its kinds, or wrote what the CRDs refuse or prune.
    pub(super) fn ensure_no_complaint(&self) -> Result<()> {
        let complaints = lock(&self.proxy.books).complaints.join("\n");
        ensure!(complaints.is_empty(), "a remote cluster objects to the controller:\n{complaints}");
        Ok(())
    }
}
