//! What `plan` and `doctor` must know about Gardener: which objects get a preflight, and what pauses a shoot.

use keelson_core::preview::PreviewRules;
use keelson_core::{Failure, Preflight, PreflightReport};
use serde_json::Value;

use super::operation::Operation;
use super::{Actuator, Extension, Pass, cluster_key};
use crate::api::{Cluster, Infrastructure};

impl<A: Actuator> Preflight for Extension<A> {
    type Object = Infrastructure;

    async fn check(&self, pass: &mut Pass, report: &mut PreflightReport) -> Result<(), Failure> {
        let operation = self.operation_for(pass.object());
        if !matches!(operation, Ok(Operation::Create | Operation::Reconcile | Operation::Restore)) {
            return Ok(());
        }
        let key = cluster_key(pass);
        let cluster = pass.fetch::<Cluster>(&key).await?;
        let cluster =
            cluster.ok_or_else(|| Failure::new(format!("read Cluster {key}"), "it does not exist"))?;
        self.actuator.preflight(pass, &cluster, report).await
    }
}

pub struct GardenerRules;

impl PreviewRules for GardenerRules {
    /// Gardener has no pause. The nearest thing is a failed shoot, which is left alone until it is retried.
    /// `wait-for-state` stays, because a plan without the awaited state would be wrong.
    fn unpause(&self, object: &mut Value) {
        let state = object.pointer_mut("/spec/shoot/status/lastOperation/state");
        if let Some(state) = state.filter(|state| state.as_str() == Some("Failed")) {
            *state = "Processing".into();
        }
    }
}
