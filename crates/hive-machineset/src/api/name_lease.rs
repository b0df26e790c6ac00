//! MachinePoolNameLease, which reserves a one-character pool name in an old GCP cluster.

use kube::api::ObjectMeta;
use kube::{CustomResource, Resource};
use serde::{Deserialize, Serialize};

pub const DEPLOYMENT_LABEL: &str = "hive.openshift.io/cluster-deployment-name";
/// The name of the MachinePool object, not its `spec.name`.
pub const POOL_OBJECT_LABEL: &str = "hive.openshift.io/machine-pool-name";

/// The spec is empty. The lease's name is `<infra ID>-<character>`.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(group = "hive.openshift.io", version = "v1", kind = "MachinePoolNameLease", namespaced)]
#[kube(schema = "disabled", derive = "PartialEq")]
pub struct NameLeaseSpec {}

/// A lease as it is read. The CRD allows a lease without a spec.
#[derive(Resource, Clone, Debug, PartialEq, Deserialize)]
#[resource(inherit = MachinePoolNameLease)]
pub struct NameLease {
    metadata: ObjectMeta,
}
