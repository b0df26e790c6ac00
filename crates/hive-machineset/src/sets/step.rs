//! One write to a remote cluster. A step is complete, so the code that sends it makes no decisions.

use keelson_cloud::excerpt;
use keelson_core::{Change, merge_patch};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

const MAX_VALUE_LENGTH: usize = 200;
const MAX_DETAIL_LENGTH: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Set,
    Autoscaler,
    ClusterAutoscaler,
}

impl Target {
    pub fn kind(self) -> &'static str {
        match self {
            Self::Set => "MachineSet",
            Self::Autoscaler => "MachineAutoscaler",
            Self::ClusterAutoscaler => "ClusterAutoscaler",
        }
    }
}

/// Patches and deletes have the `resourceVersion` that was read as a precondition. A set that has just lost
/// its pool label is therefore not written.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Create(Value),
    Patch(Value),
    /// A metadata patch that only records who owns the set.
    Bookkeeping(Value),
    /// The object's metadata as it was read. Its UID and version are the preconditions.
    Delete(Box<ObjectMeta>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub target: Target,
    pub name: String,
    pub write: Write,
    /// The replicas before and after a patch that lowers them.
    pub scale_down: Option<(i64, i64)>,
    detail: String,
    /// The object before and after a create or a patch, for the fields that `plan -o json` lists.
    versions: [Value; 2],
}

impl Step {
    pub(super) fn create(target: Target, name: String, object: Value, detail: String) -> Self {
        let versions = [Value::Null, json!({"spec": object["spec"]})];
        Self { target, name, write: Write::Create(object), scale_down: None, detail, versions }
    }

    /// The patch from `found` to `edited`, if they differ.
    pub(super) fn update<T: Resource + Serialize>(target: Target, found: &T, edited: &T) -> Option<Self> {
        let (before, after) = (json!(found), json!(edited));
        let mut patch = merge_patch::between(&before, &after)?;
        let detail = differences("", &before, &without_annotations(&patch)).join(", ");
        let replicas = |set: &Value| set["spec"]["replicas"].as_i64();
        let scale_down = replicas(&before).zip(replicas(&patch)).filter(|(before, after)| after < before);
        patch["metadata"]["resourceVersion"] = json!(found.resource_version());
        let (name, versions) = (found.name_any(), [before, after]);
        Some(Self { target, name, write: Write::Patch(patch), scale_down, detail, versions })
    }

    /// Returns `None` if the object is already being deleted.
    pub(super) fn delete(target: Target, found: &ObjectMeta, why: &str) -> Option<Self> {
        found.deletion_timestamp.is_none().then(|| Self {
            target,
            name: found.name.clone().unwrap_or_default(),
            write: Write::Delete(Box::new(found.clone())),
            scale_down: None,
            detail: why.into(),
            versions: [Value::Null, Value::Null],
        })
    }

    /// Marks an update that only records who owns a set. `plan` does not count it as a change.
    pub(super) fn into_bookkeeping(self) -> Self {
        let Write::Patch(patch) = &self.write else { return self };
        Self { write: Write::Bookkeeping(patch["metadata"].clone()), ..self }
    }

    pub fn is_bookkeeping(&self) -> bool {
        matches!(self.write, Write::Bookkeeping(_))
    }

    pub fn change(&self) -> Change {
        let (kind, detail) = (self.target.kind(), excerpt(&self.detail, MAX_DETAIL_LENGTH));
        let described = format!("{}: {detail}", self.name);
        let change = match self.write {
            Write::Create(_) => Change::create(kind, described, "the pool needs it"),
            Write::Patch(_) => {
                let change = Change::update(kind, described, "it differs from the pool");
                if self.removes_machines() { change.destructive() } else { change }
            }
            Write::Bookkeeping(_) => Change::update(kind, described, "it is the pool's"),
            Write::Delete(_) => Change::destroy(kind, &self.name, &detail),
        };
        let [before, after] = &self.versions;
        change.named(&self.name).with_differences(before, after)
    }

    /// A lower maximum counts too, because the set may have grown to the old one by the time of the write.
    fn removes_machines(&self) -> bool {
        let [before, after] = self.versions.each_ref().map(|object| object["spec"]["maxReplicas"].as_i64());
        self.scale_down.is_some() || after < before
    }
}

/// Leaves our annotations out of the description of a spec change, where they would be noise.
fn without_annotations(patch: &Value) -> Value {
    let has_only_annotations = patch["metadata"].get("labels").is_none();
    match patch.get("spec") {
        Some(spec) if has_only_annotations => json!({"spec": spec}),
        _ => patch.clone(),
    }
}

/// Each field that a merge patch sets, with its old and new value.
fn differences(path: &str, before: &Value, patch: &Value) -> Vec<String> {
    let show = |value: &Value| {
        if value.is_null() { "none".into() } else { excerpt(&value.to_string(), MAX_VALUE_LENGTH) }
    };
    match patch {
        Value::Object(fields) if !fields.is_empty() => {
            let below = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
            fields.iter().flat_map(|(name, patch)| differences(&below(name), &before[name], patch)).collect()
        }
        after => vec![format!("{path} {} -> {}", show(before), show(after))],
    }
}
