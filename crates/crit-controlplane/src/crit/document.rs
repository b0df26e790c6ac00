//! crit's configuration as an untyped tree, so that the fields of newer versions and forks pass through.

use serde_json::Value;

use super::yaml::{self, Node, Unreadable};
use super::{Setting, Settings};

type Path = &'static [&'static str];

const API_VERSION: &str = "crit.sh/v1alpha2";
const OLD_API_VERSION: &str = "crit.criticalstack.com/v1alpha1";

const ENDPOINT: Path = &["controlPlaneEndpoint"];
const ENDPOINT_HOST: Path = &["controlPlaneEndpoint", "host"];
const ENDPOINT_PORT: Path = &["controlPlaneEndpoint", "port"];
const ETCD_ENDPOINTS: Path = &["etcd", "endpoints"];
const EXTRA_SANS: Path = &["kubeAPIServer", "extraSans"];
const KUBE_DIR: Path = &["node", "kubeDir"];
const KUBERNETES_VERSION: Path = &["node", "kubernetesVersion"];
const TOKEN: Path = &["bootstrapToken"];
const OLD_API_SERVER_URL: Path = &["apiServerURL"];
const OLD_DNS_DOMAIN: Path = &["node", "dnsDomain"];

/// Why a text is not a crit configuration. No message quotes the text, which may hold a token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("it is empty, or not a YAML mapping")]
    NoMapping,
    #[error("`{field}` must be {expected}")]
    Field { field: String, expected: String },
}

/// The kind of host that a configuration is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    ControlPlane,
    Worker,
}

impl Role {
    /// The `kind` of this role's configuration.
    pub fn kind(self) -> &'static str {
        match self {
            Self::ControlPlane => "ControlPlaneConfiguration",
            Self::Worker => "WorkerConfiguration",
        }
    }

    /// The settings that exist in this role's configuration.
    pub fn settings(self) -> &'static [Setting] {
        match self {
            Self::ControlPlane => &Setting::ALL,
            Self::Worker => &[Setting::ClusterName, Setting::ClusterDomain],
        }
    }
}

/// A `ControlPlaneConfiguration` or a `WorkerConfiguration`, of either version.
#[derive(Clone)]
pub struct Document {
    root: Node,
    /// The values that crit would parse from `root`.
    tree: Value,
    role: Role,
    is_v1alpha1: bool,
}

/// Leaves out the content, which may hold a token.
impl std::fmt::Debug for Document {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.role.kind())
    }
}

impl Document {
    /// Reads a configuration, and checks the fields that are read or filled in here.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let root = yaml::read(text)?.filter(|root| matches!(root, Node::Map(_))).ok_or(Invalid::NoMapping)?;
        let tree = root.to_json();
        let is_v1alpha1 = match tree["apiVersion"].as_str() {
            Some(API_VERSION) => false,
            Some(OLD_API_VERSION) => true,
            _ => return Err(must_be(&["apiVersion"], &format!("{API_VERSION} or {OLD_API_VERSION}"))),
        };
        let roles = [Role::ControlPlane, Role::Worker];
        let role = roles.into_iter().find(|role| tree["kind"] == role.kind());
        let role = role.ok_or_else(|| must_be(&["kind"], &roles.map(Role::kind).join(" or ")))?;
        let document = Self { root, tree, role, is_v1alpha1 };
        document.check_fields()?;
        Ok(document)
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// The content as crit reads it, without its defaults.
    pub fn tree(&self) -> &Value {
        &self.tree
    }

    pub fn kubernetes_version(&self) -> Option<&str> {
        self.text(KUBERNETES_VERSION)
    }

    pub fn first_etcd_endpoint(&self) -> Option<&str> {
        self.get(ETCD_ENDPOINTS)[0].as_str()
    }

    pub fn bootstrap_token(&self) -> Option<&str> {
        self.text(TOKEN).map(str::trim)
    }

    /// The directory in which crit looks for certificates.
    pub fn pki_directory(&self) -> String {
        format!("{}/pki", self.text(KUBE_DIR).unwrap_or("/etc/kubernetes").trim_end_matches('/'))
    }

    /// Whether the document gives the API server's address.
    pub fn has_endpoint(&self) -> bool {
        let old_url = self.text(OLD_API_SERVER_URL).filter(|_| self.is_v1alpha1);
        self.text(ENDPOINT).or(self.text(ENDPOINT_HOST)).or(old_url).is_some()
    }

    /// The settings that the document sets explicitly.
    pub fn stated_settings(&self) -> Settings {
        let stated = |setting: Setting| {
            let old =
                self.text(OLD_DNS_DOMAIN).filter(|_| self.is_v1alpha1 && setting == Setting::ClusterDomain);
            Some((setting, self.text(self.path_of(setting)).or(old)?.to_owned()))
        };
        self.role.settings().iter().copied().filter_map(stated).collect()
    }

    /// The settings that a host would run with: the explicit values, or else crit's defaults.
    pub fn effective_settings(&self) -> Settings {
        let value = |setting: Setting| self.text(self.path_of(setting)).unwrap_or(setting.crit_default());
        self.role.settings().iter().map(|&setting| (setting, value(setting).to_owned())).collect()
    }

