//! Views of the kinds of Cluster API that only this provider reads.

mod groups;
mod ipam;
#[cfg(test)]
mod tests;

pub use self::groups::{KubeadmControlPlane, MachineDeployment};
pub use self::ipam::{IPAddress, IPAddressClaim};
