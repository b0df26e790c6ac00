//! Writes to the reconciled object itself. Under `plan` they are listed as bookkeeping instead.

use std::sync::Arc;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams};
use kube::core::Request;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::debug;

use super::{Context, Mode, Pass, Reconciled, Report, merge_patch};
use crate::cache::Decoded;
use crate::{Error, Failure, Key, Result, Step};

/// What must still hold of the stored object for a write to go through.
#[derive(Clone, Copy)]
pub(super) enum Precondition {
    /// Nobody has changed it.
    Unchanged,
    /// It has not been replaced by another of the same name.
    SameObject,
}

/// What becomes of the status of a pass if someone else has changed the object meanwhile.
#[derive(Clone, Copy)]
pub(super) enum OnConflict {
    /// It is dropped, and the pass repeated.
    Repeat,
    StoreWithoutLists,
    StoreWhole,
}

/// A merge patch for one object, and what it is for.
pub(super) struct Write<'a> {
    /// Completes "failed to …".
    pub what: &'a str,
    pub patch: Value,
}

impl<'a> Write<'a> {
    /// The write that turns `old` into `new`, if they differ.
    pub fn between<T: Serialize>(what: &'a str, old: &T, new: &T) -> Result<Option<Self>, Failure> {
        let (old, new) = (serde_json::to_value(old).step(what)?, serde_json::to_value(new).step(what)?);
        Ok(merge_patch::between(&old, &new).map(|patch| Self { what, patch }))
    }

    /// The write that turns the status `old` into `new`, if they differ.
    pub fn of_status<S: Clone + Serialize>(old: &S, new: &S) -> Result<Option<Self>, Failure> {
        Self::of_field("status", "update the status", old, |status| status.clone_from(new))
    }

    /// The write that makes `edit` to one top-level field, if that changes it.
    pub fn of_field<T: Clone + Serialize>(
        field: &str,
        what: &'a str,
        old: &T,
        edit: impl FnOnce(&mut T),
    ) -> Result<Option<Self>, Failure> {
        let mut new = old.clone();
        edit(&mut new);
        Ok(Self::between(what, old, &new)?.map(|write| Self { patch: json!({field: write.patch}), ..write }))
    }

    /// Whether it replaces a list, and would so undo what others have added since it was read.
    pub fn replaces_a_list(&self) -> bool {
        without_lists(&self.patch) != self.patch
    }

    pub async fn send<Reply: DeserializeOwned>(
        &self,
        context: &Context,
        kind: &ApiResource,
        target: &ObjectMeta,
        precondition: Precondition,
    ) -> Result<Reply> {
        let Mode::Live(leadership) = &context.mode else { return Err(Error::Planned) };
        leadership.check()?;
        let mut patch = self.patch.clone();
        match precondition {
            Precondition::Unchanged => patch["metadata"]["resourceVersion"] = json!(target.resource_version),
            Precondition::SameObject => patch["metadata"]["uid"] = json!(target.uid),
        }
        let key = Key::of(target);
        let objects = collection(kind, &key.namespace);
        let params = PatchParams { field_manager: Some(context.name.into()), ..PatchParams::default() };
        let request = if patch.get("status").is_some() {
            objects.patch_subresource("status", &key.name, &params, &Patch::Merge(patch))
        } else {
            objects.patch(&key.name, &params, &Patch::Merge(patch))
        };
        let reply = context.client.request(request.step(self.what)?).await;
        if matches!(&reply, Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found()) {
            return Err(Error::Stale);
        }
        let stored = reply.step(self.what)?;
        debug!(write = self.what, "stored");
        Ok(stored)
    }
}

/// Builds the requests for objects of a kind in one namespace, which is empty for a cluster-wide kind.
pub(super) fn collection(kind: &ApiResource, namespace: &str) -> Request {
    Request::new(DynamicObject::url_path(kind, Some(namespace).filter(|namespace| !namespace.is_empty())))
}

