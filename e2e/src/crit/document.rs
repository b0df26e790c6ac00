//! crit's configuration, and the cloud-config that carries it to a host.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::harness::{Object, merge};

/// A plane's configuration, unless the scenario sets its own. Its etcd endpoint permits rollouts.
pub const CONTROL_PLANE_CONFIG: &str = "\
apiVersion: crit.sh/v1alpha2
kind: ControlPlaneConfiguration
etcd:
  endpoints:
  - https://127.0.0.1:2379
";
/// A worker's configuration, unless the scenario sets its own.
pub const WORKER_CONFIG: &str = "apiVersion: crit.sh/v1alpha2\nkind: WorkerConfiguration\n";

pub(super) const CONFIG_PATH: &str = "/var/lib/crit/config.yaml";

/// Bootstrap data, parsed.
#[derive(Clone, Debug)]
pub struct CloudConfig(pub Object);

impl CloudConfig {
    /// Parses the `value` of a data Secret, or a server's userdata.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self(Object(serde_saphyr::from_str(text).context("parse the cloud-config")?)))
    }

    /// Parses a data Secret.
    pub fn of(secret: &Object) -> Result<Self> {
        Self::parse(&secret.secret_value("value")?)
    }

    /// The content of a plain or base64 file that it writes.
    pub fn file(&self, path: &str) -> Result<String> {
        let file = self.0.items("/write_files").filter(|file| file["path"] == path).last();
        let file = file.with_context(|| format!("the cloud-config does not write {path}"))?;
        let content = file["content"].as_str().unwrap_or_default();
        if file["encoding"] == "base64" {
            return Ok(String::from_utf8(BASE64_STANDARD.decode(content.trim())?)?);
        }
        Ok(content.to_owned())
    }

    /// The configuration that `crit up` is given.
    pub fn crit_config(&self) -> Result<Value> {
        serde_saphyr::from_str(&self.file(CONFIG_PATH)?).context("parse crit's configuration")
    }
}

/// A control plane's configuration once crit has read it: with its defaults, of which these are a sample,
/// and the empty values that Go writes out.
pub(super) fn with_defaults(config: Value) -> Value {
    let mut filled = json!({
        "clusterName": "crit",
        "podSubnet": "10.253.0.0/16",
        "serviceSubnet": "10.254.0.0/16",
        "coreDNSVersion": "1.6.9",
        "critBootstrapServer": {"bindPort": 8080, "version": "0.3.0"},
        "etcd": {},
        "kubeAPIServer": {"bindPort": 6443, "healthcheckProxyBindPort": 6444, "healthcheckProxyVersion": "0.1.0"},
        "kubeControllerManager": {},
        "kubeProxy": {"config": {"bindAddress": "0.0.0.0", "clusterCIDR": "", "mode": "iptables"}},
        "kubeScheduler": {},
        "node": {
            "containerRuntime": "containerd",
            "kubeDir": "/etc/kubernetes",
            "kubelet": {"cgroupDriver": "cgroupfs", "clusterDomain": "cluster.local", "maxPods": 110, "port": 10250},
        },
    });
    merge(&mut filled, config);
    if let Some(Value::String(version)) = filled.pointer_mut("/node/kubernetesVersion") {
        *version = version.trim_start_matches('v').to_owned();
    }
    filled
}
