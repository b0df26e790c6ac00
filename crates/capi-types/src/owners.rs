//! Finds the Cluster and the Machine that a provider's object belongs to.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelson_core::{Admission, Cache, Failure, HasConditions, Manager, Pass, Reconciled};
use kube::ResourceExt;

use crate::{Cluster, Machine, contract};

/// The reason of the failure for an infrastructure machine whose server belongs to another.
pub const INSTANCE_CLAIMED: &str = "InstanceClaimed";

/// The caches of the two kinds that every provider reads.
#[derive(Clone)]
pub struct CoreKinds {
    /// All Clusters.
    pub clusters: Cache<Cluster>,
    /// All Machines.
    pub machines: Cache<Machine>,
}

/// The owners of an infrastructure machine. Either may not exist yet, or may already be deleted.
pub struct MachineOwners {
    /// The Machine that owns the infrastructure machine.
    pub machine: Option<Arc<Machine>>,
    /// The Cluster of that Machine.
    pub cluster: Option<Arc<Cluster>>,
}

impl MachineOwners {
    /// Decides whether the pass over an infrastructure machine stops here, and sets its `Paused` condition.
    ///
    /// The object waits until it has a Machine and a Cluster, unless it is being deleted. `no_machine` is
    /// the reason to give without a Machine, and `show_missing_cluster` puts the other reason in the status.
    /// A pause of the Cluster, the Machine or the object itself stops all work, including a deletion.
    ///
    /// It fails for a copy that has kept the original's owner, because a Machine has only one server.
    pub fn reason_to_stop<K, Scope>(
        &self,
        pass: &mut Pass<K>,
        no_machine: &str,
        show_missing_cluster: impl FnOnce(&mut K::Status, &str),
    ) -> Result<Option<Admission<Scope>>, Failure>
    where
        K: Reconciled<Status: HasConditions>,
    {
        if !pass.is_deleting() {
            if self.machine.is_none() {
                return Ok(Some(Admission::Waiting(no_machine.into())));
            }
            if let Some(missing) = self.missing_cluster() {
                show_missing_cluster(pass.status_mut(), &missing);
                return Ok(Some(Admission::Waiting(missing)));
            }
        }
        let object = Arc::clone(pass.object());
        let (cluster, machine) = (self.cluster.as_deref(), self.machine.as_deref());
        let pause = contract::note_pause(pass.status_mut().conditions_mut(), object.meta(), cluster, machine);
        if let Some(original) = self.original_of(&*object).filter(|_| pause.is_none() && !pass.is_deleting())
        {
            let cause = format!("{} {} has it; delete this copy", K::kind(&()), pass.key().sibling(original));
            return Err(Failure::new("use the Machine that owns it", cause)
                .with_reason(INSTANCE_CLAIMED)
                .permanent());
        }
        Ok(pause.map(Admission::Held))
    }

    /// The name of the Machine's infrastructure machine, if `object` is another one of that kind.
    fn original_of<K: Reconciled>(&self, object: &K) -> Option<&str> {
        let in_use = self.machine.as_ref()?.spec.infrastructure_ref.name_of::<K>();
        in_use.filter(|name| *name != object.name_any())
    }

    /// If there is a Machine but no Cluster, the reason.
    fn missing_cluster(&self) -> Option<String> {
        let machine = self.machine.as_ref().filter(|_| self.cluster.is_none())?;
        Some(match contract::cluster_label(&machine.metadata) {
            Some(name) => format!("Cluster {name} does not exist"),
            None => format!("Machine {} has no label cluster.x-k8s.io/cluster-name", machine.name_any()),
        })
    }
}

impl CoreKinds {
    /// Registers the two caches.
    pub fn watch(manager: &mut Manager) -> Self {
        Self { clusters: manager.cache(), machines: manager.cache() }
    }

