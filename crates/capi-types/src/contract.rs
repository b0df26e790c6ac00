//! What Cluster API and clusterctl expect of a provider: ownership, pausing, filtering and labels.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use keelson_conditions::{Condition, Conditions};
use kube::{Resource, ResourceExt};

use crate::{Cluster, Machine};

/// The only condition of an infrastructure object that Cluster API mirrors and acts on.
pub const READY: &str = "Ready";
/// The condition that says whether an object is paused.
pub const PAUSED: &str = "Paused";

/// Holds the name of the Cluster that an object belongs to.
pub const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// Marks an object as part of a control plane. Its value does not matter.
pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";
pub(crate) const DEPLOYMENT_NAME_LABEL: &str = "cluster.x-k8s.io/deployment-name";
/// Assigns an object to the process that has the same `--watch-filter`.
pub const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";
pub(crate) const PAUSED_ANNOTATION: &str = "cluster.x-k8s.io/paused";
const MANAGED_BY_ANNOTATION: &str = "cluster.x-k8s.io/managed-by";
const DELETE_FOR_MOVE_ANNOTATION: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

fn label<'a>(meta: &'a ObjectMeta, name: &str) -> Option<&'a str> {
    meta.labels.as_ref()?.get(name).map(String::as_str)
}

fn has_annotation(meta: &ObjectMeta, name: &str) -> bool {
    meta.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(name))
}

/// The name of the object's owner of kind `K`. The reference's version and `controller` flag are ignored,
/// because Cluster API does not set them consistently.
pub fn owner_name<K: Resource<DynamicType = ()>>(meta: &ObjectMeta) -> Option<&str> {
    owner_names::<K>(meta).next()
}

/// The names of all the object's owners of kind `K`.
pub fn owner_names<K: Resource<DynamicType = ()>>(meta: &ObjectMeta) -> impl Iterator<Item = &str> {
    meta.owner_references.iter().flatten().filter(|owner| is_of_kind::<K>(owner)).map(|owner| &*owner.name)
}

fn is_of_kind<K: Resource<DynamicType = ()>>(owner: &OwnerReference) -> bool {
    owner.kind == K::kind(&()) && owner.api_version.split('/').next() == Some(&K::group(&()))
}

/// Adds an owner reference to `owner`, or updates the existing reference. With `as_controller`, it also sets
/// `controller` and `blockOwnerDeletion`.
pub fn add_owner<K: Resource<DynamicType = ()>>(meta: &mut ObjectMeta, owner: &K, as_controller: bool) {
    let Some(mut reference) = owner.owner_ref(&()) else { return };
    reference.controller = as_controller.then_some(true);
    reference.block_owner_deletion = reference.controller;
    let owners = meta.owner_references.get_or_insert_default();
    // Match by name, because the UID changes when objects are restored from a backup.
    match owners.iter_mut().find(|known| is_of_kind::<K>(known) && known.name == reference.name) {
        Some(known) => *known = reference,
        None => owners.push(reference),
    }
}

/// Removes the references to owners of kind `K` whose names `which` accepts.
pub fn remove_owners<K: Resource<DynamicType = ()>>(meta: &mut ObjectMeta, which: impl Fn(&str) -> bool) {
    if let Some(owners) = &mut meta.owner_references {
        owners.retain(|owner| !(is_of_kind::<K>(owner) && which(&owner.name)));
    }
}

/// Copies the labels that say which cluster, role and shard an object belongs to.
pub fn inherit_labels(meta: &mut ObjectMeta, from: &ObjectMeta) {
    for name in [CLUSTER_NAME_LABEL, CONTROL_PLANE_LABEL, WATCH_FILTER_LABEL] {
        if let Some(value) = label(from, name) {
            meta.labels.get_or_insert_default().insert(name.into(), value.into());
        }
    }
}

/// The name of the MachineDeployment that the Machine belongs to.
pub fn deployment_name(machine: &Machine) -> Option<&str> {
    label(&machine.metadata, DEPLOYMENT_NAME_LABEL)
}

/// The name of the Cluster that the object is labelled with.
pub fn cluster_label(meta: &ObjectMeta) -> Option<&str> {
    label(meta, CLUSTER_NAME_LABEL).filter(|name| !name.is_empty())
}

/// The name of the Cluster that owns the object or, failing that, that it is labelled with.
pub fn cluster_name(meta: &ObjectMeta) -> Option<&str> {
    owner_name::<Cluster>(meta).or_else(|| cluster_label(meta))
}

/// Whether the Machine is part of the control plane.
pub fn is_control_plane(machine: &Machine) -> bool {
    label(&machine.metadata, CONTROL_PLANE_LABEL).is_some()
}

/// If another system manages this infrastructure cluster, the reason to ignore it.
pub fn externally_managed(meta: &ObjectMeta) -> Option<String> {
    has_annotation(meta, MANAGED_BY_ANNOTATION)
        .then(|| format!("it has the annotation {MANAGED_BY_ANNOTATION}"))
}

/// Whether `clusterctl move` is deleting the object. Its cloud resources then belong to its copy in the
/// target cluster.
pub fn is_being_moved(meta: &ObjectMeta) -> bool {
    has_annotation(meta, DELETE_FOR_MOVE_ANNOTATION)
}

/// The condition that [`note_unapplied`] sets.
pub const SPEC_APPLIED: &str = "SpecApplied";

/// Shows how the spec differs from a resource in fields that take effect only when it is created. The resource
/// still works, so this affects neither `Ready` nor `Synced`. Without a difference, there is no condition.
pub fn note_unapplied(conditions: &mut Conditions, differences: &[String]) {
    if differences.is_empty() {
        conditions.remove(SPEC_APPLIED);
    } else {
        conditions.set(Condition::no(SPEC_APPLIED, "SetOnlyAtCreation", differences.join("; ")));
    }
}

