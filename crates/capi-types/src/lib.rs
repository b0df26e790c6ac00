//! Narrow views of Cluster API's kinds at v1beta2, and the rules of its provider contract.

pub mod contract;
mod fields;
mod groups;
mod ipam;
mod owners;
mod views;

pub use fields::{ApiEndpoint, Initialization, MachineAddress, TemplateMetadata};
pub use groups::{KubeadmControlPlane, MachineDeployment};
pub use ipam::{IPAddress, IPAddressClaim, IpAddressSpec};
pub use owners::{CoreKinds, MachineOwners};
pub use views::{
    Bootstrap, Cluster, ClusterInitialization, ClusterSpec, ClusterStatus, Machine, MachineSpec, ProviderRef,
};
