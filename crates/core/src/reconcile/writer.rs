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
use crate::{Attempt, Error, Failure, Interruption, Key, Result};

/// What must still be true of the stored object for a write to succeed.
#[derive(Clone, Copy)]
pub(super) enum Precondition {
    /// Nobody has changed it.
    Unchanged,
    /// It has not been replaced by another object with the same name.
    SameObject,
}

/// How often a write is retried after a conflict.
const MAX_CONFLICTS: u32 = 8;

/// A merge patch for one object, and what it is for.
pub(super) struct Write<'a> {
    /// Completes "failed to …".
    pub what: &'a str,
    pub patch: Value,
}

impl<'a> Write<'a> {
    /// The write that turns `old` into `new`, if they differ.
    pub fn between<T: PartialEq + Serialize>(
        what: &'a str,
        old: &T,
        new: &T,
    ) -> Result<Option<Self>, Failure> {
        if old == new {
            return Ok(None);
        }
        let (old, new) = (serde_json::to_value(old).attempt(what)?, serde_json::to_value(new).attempt(what)?);
        Ok(merge_patch::between(&old, &new).map(|patch| Self { what, patch }))
    }

    /// The write that turns the status `old` into `new`, if they differ.
    pub fn of_status<S: Clone + PartialEq + Serialize>(old: &S, new: &S) -> Result<Option<Self>, Failure> {
        Self::of_field("status", "update the status", old, |status| status.clone_from(new))
    }

    /// The write that makes `edit` to one top-level field, if that changes it.
    pub fn of_field<T: Clone + PartialEq + Serialize>(
        field: &str,
        what: &'a str,
        old: &T,
        edit: impl FnOnce(&mut T),
    ) -> Result<Option<Self>, Failure> {
        let mut new = old.clone();
        edit(&mut new);
        Ok(Self::between(what, old, &new)?.map(|write| Self { patch: json!({field: write.patch}), ..write }))
    }

    /// The weakest precondition that is safe. A merge patch replaces whole lists, so it could undo another
    /// writer's addition. The API server ignores a UID in a status patch, so that patch could reach a new
    /// object with the same name.
    pub fn precondition(&self) -> Precondition {
        if self.is_for_status() || has_list(&self.patch) {
            Precondition::Unchanged
        } else {
            Precondition::SameObject
        }
    }

    fn is_for_status(&self) -> bool {
        self.patch.get("status").is_some()
    }

    pub async fn send<Reply: DeserializeOwned>(
        &self,
        context: &Context,
        kind: &ApiResource,
        target: &ObjectMeta,
        precondition: Precondition,
    ) -> Result<Reply> {
        let Mode::Live(leadership) = &context.mode else { return Err(Interruption::PLANNED.into()) };
        leadership.check()?;
        let mut patch = self.patch.clone();
        match precondition {
            Precondition::Unchanged => patch["metadata"]["resourceVersion"] = json!(target.resource_version),
            Precondition::SameObject => patch["metadata"]["uid"] = json!(target.uid),
        }
        let key = Key::of(target);
        let objects = collection(kind, &key.namespace);
        let params = PatchParams { field_manager: Some(context.name.into()), ..PatchParams::default() };
        let request = if self.is_for_status() {
            objects.patch_subresource("status", &key.name, &params, &Patch::Merge(patch))
        } else {
            objects.patch(&key.name, &params, &Patch::Merge(patch))
        };
        let reply = context.client.request(request.attempt(self.what)?).await;
        if matches!(&reply, Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found()) {
            return Err(Error::Stale);
        }
        let stored = reply.attempt(self.what)?;
        debug!(write = self.what, "stored");
        Ok(stored)
    }
}

/// Builds the requests for objects of a kind in one namespace, which is empty for a cluster-scoped kind.
pub(super) fn collection(kind: &ApiResource, namespace: &str) -> Request {
    Request::new(DynamicObject::url_path(kind, Some(namespace).filter(|namespace| !namespace.is_empty())))
}

fn has_list(patch: &Value) -> bool {
    patch.is_array() || patch.as_object().is_some_and(|fields| fields.values().any(has_list))
}

impl<K: Reconciled> Pass<K> {
    /// Writes an edit of the object's metadata or spec now. If the object has changed since it was read, the
    /// pass ends as stale. An edit that changes nothing sends nothing. `what` completes "failed to …".
    pub async fn save(&mut self, what: &str, edit: impl FnOnce(&mut K)) -> Result<()> {
        let Some(write) = self.draft(what, edit)? else { return Ok(()) };
        if self.superseded.is_some() {
            return Err(Error::Stale);
        }
        self.store(&write).await
    }

