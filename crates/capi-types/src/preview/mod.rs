//! Tells `plan -f` what Cluster API's own controllers do about an edit. It does not simulate them.

mod machines;

use futures::future::BoxFuture;
use keelson_core::preview::{Edit, Forecast, PreviewRules};
use keelson_core::untyped::Collection;
use keelson_core::{Change, Failure};
use kube::Client;
use kube::api::{ApiResource, DynamicObject, ListParams};
use serde_json::{Value, json};

use crate::contract::{CLUSTER_NAME_LABEL, DEPLOYMENT_NAME_LABEL, PAUSED_ANNOTATION};
use crate::{GROUP, Machine};

const CONTROL_PLANE_GROUP: &str = "controlplane.cluster.x-k8s.io";

/// The rules for Cluster API's kinds, and for every provider's control plane.
#[derive(Default)]
pub struct ClusterApiRules {
    /// The control-plane kind that this binary reconciles, if any. Its own passes say what follows.
    pub own_control_plane: Option<&'static str>,
}

impl PreviewRules for ClusterApiRules {
    fn reads(&self, group: &str, kind: &str) -> bool {
        group == GROUP && ["ClusterClass", "MachineDeployment", "MachineSet"].contains(&kind)
            || group == CONTROL_PLANE_GROUP && kind.ends_with("ControlPlane")
    }

    /// v1beta1 differs from v1beta2 in the form of references, and in the fields that are moved here.
    fn convert(&self, object: &mut Value, _: &str) {
        if ![GROUP, CONTROL_PLANE_GROUP].contains(&group_of(object).as_str()) {
            return;
        }
        if let Some(reference) = object.pointer("/spec/machineTemplate/infrastructureRef").cloned() {
            object["spec"]["machineTemplate"]["spec"] = json!({"infrastructureRef": reference});
        }
        for pointer in [
            "/spec/infrastructureRef",
            "/spec/controlPlaneRef",
            "/spec/bootstrap/configRef",
            "/spec/template/spec/infrastructureRef",
            "/spec/machineTemplate/spec/infrastructureRef",
        ] {
            if let Some(reference) = object.pointer_mut(pointer).filter(|it| it["apiVersion"].is_string()) {
                reference["apiGroup"] = json!(group_of(reference));
            }
        }
        if object["kind"] == "Cluster" && object["status"].is_object() {
            object["status"] = cluster_status(&object["status"]);
        }
    }

    fn unpause(&self, object: &mut Value) {
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.remove(PAUSED_ANNOTATION);
        }
        if object["kind"] == "Cluster" && object["spec"]["paused"] == true {
            object["spec"]["paused"] = json!(false);
        }
    }

    fn forecast<'a>(
        &'a self,
        edits: &'a mut [Edit],
        stored: &'a Client,
    ) -> BoxFuture<'a, Result<Forecast, Failure>> {
        Box::pin(async move {
            label_machines(edits);
            add_owner_references(edits);
            let mut forecast = Forecast::default();
            for (index, edit) in edits.iter().enumerate() {
                let ApiResource { group, kind, .. } = &edit.resource;
                if ![GROUP, CONTROL_PLANE_GROUP].contains(&group.as_str())
                    || self.own_control_plane == Some(kind)
                {
                    continue;
                }
                let changes = match (&edit.before, &edit.after) {
                    (before, Some(after)) => machines::after_edit(kind, before.as_ref(), after),
                    (Some(_), None) => deletion(edit, stored, &mut forecast).await?,
                    (None, None) => Vec::new(),
                };
                forecast.changes.extend(changes.into_iter().map(|change| (index, change)));
            }
            Ok(forecast)
        })
    }
}

fn group_of(object: &Value) -> String {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    api_version.split_once('/').map_or("", |(group, _)| group).into()
}

/// The fields of a v1beta1 Cluster's status that providers read, in the form of v1beta2.
fn cluster_status(old: &Value) -> Value {
    let mut conditions = old["conditions"].as_array().into_iter().flatten();
    let is_initialised =
        conditions.any(|it| it["type"] == "ControlPlaneInitialized" && it["status"] == "True");
    let domains = old["failureDomains"].as_object().into_iter().flatten();
    let domains =
        domains.map(|(name, domain)| json!({"name": name, "controlPlane": domain["controlPlane"] == true}));
    json!({
        "initialization": {
            "infrastructureProvisioned": old["infrastructureReady"] == true,
            "controlPlaneInitialized": is_initialised,
        },
        "failureDomains": domains.collect::<Value>(),
        "conditions": old["v1beta2"]["conditions"].as_array().cloned().unwrap_or_default(),
    })
}

