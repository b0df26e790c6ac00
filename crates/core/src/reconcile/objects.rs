//! Writes to other objects of the same cluster.

use std::sync::Arc;

use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::core::Request;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::writer::{Precondition, Write};
use super::{Change, Mode, Pass, Reconciled};
use crate::cache::Decoded;
use crate::{Error, Failure, Key, Kind, Result, Source, Step, describe};

impl<K: Reconciled> Pass<K> {
    /// Creates objects of kind `T` through the gate. Each is its metadata and its spec. Their names are
    /// fixed, so one that exists already ends the pass as stale, and is never made twice.
    pub async fn create<T: Kind>(&mut self, objects: Vec<(ObjectMeta, Value)>) -> Result<()> {
        let (client, manager) = (self.context.client.clone(), self.context.name);
        let mut changes = Vec::new();
        for (metadata, spec) in objects {
            let (key, client) = (Key::of(&metadata), &client);
            let body = json!({"apiVersion": T::api_version(&()), "kind": T::kind(&()), "metadata": metadata, "spec": spec});
            changes.push((Change::create(T::kind(&()), key.to_string()), move |_permit| async move {
                let step = format!("create {} {key}", T::kind(&()));
                let params = PostParams { field_manager: Some(manager.into()), dry_run: false };
                let collection =
                    Request::new(T::url_path(&(), Some(&*key.namespace).filter(|name| !name.is_empty())));
                let request = collection.create(&params, body.to_string().into()).step(&step)?;
                client.request::<IgnoredAny>(request).await.map(drop).map_err(|error| refused(step, &error))
            }));
        }
        self.change_each(changes).await?.into_iter().collect()
    }

    /// Stores an edit of another object through the gate, unless it changes nothing. `detail` says
    /// what it is for.
    pub async fn update<T: Kind + Serialize>(
        &mut self,
        source: &impl Source<T>,
        object: &T,
        detail: &str,
        edit: impl FnOnce(&mut T),
    ) -> Result<()> {
        let (key, mut edited) = (Key::of(object.meta()), object.clone());
        edit(&mut edited);
        let what = format!("update {} {key}", T::kind(&()));
        let Some(write) = Write::between(&what, object, &edited)? else { return Ok(()) };
        let context = Arc::clone(&self.context);
        let send = |_permit| write.send::<T>(&context, object.meta(), Precondition::Unchanged);
        let stored = self.change(Change::update(T::kind(&()), format!("{key}: {detail}")), send).await??;
        source.written(stored.into_valid()?);
        Ok(())
    }

    /// Deletes another object through the gate, provided it is still the one that `meta` belongs to.
    /// One that is going or gone is left at that.
    pub async fn delete<T: Kind>(&mut self, source: &impl Source<T>, meta: &ObjectMeta) -> Result<()> {
        if meta.deletion_timestamp.is_some() {
            return Ok(());
        }
        let key = Key::of(meta);
        let api = Decoded::<T>::api(&self.context.client, &key.namespace);
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: meta.uid.clone(), resource_version: None });
        let delete = |_permit| async {
            match api.delete(&key.name, &params).await {
                Ok(reply) => Ok(reply.left()),
                Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
                Err(error) => Err(refused(format!("delete {} {key}", T::kind(&())), &error)),
            }
        };
        if let Some(going) = self.change(Change::destroy(T::kind(&()), key.to_string()), delete).await?? {
            source.written(going.into_valid()?);
        }
        Ok(())
    }

    /// Stores an edit of another object's labels, annotations, owners or finalizers, unless it changes
    /// nothing. That is bookkeeping, so a plan goes on past it. `what` completes "failed to …".
    pub async fn edit_metadata<T: Kind>(
        &mut self,
        source: &impl Source<T>,
        meta: &ObjectMeta,
        what: &str,
        edit: impl FnOnce(&mut ObjectMeta),
    ) -> Result<()> {
        let mut edited = meta.clone();
        edit(&mut edited);
        let Some(write) = Write::between(what, meta, &edited)? else { return Ok(()) };
        if matches!(self.context.mode, Mode::Plan) {
            self.journal.bookkeeping.push(what.into());
            return Ok(());
        }
        let precondition =
            if write.replaces_a_list() { Precondition::Unchanged } else { Precondition::SameObject };
        let write = Write { patch: json!({"metadata": write.patch}), what };
        source.written(write.send::<T>(&self.context, meta, precondition).await?.into_valid()?);
        Ok(())
    }
}

/// A conflict means that what the pass had read is out of date.
fn refused(step: String, error: &kube::Error) -> Error {
    match error {
        kube::Error::Api(status) if status.code == 409 => Error::Stale,
        _ => Failure::new(step, describe(error)).into(),
    }
}
