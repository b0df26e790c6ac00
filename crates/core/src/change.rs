//! Describes a mutating call.

use std::borrow::Cow;
use std::fmt::{self, Display};

use serde::Serialize;

/// What a change does to its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Creates the resource.
    Create,
    /// Updates the resource.
    Update,
    /// Destroys the resource.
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

/// The description of one mutating call, for logs, events and `plan`. It is shown as one sentence: the
/// action, the resource, the detail, then the reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    pub(crate) action: Action,
    /// The type of resource, such as "device". It is a metric label.
    pub(crate) resource: Cow<'static, str>,
    detail: String,
    #[serde(skip)]
    planned_detail: Option<String>,
    reason: String,
    #[serde(rename = "destructive")]
    pub(crate) is_destructive: bool,
}

impl Change {
    /// A create, shown as "create `resource` `detail`: `reason`".
    pub fn create(resource: impl Into<Cow<'static, str>>, detail: impl Into<String>, reason: &str) -> Self {
        Self::new(Action::Create, resource.into(), detail.into(), reason)
    }

    /// An update, shown as "update `resource` `detail`: `reason`".
    pub fn update(resource: impl Into<Cow<'static, str>>, detail: impl Into<String>, reason: &str) -> Self {
        Self::new(Action::Update, resource.into(), detail.into(), reason)
    }

    /// A destroy, shown as "destroy `resource` `detail`: `reason`".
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

    /// Says that the detail contains a `name` that each pass generates randomly. `plan` shows `pattern` in
    /// its place, so that it does not promise a name which the real pass will not use.
    pub fn with_generated_name(self, name: &str, pattern: &str) -> Self {
        Self { planned_detail: Some(self.detail.replacen(name, pattern, 1)), ..self }
    }

    pub(crate) fn as_planned(&self) -> Self {
        let detail = self.planned_detail.as_ref().unwrap_or(&self.detail).clone();
        Self { detail, ..self.clone() }
    }

    /// The sentence without its reason, to complete "failed to …".
    pub(crate) fn attempt(&self) -> String {
        format!("{} {} {}", self.action.verb(), self.resource, self.detail)
    }

    /// The sentence without its verb.
    pub(crate) fn predicate(&self) -> String {
        let Self { resource, detail, reason, .. } = self;
        if detail.contains(": ") {
            format!("{resource} {detail} ({reason})")
        } else {
            format!("{resource} {detail}: {reason}")
        }
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action.verb(), self.predicate())
    }
}
