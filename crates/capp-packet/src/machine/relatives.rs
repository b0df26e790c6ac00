//! The objects around a PacketMachine.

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

/// Any of them may be missing.
pub struct Relatives {
    machine: Option<Arc<Machine>>,
    cluster: Option<Arc<Cluster>>,
    packet_cluster: Option<Arc<PacketCluster>>,
}

/// The same, once all are there.
pub struct Family {
    pub machine: Arc<Machine>,
    pub cluster: Arc<Cluster>,
    pub packet_cluster: Arc<PacketCluster>,
}

impl Relatives {
    pub async fn gather(
        pass: &Pass,
        owners: MachineOwners,
        packet_clusters: &Cache<PacketCluster>,
    ) -> Result<Self> {
        let MachineOwners { machine, cluster } = owners;
        let reference =
            cluster.as_ref().and_then(|cluster| cluster.spec.infrastructure_ref.name_of::<PacketCluster>());
        let packet_cluster = match (reference, contract::cluster_label(&pass.object().metadata)) {
            // The record says where the device is. The PacketCluster may have been broken or replaced since.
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

    /// Ends the pass as waiting unless all are there.
    pub fn family(&self) -> Result<Family> {
        match (self.machine.clone(), self.cluster.clone(), self.packet_cluster.clone()) {
            (Some(machine), Some(cluster), Some(packet_cluster)) => {
                Ok(Family { machine, cluster, packet_cluster })
            }
            _ => Err(Error::Waiting { reason: NO_PACKET_CLUSTER.into(), poll: None }),
        }
    }

    /// The identity that a device of `object` would get today. A restore drops the reference to the
    /// Machine, whose name Cluster API also gives to the PacketMachine.
    pub fn identity(&self, object: &PacketMachine) -> Option<Identity> {
        let owner = self.cluster.as_ref().and_then(|cluster| cluster.metadata.name.as_deref());
        let cluster = owner.or_else(|| contract::cluster_label(&object.metadata))?;
        let machine =
            contract::owner_name::<Machine>(&object.metadata).map_or_else(|| object.name_any(), String::from);
        Some(Identity::new(self.packet_cluster.as_ref()?, cluster.into(), machine))
    }
}

impl Family {
    pub fn identity(&self) -> Identity {
        Identity::new(&self.packet_cluster, self.cluster.name_any(), self.machine.name_any())
    }

    /// Why a machine without a device may not get one yet.
    pub fn hindrance(&self) -> Option<(&'static str, &'static str)> {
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
