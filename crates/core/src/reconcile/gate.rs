//! The one way to change the world.

use std::borrow::Cow;
use std::fmt::{self, Display};

use kube::api::{ObjectMeta, Preconditions};
use serde::Serialize;
use tracing::{info, warn};

use super::events::Note;
use super::{BookkeepingPermit, Mode, Pass, Permit, Reconciled};
use crate::{Interruption, Result, remote};

/// What a change does to its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Brings it into being.
    Create,
    /// Alters it.
    Update,
    /// Removes it.
    Destroy,
}

impl Action {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Destroy => "destroy",
        }
    }
}

/// A change to the world. It reads as one sentence: the action, the resource, the detail, then the reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub(crate) action: Action,
    /// The type of resource, such as "device". It is a metric label.
    resource: Cow<'static, str>,
    detail: String,
    #[serde(skip)]
    planned_detail: Option<String>,
    reason: String,
    #[serde(rename = "destructive")]
    pub(crate) is_destructive: bool,
}

impl Change {
    /// "create `resource` `detail`: `reason`".
    pub fn create(resource: impl Into<Cow<'static, str>>, detail: impl Into<String>, reason: &str) -> Self {
        Self::new(Action::Create, resource.into(), detail.into(), reason)
    }

    /// "update `resource` `detail`: `reason`".
    pub fn update(resource: impl Into<Cow<'static, str>>, detail: impl Into<String>, reason: &str) -> Self {
        Self::new(Action::Update, resource.into(), detail.into(), reason)
    }

    /// "destroy `resource` `detail`: `reason`".
    pub fn destroy(resource: impl Into<Cow<'static, str>>, detail: impl Into<String>, reason: &str) -> Self {
        Self::new(Action::Destroy, resource.into(), detail.into(), reason)
    }

    /// Marks an update that stops or removes machines.
    pub fn destructive(self) -> Self {
        Self { is_destructive: true, ..self }
    }

    fn new(action: Action, resource: Cow<'static, str>, detail: String, reason: &str) -> Self {
        let is_destructive = action == Action::Destroy;
        Self { action, resource, detail, planned_detail: None, reason: reason.into(), is_destructive }
    }

    /// Says that the detail contains a `name` that each pass generates anew. `plan` shows `pattern` in
    /// its place, so that it does not promise a name which the real pass will not use.
    pub fn with_generated_name(self, name: &str, pattern: &str) -> Self {
        Self { planned_detail: Some(self.detail.replacen(name, pattern, 1)), ..self }
    }

    fn as_planned(&self) -> Self {
        let detail = self.planned_detail.as_ref().unwrap_or(&self.detail).clone();
        Self { detail, ..self.clone() }
    }

    /// The sentence without its reason, to complete "failed to …".
    pub(super) fn attempt(&self) -> String {
        format!("{} {} {}", self.action.verb(), self.resource, self.detail)
    }

    /// The sentence without its verb.
    fn predicate(&self) -> String {
        let Self { resource, detail, reason, .. } = self;
        if detail.contains(": ") {
            format!("{resource} {detail} ({reason})")
        } else {
            format!("{resource} {detail}: {reason}")
        }
    }

    fn event(&self) -> Option<Note> {
        let reason = match self.action {
            Action::Create => "Created",
            Action::Destroy => "Destroyed",
            Action::Update => return None,
        };
        Some(Note { warning: false, reason, text: format!("{reason} {}", self.predicate()) })
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action.verb(), self.predicate())
    }
}

impl<K: Reconciled> Pass<K> {
    /// Makes one change by running `call`, whose own result is the inner one.
    ///
    /// The outer error ends the pass: this process does not lead, or it is planning, and the change
    /// was recorded instead.
    pub async fn change<T, E: Display>(
        &mut self,
        change: Change,
        call: impl AsyncFnOnce(Permit<'_>) -> Result<T, E>,
    ) -> Result<Result<T, E>> {
        let Mode::Live(leadership) = &self.context.mode else {
            self.journal.changes.push(change.as_planned());
            return Err(Interruption::PLANNED.into());
        };
        leadership.check()?;
        let result = call(Permit(leadership)).await;
        self.context.metrics.count_change(&K::kind(&()), change.action, &change.resource, result.is_ok());
        match &result {
            Ok(_) => {
                info!(%change, "changed");
                self.journal.notes.extend(change.event());
            }
            Err(error) => {
                warn!(%change, %error, "a change did not succeed");
                self.journal.refused_write = Some(change.attempt());
            }
        }
        Ok(result)
    }

    /// Edits the metadata of an object in another cluster. A plan lists that apart, and goes on.
    pub async fn bookkeeping(
        &mut self,
        change: Change,
        call: impl AsyncFnOnce(BookkeepingPermit<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.is_plan() {
            self.journal.bookkeeping.push(change.to_string());
            return Ok(());
        }
        self.change(change, async |permit| call(BookkeepingPermit(permit)).await).await?
    }

    /// Deletes an object in another cluster, as [`change`](Self::change) would. `judged` is its metadata
    /// as it was when it was found to be ours, and the API server refuses with a 409 unless the UID and
    /// the version given there still hold.
    pub async fn delete_remote<T>(
        &mut self,
        change: Change,
        api: &remote::Api<T>,
        judged: &ObjectMeta,
    ) -> Result<kube::Result<()>> {
        let proof =
            Preconditions { uid: judged.uid.clone(), resource_version: judged.resource_version.clone() };
        let name = judged.name.as_deref().unwrap_or_default();
        self.change(change, async |permit| api.delete(permit, name, proof).await).await
    }
}
