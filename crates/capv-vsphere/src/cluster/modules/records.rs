//! Records which cluster modules belong to a VSphereCluster.
//!
//! A module has no name or tag that identifies its owner. `spec.clusterModules` lists its ID, but users copy
//! specs. So a module belongs to a cluster only after an annotation has recorded it for that exact object.

use std::sync::Arc;

use keelson_core::{Claim, Failure, Key, Ownership, Record, Recorded};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::api::{ClusterModule, VSphereCluster};

const RECORD: Record<Facts> = Record::new("keelson/cluster-modules");
/// Objects from earlier releases may hold one entry here that has not reached the spec.
const PENDING: &str = "keelson/pending-cluster-module";

#[derive(Default, Deserialize, Serialize)]
struct Facts {
    modules: Vec<ClusterModule>,
}

/// The modules that are recorded as the cluster's own.
pub fn own(cluster: &VSphereCluster) -> Vec<ClusterModule> {
    RECORD.read(&cluster.metadata).ok().and_then(Recorded::own).unwrap_or_default().modules
}

/// The cluster's recorded modules, followed by those that only its spec names. An unreadable record is an
/// error, because it may list more.
pub fn claimed(cluster: &VSphereCluster) -> Result<Vec<ClusterModule>, Failure> {
    RECORD.read(&cluster.metadata).map(|_| named(cluster))
}

fn named(cluster: &VSphereCluster) -> Vec<ClusterModule> {
    let pending = cluster.annotations().get(PENDING).and_then(|text| serde_json::from_str(text).ok());
    let mut modules = own(cluster);
    for module in cluster.spec.cluster_modules.iter().chain(&pending) {
        insert(&mut modules, module);
    }
    modules
}

/// Decides whether a module belongs to the cluster. `all` are the VSphereClusters that may claim it too.
pub fn ownership(
    cluster: &VSphereCluster,
    id: &str,
    all: &[Arc<VSphereCluster>],
) -> Result<Ownership, Failure> {
    let foreign = |whose: String| {
        let cause = format!("{whose}; remove it from spec.clusterModules of the one that is a copy");
        Ownership::Foreign(Failure::new(format!("use cluster module {id}"), cause))
    };
    if let Recorded::Copied { from, facts } = RECORD.read(&cluster.metadata)?
        && lists(&facts.modules, id)
    {
        return Ok(foreign(format!("it was recorded for VSphereCluster {from}")));
    }
    let others = all.iter().filter(|other| Key::of(&other.metadata) != Key::of(&cluster.metadata));
    let claims = others.filter_map(|other| Some((claim(other, id)?, &other.metadata)));
    Ok(match claim(cluster, id).unwrap_or(Claim::Spec).other_claimant(claims) {
        Some(other) => foreign(format!("VSphereCluster {other} claims it")),
        None => Ownership::Ours,
    })
}

/// The strength of a cluster's claim to a module. A cluster whose record shows that it is a copy has no
/// claim.
fn claim(cluster: &VSphereCluster, id: &str) -> Option<Claim> {
    match RECORD.read(&cluster.metadata) {
        Ok(Recorded::Own(facts)) if lists(&facts.modules, id) => Some(Claim::Record),
        Ok(Recorded::Copied { facts, .. }) if lists(&facts.modules, id) => None,
        _ => lists(&named(cluster), id).then_some(Claim::Spec),
    }
}

/// Adds the module to the cluster's record and to its spec. An entry of the spec that has been edited is set back.
pub fn add(cluster: &mut VSphereCluster, module: &ClusterModule) {
    let mut modules = own(cluster);
    insert(&mut modules, module);
    RECORD.write(&mut cluster.metadata, &Facts { modules });
    let listed = &mut cluster.spec.cluster_modules;
    match listed.iter_mut().find(|entry| entry.module_uuid == module.module_uuid) {
        Some(entry) => entry.clone_from(module),
        None => listed.push(module.clone()),
    }
    drop_pending(cluster, &module.module_uuid);
}

pub fn remove(cluster: &mut VSphereCluster, id: &str) {
    let mut modules = own(cluster);
    if lists(&modules, id) {
        modules.retain(|module| module.module_uuid != id);
        RECORD.write(&mut cluster.metadata, &Facts { modules });
    }
    cluster.spec.cluster_modules.retain(|module| module.module_uuid != id);
    drop_pending(cluster, id);
}

fn drop_pending(cluster: &mut VSphereCluster, id: &str) {
    if cluster.annotations().get(PENDING).is_some_and(|text| text.contains(id)) {
        cluster.annotations_mut().remove(PENDING);
    }
}

fn insert(modules: &mut Vec<ClusterModule>, module: &ClusterModule) {
    if !lists(modules, &module.module_uuid) {
        modules.push(module.clone());
    }
}

fn lists(modules: &[ClusterModule], id: &str) -> bool {
    modules.iter().any(|module| module.module_uuid == id)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn module() -> ClusterModule {
        ClusterModule { control_plane: true, target_object_name: "plane".into(), module_uuid: "m-1".into() }
    }

    fn cluster_naming_the_module(name: &str) -> VSphereCluster {
        let spec = json!({"server": "vc", "clusterModules": [module()]});
        from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
    }

    fn is_owner(cluster: &VSphereCluster, other: &VSphereCluster) -> bool {
        matches!(ownership(cluster, "m-1", &[Arc::new(other.clone())]), Ok(Ownership::Ours))
    }

    #[test]
    fn a_record_decides_between_two_specs_and_exposes_a_copy_even_without_its_original() {
        let (mut original, mut copy) =
            (cluster_naming_the_module("original"), cluster_naming_the_module("copy"));
        assert_eq!((is_owner(&original, &copy), is_owner(&copy, &original)), (false, false));
        add(&mut original, &module());
        assert_eq!((is_owner(&original, &copy), is_owner(&copy, &original)), (true, false));
        assert!(is_owner(&copy, &copy));
        copy.metadata.annotations.clone_from(&original.metadata.annotations);
        assert!(!is_owner(&copy, &copy) && own(&copy).is_empty());
    }

    #[test]
    fn a_pending_entry_of_an_earlier_release_moves_into_the_record_and_the_spec() {
        let mut cluster = cluster_naming_the_module("alpha");
        cluster.spec.cluster_modules.clear();
        cluster.annotations_mut().insert(PENDING.into(), json!(module()).to_string());
        assert_eq!(named(&cluster), [module()]);
        add(&mut cluster, &module());
        assert_eq!((own(&cluster), &cluster.spec.cluster_modules), (vec![module()], &vec![module()]));
        remove(&mut cluster, "m-1");
        assert_eq!(named(&cluster), []);
    }
}
