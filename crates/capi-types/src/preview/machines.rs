//! Says how many Machines an edit of one of Cluster API's objects creates, replaces or removes.

use std::collections::BTreeMap;

use keelson_core::Change;
use serde_json::{Value, json};

const RESOURCE: &str = "Machines";

/// The fields whose change starts a rollout, in v1beta1 and v1beta2, with what the group then "gets". Other
/// fields are updated in place.
const ROLLOUT_FIELDS: [(&str, &str); 14] = [
    ("spec.template.spec.infrastructureRef.name", "another template"),
    ("spec.template.spec.infrastructureRef.kind", "another template"),
    ("spec.machineTemplate.spec.infrastructureRef.name", "another template"),
    ("spec.machineTemplate.infrastructureRef.name", "another template"),
    ("spec.infrastructureTemplate.name", "another template"),
    ("spec.template.spec.bootstrap.configRef.name", "another bootstrap configuration"),
    ("spec.template.spec.bootstrap.configRef.kind", "another bootstrap configuration"),
    ("spec.template.spec.bootstrap.dataSecretName", "another bootstrap configuration"),
    ("spec.template.spec.failureDomain", "another failure domain"),
    ("spec.template.spec.version", "another version"),
    ("spec.version", "another version"),
    ("spec.topology.version", "another version"),
    ("spec.rollout.after", "a rollout time"),
    ("spec.rolloutAfter", "a rollout time"),
];

fn at<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(object, |value, name| &value[name])
}

fn machines(count: u64) -> String {
    if count == 1 { "1 machine".into() } else { format!("{count} machines") }
}

pub(super) fn removal(count: u64, why: &str) -> Change {
    Change::destroy(RESOURCE, format!("({} will be deleted)", machines(count)), why)
}

/// `before` is `None` for a new object.
pub(super) fn after_edit(kind: &str, before: Option<&Value>, after: &Value) -> Vec<Change> {
    let subject = format!("{kind} {}", after["metadata"]["name"].as_str().unwrap_or_default());
    let (old_sizes, new_sizes) = (before.map(|it| sizes(kind, it)).unwrap_or_default(), sizes(kind, after));
    let (mut changes, mut kept) = (Vec::new(), 0);
    for (path, new) in &new_sizes {
        let old = old_sizes.get(path).copied();
        // An autoscaler sets the replicas of a group whose manifest has none. A new group starts with one.
        let (old, new) = match (old, *new) {
            (None, new) => (0, new.unwrap_or(1)),
            (Some(old), new) => (old.or(new).unwrap_or(1), new.or(old).unwrap_or(1)),
        };
        kept += old.min(new);
        // A Cluster has several groups.
        let group = if kind == "Cluster" { format!(" in {path}") } else { String::new() };
        let why = format!("{subject} goes from {old} to {new} replicas{group}");
        let change = if new > old {
            Change::create(RESOURCE, format!("({} will be added)", machines(new - old)), &why)
        } else {
            removal(old - new, &why)
        };
        changes.extend((old != new).then(|| change.with_field(path, old, new)));
    }
    for (path, old) in old_sizes.iter().filter(|(path, _)| !new_sizes.contains_key(*path)) {
        changes.push(removal(old.unwrap_or(1), &format!("{subject} loses a group")).with_field(
            path,
            old,
            (),
        ));
    }
    // A MachineSet uses its template only for new Machines.
    if let Some(before) = before.filter(|_| kind != "MachineSet") {
        changes.extend(rollout(&subject, before, after, kept));
    }
    changes
}

/// The replicas of each group of Machines that the object declares, by the path of that field.
fn sizes(kind: &str, object: &Value) -> BTreeMap<String, Option<u64>> {
    let topology = &object["spec"]["topology"];
    match kind {
        "Cluster" if topology.is_object() => {
            let groups = topology["workers"]["machineDeployments"].as_array().into_iter().flatten();
            let path = |group: &Value| {
                format!("spec.topology.workers.machineDeployments[{}].replicas", group["name"])
            };
            let plane =
                ("spec.topology.controlPlane.replicas".into(), topology["controlPlane"]["replicas"].as_u64());
            groups.map(|group| (path(group), group["replicas"].as_u64())).chain([plane]).collect()
        }
        "Cluster" | "ClusterClass" | "Machine" => BTreeMap::new(),
        _ => [("spec.replicas".into(), object["spec"]["replicas"].as_u64())].into(),
    }
}