    /// Reads the owners of the infrastructure machine with this metadata. If the Machine is gone, the
    /// object's label or `known_cluster` still identifies the Cluster, which may be paused.
    pub async fn machine_owners<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        meta: &ObjectMeta,
        known_cluster: Option<&str>,
    ) -> Result<MachineOwners, Failure> {
        let machine = match contract::owner_name::<Machine>(meta) {
            Some(name) => pass.get_or_fetch_if_deleting(&self.machines, &pass.key().sibling(name)).await?,
            None => None,
        };
        let cluster_name = match &machine {
            Some(machine) => contract::cluster_label(&machine.metadata),
            None => contract::cluster_label(meta).or(known_cluster),
        };
        let cluster = match cluster_name {
            Some(name) => pass.get_or_fetch_if_deleting(&self.clusters, &pass.key().sibling(name)).await?,
            None => None,
        };
        Ok(MachineOwners { machine, cluster })
    }

    /// Admits an infrastructure cluster that a Cluster owns and that is not paused. The scope is the
    /// Cluster's name. A deletion needs no owner, and the name is empty if there never was one.
    pub async fn admit_cluster<K>(&self, pass: &mut Pass<K>) -> Result<Admission<String>, Failure>
    where
        K: Reconciled<Status: HasConditions>,
    {
        let (_, admission) = admit_for_cluster(pass, &self.clusters).await?;
        Ok(admission)
    }

    /// Whether the Cluster uses another infrastructure cluster than the pass's object. That object is then a
    /// copy. It has the original's labels and owner, but none of the Cluster's machines.
    pub async fn uses_another<K: Reconciled>(&self, pass: &Pass<K>, cluster: &str) -> Result<bool, Failure> {
        let cluster = pass.get_or_fetch_if_deleting(&self.clusters, &pass.key().sibling(cluster)).await?;
        let in_use = cluster.as_ref().and_then(|cluster| cluster.spec.infrastructure_ref.name_of::<K>());
        Ok(in_use.is_some_and(|name| name != pass.key().name))
    }
}

/// Like [`CoreKinds::admit_cluster`], for any object that a Cluster owns. It also returns that Cluster.
pub async fn admit_for_cluster<K>(
    pass: &mut Pass<K>,
    clusters: &Cache<Cluster>,
) -> Result<(Option<Arc<Cluster>>, Admission<String>), Failure>
where
    K: Reconciled<Status: HasConditions>,
{
    let object = Arc::clone(pass.object());
    let name = contract::cluster_name(object.meta()).unwrap_or_default();
    let cluster = pass.get_or_fetch_if_deleting(clusters, &pass.key().sibling(name)).await?;
    let is_owned = cluster.is_some() && contract::owner_name::<Cluster>(object.meta()).is_some();
    if !is_owned && !pass.is_deleting() {
        return Ok((cluster, Admission::Waiting("no Cluster owns it yet".into())));
    }
    let pause =
        contract::note_pause(pass.status_mut().conditions_mut(), object.meta(), cluster.as_deref(), None);
    Ok((cluster, pause.map_or_else(|| Admission::Active(name.into()), Admission::Held)))
}

#[cfg(test)]
mod tests {
    use keelson_conditions::Conditions;
    use keelson_core::testing::Bench;
    use kube::CustomResource;
    use serde::{Deserialize, Serialize};
    use serde_json::{Value, json};

    use super::*;

    #[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize)]
    #[kube(group = "test", version = "v1", kind = "Server", namespaced, status = "ServerStatus")]
    #[kube(schema = "disabled", derive = "PartialEq")]
    struct ServerSpec {}

    #[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
    struct ServerStatus {
        conditions: Conditions,
    }

    impl HasConditions for ServerStatus {
        fn conditions(&self) -> &Conditions {
            &self.conditions
        }

        fn conditions_mut(&mut self) -> &mut Conditions {
            &mut self.conditions
        }
    }

    fn admission(is_deleting: bool, machine: Option<&Value>, has_cluster: bool) -> Option<Admission<()>> {
        let metadata = json!({"deletionTimestamp": is_deleting.then_some("2026-01-01T00:00:00Z")});
        let server: Server = serde_json::from_value(json!({"metadata": metadata, "spec": {}})).unwrap();
        let owners = MachineOwners {
            machine: machine.map(|metadata| serde_json::from_value(json!({"metadata": metadata})).unwrap()),
            cluster: has_cluster.then(Arc::default),
        };
        owners.reason_to_stop(&mut Bench::default().pass(server), "no Machine", |_, _| ()).unwrap()
    }

    #[tokio::test]
    async fn a_machine_waits_for_its_owners_unless_it_is_being_deleted() {
        let machine = json!({"labels": {contract::CLUSTER_NAME_LABEL: "c"}});
        let waiting = |reason: &str| Some(Admission::Waiting(reason.into()));
        assert_eq!(admission(false, None, true), waiting("no Machine"));
        assert_eq!(admission(false, Some(&machine), false), waiting("Cluster c does not exist"));
        assert_eq!(admission(false, Some(&machine), true), None);
        assert_eq!(admission(true, None, false), None);
    }

    #[tokio::test]
    async fn a_paused_machine_holds_its_infrastructure_even_during_deletion() {
        let paused = json!({"name": "m", "annotations": {"cluster.x-k8s.io/paused": ""}});
        for is_deleting in [false, true] {
            let reason = "Machine m has the annotation cluster.x-k8s.io/paused";
            assert_eq!(admission(is_deleting, Some(&paused), true), Some(Admission::Held(reason.into())));
        }
    }
}