fn without_lists(patch: &Value) -> Value {
    let Value::Object(fields) = patch else { return patch.clone() };
    let kept = fields.iter().filter(|(_, value)| !value.is_array());
    kept.map(|(name, value)| (name.clone(), without_lists(value))).collect()
}

impl<K: Reconciled> Pass<K> {
    /// Stores an edit of the object's metadata or spec now, or ends the pass if the object is stale.
    /// An edit that changes nothing writes nothing. `what` completes "failed to …".
    pub async fn save(&mut self, what: &str, edit: impl FnOnce(&mut K)) -> Result<()> {
        let Some(write) = self.draft(what, edit)? else { return Ok(()) };
        self.store(&write, Precondition::Unchanged).await
    }

    /// Like [`save`](Self::save), for a fact that must not be lost, such as the ID of what was just
    /// created: it is stored even if the object has changed meanwhile, though then without its lists.
    pub async fn record(&mut self, what: &str, edit: impl FnOnce(&mut K)) -> Result<()> {
        let Some(write) = self.draft(what, edit)? else { return Ok(()) };
        self.store_or(write, OnConflict::StoreWithoutLists).await
    }

    /// Has the status of this pass stored as [`record`](Self::record) would, because it holds such a fact.
    pub fn record_status(&mut self) {
        self.status_on_conflict = OnConflict::StoreWithoutLists;
    }

    /// Like [`record_status`](Self::record_status), lists included. Nobody else may write those lists.
    pub fn record_whole_status(&mut self) {
        self.status_on_conflict = OnConflict::StoreWhole;
    }

    async fn store_or(&mut self, write: Write<'_>, on_conflict: OnConflict) -> Result<()> {
        let patch = match (self.store(&write, Precondition::Unchanged).await, on_conflict) {
            (Err(Error::Stale), OnConflict::StoreWithoutLists) => without_lists(&write.patch),
            (Err(Error::Stale), OnConflict::StoreWhole) => write.patch,
            (stored, _) => return stored,
        };
        self.overtaken = true;
        self.store(&Write { patch, what: write.what }, Precondition::SameObject).await
    }

    /// Stores the draft status now, because it must precede the next step. Ends the pass if the object is
    /// stale; a status that is a [record](Self::record_status) has been stored even then.
    pub async fn store_status(&mut self) -> Result<()> {
        self.save_status().await?;
        if self.overtaken { Err(Error::Stale) } else { Ok(()) }
    }

    /// Stores the draft status, if it differs from the stored one. Returns whether it did.
    pub(super) async fn save_status(&mut self) -> Result<bool> {
        let stored = self.object.status().cloned().unwrap_or_default();
        self.status.stamp(&stored, self.object.meta().generation);
        let Some(write) = Write::of_status(&stored, &self.status)? else { return Ok(false) };
        if matches!(self.context.mode, Mode::Plan) {
            self.journal.bookkeeping.push(write.what.into());
        } else {
            self.store_or(write, self.status_on_conflict).await?;
        }
        Ok(true)
    }

    /// The write that `edit` calls for. Under `plan` the edit is made to the copy in hand instead.
    fn draft<'a>(&mut self, what: &'a str, edit: impl FnOnce(&mut K)) -> Result<Option<Write<'a>>> {
        let mut edited = K::clone(&self.object);
        edit(&mut edited);
        let write = Write::between(what, &*self.object, &edited)?;
        if write.is_some() && matches!(self.context.mode, Mode::Plan) {
            self.journal.bookkeeping.push(what.into());
            self.object = Arc::new(edited);
            return Ok(None);
        }
        Ok(write)
    }

    async fn store(&mut self, write: &Write<'_>, precondition: Precondition) -> Result<()> {
        let kind = ApiResource::erase::<K>(&());
        let stored: Decoded<K> = write.send(&self.context, &kind, self.object.meta(), precondition).await?;
        self.cache.refresh(stored.clone());
        self.object = stored.into_valid()?;
        Ok(())
    }
}