/// Returns why the object is paused, if it is, and sets its `Paused` condition.
pub fn note_pause(
    conditions: &mut Conditions,
    object: &ObjectMeta,
    cluster: Option<&Cluster>,
    machine: Option<&Machine>,
) -> Option<String> {
    let annotated = |who: &str| format!("{who} has the annotation {PAUSED_ANNOTATION}");
    let cause = if let Some(cluster) = cluster.filter(|cluster| cluster.spec.paused) {
        Some(format!("Cluster {} is paused", cluster.name_any()))
    } else if let Some(machine) =
        machine.filter(|machine| has_annotation(&machine.metadata, PAUSED_ANNOTATION))
    {
        Some(annotated(&format!("Machine {}", machine.name_any())))
    } else {
        has_annotation(object, PAUSED_ANNOTATION).then(|| annotated("it"))
    };
    conditions.set(match &cause {
        Some(cause) => Condition::yes(PAUSED, "Paused").with_message(cause),
        None => Condition::no(PAUSED, "NotPaused", ""),
    });
    cause
}

/// The flag that shards objects among processes by label.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct WatchFilter {
    /// Reconcile only the objects labelled cluster.x-k8s.io/watch-filter=VALUE
    #[arg(long = "watch-filter", default_value = "", hide_default_value = true, value_name = "VALUE")]
    value: String,
}

impl WatchFilter {
    /// If the object belongs to another process, the reason to ignore it.
    pub fn excludes(&self, meta: &ObjectMeta) -> Option<String> {
        let excluded = !self.value.is_empty() && label(meta, WATCH_FILTER_LABEL) != Some(&self.value);
        excluded.then(|| format!("it lacks the label {WATCH_FILTER_LABEL}={}", self.value))
    }
}

/// Labels a CRD as part of `provider`, such as `infrastructure-packet`. Each item of `contracts` is a
/// contract version, and the CRD version that implements it.
pub fn label_crd(crd: &mut CustomResourceDefinition, provider: &str, contracts: &[(&str, &str)]) {
    let labels = crd.labels_mut();
    labels.insert("cluster.x-k8s.io/provider".into(), provider.into());
    // clusterctl adds this label when it installs. Without it, `move` skips CRDs that were installed with
    // kubectl.
    labels.insert("clusterctl.cluster.x-k8s.io".into(), String::new());
    for (contract, version) in contracts {
        labels.insert(format!("cluster.x-k8s.io/{contract}"), (*version).into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn from<T: serde::de::DeserializeOwned>(value: Value) -> T {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn an_owner_is_matched_by_group_and_kind_only() {
        let owner = |api_version, kind, name| json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": "1"});
        let meta = from(json!({"ownerReferences": [
            owner("machine.openshift.io/v1beta1", "Machine", "other-group"),
            owner("cluster.x-k8s.io/v1beta2", "MachineSet", "other-kind"),
            owner("cluster.x-k8s.io/v1alpha3", "Machine", "ours"),
        ]}));
        assert_eq!((owner_name::<Machine>(&meta), owner_name::<Cluster>(&meta)), (Some("ours"), None));
    }

    #[test]
    fn an_outdated_owner_reference_is_replaced_and_others_stay() {
        let old =
            json!({"apiVersion": "cluster.x-k8s.io/v1alpha3", "kind": "Machine", "name": "m", "uid": "old"});
        let other = json!({"apiVersion": "v1", "kind": "Secret", "name": "m", "uid": "other"});
        let mut meta = from(json!({"ownerReferences": [old, other]}));
        add_owner::<Machine>(&mut meta, &from(json!({"metadata": {"name": "m", "uid": "new"}})), false);
        let new =
            json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": "m", "uid": "new"});
        assert_eq!(json!(meta.owner_references), json!([new, other]));
        remove_owners::<Machine>(&mut meta, |name| name == "m");
        assert_eq!(json!(meta.owner_references), json!([other]));
    }

    #[test]
    fn the_cluster_the_machine_and_the_object_can_each_pause() {
        let annotated = json!({"name": "m", "annotations": {PAUSED_ANNOTATION: "false"}});
        let (cluster, machine) =
            (from(json!({"spec": {"paused": true}})), from(json!({"metadata": annotated})));
        let paused = |object: &ObjectMeta, cluster, machine| {
            let mut conditions = Conditions::default();
            let cause = note_pause(&mut conditions, object, cluster, machine);
            assert_eq!(cause.is_some(), conditions.is_true(PAUSED));
            conditions.get(PAUSED).unwrap().reason.clone()
        };
        let plain = ObjectMeta::default();
        assert_eq!(paused(&plain, Some(&cluster), None), "Paused");
        assert_eq!(paused(&plain, None, Some(&machine)), "Paused");
        assert_eq!(paused(&from(annotated.clone()), None, None), "Paused");
        assert_eq!(paused(&plain, Some(&Cluster::default()), Some(&Machine::default())), "NotPaused");
    }

    #[test]
    fn a_filter_admits_only_its_own_label_and_no_filter_admits_all() {
        let objects = [
            json!({}),
            json!({"labels": {WATCH_FILTER_LABEL: "a"}}),
            json!({"labels": {WATCH_FILTER_LABEL: "b"}}),
        ];
        let admitted = |value: &str| {
            objects.clone().map(|meta| WatchFilter { value: value.into() }.excludes(&from(meta)).is_none())
        };
        assert_eq!((admitted("a"), admitted("")), ([false, true, false], [true; 3]));
    }
}
