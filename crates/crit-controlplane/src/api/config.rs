//! CritConfig and its template.

use keelson_capi_types::TemplateMetadata;
use keelson_conditions::Conditions;
use keelson_core::HasConditions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{is_absent_or_default, is_default};

/// The annotation with the e2d cluster size, on each CritConfig of a Colocated plane. The host receives the
/// value in a file.
pub const E2D_SIZE_ANNOTATION: &str = "keelson/e2d-size";

/// How a host is prepared, and the configuration that crit runs with.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "bootstrap.cluster.x-k8s.io",
    version = "v1alpha2",
    kind = "CritConfig",
    doc = "The source of the cloud-init data that turns one Machine, or a MachinePool, into nodes.",
    namespaced,
    category = "cluster-api",
    status = "CritConfigStatus",
    derive = "PartialEq",
    printcolumn(
        name = "Cluster",
        type_ = "string",
        json_path = r".metadata.labels.cluster\.x-k8s\.io/cluster-name"
    ),
    printcolumn(name = "Ready", type_ = "boolean", json_path = ".status.ready"),
    printcolumn(
        name = "Synced",
        type_ = "string",
        json_path = r#".status.conditions[?(@.type=="Synced")].status"#
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Secret", type_ = "string", priority = "1", json_path = ".status.dataSecretName"),
    printcolumn(
        name = "Error",
        type_ = "string",
        priority = "1",
        json_path = r#".status.conditions[?(@.type=="Synced")].message"#
    )
)]
#[serde(rename_all = "camelCase")]
pub struct CritConfigSpec {
    /// The YAML text of crit's configuration: a ControlPlaneConfiguration for a control-plane host, a
    /// WorkerConfiguration for any other. The endpoint, the version and a worker's token are filled in
    /// if they are left out.
    pub config: String,
    /// Files to write before any command runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<File>,
    /// Shell commands to run before `crit up`. On a control-plane host, start e2d here.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pre_crit_commands: Vec<String>,
    /// Shell commands to run after `crit up`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub post_crit_commands: Vec<String>,
    /// Accounts to create on the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub users: Vec<User>,
    /// How the host keeps its clock.
    #[serde(skip_serializing_if = "is_absent_or_default")]
    pub ntp: Option<Ntp>,
    /// The format of the bootstrap data. Only cloud-config is supported.
    #[serde(skip_serializing_if = "is_absent_or_default")]
    pub format: Option<Format>,
    /// Makes `crit up` log in detail.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verbosity: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct File {
    /// The absolute path on the host.
    pub path: String,
    /// What the file holds. Unless it is encoded, cloud-init expands Jinja in it.
    pub content: String,
    /// The user and group, such as "root:root".
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: String,
    /// The mode in octal, such as "0640".
    #[serde(default, skip_serializing_if = "is_default")]
    pub permissions: String,
    /// How the content is encoded. Plain text if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Base64,
    Gzip,
    #[serde(rename = "gzip+base64")]
    GzipBase64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    CloudConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    /// The login name.
    pub name: String,
    /// The full name, or another remark.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gecos: String,
    /// Additional groups, separated by commas.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: String,
    /// The home directory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub home_dir: String,
    /// Whether the account is disabled as soon as its password expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inactive: Option<bool>,
    /// Whether logging in by password is refused. cloud-init's default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lock_password: Option<bool>,
    /// The hash of the password, as in /etc/shadow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub passwd: String,
    /// The main group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub primary_group: String,
    /// The login shell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shell: String,
    /// Public keys that may log in over SSH.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ssh_authorized_keys: Vec<String>,
    /// A sudoers rule, such as "ALL=(ALL) NOPASSWD:ALL".
    #[serde(default, skip_serializing_if = "is_default")]
    pub sudo: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Ntp {
    /// Whether cloud-init sets up an NTP client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// The time servers to ask.
    #[serde(default, skip_serializing_if = "is_default")]
    pub servers: Vec<String>,
}

/// What the controller has observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CritConfigStatus {
    /// True once the bootstrap data exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// Milestones that Cluster API waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initialization: Option<ConfigInitialization>,
    /// The Secret whose key `value` holds the bootstrap data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_secret_name: Option<String>,
    /// Never set, because Cluster API would treat the failure as permanent. See the conditions instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_reason: Option<String>,
    /// Never set, because Cluster API would treat the failure as permanent. See the conditions instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_message: Option<String>,
    /// The conditions are Ready, Paused, SettingsApplied and Synced. Synced holds the error of the last
    /// reconcile.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigInitialization {
    /// True once the bootstrap data exists. It stays true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_secret_created: Option<bool>,
}

impl HasConditions for CritConfigStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }
}

/// The content of the template.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "bootstrap.cluster.x-k8s.io",
    version = "v1alpha2",
    kind = "CritConfigTemplate",
    doc = "The template for the CritConfigs of a MachineDeployment.",
    namespaced,
    derive = "PartialEq",
    category = "cluster-api"
)]
pub struct CritConfigTemplateSpec {
    /// What each new CritConfig is created from. An edit affects only Machines that are created afterwards.
    pub template: ConfigTemplate,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ConfigTemplate {
    /// Labels and annotations for each new CritConfig.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<TemplateMetadata>,
    /// The spec of each new CritConfig.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<CritConfigSpec>,
}
