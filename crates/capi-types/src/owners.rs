//! Finds the Cluster and the Machine that a provider's object belongs to.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelson_core::{Admission, Cache, Failure, HasConditions, Manager, Pass, Reconciled};
use kube::ResourceExt;

use crate::{Cluster, Machine, contract};

/// The caches of the two kinds that every provider reads.
#[derive(Clone)]
pub struct CoreKinds {
    /// All Clusters.
    pub clusters: Cache<Cluster>,
    /// All Machines.
    pub machines: Cache<Machine>,
}

/// The owners of an infrastructure machine. Either may not exist yet, or any more.
pub struct MachineOwners {
    /// The Machine that owns it.
    pub machine: Option<Arc<Machine>>,
    /// The Cluster of that Machine.
    pub cluster: Option<Arc<Cluster>>,
}

impl MachineOwners {
    /// Why the Machine leads to no Cluster, if it does not.
    pub fn missing_cluster(&self) -> Option<String> {
        let machine = self.machine.as_ref().filter(|_| self.cluster.is_none())?;
        Some(match contract::cluster_label(&machine.metadata) {
            Some(name) => format!("Cluster {name} does not exist"),
            None => format!("Machine {} has no label cluster.x-k8s.io/cluster-name", machine.name_any()),
        })
    }
}

impl CoreKinds {
    /// Starts the two caches.
    pub fn watch(manager: &mut Manager) -> Self {
        Self { clusters: manager.cache(), machines: manager.cache() }
    }

    /// The owners of the infrastructure machine with this metadata. With the Machine gone,
    /// `known_cluster` still leads to the Cluster, which may be paused.
    pub async fn machine_owners<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        meta: &ObjectMeta,
        known_cluster: Option<&str>,
    ) -> Result<MachineOwners, Failure> {
        let machine = match contract::owner_name::<Machine>(meta) {
            Some(name) => pass.related(&self.machines, &pass.key().sibling(name)).await?,
            None => None,
        };
        let cluster_name = match &machine {
            Some(machine) => contract::cluster_label(&machine.metadata),
            None => contract::cluster_label(meta).or(known_cluster),
        };
        let cluster = match cluster_name {
            Some(name) => pass.related(&self.clusters, &pass.key().sibling(name)).await?,
            None => None,
        };
        Ok(MachineOwners { machine, cluster })
    }

    /// Admits an infrastructure cluster once a Cluster owns it and unless it is paused, and gives the
    /// Cluster's name. A deletion needs no owner; if there never was one, the name is empty.
    pub async fn admit_cluster<K>(&self, pass: &mut Pass<K>) -> Result<Admission<String>, Failure>
    where
        K: Reconciled<Status: HasConditions>,
    {
        let (_, admission) = admit_for_cluster(pass, &self.clusters).await?;
        Ok(admission)
    }
}

/// [`CoreKinds::admit_cluster`], for any object that a Cluster owns. It gives that Cluster too.
pub async fn admit_for_cluster<K>(
    pass: &mut Pass<K>,
    clusters: &Cache<Cluster>,
) -> Result<(Option<Arc<Cluster>>, Admission<String>), Failure>
where
    K: Reconciled<Status: HasConditions>,
{
    let object = Arc::clone(pass.object());
    let name = contract::cluster_name(object.meta()).unwrap_or_default();
    let cluster = pass.related(clusters, &pass.key().sibling(name)).await?;
    let is_owned = cluster.is_some() && contract::owner_name::<Cluster>(object.meta()).is_some();
    if !is_owned && !pass.is_deleting() {
        return Ok((cluster, Admission::Waiting("no Cluster owns it yet".into())));
    }
    let pause =
        contract::note_pause(pass.status_mut().conditions_mut(), object.meta(), cluster.as_deref(), None);
    Ok((cluster, pause.map_or_else(|| Admission::Active(name.into()), Admission::Held)))
}
