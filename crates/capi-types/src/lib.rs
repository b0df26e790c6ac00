//! Narrow views of Cluster API's kinds at v1beta2, and the rules of its provider contract.

pub mod contract;
mod detail;
mod fields;
mod groups;
pub mod indexes;
mod ipam;
mod owners;
pub mod references;
mod views;

pub use detail::{BootstrapDetail, MachineDetail, MachineDetailSpec, MachineDetailStatus};
pub use fields::{ApiEndpoint, Initialization, MachineAddress, TemplateMetadata};
pub use groups::{KubeadmControlPlane, MachineDeployment, MachinePool};
pub use ipam::{IPAddress, IPAddressClaim, IpAddressSpec};
pub use owners::{CoreKinds, MachineOwners, admit_for_cluster};
pub use views::{
    Bootstrap, Cluster, ClusterInitialization, ClusterNetwork, ClusterSpec, ClusterStatus, FailureDomain,
    Machine, MachineSpec, NetworkRanges, ProviderRef,
};
