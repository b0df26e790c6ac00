//! Writes to other objects of the same cluster.
//!
//! The methods that end in `_dynamic` are for kinds that are known only at run time. `why` becomes the reason
//! of the [`Change`].

use std::sync::Arc;

use kube::api::{ApiResource, DeleteParams, ObjectMeta, PostParams, Preconditions};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::writer::{Precondition, Write, collection};
use super::{Mode, Pass, Reconciled};
use crate::cache::Decoded;
use crate::preview::{Effect, Target};
use crate::{Attempt, Change, Error, Failure, Key, Kind, Permit, Result, Source, describe};

fn kind_of<T: Kind>() -> ApiResource {
    ApiResource::erase::<T>(&())
}

impl<K: Reconciled> Pass<K> {
    /// Creates objects through the gate. Each is given as its metadata and its other fields, such as `spec`.
    /// The names are fixed, so nothing is created twice. If an object already exists, the pass ends as stale.
    pub async fn create<T: Kind>(&mut self, objects: Vec<(ObjectMeta, Value)>, why: &str) -> Result<()> {
        let kind = kind_of::<T>();
        self.create_dynamic(
            objects.into_iter().map(|(metadata, fields)| (&kind, metadata, fields)).collect(),
            why,
        )
        .await
    }

    /// Like [`create`](Self::create), without the event. Use it for an object that only stands for a cloud
    /// resource, whose creation has an event of its own.
    pub async fn create_without_event<T: Kind>(
        &mut self,
        objects: Vec<(ObjectMeta, Value)>,
        why: &str,
    ) -> Result<()> {
        let earlier_events = self.log.events.len();
        let created = self.create::<T>(objects, why).await;
        self.log.events.truncate(earlier_events);
        created
    }

