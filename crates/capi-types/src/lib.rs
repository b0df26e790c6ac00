//! Narrow views of Cluster API's kinds at v1beta2, and the rules of its provider contract.

pub mod contract;
mod fields;
pub mod indexes;
mod owners;
pub mod references;
mod views;

pub use fields::{ApiEndpoint, Initialization, MachineAddress, TemplateMetadata};
pub use owners::{CoreKinds, MachineOwners, admit_for_cluster};
pub use views::{
    Bootstrap, Cluster, ClusterInitialization, ClusterNetwork, ClusterSpec, ClusterStatus, FailureDomain,
    GROUP, Machine, MachineSpec, NetworkRanges, ProviderRef,
};
