//! The parts of the machine template that reach existing Machines without a rollout.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{age, digest};
use crate::api::CritControlPlaneSpec;
use crate::views::MachineDetail;

/// What the template last set on a Machine, so that its removal can be told from another's addition.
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

/// The template's labels and annotations, less those that the controller keeps itself.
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

/// Returns the keys that are now set.
fn sync<V>(entries: &mut BTreeMap<String, V>, before: &[String], wanted: BTreeMap<String, V>) -> Vec<String> {
    let keys = wanted.keys().cloned().collect();
    entries.retain(|key, _| !before.contains(key));
    entries.extend(wanted);
    keys
}

/// Returns whether the list is now the template's.
fn replace(list: &mut Vec<Value>, was_ours: bool, wanted: Vec<Value>) -> bool {
    let is_ours = !wanted.is_empty();
    if is_ours || was_ours {
        *list = wanted;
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
    fn what_the_template_sets_comes_and_goes_and_the_rest_stays() {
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
