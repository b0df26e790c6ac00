//! Views of Cluster API's v1beta2 kinds, and the rules of its provider contract. A view is a type with only
//! the fields that we read.

pub mod contract;
mod fields;
mod groups;
pub mod indexes;
mod owners;
mod preview;
pub mod references;
mod templates;
mod views;
mod without_status;

pub use fields::{ApiEndpoint, Initialization, MachineAddress, TemplateMetadata};
pub use groups::{KubeadmControlPlane, MachineDeployment};
pub use owners::{CoreKinds, INSTANCE_CLAIMED, MachineOwners, admit_for_cluster};
pub use preview::ClusterApiRules;
pub use templates::{Role, TemplateUse, TemplateUsers};
pub use views::{
    Bootstrap, Cluster, ClusterInitialization, ClusterNetwork, ClusterSpec, ClusterStatus, FailureDomain,
    GROUP, Machine, MachineSpec, NetworkRanges, ProviderRef,
};
pub use without_status::{NoStatus, WithoutStatus};
