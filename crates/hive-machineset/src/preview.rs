//! What `plan` must know about Hive: what pauses a cluster, and what Hive's own controllers do about an edit.

use std::pin::Pin;

use keelson_core::preview::{Edit, Forecast, PreviewRules};
use keelson_core::{Change, Failure};
use kube::Client;
use serde_json::Value;

use crate::api::{RECONCILE_PAUSE, SYNCSET_PAUSE};

const HIBERNATING: &str = "Hibernating";

pub struct HiveRules;

impl PreviewRules for HiveRules {
    fn unpause(&self, object: &mut Value) {
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.retain(|name, _| name != SYNCSET_PAUSE && name != RECONCILE_PAUSE);
        }
    }

    fn forecast<'a>(
        &'a self,
        edits: &'a mut [Edit],
        _: &'a Client,
    ) -> Pin<Box<dyn Future<Output = Result<Forecast, Failure>> + Send + 'a>> {
        let changes =
            edits.iter().enumerate().filter_map(|(index, edit)| Some((index, cluster_change(edit)?)));
        Box::pin(std::future::ready(Ok(Forecast { changes: changes.collect(), deletions: Vec::new() })))
    }
}

/// What Hive does to all machines of a cluster because of an edit of its ClusterDeployment.
fn cluster_change(edit: &Edit) -> Option<Change> {
    let before = &edit.before.as_ref().filter(|_| edit.resource.kind == "ClusterDeployment")?["spec"];
    let name = &edit.key.name;
    let change = match &edit.after {
        None if before["preserveOnDelete"] != true => Change::destroy(
            "cluster",
            format!("{name}, with all its machines"),
            "Hive deprovisions a deleted ClusterDeployment that does not set preserveOnDelete",
        ),
        Some(after) if after["spec"]["powerState"] == HIBERNATING && before["powerState"] != HIBERNATING => {
            Change::update("cluster", format!("{name}: stop all its machines"), "Hive hibernates it")
                .with_field("spec.powerState", &before["powerState"], HIBERNATING)
                .destructive()
        }
        _ => return None,
    };
    Some(change.named(name))
}