/// Core labels each Machine with its cluster's name, and providers find the Cluster by that label.
fn label_machines(edits: &mut [Edit]) {
    let machines =
        edits.iter_mut().filter(|edit| edit.resource.group == GROUP && edit.resource.kind == "Machine");
    for machine in machines.filter_map(|edit| edit.after.as_mut()) {
        let (cluster, labels) = (machine["spec"]["clusterName"].clone(), &mut machine["metadata"]["labels"]);
        if cluster.is_string() && (labels.is_object() || labels.is_null()) {
            labels[CLUSTER_NAME_LABEL] = cluster;
        }
    }
}

/// Core makes a Cluster, a Machine or a ClusterClass the owner of the objects that it names. Providers wait for
/// that, so it is done here for the objects in the files.
fn add_owner_references(edits: &mut [Edit]) {
    let is_owner = |edit: &&Edit| {
        edit.resource.group == GROUP
            && ["Cluster", "Machine", "ClusterClass"].contains(&edit.resource.kind.as_str())
    };
    let owners: Vec<_> = edits.iter().filter(is_owner).cloned().collect();
    for Edit { resource, key, after, .. } in owners {
        let Some(owner) = after else { continue };
        let cluster =
            if resource.kind == "Cluster" { json!(key.name) } else { owner["spec"]["clusterName"].clone() };
        let is_named = |edit: &&mut Edit| {
            edit.key.namespace == key.namespace && names(&owner["spec"], &edit.resource.kind, &edit.key.name)
        };
        for owned in edits.iter_mut().filter(is_named).filter_map(|edit| edit.after.as_mut()) {
            let metadata = &mut owned["metadata"];
            if metadata["ownerReferences"].is_null() {
                let (api_version, kind, uid) =
                    (&resource.api_version, &resource.kind, &owner["metadata"]["uid"]);
                metadata["ownerReferences"] =
                    json!([{"apiVersion": api_version, "kind": kind, "name": key.name, "uid": uid}]);
            }
            if cluster.is_string() && (metadata["labels"].is_object() || metadata["labels"].is_null()) {
                metadata["labels"][CLUSTER_NAME_LABEL] = cluster.clone();
            }
        }
    }
}

/// Whether a reference to this object is anywhere in `value`.
fn names(value: &Value, kind: &str, name: &str) -> bool {
    match value {
        Value::Object(fields) => {
            value["kind"] == kind && value["name"] == name || fields.values().any(|it| names(it, kind, name))
        }
        Value::Array(items) => items.iter().any(|it| names(it, kind, name)),
        _ => false,
    }
}

/// Adds the Machines that go with a deleted object to `forecast`, and says how many there are.
async fn deletion(edit: &Edit, stored: &Client, forecast: &mut Forecast) -> Result<Vec<Change>, Failure> {
    let (kind, key) = (edit.resource.kind.as_str(), &edit.key);
    let label = match kind {
        "ClusterClass" => return Ok(Vec::new()),
        "Machine" => return Ok(vec![machines::removal(1, "the Machine is deleted")]),
        "Cluster" => CLUSTER_NAME_LABEL,
        "MachineDeployment" => DEPLOYMENT_NAME_LABEL,
        "MachineSet" => "cluster.x-k8s.io/set-name",
        _ => "cluster.x-k8s.io/control-plane-name",
    };
    let listed: Vec<DynamicObject> =
        Collection::of::<Machine>().list(stored, &key.namespace, ListParams::default()).await?;
    // Core hashes a name that is too long for a label, so the owner counts too.
    let is_member = |machine: &DynamicObject| {
        let (meta, mut owners) = (&machine.metadata, machine.metadata.owner_references.iter().flatten());
        meta.labels.as_ref().and_then(|labels| labels.get(label)).is_some_and(|value| *value == key.name)
            || owners.any(|owner| owner.kind == kind && owner.name == key.name)
    };
    let members: Vec<_> = listed.into_iter().filter(is_member).collect();
    let declared =
        edit.before.as_ref().and_then(|before| before["spec"]["replicas"].as_u64()).unwrap_or_default();
    let count = declared.max(members.len() as u64);
    forecast
        .deletions
        .extend(members.into_iter().map(|it| (ApiResource::erase::<Machine>(&()), it.metadata)));
    Ok(Vec::from_iter((count > 0).then(|| machines::removal(count, &format!("the {kind} is deleted")))))
}
