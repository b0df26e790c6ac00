//! A minimal vCenter client that dials the proxy.

use anyhow::{Context, Result, bail};
use keelson_e2e_vsphere::vcsim::{
    FOLDER, NETWORK, PASSWORD, RESOURCE_POOL, Ref, Settings, TEMPLATE, USERNAME, Vcenter, Xml,
};
use reqwest::{Method, RequestBuilder};

pub const REST_SESSION: &str = "/com/vmware/cis/session";

pub struct Client {
    pub vcenter: Vcenter,
    http: reqwest::Client,
    cookie: String,
}

impl Client {
    pub async fn start() -> Result<Self> {
        Self::start_with(Settings::default()).await
    }

    pub async fn start_with(settings: Settings) -> Result<Self> {
        let vcenter = Vcenter::start(settings).await?;
        let root = reqwest::Certificate::from_der(&vcenter.certificate())?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([root]).pool_max_idle_per_host(0);
        let mut client = Self { vcenter, http: http.build()?, cookie: String::new() };
        client.log_in(PASSWORD).await?;
        Ok(client)
    }

    pub async fn log_in(&mut self, password: &str) -> Result<()> {
        self.cookie.clear();
        let login = self.on("sessionManager", "Login")?.leaf("userName", USERNAME).leaf("password", password);
        let reply = self.post(&login).send().await?;
        let cookie =
            reply.headers().get("set-cookie").and_then(|cookie| cookie.to_str().ok()?.split(';').next());
        self.cookie.push_str(cookie.unwrap_or_default());
        read(reply).await.map(drop)
    }

    pub fn rest(&self, verb: Method, path: &str) -> RequestBuilder {
        self.http.request(verb, format!("https://{}/rest{path}", self.vcenter.server()))
    }

    pub fn on(&self, service: &str, method: &str) -> Result<Xml> {
        Ok(Xml::call(method, &self.vcenter.service(service)?))
    }

    /// Makes a call. If it faults, the error message starts with the fault's type.
    pub async fn call(&self, call: &Xml) -> Result<Xml> {
        read(self.post(call).send().await?).await
    }

    pub async fn failure(&self, call: &Xml) -> String {
        self.call(call).await.map_or_else(|error| format!("{error:#}"), |response| format!("{response:?}"))
    }

    /// Makes a call, and returns the reference in its reply.
    pub async fn create(&self, call: &Xml) -> Result<Ref> {
        self.call(call).await?.reference("returnval").context("no reference came back")
    }

    /// Starts a task, and reads its `TaskInfo` at once.
    pub async fn run(&self, call: &Xml) -> Result<Xml> {
        self.property(&self.create(call).await?, "info").await
    }

    pub async fn property(&self, object: &Ref, path: &str) -> Result<Xml> {
        let found = self.retrieve(spec(&object.kind, &[path], object, None)).await?;
        Ok(found.first().and_then(|content| content.property(path)).cloned().unwrap_or_default())
    }

    pub async fn retrieve(&self, spec: Xml) -> Result<Vec<Xml>> {
        let call = self.on("propertyCollector", "RetrievePropertiesEx")?.with(spec.named("specSet"));
        Ok(self
            .call(&call.with(Xml::new("options")))
            .await?
            .all("returnval/objects")
            .into_iter()
            .cloned()
            .collect())
    }

    pub async fn template(&self) -> Result<Ref> {
        self.vcenter.find(&format!("{FOLDER}/{TEMPLATE}")).await
    }

    /// A call that clones the template, with one NIC.
    pub async fn cloning(&self, name: &str) -> Result<Xml> {
        let backing =
            Xml::new("backing").typed("VirtualEthernetCardNetworkBackingInfo").leaf("deviceName", NETWORK);
        let nic = Xml::new("device").typed("VirtualVmxnet3").leaf("key", -1).with(backing);
        let spec = Xml::new("spec")
            .with(Xml::new("location").link("pool", &self.vcenter.find(RESOURCE_POOL).await?))
            .leaf("template", false)
            .with(Xml::new("config").with(Xml::new("deviceChange").leaf("operation", "add").with(nic)))
            .leaf("powerOn", false);
        let call = Xml::call("CloneVM_Task", &self.template().await?);
        Ok(call.link("folder", &self.vcenter.find(FOLDER).await?).leaf("name", name).with(spec))
    }

    pub async fn cloned(&self, name: &str) -> Result<Ref> {
        let info = self.run(&self.cloning(name).await?).await?;
        info.reference("result").with_context(|| format!("{info:?}"))
    }

    fn post(&self, call: &Xml) -> RequestBuilder {
        let (path, namespace) =
            if call.name.starts_with("Pbm") { ("pbm", "urn:pbm") } else { ("sdk", "urn:vim25") };
        let request = self.http.post(format!("https://{}/{path}", self.vcenter.server()));
        request.header("cookie", &self.cookie).body(call.to_envelope(namespace))
    }
}

/// A filter on one object, or on what one of its properties lists.
pub fn spec(kind: &str, paths: &[&str], start: &Ref, through: Option<&str>) -> Xml {
    let traversal = through.map(|path| {
        Xml::new("selectSet")
            .typed("TraversalSpec")
            .leaf("type", &start.kind)
            .leaf("path", path)
            .leaf("skip", false)
    });
    let paths = paths.iter().map(|path| Xml::new("pathSet").holding(path));
    Xml::new("spec")
        .with(Xml::new("propSet").leaf("type", kind).with_all(paths))
        .with(Xml::new("objectSet").link("obj", start).leaf("skip", through.is_some()).with_all(traversal))
}

async fn read(reply: reqwest::Response) -> Result<Xml> {
    let status = reply.status();
    let response =
        Xml::from_envelope(&reply.bytes().await?).with_context(|| format!("unreadable {status}"))?;
    match response.at("detail").and_then(|detail| detail.children.first()) {
        Some(fault) => bail!("{}: {}", fault.xsi_type, response.text("faultstring")),
        None => Ok(response),
    }
}
