//! Turns a pool into one MachineSet for each zone.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use keelson_core::Failure;

use super::merge::distinct;
use super::{Cluster, Generation, Pool, Resources, Size, ZoneSubnet, applied, provider_spec};
use crate::api::remote::{
    CLUSTER_LABEL, DEPLOYMENT_ANNOTATION, Labelled, MANAGED_LABEL, MachineSet, MachineSetSpec, MachineSpec,
    NAMESPACE, POOL_LABEL, ProviderSpec, ROLE_LABEL, SET_LABEL, TYPE_LABEL, Template,
};
use crate::api::status::Owned;
use crate::api::{Labels, Taint};
use crate::reason::invalid;

/// A set's name is also the value of a label.
const MAX_NAME_LENGTH: usize = 63;
/// This is far more than any region has, including its Local and Wavelength Zones.
const MAX_ZONES: usize = 100;
const GENERATED_MACHINE_LABELS: [&str; 4] = [CLUSTER_LABEL, SET_LABEL, ROLE_LABEL, TYPE_LABEL];

/// A set as it would be created.
#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub set: MachineSet,
    pub zone: String,
    pub size: Size,
    /// Describes each value that is copied from another object of the cluster.
    pub copied: Vec<String>,
}

pub fn set_name(cluster: &Cluster, pool: &Pool, zone: &str) -> String {
    format!("{}-{}-{zone}", cluster.infra_id, pool.name)
}

pub fn generate(cluster: &Cluster, pool: &Pool, resources: &Resources) -> Result<Vec<Wanted>, Failure> {
    check(cluster, pool, &resources.sites).map_err(|cause| invalid(&pool.name, cause))?;
    let wanted = resources.sites.iter().enumerate().map(|(index, site)| {
        let size = pool.size.share(index, resources.sites.len());
        let copied = site.copied.iter().chain(&resources.copied).cloned().collect();
        let set = machine_set(cluster, pool, resources, site, size.min);
        Wanted { set, zone: site.zone.clone(), size, copied }
    });
    Ok(wanted.collect())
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

fn check(cluster: &Cluster, pool: &Pool, sites: &[ZoneSubnet]) -> Result<(), String> {
    let ownership_tag = provider_spec::ownership_tag(cluster);
    if cluster.user_tags.contains_key(&ownership_tag) || pool.aws.user_tags.contains_key(&ownership_tag) {
        return Err(format!("userTags sets {ownership_tag}, which marks the cluster's resources; remove it"));
    }
    if sites.len() > MAX_ZONES {
        return Err(format!("it has {} zones, and the limit is {MAX_ZONES}", sites.len()));
    }
    let mut seen = BTreeSet::new();
    for ZoneSubnet { zone, .. } in sites {
        let name = set_name(cluster, pool, zone);
        if !seen.insert(zone) {
            return Err(format!("zones lists {zone} twice"));
        }
        if name.len() > MAX_NAME_LENGTH {
            return Err(format!(
                "the set's name {name} is over {MAX_NAME_LENGTH} characters; shorten the pool's"
            ));
        }
        if ![&cluster.infra_id, &pool.name, zone].into_iter().all(|part| fits_in_a_name(part)) {
            return Err(format!(
                "{name:?} cannot name a set; the pool's name and its zones take lower-case letters, digits and dashes"
            ));
        }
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

fn machine_set(
    cluster: &Cluster,
    pool: &Pool,
    resources: &Resources,
    site: &ZoneSubnet,
    replicas: i32,
) -> MachineSet {
    let name = set_name(cluster, pool, &site.zone);
    let selector = labels([(CLUSTER_LABEL, &cluster.infra_id), (SET_LABEL, &name)]);
    let mut machine_labels = pool.machine_labels.clone();
    machine_labels.extend(selector.clone());
    machine_labels.extend(labels([(ROLE_LABEL, &pool.name), (TYPE_LABEL, &pool.name)]));

    let machine = MachineSpec {
        metadata: Labelled { labels: pool.node_labels.clone() },
        taints: distinct(&pool.taints),
        provider_spec: ProviderSpec { value: provider_spec::render(cluster, pool, resources, site) },
    };
    let spec = MachineSetSpec {
        replicas: Some(replicas),
        selector: LabelSelector { match_labels: Some(selector), match_expressions: None },
        template: Template { metadata: Labelled { labels: machine_labels }, spec: machine },
    };
    let mut set = MachineSet::new(&name, spec);
    set.metadata.namespace = Some(NAMESPACE.into());
    set.metadata.labels =
        Some(labels([(CLUSTER_LABEL, &cluster.infra_id), (POOL_LABEL, &pool.name), (MANAGED_LABEL, "true")]));
    set.metadata.annotations = Some(labels([(DEPLOYMENT_ANNOTATION, &cluster.deployment)]));
    if cluster.generation == Generation::V1 {
        applied::write(&mut set, &pool.name, owned_by(pool));
    }
    set
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}