    /// Overwrites the document's settings with `settings`. Those that its role does not have are skipped.
    pub fn set_settings(&mut self, settings: &Settings) {
        let role = self.role;
        for (&setting, value) in settings.iter().filter(|(setting, _)| role.settings().contains(setting)) {
            self.set(self.path_of(setting), Node::text(value));
            if self.is_v1alpha1 && setting == Setting::ClusterDomain {
                self.set(OLD_DNS_DOMAIN, Node::text(value));
            }
        }
    }

    pub fn set_bootstrap_token(&mut self, token: &str) {
        self.set(TOKEN, Node::text(token));
    }

    /// Sets the Kubernetes version, unless the document already has one.
    pub fn fill_kubernetes_version(&mut self, version: &str) {
        if self.kubernetes_version().is_none() && !version.is_empty() {
            self.set(KUBERNETES_VERSION, Node::text(version));
        }
    }

    /// Sets the endpoint, unless the document already has one. Also adds the host to the API server's
    /// certificate.
    pub fn fill_endpoint(&mut self, host: &str, port: i32) {
        let mut names = self.get(EXTRA_SANS).as_array().into_iter().flatten();
        if self.role == Role::ControlPlane && !names.any(|name| name == host) {
            self.root.entry(EXTRA_SANS).push(Node::text(host));
            self.tree = self.root.to_json();
        }
        if self.has_endpoint() {
            return;
        }
        if self.is_v1alpha1 {
            // In v1alpha1, `controlPlaneEndpoint` is only a host. The port is read from `apiServerURL`.
            let authority = if host.contains(':') { format!("[{host}]") } else { host.into() };
            self.set(ENDPOINT, Node::text(host));
            self.set(OLD_API_SERVER_URL, Node::text(&format!("https://{authority}:{port}")));
        } else {
            self.set(ENDPOINT_HOST, Node::text(host));
            if self.get(ENDPOINT_PORT).as_i64().unwrap_or(0) == 0 {
                self.set(ENDPOINT_PORT, Node::number(port));
            }
        }
    }

    pub fn to_yaml(&self) -> Result<String, serde_saphyr::SerializeError> {
        self.root.to_yaml()
    }

    fn path_of(&self, setting: Setting) -> Path {
        match (setting, self.is_v1alpha1) {
            (Setting::ClusterName, _) => &["clusterName"],
            // This path is also used for v1alpha1, because crit drops `node.dnsDomain` when it converts.
            (Setting::ClusterDomain, _) => &["node", "kubelet", "clusterDomain"],
            (Setting::PodSubnet, false) => &["podSubnet"],
            (Setting::PodSubnet, true) => &["node", "podSubnet"],
            (Setting::ServiceSubnet, false) => &["serviceSubnet"],
            (Setting::ServiceSubnet, true) => &["node", "serviceSubnet"],
        }
    }

    fn get(&self, path: &[&str]) -> &Value {
        path.iter().fold(&self.tree, |value, name| &value[name])
    }

    fn text(&self, path: Path) -> Option<&str> {
        self.get(path).as_str().filter(|text| !text.trim().is_empty())
    }

    fn set(&mut self, path: Path, value: Node) {
        *self.root.entry(path) = value;
        self.tree = self.root.to_json();
    }

    fn check_fields(&self) -> Result<(), Invalid> {
        let settings = self.role.settings().iter().map(|&setting| self.path_of(setting));
        for path in settings.chain([KUBERNETES_VERSION, KUBE_DIR, TOKEN]) {
            self.check(path, "a string; put it in quotes", Value::is_string)?;
        }
        for path in [ETCD_ENDPOINTS, EXTRA_SANS] {
            self.check(path, "a list of strings", |list| {
                list.as_array().is_some_and(|items| items.iter().all(Value::is_string))
            })?;
        }
        // The directory becomes part of paths in the cloud-config, where Jinja would interpret a brace.
        self.check(KUBE_DIR, "an absolute path without `{`", |path| {
            path.as_str().is_some_and(|path| path.is_empty() || path.starts_with('/') && !path.contains('{'))
        })?;
        if self.is_v1alpha1 || self.get(ENDPOINT).is_string() {
            return self.check(ENDPOINT, "a string", Value::is_string);
        }
        self.check(ENDPOINT_HOST, "a string", Value::is_string)?;
        self.check(ENDPOINT_PORT, "a port number", |port| port.as_u64().is_some_and(|port| port <= 65535))
    }

    /// Checks the type of the field at `path`, and that its parents are mappings. An absent field is valid.
    fn check(&self, path: Path, expected: &str, holds: impl Fn(&Value) -> bool) -> Result<(), Invalid> {
        let fails =
            |path, holds: &dyn Fn(&Value) -> bool| !self.get(path).is_null() && !holds(self.get(path));
        match (1..path.len()).map(|length| &path[..length]).find(|above| fails(above, &Value::is_object)) {
            Some(above) => Err(must_be(above, "a mapping")),
            None if fails(path, &holds) => Err(must_be(path, expected)),
            None => Ok(()),
        }
    }
}

fn must_be(path: &[&str], expected: &str) -> Invalid {
    Invalid::Field { field: path.join("."), expected: expected.into() }
}