    /// Like [`create`](Self::create), for kinds that are known only at run time.
    pub async fn create_dynamic(
        &mut self,
        objects: Vec<(&ApiResource, ObjectMeta, Value)>,
        why: &str,
    ) -> Result<()> {
        let context = Arc::clone(&self.context);
        let mut results = Vec::new();
        for (kind, metadata, mut body) in objects {
            let key = Key::of(&metadata);
            body["apiVersion"] = json!(kind.api_version);
            body["kind"] = json!(kind.kind);
            body["metadata"] = json!(metadata);
            let attempt = format!("create {} {key}", kind.kind);
            let params = PostParams { field_manager: Some(context.name.into()), dry_run: false };
            let request = collection(kind, &key.namespace)
                .create(&params, body.to_string().into())
                .attempt(&attempt)?;
            let send = async |_: Permit<'_>| {
                context.client.request::<IgnoredAny>(request).await.map_err(|error| refused(attempt, &error))
            };
            let change = Change::create(kind.kind.clone(), key.to_string(), why).named(&key.name);
            self.note_effect(kind, key, Effect::Create(body));
            results.push(self.change(change, send).await.flatten());
        }
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    /// Edits another object through the gate. An edit that changes nothing sends nothing.
    pub async fn update<T: Kind + Serialize>(
        &mut self,
        source: &impl Source<T>,
        object: &T,
        why: &str,
        edit: impl FnOnce(&mut T),
    ) -> Result<()> {
        let (kind, key, mut edited) = (kind_of::<T>(), Key::of(object.meta()), object.clone());
        edit(&mut edited);
        let what = format!("update {} {key}", kind.kind);
        let Some(write) = Write::between(&what, object, &edited)? else { return Ok(()) };
        let context = Arc::clone(&self.context);
        let send = async |_: Permit<'_>| {
            write.send::<Decoded<T>>(&context, &kind, object.meta(), Precondition::Unchanged).await
        };
        let mut change = Change::update(T::kind(&()), key.to_string(), why).named(&key.name);
        if kind.kind != "Secret" {
            change = change.with_differences(&json!(object), &json!(edited));
        }
        self.note_effect(&kind, key, Effect::Patch(write.patch.clone()));
        let stored = self.change(change, send).await??;
        source.written(stored.into_valid()?);
        Ok(())
    }

    /// Deletes another object through the gate, if it still has the UID in `meta`. It succeeds if the object
    /// is already being deleted, or is gone.
    pub async fn delete<T: Kind>(
        &mut self,
        source: &impl Source<T>,
        meta: &ObjectMeta,
        why: &str,
    ) -> Result<()> {
        for going in self.delete_each::<Decoded<T>>(&kind_of::<T>(), &[meta], why).await? {
            source.written(going.into_valid()?);
        }
        Ok(())
    }

    /// Like [`delete`](Self::delete), for several objects of a kind that is known only at run time.
    pub async fn delete_dynamic(
        &mut self,
        kind: &ApiResource,
        objects: &[&ObjectMeta],
        why: &str,
    ) -> Result<()> {
        self.delete_each::<IgnoredAny>(kind, objects, why).await.map(drop)
    }

    /// Returns the objects that still exist because they have finalizers.
    async fn delete_each<Reply: DeserializeOwned>(
        &mut self,
        kind: &ApiResource,
        objects: &[&ObjectMeta],
        why: &str,
    ) -> Result<Vec<Reply>> {
        let context = Arc::clone(&self.context);
        let mut results = Vec::new();
        for meta in objects.iter().filter(|meta| meta.deletion_timestamp.is_none()) {
            let key = Key::of(meta);
            let attempt = format!("delete {} {key}", kind.kind);
            let same = Preconditions { uid: meta.uid.clone(), resource_version: None };
            let params = DeleteParams::default().preconditions(same);
            let request = collection(kind, &key.namespace).delete(&key.name, &params).attempt(&attempt)?;
            let send = async |_: Permit<'_>| match context.client.request_status::<Reply>(request).await {
                Ok(reply) => Ok(reply.left()),
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
                Err(error) => Err(refused(attempt, &error)),
            };
            let change = Change::destroy(kind.kind.clone(), key.to_string(), why).named(&key.name);
            self.note_effect(kind, key, Effect::Delete { uid: meta.uid.clone() });
            results.push(self.change(change, send).await.flatten());
        }
        results.into_iter().filter_map(Result::transpose).collect()
    }

    /// Lets `plan` go on to the passes that a change to another object leads to.
    fn note_effect(&mut self, kind: &ApiResource, key: Key, effect: Effect) {
        if self.is_plan() {
            self.log.effects.push((Target::new(kind, key), effect));
        }
    }

    /// Edits another object's labels, annotations, owners or finalizers. An edit that changes nothing sends
    /// nothing. This is bookkeeping, so `plan` lists it and continues. `what` completes "failed to …".
    pub async fn edit_metadata<T: Kind>(
        &mut self,
        source: &impl Source<T>,
        meta: &ObjectMeta,
        what: &str,
        edit: impl FnOnce(&mut ObjectMeta),
    ) -> Result<()> {
        let write = Write::of_field("metadata", what, meta, edit)?;
        if let Some(stored) = self.write_bookkeeping::<Decoded<T>>(&kind_of::<T>(), meta, write).await? {
            source.written(stored.into_valid()?);
        }
        Ok(())
    }

    /// Like [`edit_metadata`](Self::edit_metadata), for a kind that is known only at run time.
    pub async fn edit_metadata_dynamic(
        &mut self,
        kind: &ApiResource,
        meta: &ObjectMeta,
        what: &str,
        edit: impl FnOnce(&mut ObjectMeta),
    ) -> Result<()> {
        self.write_bookkeeping::<IgnoredAny>(kind, meta, Write::of_field("metadata", what, meta, edit)?)
            .await
            .map(drop)
    }

    /// Like [`edit_metadata`](Self::edit_metadata), for the fields of another object's status that we own.
    pub async fn edit_status<T: Kind, Status: Clone + PartialEq + Serialize>(
        &mut self,
        source: &impl Source<T>,
        (meta, status): (&ObjectMeta, &Status),
        what: &str,
        edit: impl FnOnce(&mut Status),
    ) -> Result<()> {
        let write = Write::of_field("status", what, status, edit)?;
        if let Some(stored) = self.write_bookkeeping::<Decoded<T>>(&kind_of::<T>(), meta, write).await? {
            source.written(stored.into_valid()?);
        }
        Ok(())
    }

    async fn write_bookkeeping<Reply: DeserializeOwned>(
        &mut self,
        kind: &ApiResource,
        meta: &ObjectMeta,
        write: Option<Write<'_>>,
    ) -> Result<Option<Reply>> {
        let Some(write) = write else { return Ok(None) };
        if matches!(self.context.mode, Mode::Plan) {
            self.log.bookkeeping.push(write.what.into());
            return Ok(None);
        }
        let reply = write.send(&self.context, kind, meta, write.precondition()).await;
        reply.map(Some).inspect_err(|_| self.log.refused_write = Some(write.what.into()))
    }
}

/// A conflict means that what the pass had read is out of date.
fn refused(attempt: String, error: &kube::Error) -> Error {
    match error {
        kube::Error::Api(status) if status.code == 409 => Error::Stale,
        _ => Failure::new(attempt, describe(error)).into(),
    }
}
