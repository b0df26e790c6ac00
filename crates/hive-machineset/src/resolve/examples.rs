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
            set.zone().or_else(|| set.metadata.name.as_deref()?.strip_prefix(&prefix)).map(String::from)
        })
    }

    /// A field of the worker sets, oldest first since that is most likely the installer's, then of the
    /// pool's own. With `zone`, only sets in that zone count.
    pub fn values(&self, name: &str, zone: Option<&str>) -> impl Iterator<Item = &'a Value> {
        let mut workers: Vec<_> = self.sets.iter().filter(|set| set.is_linux_worker()).collect();
        workers.sort_by_key(|set| &set.metadata.creation_timestamp);
        values(workers.into_iter(), name, zone).chain(self.own_values(name, zone))
    }

    /// As [`Self::values`], of the pool's own sets alone.
    pub fn own_values(&self, name: &str, zone: Option<&str>) -> impl Iterator<Item = &'a Value> {
        values(self.own(), name, zone)
    }

    /// The AMI of the pool's own sets, else of a worker set. Any other may be for another system or CPU.
    pub fn ami(&self) -> Option<Value> {
        let mut sets = self.own().chain(self.sets.iter().filter(|set| set.is_linux_worker()));
        sets.find_map(|set| set.spec.template.spec.ami_id()).map(by_id)
    }
}

fn values<'a>(
    sets: impl Iterator<Item = &'a MachineSet>,
    name: &str,
    zone: Option<&str>,
) -> impl Iterator<Item = &'a Value> {
    sets.filter(move |set| zone.is_none() || set.zone() == zone)
        .filter_map(move |set| Some(&set.spec.template.spec.aws()?[name]))
        .filter(|value| essence(value).is_some())
}

/// Whether a reference can find nothing but what has one of `names` as its Name tag.
pub(super) fn goes_by(reference: &Value, names: &[String]) -> bool {
    let is_among = |value: &Value| names.iter().any(|name| value == name);
    let mut filters = reference["filters"].as_array().into_iter().flatten();
    essence(&reference["id"]).is_none()
        && filters.any(|filter| {
            filter["name"] == "tag:Name"
                && filter["values"].as_array().is_some_and(|values| values.iter().all(is_among))
        })
}

/// An installer that copied the AMI into the region gave the copy a fixed name.
pub(super) fn ami_of_master(cluster: &Cluster, master: &Machine) -> Option<Value> {
    if essence(&master.spec.aws()?["ami"]["filters"]).is_some() {
        return Some(by_name(&[format!("{}-ami-{}", cluster.infra_id, cluster.region)], None));
    }
    master.spec.ami_id().map(by_id)
}
