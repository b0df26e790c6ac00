//! Finds values in a cluster's existing sets that a new set can copy.

use keelson_cloud::excerpt;
use kube::ResourceExt;
use serde_json::Value;

use crate::api::remote::{Machine, MachineSet};
use crate::sets::provider_spec::{by_id, by_name};
use crate::sets::{Cluster, Generation, Pool, normalised, set_name};

/// The pool that the installer makes sets for.
const WORKER_POOL: &str = "worker";
const MAX_VALUE_LENGTH: usize = 300;

pub(super) struct ExistingSets<'a> {
    pub cluster: &'a Cluster,
    pub pool: &'a Pool,
    /// Sorted by name.
    pub sets: &'a [MachineSet],
}

/// A field of the providerSpec of an existing set.
#[derive(Clone, Copy)]
pub(super) struct SetField<'a> {
    pub value: &'a Value,
    set: &'a MachineSet,
}

impl SetField<'_> {
    /// Says that `part` is copied from this set. The text appears in `plan`.
    pub fn describe_source(self, part: &str) -> String {
        describe_source(part, self.value, &format!("MachineSet {}", self.set.name_any()))
    }
}

pub(super) fn describe_source(part: &str, value: &Value, source: &str) -> String {
    let shown =
        value["id"].as_str().filter(|id| !id.is_empty()).map_or_else(|| value.to_string(), String::from);
    format!("{part} {} from {source}", excerpt(&shown, MAX_VALUE_LENGTH))
}

impl<'a> ExistingSets<'a> {
    /// The pool's sets. In v1alpha1, Hive did not label its sets, so they are also recognised by name.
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

    /// The installer's sets and those of the pool `worker`, oldest first. A set that an administrator made is
    /// left out, because it may have permissions that a pool should not get.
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

    /// The values of a field that grants permissions. They come only from the [ordinary
    /// workers](Self::ordinary_workers).
    pub fn permissions(&self, name: &str) -> impl Iterator<Item = SetField<'a>> {
        values(self.ordinary_workers(), name, None)
    }

    /// The subnets that sets use in a zone. The ordinary workers come first, then other workers, then the
    /// pool's own sets.
    pub fn subnets(&self, zone: &str) -> impl Iterator<Item = SetField<'a>> {
        values(self.ordinary_workers().chain(self.workers()).chain(self.own()), "subnet", Some(zone))
    }

    /// A field of the pool's own sets. With `zone`, only sets in that zone count.
    pub fn own_values(&self, name: &str, zone: Option<&str>) -> impl Iterator<Item = SetField<'a>> {
        values(self.own(), name, zone)
    }

    /// The AMI of the pool's own sets, or else of a worker set, with a description of its source. Other sets
    /// may use another operating system or architecture.
    pub fn ami(&self) -> Option<(Value, String)> {
        let any_worker = self.sets.iter().filter(|set| set.is_linux_worker());
        self.own().chain(self.ordinary_workers()).chain(any_worker).find_map(|set| {
            let value = by_id(set.spec.template.spec.ami_id()?);
            let source = SetField { value: &value, set }.describe_source("AMI");
            Some((value, source))
        })
    }
}

fn values<'a>(
    sets: impl Iterator<Item = &'a MachineSet>,
    name: &str,
    zone: Option<&str>,
) -> impl Iterator<Item = SetField<'a>> {
    sets.filter(move |set| zone.is_none() || set.zone() == zone)
        .filter_map(move |set| Some(SetField { value: &set.spec.template.spec.aws()?[name], set }))
        .filter(|field| normalised(field.value).is_some())
}

/// Whether a reference can only match resources whose Name tag is one of `names`.
pub(super) fn matches_only(reference: &Value, names: &[String]) -> bool {
    let is_among = |value: &Value| names.iter().any(|name| value == name);
    let mut filters = reference["filters"].as_array().into_iter().flatten();
    normalised(&reference["id"]).is_none()
        && filters.any(|filter| {
            filter["name"] == "tag:Name"
                && filter["values"].as_array().is_some_and(|values| values.iter().all(is_among))
        })
}

/// The AMI of a master. A master that uses a filter has an AMI that the installer copied into the region,
/// under a fixed name.
pub(super) fn ami_of_master(cluster: &Cluster, master: &Machine) -> Option<Value> {
    if normalised(&master.spec.aws()?["ami"]["filters"]).is_some() {
        return Some(by_name(&[format!("{}-ami-{}", cluster.infra_id, cluster.region)], None));
    }
    master.spec.ami_id().map(by_id)
}
