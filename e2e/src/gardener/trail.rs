//! Every version of an Infrastructure, so that a scenario can judge the order of the controller's writes.

use anyhow::{Context, Result, ensure};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use serde_json::json;

use super::kinds::{INFRASTRUCTURE, OPERATION, PROVIDER_VERSION};
use super::shoot::operation;
use crate::harness::{Api, Object, eventually};

/// A watch on the one Infrastructure of a namespace.
pub struct Trail(BoxStream<'static, Object>);

impl Trail {
    pub(super) async fn start(api: &Api) -> Result<Self> {
        ensure!(api.list(INFRASTRUCTURE).await?.len() == 1, "a trail follows exactly one Infrastructure");
        let mut watch = api.watch(INFRASTRUCTURE);
        watch.next().await.context("the watch has ended")?;
        Ok(Self(watch))
    }

    /// The next versions, up to the first that `is_last`. Each must keep Gardener's rules for a status.
    pub async fn until(&mut self, what: &str, is_last: impl Fn(&Object) -> bool) -> Result<Vec<Object>> {
        let mut versions: Vec<Object> = Vec::new();
        let read_on = async || {
            while !versions.last().is_some_and(&is_last)
                && let Some(version) = self.0.next().now_or_never().flatten()
            {
                ensure_well_formed(&version).with_context(|| format!("{version:?}"))?;
                versions.push(version);
            }
            Ok(versions.clone())
        };
        let what = format!("the Infrastructure {what}");
        eventually(&what, read_on, |versions| versions.last().is_some_and(&is_last)).await
    }

    /// Each version's last operation and operation annotation, such as `Create Processing [reconcile]`,
    /// without repeats.
    pub fn outline(versions: &[Object]) -> Vec<String> {
        let line = |version: &Object| match version.annotation(OPERATION) {
            Some(request) => format!("{} [{request}]", operation(version)).trim().to_owned(),
            None => operation(version),
        };
        let mut lines: Vec<_> = versions.iter().map(line).collect();
        lines.dedup();
        lines
    }
}

fn ensure_well_formed(infra: &Object) -> Result<()> {
    let status = &infra["status"];
    let (progress, has_error) = match infra.text("/status/lastOperation/state") {
        "" => return Ok(()),
        "Processing" => (1, None),
        "Error" => (50, Some(true)),
        _ => (100, Some(false)),
    };
    ensure!(status["lastOperation"]["progress"] == progress, "the progress is not {progress}");
    for field in ["type", "description", "lastUpdateTime"] {
        ensure!(!infra.text(&format!("/status/lastOperation/{field}")).is_empty(), "the {field} is missing");
    }
    ensure!(has_error.is_none_or(|has| has == status["lastError"].is_object()), "lastError does not fit");
    let header = json!([status["providerStatus"]["apiVersion"], status["providerStatus"]["kind"]]);
    let is_typed = header == json!([PROVIDER_VERSION, "InfrastructureStatus"]);
    ensure!(status["providerStatus"].is_null() || is_typed, "providerStatus does not say what it is");
    Ok(())
}
