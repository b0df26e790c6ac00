//! Builds one MachineSet of a pool around its providerSpec.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use serde_json::Value;

use super::merge::distinct;
use super::{Cluster, Generation, Pool, Size, applied};
use crate::api::remote::{
    CLUSTER_LABEL, DEPLOYMENT_ANNOTATION, Labelled, MANAGED_LABEL, MachineSet, MachineSetSpec, MachineSpec,
    NAMESPACE, POOL_LABEL, ProviderSpec, ROLE_LABEL, SET_LABEL, TYPE_LABEL, Template,
};
use crate::api::status::Owned;
use crate::api::{Labels, Taint};

/// A set's name is also the value of a label.
const MAX_NAME_LENGTH: usize = 63;
const GENERATED_MACHINE_LABELS: [&str; 4] = [CLUSTER_LABEL, SET_LABEL, ROLE_LABEL, TYPE_LABEL];

/// A set that a pool should have.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    /// For an existing set, this has its name, and the providerSpec that it should have after the pass.
    pub set: MachineSet,
    pub size: Size,
    /// For a set that must be created, describes its machines, its zone and the values that it copies.
    pub creation: Option<String>,
}

/// The value of the role and type labels, and where they go. Hive differs in this between platforms.
#[derive(Clone, Copy, PartialEq)]
pub enum RoleLabels {
    /// The pool's name, on the Machines.
    PoolName,
    /// `worker`, on the Machines.
    Worker,
    /// `worker`, on the Machines and on the set itself.
    WorkerAlsoOnSet,
}

/// The labels and taints that a successful sync of the pool applies.
pub fn owned_by(pool: &Pool) -> Owned {
    let machine_labels =
        pool.machine_labels.keys().filter(|key| !GENERATED_MACHINE_LABELS.contains(&key.as_str()));
    Owned {
        labels: pool.node_labels.keys().cloned().collect(),
        machine_labels: machine_labels.cloned().collect(),
        taints: pool.taints.iter().map(Taint::id).collect::<BTreeSet<_>>().into_iter().collect(),
    }
}

pub fn check_set_name(pool: &Pool, name: &str) -> Result<(), String> {
    if name.len() > MAX_NAME_LENGTH {
        return Err(format!(
            "the set's name {name} is over {MAX_NAME_LENGTH} characters; shorten the pool's"
        ));
    }
    if !fits_in_a_name(&pool.name) || !fits_in_a_name(name) {
        return Err(format!(
            "{name:?} cannot name a set; the pool's name and its zones take lower-case letters, digits and dashes"
        ));
    }
    Ok(())
}

fn fits_in_a_name(part: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    part.split('.').all(|label| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|c| is_plain(c) || c == '-')
    })
}

pub fn machine_set(
    cluster: &Cluster,
    pool: &Pool,
    name: &str,
    roles: RoleLabels,
    provider_spec: Value,
    replicas: i32,
) -> MachineSet {
    let selector = labels([(CLUSTER_LABEL, &cluster.infra_id), (SET_LABEL, name)]);
    let role = if roles == RoleLabels::PoolName { &pool.name } else { "worker" };
    let role_labels = labels([(ROLE_LABEL, role), (TYPE_LABEL, role)]);
    let mut machine_labels = pool.machine_labels.clone();
    machine_labels.extend(selector.clone());
    machine_labels.extend(role_labels.clone());

    let machine = MachineSpec {
        metadata: Labelled { labels: pool.node_labels.clone() },
        taints: distinct(&pool.taints),
        provider_spec: ProviderSpec { value: provider_spec },
    };
    let spec = MachineSetSpec {
        replicas: Some(replicas),
        selector: LabelSelector { match_labels: Some(selector), match_expressions: None },
        template: Template { metadata: Labelled { labels: machine_labels }, spec: machine },
    };
    let mut set = MachineSet::new(name, spec);
    set.metadata.namespace = Some(NAMESPACE.into());
    set.metadata.labels =
        Some(labels([(CLUSTER_LABEL, &cluster.infra_id), (POOL_LABEL, &pool.name), (MANAGED_LABEL, "true")]));
    if roles == RoleLabels::WorkerAlsoOnSet {
        set.labels_mut().extend(role_labels);
    }
    set.metadata.annotations = Some(labels([(DEPLOYMENT_ANNOTATION, &cluster.deployment)]));
    if cluster.generation == Generation::V1 {
        applied::write(&mut set, &pool.name, owned_by(pool));
    }
    set
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}
