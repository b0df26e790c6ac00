//! The fields of Cluster API's own kinds that providers read.
//!
//! Every field may be absent and unknown fields are ignored, so a newer Cluster API cannot break a watch.
//! Never write a view back whole, because that would erase the fields that it leaves out. A cache requeues
//! its readers only when the view changes, so each added field causes more passes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::ApiEndpoint;

/// The API group of Cluster API's own kinds.
pub const GROUP: &str = "cluster.x-k8s.io";

/// Implements `kube::Resource` for a struct with a `metadata` field. By default the kind is namespaced and at
/// v1beta2.
#[macro_export]
macro_rules! view {
    ($kind:ident, $group:expr, $plural:literal) => {
        $crate::view!($kind as $kind, $group, $plural);
    };
    ($view:ident as $kind:ident, $group:expr, $plural:literal) => {
        $crate::view!($view as $kind, $group, $plural, "v1beta2", NamespaceResourceScope);
    };
    ($view:ident as $kind:ident, $group:expr, $plural:literal, $version:literal, $scope:ident) => {
        impl kube::Resource for $view {
            type DynamicType = ();
            type Scope = kube::core::$scope;

            fn kind((): &()) -> std::borrow::Cow<'_, str> {
                stringify!($kind).into()
            }

            fn group((): &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }

            fn version((): &()) -> std::borrow::Cow<'_, str> {
                $version.into()
            }

            fn plural((): &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

view!(Cluster, GROUP, "clusters");
view!(Machine, GROUP, "machines");

/// A workload cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Cluster {
    /// The object's metadata.
    pub metadata: ObjectMeta,
    /// The desired state.
    pub spec: ClusterSpec,
    /// The state that Cluster API has observed.
    pub status: ClusterStatus,
}

/// The desired state of a [`Cluster`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    /// Pauses reconciliation of the cluster and of all objects that belong to it.
    pub paused: bool,
    /// The infrastructure provider's cluster object.
    pub infrastructure_ref: ProviderRef,
    /// The control-plane provider's object, if there is one.
    pub control_plane_ref: ProviderRef,
    control_plane_endpoint: Endpoint,
    /// The address ranges and the DNS domain inside the cluster.
    pub cluster_network: ClusterNetwork,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Endpoint {
    host: String,
    port: i32,
}

impl ClusterSpec {
    /// Where the cluster's Kubernetes API is served, once both the host and the port are known.
    pub fn endpoint(&self) -> Option<ApiEndpoint> {
        let Endpoint { host, port } = self.control_plane_endpoint.clone();
        (!host.is_empty() && port != 0).then_some(ApiEndpoint { host, port })
    }
}

/// The network inside a [`Cluster`]. Unset fields are empty.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterNetwork {
    /// The ranges for Pods.
    pub pods: NetworkRanges,
    /// The ranges for Services.
    pub services: NetworkRanges,
    /// The DNS domain of Services.
    pub service_domain: String,
}

/// Address ranges.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkRanges {
    /// The ranges, in CIDR notation.
    pub cidr_blocks: Vec<String>,
}

/// The observed state of a [`Cluster`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Where machines can be placed.
    pub failure_domains: Vec<FailureDomain>,
    /// The milestones that the cluster has passed.
    pub initialization: ClusterInitialization,
}

/// A location that fails independently of the others.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FailureDomain {
    /// The name of the failure domain.
    pub name: String,
    /// Whether control-plane machines may go there.
    pub control_plane: bool,
}

/// The milestones of a [`Cluster`]. Once true, they stay true.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterInitialization {
    /// The infrastructure is provisioned, so Machines may be created.
    pub infrastructure_provisioned: bool,
    /// The cluster's API server has answered.
    pub control_plane_initialized: bool,
}

/// One node of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// The object's metadata.
    pub metadata: ObjectMeta,
    /// The desired state.
    pub spec: MachineSpec,
}

/// The desired state of a [`Machine`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    /// The Kubernetes version, or empty.
    pub version: String,
    /// How the node joins its cluster.
    pub bootstrap: Bootstrap,
    /// The infrastructure provider's machine object.
    pub infrastructure_ref: ProviderRef,
    /// The failure domain to place it in, or empty.
    pub failure_domain: String,
}

/// How a [`Machine`] joins its cluster.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bootstrap {
    /// The Secret whose key `value` holds the bootstrap data. Empty until that is ready.
    pub data_secret_name: String,
}

/// A reference to a provider's object in the same namespace. Its fields are empty if it is unset.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderRef {
    /// The object's API group.
    pub api_group: String,
    /// The object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
}

impl ProviderRef {
    /// The name, if the reference is to an object of kind `K`.
    pub fn name_of<K: kube::Resource<DynamicType = ()>>(&self) -> Option<&str> {
        let matches = self.kind == K::kind(&()) && self.api_group == K::group(&()) && !self.name.is_empty();
        matches.then_some(&self.name)
    }
}
