//! An administrator's client. It goes to vcsim directly, so it is neither recorded nor hit by faults.

mod by_hand;
mod grouping;
mod vms;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, Method};
use serde_json::Value;

pub use self::grouping::Module;
pub use self::vms::{Vm, VmSeed};
use super::wire::{
    PASSWORD, REST_SESSION_HEADER, REST_SESSION_PATH, Request, SOAP_COOKIE, USERNAME, VIM, Wire,
};
use super::xml::{Ref, Xml};

const TASK_POLL_INTERVAL: Duration = Duration::from_millis(20);
const TASK_POLLS: usize = 6000;

/// Prepares and inspects the inventory, without going through the proxy.
pub struct Admin {
    wire: Arc<Wire>,
    headers: HeaderMap,
    content: Xml,
}

impl Admin {
    pub(super) async fn log_in(wire: Arc<Wire>) -> Result<Self> {
        let mut admin = Self { wire, headers: HeaderMap::new(), content: Xml::default() };
        let instance = Ref::new("ServiceInstance", "ServiceInstance");
        admin.content = admin.invoke(&Xml::call("RetrieveServiceContent", &instance)).await?;
        let login = Xml::call("Login", &admin.service("sessionManager")?);
        let session = admin.invoke(&login.leaf("userName", USERNAME).leaf("password", PASSWORD)).await?;
        admin.headers.insert(COOKIE, format!("{SOAP_COOKIE}={}", session.text("returnval/key")).parse()?);
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{USERNAME}:{PASSWORD}")));
        admin.headers.insert(AUTHORIZATION, basic.parse()?);
        let session = admin.rest(Method::POST, REST_SESSION_PATH, &Value::Null).await?;
        admin.headers.insert(REST_SESSION_HEADER, session.as_str().unwrap_or_default().parse()?);
        Ok(admin)
    }

    /// One of vCenter's singletons, by its name in the service content, such as `taskManager`.
    pub fn service(&self, name: &str) -> Result<Ref> {
        self.content.reference(&format!("returnval/{name}")).with_context(|| format!("vcsim has no {name}"))
    }

    /// Makes any SOAP call, and returns the response element. A fault is an error.
    pub async fn invoke(&self, call: &Xml) -> Result<Xml> {
        let reply = self.wire.send(self.request(Method::POST, "/sdk", call.to_envelope(VIM))).await?;
        let response = reply.xml()?;
        ensure!(reply.status.is_success(), "{} failed: {response:?}", call.name);
        Ok(response)
    }

    /// Runs any task to its successful end, and returns its `TaskInfo`.
    pub async fn run_task(&self, call: &Xml) -> Result<Xml> {
        let info = self.ended_task(&self.invoke(call).await?).await?;
        ensure!(info.text("state") == "success", "{} failed: {:?}", call.name, info.at("error"));
        Ok(info)
    }

    /// Makes any REST call, and returns the reply's `value`. A failure is an error.
    pub async fn rest(&self, verb: Method, path: &str, body: &Value) -> Result<Value> {
        let reply = self.wire.send(self.request(verb, path, body.to_string())).await?;
        ensure!(reply.status.is_success(), "{path} answered {}: {:?}", reply.status, reply.body);
        Ok(serde_json::from_slice::<Value>(&reply.body).unwrap_or_default()["value"].clone())
    }

    /// The object at an inventory path such as `/DC0/host/DC0_C0`, which must exist.
    pub async fn find(&self, path: &str) -> Result<Ref> {
        let call =
            Xml::call("FindByInventoryPath", &self.service("searchIndex")?).leaf("inventoryPath", path);
        self.invoke(&call).await?.reference("returnval").with_context(|| format!("nothing is at {path}"))
    }

    /// One property of an object; an empty element if it is unset.
    pub async fn property(&self, object: &Ref, path: &str) -> Result<Xml> {
        let found = self.retrieve(&object.kind, &[path], Xml::new("objectSet").link("obj", object)).await?;
        Ok(found.first().and_then(|content| content.property(path)).cloned().unwrap_or_default())
    }

    /// Creates a folder such as `/DC0/vm/nodes`, whose parent must exist.
    pub async fn add_folder(&self, path: &str) -> Result<Ref> {
        let (parent, name) = path.rsplit_once('/').context("the path has no parent")?;
        let call = Xml::call("CreateFolder", &self.find(parent).await?).leaf("name", name);
        self.invoke(&call).await?.reference("returnval").context("no folder came back")
    }

    /// Destroys a folder, a VM that is off, or any other entity.
    pub async fn destroy(&self, entity: &Ref) -> Result<()> {
        self.run_task(&Xml::call("Destroy_Task", entity)).await.map(drop)
    }

    /// The `TaskInfo` of the task that a response names, once it has ended.
    pub(super) async fn ended_task(&self, response: &Xml) -> Result<Xml> {
        let task = response.reference("returnval").context("no task came back")?;
        // Debian's vcsim ends a task before it replies. Later versions end it just after.
        for _ in 0..TASK_POLLS {
            let info = self.property(&task, "info").await?;
            if matches!(info.text("state"), "success" | "error") {
                return Ok(info);
            }
            tokio::time::sleep(TASK_POLL_INTERVAL).await;
        }
        bail!("{task} of vcsim did not end")
    }

    pub(super) async fn child_named(&self, folder: &Ref, name: &str) -> Result<Option<Ref>> {
        let call =
            Xml::call("FindChild", &self.service("searchIndex")?).link("entity", folder).leaf("name", name);
        Ok(self.invoke(&call).await?.reference("returnval"))
    }

    pub(super) async fn end_rest_session(&self, session: &str) -> Result<()> {
        let mut request = self.request(Method::DELETE, REST_SESSION_PATH, String::new());
        request.headers.insert(REST_SESSION_HEADER, session.parse()?);
        self.wire.send(request).await.map(drop)
    }

    async fn retrieve(&self, kind: &str, paths: &[&str], objects: Xml) -> Result<Vec<Xml>> {
        let paths = paths.iter().map(|path| Xml::new("pathSet").holding(path));
        let spec =
            Xml::new("specSet").with(Xml::new("propSet").leaf("type", kind).with_all(paths)).with(objects);
        let call = Xml::call("RetrieveProperties", &self.service("propertyCollector")?).with(spec);
        Ok(self.invoke(&call).await?.children)
    }

    fn request(&self, verb: Method, target: &str, body: String) -> Request {
        Request { verb, target: target.to_owned(), headers: self.headers.clone(), body: body.into() }
    }
}
