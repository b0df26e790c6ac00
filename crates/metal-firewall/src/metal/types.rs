//! The fields of metal-api's resources that are used. Replies also contain `user_data`, which holds secrets
//! and is never decoded.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use keelson_cloud::{nullable, redact};
use serde::Deserialize;

/// A resource of which only the ID is used. The ID is empty if the reply has none.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Reference {
    #[serde(default, deserialize_with = "nullable")]
    pub id: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Firewall {
    /// The ID of the hardware. It is reused after the machine is freed.
    pub id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub partition: Reference,
    #[serde(default, deserialize_with = "nullable")]
    pub size: Reference,
    #[serde(default, deserialize_with = "nullable")]
    pub tags: Vec<String>,
    #[serde(default, deserialize_with = "nullable")]
    pub liveliness: String,
    #[serde(default, deserialize_with = "nullable")]
    pub events: Events,
    pub allocation: Option<Allocation>,
}

impl Firewall {
    /// The name of the allocation. Unlike the ID, it differs between allocations of one machine.
    pub fn name(&self) -> &str {
        self.allocation.as_ref().map_or("", |allocation| &allocation.name)
    }

    pub fn project(&self) -> Option<&String> {
        self.allocation.as_ref().map(|allocation| &allocation.project)
    }

    pub fn networks(&self) -> &[AttachedNetwork] {
        self.allocation.as_ref().map_or(&[], |allocation| &allocation.networks)
    }
}

impl std::fmt::Display for Firewall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.name() {
            "" => write!(f, "on machine {}", self.id),
            name => write!(f, "{name} on machine {}", self.id),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Events {
    #[serde(deserialize_with = "nullable")]
    pub crash_loop: bool,
    /// The newest event comes first.
    #[serde(deserialize_with = "nullable")]
    pub log: Vec<Event>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Event {
    #[serde(rename = "event", deserialize_with = "nullable")]
    pub name: String,
    pub message: Option<String>,
    pub time: Option<Timestamp>,
}

impl Event {
    pub fn with_message(&self) -> String {
        match self
            .message
            .as_deref()
            .map(|message| redact(message, &[]))
            .filter(|message| !message.is_empty())
        {
            Some(message) => format!("{} ({message})", self.name),
            None => self.name.clone(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Allocation {
    #[serde(deserialize_with = "nullable")]
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    pub project: String,
    pub created: Option<Timestamp>,
    #[serde(deserialize_with = "nullable")]
    pub image: Reference,
    #[serde(deserialize_with = "nullable")]
    pub networks: Vec<AttachedNetwork>,
    #[serde(deserialize_with = "nullable")]
    pub ssh_pub_keys: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AttachedNetwork {
    #[serde(rename = "networkid", deserialize_with = "nullable")]
    pub id: String,
    #[serde(rename = "networktype", deserialize_with = "nullable")]
    pub kind: String,
    #[serde(deserialize_with = "nullable")]
    pub private: bool,
    #[serde(deserialize_with = "nullable")]
    pub underlay: bool,
    #[serde(deserialize_with = "nullable")]
    pub ips: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub prefixes: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Network {
    pub id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub description: String,
    #[serde(default, rename = "partitionid", deserialize_with = "nullable")]
    pub partition: String,
    #[serde(default, deserialize_with = "nullable")]
    pub shared: bool,
    #[serde(default, rename = "projectid", deserialize_with = "nullable")]
    pub project: String,
    #[serde(default, deserialize_with = "nullable")]
    pub prefixes: Vec<String>,
    #[serde(default, deserialize_with = "nullable")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, rename = "privatesuper", deserialize_with = "nullable")]
    pub private_super: bool,
    #[serde(default, deserialize_with = "nullable")]
    pub underlay: bool,
}

#[derive(Debug, Deserialize)]
pub struct Ip {
    #[serde(rename = "ipaddress")]
    pub address: IpAddr,
    #[serde(default, rename = "networkid", deserialize_with = "nullable")]
    pub network: String,
    #[serde(default, rename = "projectid", deserialize_with = "nullable")]
    pub project: String,
    #[serde(default, rename = "type", deserialize_with = "nullable")]
    pub kind: String,
    #[serde(default, deserialize_with = "nullable")]
    pub tags: Vec<String>,
}

impl Ip {
    pub const STATIC: &str = "static";
    pub const EPHEMERAL: &str = "ephemeral";
}

#[derive(Debug, Deserialize)]
pub struct Image {
    pub id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub features: Vec<String>,
}

impl Image {
    pub fn is_for_firewalls(&self) -> bool {
        self.features.iter().any(|feature| feature == "firewall")
    }
}

#[derive(Deserialize)]
pub(super) struct Capacity {
    pub id: String,
    #[serde(default, deserialize_with = "nullable")]
    pub servers: Vec<Servers>,
}

#[derive(Deserialize)]
pub(super) struct Servers {
    pub size: String,
    #[serde(default, deserialize_with = "nullable")]
    pub free: i64,
}
