//! Applies the fields of `machineTemplate` that existing Machines and their parts can take without a rollout.

use std::collections::BTreeMap;

use keelson_capi_types::references;
use keelson_core::Result;
use kube::ResourceExt;
use kube::api::{ApiResource, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Pass, PlaneReconciler, age, digest};
use crate::api::{CritConfig, CritControlPlaneSpec};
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

impl Applied {
    fn to(machine: &MachineDetail) -> Self {
        let stored = machine.annotations().get(ANNOTATION);
        stored.and_then(|stored| serde_json::from_str(stored).ok()).unwrap_or_default()
    }
}

impl PlaneReconciler {
    /// Gives the Machine's CritConfig and infrastructure object the template's labels and annotations, if the
    /// Machine lacks them. Call it before [`apply`], so that a Machine that is up to date proves that its parts
    /// are, and they need not be read.
    pub(super) async fn update_parts(&self, pass: &mut Pass, machine: &MachineDetail) -> Result<()> {
        let (before, (labels, annotations)) = (Applied::to(machine), metadata(&pass.object().spec));
        let edit = |meta: &mut ObjectMeta| {
            for (entries, before, desired) in [
                (&mut meta.labels, &before.labels, &labels),
                (&mut meta.annotations, &before.annotations, &annotations),
            ] {
                if entries.is_some() || !desired.is_empty() {
                    sync(entries.get_or_insert_default(), before, desired.clone());
                }
            }
        };
        let mut edited = machine.metadata.clone();
        edit(&mut edited);
        if edited == machine.metadata {
            return Ok(());
        }
        let server = &machine.spec.infrastructure_ref;
        let server_kind = references::resolve(pass, &self.crds, &server.api_group, &server.kind).await?;
        let config = machine.spec.bootstrap.config_ref.name_of::<CritConfig>();
        let config = config.map(|name| (ApiResource::erase::<CritConfig>(&()), name));
        for (kind, name) in [(server_kind, server.name.as_str())].into_iter().chain(config) {
            if let Some(part) = pass.fetch_dynamic(&kind, name).await? {
                let what = format!("give {} {name} the metadata of the machine template", kind.kind);
                pass.edit_metadata_dynamic(&kind, &part.metadata, &what, edit).await?;
            }
        }
        Ok(())
    }
}

pub fn apply(machine: &mut MachineDetail, plane: &CritControlPlaneSpec) {
    let before = Applied::to(machine);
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
