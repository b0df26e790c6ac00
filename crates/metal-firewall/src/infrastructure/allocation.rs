//! Allocates at most once: search, record the intent, send one request.
//!
//! An object allocates networks and firewalls, and has two firewalls during a rollover. So the intent
//! names its target, and only the sight of that settles it early.

use keelson_core::{Change, Failure, Permit, Result, has_intent};
use kube::ResourceExt;

use super::failure::MetalStep;
use crate::gardener::Pass;
use crate::metal;

const TARGET: &str = "keelson/create-target";
/// The target that is the node network. A firewall's is its name.
pub const NETWORK: &str = "network";

/// Call it only after a search that did not find `target`. The intent stays unless the request was refused.
pub async fn allocate<T>(
    pass: &mut Pass,
    target: &str,
    change: Change,
    step: &str,
    call: impl AsyncFnOnce(Permit<'_>) -> Result<T, metal::Error>,
) -> Result<T> {
    pass.declare_intent(|object| drop(object.annotations_mut().insert(TARGET.into(), target.into()))).await?;
    match pass.change(change, call).await? {
        Err(error) if !error.is_refusal() => {
            let cause = format!("{error}; it may exist, and is searched for before another attempt");
            Err(Failure::new(step, cause).into())
        }
        Err(refusal) => {
            settle(pass).await?;
            Ok(Err(refusal).step(step)?)
        }
        Ok(allocated) => Ok(allocated),
    }
}

/// What the last request was for, while its outcome is open.
pub fn awaited(pass: &Pass) -> Option<&str> {
    let object = &**pass.object();
    object.annotations().get(TARGET).map(String::as_str).filter(|_| has_intent(object))
}

/// Settles the intent if it was for one of these.
pub async fn seen(pass: &mut Pass, targets: &[&str]) -> Result<()> {
    if awaited(pass).is_some_and(|target| targets.contains(&target)) {
        settle(pass).await?;
        // That write goes through on an edited object too, and this ends a pass that read the old spec.
        pass.store_status().await?;
    }
    Ok(())
}

/// Waits until no request can bear fruit any more, and forgets it.
pub async fn conclude(pass: &mut Pass) -> Result<()> {
    pass.ensure_settled()?;
    settle(pass).await
}

async fn settle(pass: &mut Pass) -> Result<()> {
    pass.settle_intent("withdraw the intent to create", |object| {
        if let Some(annotations) = &mut object.metadata.annotations {
            annotations.remove(TARGET);
        }
    })
    .await
}