fn rollout(subject: &str, before: &Value, after: &Value, count: u64) -> Option<Change> {
    let is_group = after["kind"] != "Machine";
    // Core adds the `v` to a version.
    let value = |object: &Value, path: &str| {
        at(object, path).as_str().map(|it| it.trim_start_matches('v').to_owned())
    };
    let differs = |path: &str| {
        if path.ends_with("version") {
            value(before, path) != value(after, path)
        } else {
            at(before, path) != at(after, path)
        }
    };
    let changed: Vec<_> = ROLLOUT_FIELDS.into_iter().filter(|(path, _)| is_group && differs(path)).collect();
    let mut causes: Vec<_> = changed.iter().map(|(_, cause)| *cause).collect();
    // Such as `kubeadmConfigSpec`. Its values are not shown, because they can hold secrets.
    let mut fields =
        [before, after].into_iter().filter_map(|it| it["spec"].as_object()).flat_map(|it| it.keys());
    if fields.any(|name| name.ends_with("ConfigSpec") && before["spec"][name] != after["spec"][name]) {
        causes.push("another bootstrap configuration");
    }
    causes.dedup();

    let change = if !causes.is_empty() && count > 0 {
        let why = format!("{subject} gets {}", causes.join(" and "));
        Change::update(RESOURCE, format!("({} will be replaced)", machines(count)), &why)
    } else if after["kind"] == "ClusterClass" && before["spec"] != after["spec"] {
        Change::update(RESOURCE, "(those of its clusters may be replaced)", &format!("{subject} is edited"))
    } else if count > 0 && topology_differs(before, after) {
        let why = format!("{subject} gets another topology, and its class decides what that changes");
        Change::update(RESOURCE, format!("({} may be replaced)", machines(count)), &why)
    } else {
        return None;
    };
    let with_field =
        |change: Change, (path, _): (&str, _)| change.with_field(path, at(before, path), at(after, path));
    Some(changed.into_iter().fold(change.destructive(), with_field))
}

/// Whether a Cluster's topology differs in more than its sizes, its metadata and which groups it has.
fn topology_differs(before: &Value, after: &Value) -> bool {
    let without = |value: &Value, fields: &[&str]| {
        let mut rest = value.as_object().cloned().unwrap_or_default();
        rest.retain(|name, _| !fields.contains(&name.as_str()));
        json!(rest)
    };
    let part = |value: &Value| without(value, &["replicas", "metadata"]);
    let [old, new] = [before, after].map(|cluster| &cluster["spec"]["topology"]);
    let [old_groups, new_groups] =
        [old, new].map(|it| it["workers"]["machineDeployments"].as_array().map_or(&[][..], Vec::as_slice));
    let is_edited =
        |group: &Value| old_groups.iter().any(|it| it["name"] == group["name"] && part(it) != part(group));
    let rest = |topology| without(topology, &["controlPlane", "workers"]);
    rest(old) != rest(new)
        || part(&old["controlPlane"]) != part(&new["controlPlane"])
        || new_groups.iter().any(is_edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each change's detail, with `!` if it is destructive.
    fn forecast(kind: &str, before: Option<Value>, after: Value) -> Vec<String> {
        let object = |spec: Value| json!({"kind": kind, "metadata": {"name": "a"}, "spec": spec});
        let changes = after_edit(kind, before.map(object).as_ref(), &object(after));
        let show = |change: Value| {
            let mark = if change["destructive"] == true { "!" } else { "" };
            format!("{}{mark}", change["detail"].as_str().unwrap())
        };
        changes.iter().map(|change| show(json!(change))).collect()
    }

    #[test]
    fn a_group_is_rolled_out_for_a_new_template_but_not_for_a_label_or_a_timeout() {
        let group = |replicas: u64, name: &str, timeout: u64| {
            let spec = json!({"infrastructureRef": {"name": name}, "deletion": {"nodeDrainTimeoutSeconds": timeout}});
            json!({"replicas": replicas, "template": {"metadata": {"labels": {"t": timeout}}, "spec": spec}})
        };
        let edit = |kind, after| forecast(kind, Some(group(12, "old", 1)), after);
        assert_eq!(edit("MachineDeployment", group(12, "old", 2)), [""; 0]);
        assert_eq!(edit("MachineDeployment", group(12, "new", 1)), ["(12 machines will be replaced)!"]);
        assert_eq!(
            edit("MachineDeployment", group(1, "new", 1)),
            ["(11 machines will be deleted)!", "(1 machine will be replaced)!"]
        );
        assert_eq!(edit("MachineSet", group(13, "new", 1)), ["(1 machine will be added)"]);
        assert_eq!(forecast("MachineDeployment", None, group(2, "new", 1)), ["(2 machines will be added)"]);
    }

    #[test]
    fn a_control_plane_is_rolled_out_for_its_version_or_its_configuration() {
        let plane = |version: &str, files: u64| json!({"replicas": 3, "version": version, "kubeadmConfigSpec": {"files": files}});
        let edit = |after| forecast("KubeadmControlPlane", Some(plane("v1.33.0", 1)), after);
        assert_eq!(edit(plane("1.33.0", 1)), [""; 0]);
        assert_eq!(
            [edit(plane("v1.34.0", 1)), edit(plane("v1.33.0", 2))],
            [["(3 machines will be replaced)!"]; 2]
        );
    }

    #[test]
    fn a_topology_is_destructive_unless_it_only_grows() {
        let cluster = |groups: Value, disk: u64| {
            let variables = json!([{"name": "disk", "value": disk}]);
            json!({"topology": {"variables": variables, "controlPlane": {"replicas": 3}, "workers": {"machineDeployments": groups}}})
        };
        let (one, two) = (json!({"name": "one", "replicas": 2}), json!({"name": "two", "replicas": 4}));
        let edit = |after| forecast("Cluster", Some(cluster(json!([one]), 1)), after);
        assert_eq!(edit(cluster(json!([two, one]), 1)), ["(4 machines will be added)"]);
        assert_eq!(edit(cluster(json!([]), 1)), ["(2 machines will be deleted)!"]);
        assert_eq!(edit(cluster(json!([one]), 2)), ["(5 machines may be replaced)!"]);
    }
}
