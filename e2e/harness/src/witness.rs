//! Helpers for scenarios that assert that the controller does nothing. They prove that it did reconcile.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{ApiCall, Controller, Handle, Identity, Scene, eventually};

const NUDGE: &str = "keelson.example/nudge";

/// How the log names an object: its kind, and its namespace and name.
type Span = (String, String);

/// Forces passes by editing an annotation on each object, until a whole pass over each has run since this
/// call.
pub async fn nudge(scene: &Scene, objects: &[&Handle]) -> Result<()> {
    let spans = spans_of(objects).await?;
    // The pass that ends after the first edit may have started before it.
    for _ in 0..2 {
        let (before, annotations) =
            (count_passes(scene, &spans)?, json!({NUDGE: fastrand::u64(..).to_string()}));
        for object in objects {
            object.patch(json!({"metadata": {"annotations": annotations}})).await?;
        }
        let passed = until_more_passes(scene, &spans, &before, 1);
        // An object that goes meanwhile has no further pass. Reading it then fails.
        let present = async {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                spans_of(objects).await?;
            }
        };
        tokio::select! {
            passed = passed => passed?,
            failed = present => return failed,
        }
    }
    Ok(())
}

/// Waits until `count` more passes over each object have ended. The first may have started before this call,
/// so use at least 2 to be sure of a whole pass.
pub async fn until_passes(scene: &Scene, objects: &[&Handle], count: usize) -> Result<()> {
    let spans = spans_of(objects).await?;
    until_more_passes(scene, &spans, &count_passes(scene, &spans)?, count).await
}

async fn spans_of(objects: &[&Handle]) -> Result<Vec<Span>> {
    let mut spans = Vec::new();
    for object in objects {
        let object = object.get().await?;
        let key = match object.text("/metadata/namespace") {
            "" => object.name().to_owned(),
            namespace => format!("{namespace}/{}", object.name()),
        };
        spans.push((object.text("/kind").to_owned(), key));
    }
    Ok(spans)
}

fn count_passes(scene: &Scene, spans: &[Span]) -> Result<Vec<usize>> {
    let log = scene.controller.logs()?;
    let lines =
        log.lines().filter(|line| line.contains("the pass ended") || line.contains("the pass failed"));
    let ends: Vec<Value> = lines.filter_map(|line| serde_json::from_str(line).ok()).collect();
    let over = |(kind, key): &Span| {
        ends.iter().filter(|end| end["span"]["kind"] == *kind && end["span"]["object"] == *key).count()
    };
    Ok(spans.iter().map(over).collect())
}

async fn until_more_passes(scene: &Scene, spans: &[Span], before: &[usize], count: usize) -> Result<()> {
    let enough = |now: &Vec<usize>| now.iter().zip(before).all(|(now, before)| *now >= before + count);
    let what = format!("{spans:?} have had {count} more passes");
    eventually(&what, async || count_passes(scene, spans), enough).await.map(drop)
}

/// Gives later starts and runs a token of their own, so that the audit log tells their requests apart.
pub async fn new_token(scene: &Scene) -> Result<Identity> {
    let identity = scene.installation.identity().await?;
    scene.controller.set_env("KUBECONFIG", &identity.kubeconfig().to_string_lossy());
    scene.keep_secret("a later token", identity.token());
    Ok(identity)
}

/// Fails unless the token was used, and only to read.
pub fn ensure_only_read(identity: &Identity) -> Result<()> {
    // An access review is a POST, but stores nothing.
    let is_write = |call: &ApiCall| call.is_write() && !call.resource.ends_with("accessreviews");
    let (writes, reads): (Vec<_>, Vec<_>) = identity.calls()?.into_iter().partition(is_write);
    ensure!(!reads.is_empty(), "the token was never used");
    ensure!(writes.is_empty(), "there were writes: {writes:#?}");
    Ok(())
}

/// Waits until the latest start of a replica has logged this message.
pub async fn until_logged(replica: &Controller, message: &str) -> Result<()> {
    let (process, field) = (replica.process()?, format!(r#""message":"{message}""#));
    let has_logged = async || Ok(process.log()?.contains(&field));
    eventually(&format!("it logs {message:?}"), has_logged, |has| *has).await.map(drop)
}

/// Stops the controller gracefully, after its running passes have ended.
pub async fn stop(scene: &Scene) -> Result<()> {
    scene.controller.terminate()?;
    let code = scene.controller.exit_code().await?;
    ensure!(code == 0, "the controller exited with {code}");
    Ok(())
}
