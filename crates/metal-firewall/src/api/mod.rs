//! The kinds that are read and written. None is ours, so each is a narrow view.

mod cluster;
pub mod documents;
mod infrastructure;
mod metadata;

use kube::CustomResource;
use serde::{Deserialize, Serialize};

pub use self::cluster::Cluster;
pub use self::infrastructure::{Infrastructure, InfrastructureStatus, LastError, LastOperation};
pub use self::metadata::Metadata;

/// firewall-controller-manager's record of a shoot's firewalls. Only its metadata matters here.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize)]
#[kube(group = "firewall.metal-stack.io", version = "v2", kind = "FirewallDeployment", namespaced)]
#[kube(schema = "disabled", derive = "PartialEq")]
pub struct FirewallDeploymentSpec {}
