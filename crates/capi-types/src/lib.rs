//! Narrow views of Cluster API's kinds at v1beta2, and the rules of its provider contract.

pub mod contract;
mod fields;
mod views;

pub use fields::{ApiEndpoint, Initialization, MachineAddress, TemplateMetadata};
pub use views::{
    Bootstrap, Cluster, ClusterInitialization, ClusterSpec, ClusterStatus, Machine, MachineSpec, ProviderRef,
};
