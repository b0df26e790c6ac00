//! Describes a mutating call.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::{self, Display};

use serde::Serialize;
use serde_json::{Value, json};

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
    /// A name that each pass generates randomly, and the pattern that `plan` shows in its place.
    #[serde(skip)]
    generated_name: Option<(String, String)>,
    reason: String,
    #[serde(rename = "destructive")]
    pub(crate) is_destructive: bool,
    name: Option<String>,
    id: Option<String>,
    pub(crate) fields: Vec<FieldChange>,
}

/// One field that a change sets. An absent value is null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct FieldChange {
    /// Such as `spec.replicas` or `metadata.labels["example.com/tier"]`.
    pub path: String,
    pub old: Value,
    pub new: Value,
}

/// The fields in which two objects differ. A list counts as one field.
pub(crate) fn differences(old: &Value, new: &Value) -> Vec<FieldChange> {
    fn below(path: &str, old: &Value, new: &Value, found: &mut Vec<FieldChange>) {
        if ![old, new].iter().all(|value| value.is_object() || value.is_null()) {
            found.extend((old != new).then(|| FieldChange {
                path: path.into(),
                old: old.clone(),
                new: new.clone(),
            }));
            return;
        }
        let names: BTreeSet<_> =
            [old, new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
        for name in names {
            let path = match name.chars().all(|letter| letter.is_ascii_alphanumeric()) {
                true if path.is_empty() => name.clone(),
                true => format!("{path}.{name}"),
                false => format!("{path}[{name:?}]"),
            };
            below(&path, &old[name], &new[name], found);
        }
    }
    let mut found = Vec::new();
    below("", old, new, &mut found);
    found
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

    /// Marks an update that stops or removes a machine, or takes an address or an egress tag away.
    pub fn destructive(self) -> Self {
        Self { is_destructive: true, ..self }
    }

    /// Sets the name of the resource, for `plan -o json`.
    pub fn named(self, name: impl Display) -> Self {
        Self { name: Some(name.to_string()), ..self }
    }

    /// Sets the ID of the resource, for `plan -o json`.
    pub fn with_id(self, id: impl Display) -> Self {
        Self { id: Some(id.to_string()), ..self }
    }

    /// Adds a field that the change sets, for `plan -o json`. Its values must hold no secret.
    pub fn with_field(mut self, path: &str, old: impl Serialize, new: impl Serialize) -> Self {
        self.fields.push(FieldChange { path: path.into(), old: json!(old), new: json!(new) });
        self
    }

    /// Like [`with_field`](Self::with_field), for each field in which two objects differ.
    pub fn with_differences(mut self, old: &Value, new: &Value) -> Self {
        self.fields.extend(differences(old, new));
        self
    }

    fn new(action: Action, resource: Cow<'static, str>, detail: String, reason: &str) -> Self {
        let is_destructive = action == Action::Destroy;
        let (reason, fields) = (reason.into(), Vec::new());
        Self {
            action,
            resource,
            detail,
            generated_name: None,
            reason,
            is_destructive,
            name: None,
            id: None,
            fields,
        }
    }

    /// Says that the detail contains a `name` that each pass generates randomly. `plan` shows `pattern` in
    /// its place, so that it does not promise a name which the real pass will not use.
    pub fn with_generated_name(self, name: &str, pattern: &str) -> Self {
        Self { generated_name: Some((name.into(), pattern.into())), ..self.named(name) }
    }

    pub(crate) fn as_planned(&self) -> Self {
        let Some((name, pattern)) = &self.generated_name else { return self.clone() };
        Self {
            detail: self.detail.replacen(name, pattern, 1),
            generated_name: None,
            ..self.clone().named(pattern)
        }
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
