//! The Machine, the Cluster and the PacketCluster that a PacketMachine belongs to.

use std::sync::Arc;

use keelson_capi_types::indexes::by_cluster;
use keelson_capi_types::{Cluster, Machine, MachineOwners, contract};
use keelson_core::{Cache, Error, Result};
use kube::ResourceExt;

use super::status::reason;
use super::{Identity, Pass};
use crate::api::{PacketCluster, PacketMachine};

pub const NO_PACKET_CLUSTER: &str =
    "the Cluster's infrastructureRef does not name a PacketCluster that exists";

/// The related objects that were found. Any of them may be missing.
pub struct Related {
    machine: Option<Arc<Machine>>,
    cluster: Option<Arc<Cluster>>,
    packet_cluster: Option<Arc<PacketCluster>>,
}

/// The related objects, when all of them exist.
pub struct AllRelated {
    pub machine: Arc<Machine>,
    pub cluster: Arc<Cluster>,
    pub packet_cluster: Arc<PacketCluster>,
}

impl Related {
    pub async fn gather(
        pass: &Pass,
        owners: MachineOwners,
        packet_clusters: &Cache<PacketCluster>,
    ) -> Result<Self> {
        let MachineOwners { machine, cluster } = owners;
        let reference =
            cluster.as_ref().and_then(|cluster| cluster.spec.infrastructure_ref.name_of::<PacketCluster>());
        let packet_cluster = match (reference, contract::cluster_label(&pass.object().metadata)) {
            // Deletion uses the recorded identity. The PacketCluster may have been damaged or replaced since
            // that was recorded.
            _ if pass.is_deleting() && Identity::recorded(pass.object()).is_some() => None,
            (Some(name), _) => {
                pass.get_or_fetch_if_deleting(packet_clusters, &pass.key().sibling(name)).await?
            }
            (None, Some(label)) if pass.is_deleting() => {
                pass.list_indexed(packet_clusters, by_cluster(), label, |_, it| it.is_some())?.pop()
            }
            (None, _) => None,
        };
        Ok(Self { machine, cluster, packet_cluster })
    }

    /// Ends the pass as waiting unless all three objects exist.
    pub fn require_all(&self) -> Result<AllRelated> {
        match (self.machine.clone(), self.cluster.clone(), self.packet_cluster.clone()) {
            (Some(machine), Some(cluster), Some(packet_cluster)) => {
                Ok(AllRelated { machine, cluster, packet_cluster })
            }
            _ => Err(Error::Waiting { reason: NO_PACKET_CLUSTER.into(), poll: None }),
        }
    }

    /// The identity that a new device of `object` would get.
    ///
    /// A restore drops the owner reference to the Machine. The PacketMachine's own name is then used, because
    /// Cluster API gives both objects the same name.
    pub fn identity(&self, object: &PacketMachine) -> Option<Identity> {
        let owner = self.cluster.as_ref().and_then(|cluster| cluster.metadata.name.as_deref());
        let cluster = owner.or_else(|| contract::cluster_label(&object.metadata))?;
        let machine =
            contract::owner_name::<Machine>(&object.metadata).map_or_else(|| object.name_any(), String::from);
        Some(Identity::new(self.packet_cluster.as_ref()?, cluster.into(), machine))
    }
}

impl AllRelated {
    pub fn identity(&self) -> Identity {
        Identity::new(&self.packet_cluster, self.cluster.name_any(), self.machine.name_any())
    }

    /// Returns a condition reason and a message if a device must not be created yet.
    pub fn unmet_precondition(&self) -> Option<(&'static str, &'static str)> {
        let owners = [&self.machine.metadata, &self.cluster.metadata, &self.packet_cluster.metadata];
        if !self.cluster.status.initialization.infrastructure_provisioned {
            Some((reason::WAITING_FOR_CLUSTER, "waiting for the Cluster's infrastructure to be provisioned"))
        } else if self.machine.spec.bootstrap.data_secret_name.is_empty() {
            Some((reason::WAITING_FOR_BOOTSTRAP, "waiting for the Machine's bootstrap data"))
        } else if owners.iter().any(|owner| owner.deletion_timestamp.is_some()) {
            Some((
                reason::NOT_READY,
                "no device is created while the Machine, Cluster or PacketCluster is being deleted",
            ))
        } else {
            None
        }
    }
}
