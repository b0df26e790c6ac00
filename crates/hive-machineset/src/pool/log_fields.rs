//! A cluster's `additional-log-fields`: a JSON object whose fields a log aggregator wants on every line.

use keelson_core::{Result, add_log_fields};
use kube::ResourceExt;
use serde_json::{Map, Value};
use tracing::warn;

use super::Pass;
use crate::api::v1::ClusterDeployment;

const ANNOTATION: &str = "hive.openshift.io/additional-log-fields";
/// The fields are repeated on every line, and a tenant can set them.
const MAX_BYTES: usize = 4096;

/// Adds the fields to the rest of this pass's log lines, and copies the annotation to the pool. Hive does both.
pub(super) async fn apply(pass: &mut Pass, deployment: &ClusterDeployment) -> Result<()> {
    let text = deployment.annotations().get(ANNOTATION);
    if let Some(text) = text {
        match serde_json::from_str::<Map<String, Value>>(text) {
            Ok(mut fields) if text.len() <= MAX_BYTES => {
                fields.insert("component".into(), "hive".into());
                add_log_fields(fields);
            }
            _ => {
                warn!(
                    "{ANNOTATION} is ignored, because it is not a JSON object of at most {MAX_BYTES} bytes"
                );
            }
        }
    }
    if pass.object().annotations().get(ANNOTATION) == text {
        return Ok(());
    }
    pass.save("copy the cluster's log fields", |pool| {
        match text {
            Some(text) => pool.annotations_mut().insert(ANNOTATION.into(), text.clone()),
            None => pool.annotations_mut().remove(ANNOTATION),
        };
    })
    .await
}
