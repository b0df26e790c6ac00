//! Applies the fields of `machineTemplate` that existing Machines can take without a rollout.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{age, digest};
use crate::api::CritControlPlaneSpec;
use crate::views::MachineDetail;

/// Records which fields of a Machine came from the template. A field that is dropped from the template can
/// then be removed without touching fields that others added.
const ANNOTATION: &str = "keelson/from-template";

#[derive(Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Applied {
    labels: Vec<String>,
    annotations: Vec<String>,
    deletion: Vec<String>,
    readiness_gates: bool,
    taints: bool,
}

pub fn apply(machine: &mut MachineDetail, plane: &CritControlPlaneSpec) {
    let stored = machine.annotations().get(ANNOTATION).and_then(|stored| serde_json::from_str(stored).ok());
    let before: Applied = stored.unwrap_or_default();
    let (labels, annotations) = metadata(plane);
    let deletion =
        plane.deletion_seconds().into_iter().map(|(name, seconds)| (name, json!(seconds))).collect();
    let now = Applied {
        labels: sync(machine.labels_mut(), &before.labels, labels),
        annotations: sync(machine.annotations_mut(), &before.annotations, annotations),
        deletion: sync(&mut machine.spec.deletion, &before.deletion, deletion),
        readiness_gates: replace(
            &mut machine.spec.readiness_gates,
            before.readiness_gates,
            plane.readiness_gates(),
        ),
        taints: replace(&mut machine.spec.taints, before.taints, plane.taints()),
    };
    if now == Applied::default() {
        machine.annotations_mut().remove(ANNOTATION);
    } else {
        machine.annotations_mut().insert(ANNOTATION.into(), json!(now).to_string());
    }
    machine.metadata.annotations.take_if(|annotations| annotations.is_empty());
}

/// The template's labels and annotations, without the keys that the controller manages itself.
pub fn metadata(plane: &CritControlPlaneSpec) -> (BTreeMap<String, String>, BTreeMap<String, String>) {
    const OWN_PREFIXES: [&str; 5] = [
        "cluster.x-k8s.io/cluster-name",
        "cluster.x-k8s.io/control-plane",
        "keelson/",
        digest::LABEL,
        age::CERTIFICATES_EXPIRY,
    ];
    let template = plane.machine_metadata();
    let others = |entries: Option<BTreeMap<String, String>>| {
        entries
            .into_iter()
            .flatten()
            .filter(|(name, _)| !OWN_PREFIXES.iter().any(|own| name.starts_with(own)))
            .collect()
    };
    (others(template.labels), others(template.annotations))
}

/// Replaces the entries that the template set `before` with the `desired` entries. Returns the keys of those.
fn sync<V>(
    entries: &mut BTreeMap<String, V>,
    before: &[String],
    desired: BTreeMap<String, V>,
) -> Vec<String> {
    let keys = desired.keys().cloned().collect();
    entries.retain(|key, _| !before.contains(key));
    entries.extend(desired);
    keys
}

/// Replaces the list if the template sets it or used to set it. Returns whether the template sets it.
fn replace(list: &mut Vec<Value>, was_ours: bool, desired: Vec<Value>) -> bool {
    let is_ours = !desired.is_empty();
    if is_ours || was_ours {
        *list = desired;
    }
    is_ours
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plane(template: &Value) -> CritControlPlaneSpec {
        let spec = json!({"replicas": 1, "version": "", "critConfigSpec": {"config": ""}, "machineTemplate": template});
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn template_fields_are_added_and_removed_and_other_fields_are_kept() {
        let stored = json!({"metadata": {"labels": {"theirs": "1"}}, "spec": {"deletion": {"nodeDeletionTimeoutSeconds": 10}}});
        let original: MachineDetail = serde_json::from_value(stored).unwrap();
        let mut machine = original.clone();
        let template = json!({
            "metadata": {"labels": {"ours": "1", "cluster.x-k8s.io/control-plane": "no"}},
            "spec": {"deletion": {"nodeDrainTimeoutSeconds": 60}, "readinessGates": [{"conditionType": "A"}]},
        });
        apply(&mut machine, &plane(&template));
        assert_eq!(json!(machine.labels()), json!({"ours": "1", "theirs": "1"}));
        assert_eq!((machine.spec.deletion.len(), machine.spec.readiness_gates.len()), (2, 1));
        apply(&mut machine, &plane(&json!({})));
        assert_eq!(machine, original);
    }
}
