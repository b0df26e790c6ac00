//! A proxy between a controller and its API server. It can stall watches and inject faults into requests.

use std::fs;
use std::sync::Arc;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::StreamExt;
use http::header::HOST;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::watch;

use super::api_fault::{Fault, Faults, Injected, request_info};
use super::audit::ApiCall;
use super::controller::Controller;
use super::fault_proxy::{FaultProxy, ProxyLink, Side};
use super::https::{Credentials, Port, Presence, Request, Response, Service};
use super::leash;
use super::scene::Scene;

/// Forwards requests with the controller's own token, so RBAC and the audit log are unaffected. Dropping the
/// proxy disconnects the controller.
pub struct ApiProxy {
    shared: Arc<Shared>,
    service: Service,
    port: Port,
    _files: TempDir,
}

struct Shared {
    server: kube::Client,
    faults: Faults,
    fault_proxy_link: ProxyLink,
    frozen: watch::Sender<Frozen>,
}

#[derive(Default)]
struct Frozen {
    all: bool,
    resources: Vec<String>,
}

impl ApiProxy {
    /// Sends the controller through a new proxy, and restarts it if it is running.
    pub async fn interpose(scene: &Scene) -> Result<Self> {
        Self::interpose_for(scene, &scene.controller).await
    }

    /// As [`Self::interpose`], for one replica.
    pub async fn interpose_for(scene: &Scene, controller: &Controller) -> Result<Self> {
        let server = scene.installation.plane.anonymous_config()?.try_into()?;
        let shared = Arc::new(Shared {
            server,
            faults: Faults::default(),
            fault_proxy_link: ProxyLink::default(),
            frozen: watch::Sender::default(),
        });
        let (port, answering) = (Port::reserve()?, Arc::clone(&shared));
        let credentials = Credentials::self_signed(port.address)?;
        let service = Service::new(&credentials, move |request| Arc::clone(&answering).answer(request))?;
        port.offer(&service, Presence::Up).await?;

        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(controller.identity().kubeconfig())?)?;
        kubeconfig["clusters"][0]["cluster"] = json!({
            "server": format!("https://{}", port.address),
            "certificate-authority-data": BASE64_STANDARD.encode(credentials.certificate.pem()),
        });
        let files = leash::directory("api-proxy")?;
        let file = files.path().join("kubeconfig");
        fs::write(&file, kubeconfig.to_string())?;
        controller.set_env("KUBECONFIG", &file.to_string_lossy());
        if controller.is_running()? {
            controller.restart().await?;
        }
        Ok(Self { shared, service, port, _files: files })
    }

    /// Sends every request through the fault proxy.
    pub fn connect(&self, proxy: &FaultProxy) {
        self.shared.fault_proxy_link.connect(proxy);
    }

    /// Disconnects the controller from the API server, or reconnects it.
    pub async fn set_presence(&self, presence: Presence) -> Result<()> {
        self.port.offer(&self.service, presence).await
    }

    /// Injects a fault.
    pub fn inject(&self, fault: Fault) -> Injected {
        self.shared.faults.inject(fault)
    }

    /// Holds back the events of every watch, including watches that start later. Other requests are
    /// unaffected.
    pub fn freeze_watches(&self) {
        self.shared.frozen.send_modify(|frozen| frozen.all = true);
    }

    /// Holds back the events of the watches of one resource, such as `machines`.
    pub fn freeze_watches_of(&self, resource: &str) {
        self.shared.frozen.send_modify(|frozen| frozen.resources.push(resource.to_owned()));
    }

    /// Delivers the events that were held back, in order.
    pub fn thaw_watches(&self) {
        self.shared.frozen.send_replace(Frozen::default());
    }
}

impl Shared {
    async fn answer(self: Arc<Self>, request: Request) -> Result<Response> {
        let (call, request_info) = (ApiCall::of(&request), request_info(Side::Management, &request));
        self.fault_proxy_link
            .pass(request_info, self.faults.around(&call, self.forward(&call, request)))
            .await
    }

    async fn forward(&self, call: &ApiCall, mut request: Request) -> Result<Response> {
        request.headers_mut().remove(HOST);
        let response = self.server.send(request.map(Into::into)).await?;
        if call.verb != "watch" {
            return Ok(response.map(|body| body.map_err(anyhow::Error::from).boxed_unsync()));
        }
        let (frozen, resource) = (self.frozen.subscribe(), call.resource.clone());
        let when_thawed = move |frame: kube::Result<_>| {
            let (mut frozen, resource) = (frozen.clone(), resource.clone());
            async move {
                frozen.wait_for(|frozen| !frozen.all && !frozen.resources.contains(&resource)).await?;
                anyhow::Ok(frame?)
            }
        };
        Ok(response.map(|body| StreamBody::new(BodyStream::new(body).then(when_thawed)).boxed_unsync()))
    }
}
