//! The one way to change the world.

use std::borrow::Cow;
use std::fmt::{self, Display};

use serde::Serialize;
use tracing::{info, warn};

use super::events::Note;
use super::{Mode, Pass, Reconciled};
use crate::{Error, Result};

/// Leave to make one changing call. Only the gate hands it out, so a client whose changing methods
/// take one cannot be used by a standby, or under `plan`.
#[derive(Debug)]
pub struct Permit(());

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
        Self { action, resource, detail, reason: reason.into(), is_destructive: action == Action::Destroy }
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

/// Lets a plan go on past a change whose result the next steps do not need.
pub fn past_plan(changed: Result<()>) -> Result<()> {
    if matches!(changed, Err(Error::Planned)) { Ok(()) } else { changed }
}

impl<K: Reconciled> Pass<K> {
    /// Makes one change by running `call`, whose own result is the inner one.
    ///
    /// The outer error ends the pass: this process does not lead, or it is planning, and the change
    /// was recorded instead.
    pub async fn change<T, E, Call>(
        &mut self,
        change: Change,
        call: impl FnOnce(Permit) -> Call,
    ) -> Result<Result<T, E>>
    where
        E: Display,
        Call: Future<Output = Result<T, E>>,
    {
        let Mode::Live(leadership) = &self.context.mode else {
            self.journal.changes.push(change);
            return Err(Error::Planned);
        };
        leadership.check()?;
        let result = call(Permit(())).await;
        self.context.metrics.count_change(&K::kind(&()), change.action, &change.resource, result.is_ok());
        match &result {
            Ok(_) => {
                info!(%change, "changed");
                self.journal.notes.extend(change.event());
            }
            Err(error) => warn!(%change, %error, "a change did not succeed"),
        }
        Ok(result)
    }

    /// Makes a change that only keeps books, such as a label in another cluster. A plan lists it apart,
    /// and goes on.
    pub async fn bookkeeping<Call>(&mut self, change: Change, call: impl FnOnce(Permit) -> Call) -> Result<()>
    where
        Call: Future<Output = Result<()>>,
    {
        if self.is_plan() {
            self.journal.bookkeeping.push(change.to_string());
            return Ok(());
        }
        self.change(change, call).await?
    }

    /// Makes changes one after the other, and stops at the first that fails. A plan lists them all.
    pub async fn change_in_order<Call>(
        &mut self,
        changes: Vec<(Change, impl FnOnce(Permit) -> Call)>,
    ) -> Result<()>
    where
        Call: Future<Output = Result<()>>,
    {
        if self.is_plan() {
            return self.change_each(changes).await.map(drop);
        }
        for (change, call) in changes {
            self.change(change, call).await??;
        }
        Ok(())
    }

    /// Makes changes that do not depend on each other. One that fails does not stop the rest, and a
    /// plan lists them all.
    pub async fn change_each<T, E, Call>(
        &mut self,
        changes: Vec<(Change, impl FnOnce(Permit) -> Call)>,
    ) -> Result<Vec<Result<T, E>>>
    where
        E: Display,
        Call: Future<Output = Result<T, E>>,
    {
        let mut results = Vec::new();
        let mut planned = false;
        for (change, call) in changes {
            match self.change(change, call).await {
                Err(Error::Planned) => planned = true,
                made => results.push(made?),
            }
        }
        if planned { Err(Error::Planned) } else { Ok(results) }
    }
}
