//! The gate: the check that every mutating call goes through, and that issues its permit.

use std::fmt::Display;

use kube::api::{ObjectMeta, Preconditions};
use tracing::{info, warn};

use super::events::PendingEvent;
use super::{Mode, Pass, Reconciled};
use crate::{Action, BookkeepingPermit, Change, Interruption, Permit, Result, remote};

impl<K: Reconciled> Pass<K> {
    /// Makes one change. The gate checks the lease, and runs `call` with a permit. It then logs and counts
    /// the change.
    ///
    /// The inner result is that of `call`. The outer error means that `call` did not run, and should be
    /// passed on with `?`. Either this process has lost the lease, or `plan` has listed the change instead.
    pub async fn change<T, E: Display>(
        &mut self,
        change: Change,
        call: impl AsyncFnOnce(Permit<'_>) -> Result<T, E>,
    ) -> Result<Result<T, E>> {
        let Mode::Live(leadership) = &self.context.mode else {
            self.log.changes.push(change.as_planned());
            return Err(Interruption::PLANNED.into());
        };
        leadership.check()?;
        let result = call(Permit(leadership)).await;
        self.context.metrics.count_change(&K::kind(&()), change.action, &change.resource, result.is_ok());
        match &result {
            Ok(_) => {
                info!(%change, "changed");
                self.log.events.extend(event_for(&change));
            }
            Err(error) => {
                warn!(%change, %error, "a change did not succeed");
                self.log.refused_write = Some(change.attempt());
            }
        }
        Ok(result)
    }

    /// Edits the metadata of an object in another cluster. This is bookkeeping, so `plan` lists it and
    /// continues.
    pub async fn bookkeeping(
        &mut self,
        change: Change,
        call: impl AsyncFnOnce(BookkeepingPermit<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.is_plan() {
            self.log.bookkeeping.push(change.to_string());
            return Ok(());
        }
        self.change(change, async |permit| call(BookkeepingPermit(permit)).await).await?
    }

    /// Deletes an object in another cluster, with the same results as [`change`](Self::change). `checked` is
    /// the metadata from the read that showed the object to be ours. The API server answers 409 if the UID or
    /// the resource version has changed since.
    pub async fn delete_remote<T>(
        &mut self,
        change: Change,
        api: &remote::Api<T>,
        checked: &ObjectMeta,
    ) -> Result<kube::Result<()>> {
        let preconditions =
            Preconditions { uid: checked.uid.clone(), resource_version: checked.resource_version.clone() };
        let name = checked.name.as_deref().unwrap_or_default();
        self.change(change, async |permit| api.delete(permit, name, preconditions).await).await
    }
}

/// The event for a change that has been made. An update gets none.
fn event_for(change: &Change) -> Option<PendingEvent> {
    let reason = match change.action {
        Action::Create => "Created",
        Action::Destroy => "Destroyed",
        Action::Update => return None,
    };
    Some(PendingEvent { warning: false, reason, text: format!("{reason} {}", change.predicate()) })
}
