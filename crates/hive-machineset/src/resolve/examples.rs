//! What the sets that a cluster already has say about it.

use keelson_cloud::excerpt;
use kube::ResourceExt;
use serde_json::Value;

use crate::api::remote::{Machine, MachineSet};
use crate::sets::provider_spec::{by_id, by_name};
use crate::sets::{Cluster, Generation, Pool, essence, set_name};

/// The pool that the installer makes sets for.
const WORKER_POOL: &str = "worker";
const MAX_VALUE_LENGTH: usize = 300;

pub(super) struct Examples<'a> {
    pub cluster: &'a Cluster,
    pub pool: &'a Pool,
    /// Sorted by name.
    pub sets: &'a [MachineSet],
}

/// A part of the providerSpec of one set.
#[derive(Clone, Copy)]
pub(super) struct Example<'a> {
    pub value: &'a Value,
    set: &'a MachineSet,
}

impl Example<'_> {
    /// Says, for a plan, that `part` is copied from here.
    pub fn credit(self, part: &str) -> String {
        credit(part, self.value, &format!("MachineSet {}", self.set.name_any()))
    }
}

pub(super) fn credit(part: &str, value: &Value, source: &str) -> String {
    let shown =
        value["id"].as_str().filter(|id| !id.is_empty()).map_or_else(|| value.to_string(), String::from);
    format!("{part} {} from {source}", excerpt(&shown, MAX_VALUE_LENGTH))
}

impl<'a> Examples<'a> {
    /// In v1alpha1, Hive labelled nothing and the name is all there is.
    pub fn own(&self) -> impl Iterator<Item = &'a MachineSet> {
        self.sets.iter().filter(|set| {
            let has_our_name =
                set.zone().is_some_and(|zone| set.name_any() == set_name(self.cluster, self.pool, zone));
            set.pool() == Some(&self.pool.name)
                || (self.cluster.generation == Generation::V1alpha1 && has_our_name)
        })
    }

    /// The zone of one of the pool's sets.
    pub fn zone_of<'s>(&self, set: &'s MachineSet) -> Option<&'s str> {
        let prefix = set_name(self.cluster, self.pool, "");
        set.zone().or_else(|| set.metadata.name.as_deref()?.strip_prefix(&prefix))
    }

    /// Oldest first, the sets that show what an ordinary worker may do: the installer's and those of the
    /// pool `worker`. An administrator's may have rights that no pool should get.
    fn ordinary_workers(&self) -> impl Iterator<Item = &'a MachineSet> {
        self.workers().filter(|set| match (set.pool(), set.zone()) {
            (Some(pool), _) => pool == WORKER_POOL,
            (None, Some(zone)) => set.name_any() == format!("{}-{WORKER_POOL}-{zone}", self.cluster.infra_id),
            (None, None) => false,
        })
    }

    fn workers(&self) -> impl Iterator<Item = &'a MachineSet> {
        let mut workers: Vec<_> = self.sets.iter().filter(|set| set.is_linux_worker()).collect();
        workers.sort_by_key(|set| &set.metadata.creation_timestamp);
        workers.into_iter()
    }

    /// A field that grants rights, of the [ordinary workers](Self::ordinary_workers) alone.
    pub fn rights(&self, name: &str) -> impl Iterator<Item = Example<'a>> {
        values(self.ordinary_workers(), name, None)
    }

    /// The subnets in a zone: of the ordinary workers, of any other worker, then of the pool's own sets.
    pub fn subnets(&self, zone: &str) -> impl Iterator<Item = Example<'a>> {
        values(self.ordinary_workers().chain(self.workers()).chain(self.own()), "subnet", Some(zone))
    }

    /// A field of the pool's own sets. With `zone`, only sets in that zone count.
    pub fn own_values(&self, name: &str, zone: Option<&str>) -> impl Iterator<Item = Example<'a>> {
        values(self.own(), name, zone)
    }

    /// The AMI of the pool's own sets, else of a worker set. Any other may be for another system or CPU.
    /// The text says where it is from.
    pub fn ami(&self) -> Option<(Value, String)> {
        let any_worker = self.sets.iter().filter(|set| set.is_linux_worker());
        self.own().chain(self.ordinary_workers()).chain(any_worker).find_map(|set| {
            let value = by_id(set.spec.template.spec.ami_id()?);
            let credit = Example { value: &value, set }.credit("AMI");
            Some((value, credit))
        })
    }
}

fn values<'a>(
    sets: impl Iterator<Item = &'a MachineSet>,
    name: &str,
    zone: Option<&str>,
) -> impl Iterator<Item = Example<'a>> {
    sets.filter(move |set| zone.is_none() || set.zone() == zone)
        .filter_map(move |set| Some(Example { value: &set.spec.template.spec.aws()?[name], set }))
        .filter(|example| essence(example.value).is_some())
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