    /// Like [`save`](Self::save), for a fact that must not be lost, such as the ID of a new resource. After a
    /// conflict, `edit` is applied again to the current version.
    pub async fn save_with_retry(&mut self, what: &str, mut edit: impl FnMut(&mut K)) -> Result<()> {
        for _ in 0..MAX_CONFLICTS {
            let Some(write) = self.draft(what, &mut edit)? else { return Ok(()) };
            match self.store(&write).await {
                Err(Error::Stale) => self.reload_object().await?,
                stored => return stored,
            }
        }
        Err(Error::Stale)
    }

    /// Marks the status of this pass as a fact that must not be lost. After a conflict, the pass's changes to
    /// the status are merged with those of the other writer.
    pub fn retry_status_on_conflict(&mut self) {
        self.retries_status = true;
    }

    /// Leaves the status unwritten if the pass ends by polling. Use it for progress that is likely to be
    /// outdated before the poll, and that the next pass can find out again.
    pub fn defer_status(&mut self) {
        self.defers_status = true;
    }

    /// Whether this pass has written to the object. Such a write is conditional, so it has proved what
    /// [`ensure_current`](Self::ensure_current) would have proved at that moment.
    pub fn has_written(&self) -> bool {
        self.has_written && self.superseded.is_none()
    }

    /// Continues with the current version of the object. Fails as stale if the object is gone, or has been
    /// replaced by another with the same name.
    async fn reload_object(&mut self) -> Result<()> {
        let current = self.fetch::<K>(self.key()).await?;
        let current = current.filter(|current| current.meta().uid == self.object.meta().uid);
        let outdated = std::mem::replace(&mut self.object, current.ok_or(Error::Stale)?);
        self.superseded.get_or_insert(outdated);
        Ok(())
    }

    /// Writes the status now, because it must be stored before the next change. After a conflict the pass
    /// ends as stale. With [`retry_status_on_conflict`](Self::retry_status_on_conflict), the status has been
    /// stored even then.
    pub async fn save_status(&mut self) -> Result<()> {
        self.write_status().await?;
        if self.superseded.is_some() { Err(Error::Stale) } else { Ok(()) }
    }

    /// Writes the pass's changes to the status. Returns whether there were any.
    pub(super) async fn write_status(&mut self) -> Result<bool> {
        const WHAT: &str = "update the status";
        let status_of = |object: &K| object.status().cloned().unwrap_or_default();
        let seen = self.superseded.as_ref().unwrap_or(&self.object);
        let base = status_of(seen);
        self.status.stamp(&base, seen.meta().generation);
        let Some(write) = Write::of_status(&base, &self.status)? else { return Ok(false) };
        if matches!(self.context.mode, Mode::Plan) {
            self.log.bookkeeping.push(WHAT.into());
            return Ok(true);
        }
        if self.superseded.is_none() {
            match self.store(&write).await {
                Err(Error::Stale) if self.retries_status => self.reload_object().await?,
                stored => return stored.map(|()| true),
            }
        }
        if !self.retries_status {
            return Err(Error::Stale);
        }
        for _ in 0..MAX_CONFLICTS {
            let theirs = json!(status_of(&self.object));
            let merged = merge_patch::rebase(&json!(base), &json!(self.status), &theirs);
            let Some(patch) = merge_patch::between(&theirs, &merged) else { return Ok(true) };
            match self.store(&Write { what: WHAT, patch: json!({"status": patch}) }).await {
                Err(Error::Stale) => self.reload_object().await?,
                stored => return stored.map(|()| true),
            }
        }
        Err(Error::Stale)
    }

    /// The write that applies `edit`. Under `plan`, the edit is applied only to the pass's copy of the
    /// object.
    fn draft<'a>(&mut self, what: &'a str, edit: impl FnOnce(&mut K)) -> Result<Option<Write<'a>>> {
        let mut edited = K::clone(&self.object);
        edit(&mut edited);
        let write = Write::between(what, &*self.object, &edited)?;
        if !matches!(self.context.mode, Mode::Plan) {
            return Ok(write);
        }
        if let Some(write) = write {
            self.log.bookkeeping.push(what.into());
            self.log.own_patches.push(write.patch);
            self.object = Arc::new(edited);
        }
        Ok(None)
    }

    async fn store(&mut self, write: &Write<'_>) -> Result<()> {
        let kind = ApiResource::erase::<K>(&());
        let reply = write.send(&self.context, &kind, self.object.meta(), Precondition::Unchanged).await;
        let stored: Decoded<K> = reply.inspect_err(|_| self.log.refused_write = Some(write.what.into()))?;
        self.cache.refresh(stored.clone());
        self.object = stored.into_valid()?;
        self.has_written = true;
        Ok(())
    }
}
