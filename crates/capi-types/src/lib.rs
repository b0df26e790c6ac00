//! Views of Cluster API's v1beta2 kinds, and the rules of its provider contract. A view is a type with only
//! the fields that we read.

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
