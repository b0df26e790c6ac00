//! Reading a firewall's user data as its installer would.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::harness::Object;
use crate::harness::plain_http::percent_decoded;

/// Where the firewall controller looks for its kubeconfig.
pub const KUBECONFIG_PATH: &str = "/etc/firewall-controller/.kubeconfig";

/// What a kubeconfig holds. Certificates and the key are in PEM.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientAccess {
    /// The API server's URL.
    pub server: String,
    /// The CAs that the server is checked against.
    pub trust: String,
    /// The client's certificate.
    pub certificate: String,
    /// The client's key.
    pub key: String,
}

/// The kubeconfig that an Ignition document writes.
pub fn kubeconfig_in(user_data: &str) -> Result<String> {
    let document: Object = serde_json::from_str(user_data).context("the user data is not JSON")?;
    let file = document.items("/storage/files").find(|file| file["path"] == KUBECONFIG_PATH);
    let source = file.and_then(|file| file["contents"]["source"].as_str()?.strip_prefix("data:,"));
    source.map(percent_decoded).context("the user data writes no kubeconfig")
}

impl ClientAccess {
    /// Reads a kubeconfig's first cluster and user.
    pub fn of(kubeconfig: &str) -> Result<Self> {
        let config = Object(serde_saphyr::from_str(kubeconfig)?);
        let inline = |pointer| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(config.text(pointer))?)?);
        Ok(Self {
            server: config.text("/clusters/0/cluster/server").to_owned(),
            trust: inline("/clusters/0/cluster/certificate-authority-data")?,
            certificate: inline("/users/0/user/client-certificate-data")?,
            key: inline("/users/0/user/client-key-data")?,
        })
    }
}
