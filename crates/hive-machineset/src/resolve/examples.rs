//! What the sets that a cluster already has say about it.

use kube::ResourceExt;
use serde_json::Value;

use crate::api::remote::{Machine, MachineSet};
use crate::sets::provider_spec::{by_id, by_name};
use crate::sets::{Cluster, Generation, Pool, essence, set_name};

pub(super) struct Examples<'a> {
    pub cluster: &'a Cluster,
    pub pool: &'a Pool,
    /// Sorted by name.
    pub sets: &'a [MachineSet],
}

impl<'a> Examples<'a> {
    /// In v1alpha1, Hive labelled nothing and the name is all there is.
    fn own(&self) -> impl Iterator<Item = &'a MachineSet> {
        self.sets.iter().filter(|set| {
            let has_our_name =
                set.zone().is_some_and(|zone| set.name_any() == set_name(self.cluster, self.pool, zone));
            set.pool() == Some(&self.pool.name)
                || (self.cluster.generation == Generation::V1alpha1 && has_our_name)
        })
    }

    /// The zones in which the pool has a set.
    pub fn own_zones(&self) -> impl Iterator<Item = String> {
        let prefix = set_name(self.cluster, self.pool, "");
        self.own().filter_map(move |set| {
            let by_name = set.metadata.name.as_deref().and_then(|name| name.strip_prefix(&prefix));
            match self.cluster.generation {
                Generation::V1alpha1 => by_name.or(set.zone()),
                Generation::V1 => set.zone(),
            }
            .map(String::from)
        })
    }

    /// A field of the oldest worker set that has it, which is most likely the installer's; else of the
    /// pool's own. With `zone`, only sets in that zone count.
    pub fn field(&self, name: &str, zone: Option<&str>) -> Option<&'a Value> {
        let mut workers: Vec<_> = self.sets.iter().filter(|set| set.is_linux_worker()).collect();
        workers.sort_by_key(|set| &set.metadata.creation_timestamp);
        let sets = workers.into_iter().chain(self.own()).filter(|set| zone.is_none() || set.zone() == zone);
        sets.filter_map(|set| Some(&set.spec.template.spec.aws()?[name]))
            .find(|value| essence(value).is_some())
    }

    /// The AMI of the pool's own sets, else of a worker set. Any other may be for another system or CPU.
    pub fn ami(&self) -> Option<Value> {
        let mut sets = self.own().chain(self.sets.iter().filter(|set| set.is_linux_worker()));
        sets.find_map(|set| set.spec.template.spec.ami_id()).map(by_id)
    }
}

/// An installer that copied the AMI into the region gave the copy a fixed name.
pub(super) fn ami_of_master(cluster: &Cluster, master: &Machine) -> Option<Value> {
    if essence(&master.spec.aws()?["ami"]["filters"]).is_some() {
        return Some(by_name(&[format!("{}-ami-{}", cluster.infra_id, cluster.region)], None));
    }
    master.spec.ami_id().map(by_id)
}
