//! Reading and writing objects, as an administrator.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::stream::{BoxStream, StreamExt};
use http::Method;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, Resource};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;

use super::object::{Event, Object};
use super::wait::{consistently, eventually, patience};

const MERGE_PATCH: &str = "application/merge-patch+json";
/// A misspelt field in a fixture is an error, not a silent no-op.
const WRITE_OPTIONS: &str = "fieldManager=keelson-e2e&fieldValidation=Strict";

/// A kind of object, at one version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kind<'a> {
    /// As in a manifest.
    pub api_version: &'a str,
    /// As in a manifest.
    pub kind: &'a str,
}

impl<'a> Kind<'a> {
    /// CustomResourceDefinitions.
    pub const CRD: Self = Self::new("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    /// Deployments.
    pub const DEPLOYMENT: Self = Self::new("apps/v1", "Deployment");
    /// Events.
    pub const EVENT: Self = Self::new("events.k8s.io/v1", "Event");
    /// Leases.
    pub const LEASE: Self = Self::new("coordination.k8s.io/v1", "Lease");
    /// Secrets.
    pub const SECRET: Self = Self::new("v1", "Secret");

    /// Names a kind as a manifest does.
    pub const fn new(api_version: &'a str, kind: &'a str) -> Self {
        Self { api_version, kind }
    }

    /// The kind's group, version and plural.
    pub fn resource(self) -> ApiResource {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("", self.api_version));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, self.kind))
    }

    fn of(manifest: &'a Value) -> Result<Self> {
        let field =
            |name: &str| manifest[name].as_str().with_context(|| format!("the manifest has no {name}"));
        Ok(Self::new(field("apiVersion")?, field("kind")?))
    }
}

/// An admin client for the objects of one namespace, or for cluster-scoped objects. It works only on the
/// async runtime that created it.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    namespace: Option<String>,
}

/// A handle on one object by kind and name. The object need not exist.
#[derive(Clone)]
pub struct Handle {
    api: Api,
    resource: ApiResource,
    name: String,
}

impl Api {
    /// Wraps a client, for cluster-scoped objects.
    pub fn new(client: kube::Client) -> Self {
        Self { client, namespace: None }
    }

    /// The same connection, for the objects of a namespace.
    pub fn within(&self, namespace: &str) -> Self {
        Self { client: self.client.clone(), namespace: Some(namespace.to_owned()) }
    }

    /// The same connection, for cluster-scoped objects and for lists across all namespaces.
    pub fn cluster_scope(&self) -> Self {
        Self::new(self.client.clone())
    }

    /// A handle on the object of this name.
    pub fn object(&self, kind: Kind, name: &str) -> Handle {
        Handle { api: self.clone(), resource: kind.resource(), name: name.to_owned() }
    }

    /// A handle on an object that has been read.
    pub fn handle(&self, object: &Object) -> Handle {
        self.object(Kind::new(object.text("/apiVersion"), object.text("/kind")), object.name())
    }

    /// Creates an object. Unlike with [`Self::apply`], later patches cause no field conflicts.
    pub async fn create(&self, manifest: Value) -> Result<Handle> {
        let kind = Kind::of(&manifest)?;
        let created = self.post(&self.path(&kind.resource()), &manifest).await?;
        Ok(self.object(kind, created.name()))
    }

    /// Creates or updates an object by server-side apply.
    pub async fn apply(&self, manifest: Value) -> Result<Handle> {
        let name = manifest["metadata"]["name"].as_str().context("the manifest has no name")?;
        let handle = self.object(Kind::of(&manifest)?, name);
        let path = format!("{}?{WRITE_OPTIONS}&force=true", handle.path());
        self.send(Method::PATCH, &path, Some(("application/apply-patch+yaml", &manifest))).await?;
        Ok(handle)
    }

    /// Every object of a kind, sorted by name.
    pub async fn list(&self, kind: Kind<'_>) -> Result<Vec<Object>> {
        let list = self.send(Method::GET, &self.path(&kind.resource()), None).await?;
        let with_type = |mut item: Value| {
            // The items of a built-in kind's list do not say what they are.
            (item["apiVersion"], item["kind"]) = (kind.api_version.into(), kind.kind.into());
            Object(item)
        };
        Ok(list.items("/items").cloned().map(with_type).collect())
    }

    /// Every object of a kind, now and each time it changes. A broken watch is resumed.
    pub fn watch(&self, kind: Kind) -> BoxStream<'static, Object> {
        let applied = self.changes(kind).filter_map(|change| async {
            match change {
                watcher::Event::Apply(object) | watcher::Event::InitApply(object) => Some(object),
                _ => None,
            }
        });
        applied.boxed()
    }

    /// Like [`Self::watch`], but also reports deletions and the start and end of each list.
    pub fn changes(&self, kind: Kind) -> BoxStream<'static, watcher::Event<Object>> {
        let (client, resource) = (self.client.clone(), kind.resource());
        let api: kube::Api<DynamicObject> = match &self.namespace {
            Some(namespace) => kube::Api::namespaced_with(client, namespace, &resource),
            None => kube::Api::all_with(client, &resource),
        };
        let changes = watcher(api, watcher::Config::default()).default_backoff().filter_map(|change| async {
            let plain = |object: DynamicObject| serde_json::to_value(object).ok().map(Object);
            Some(match change.ok()? {
                watcher::Event::Apply(object) => watcher::Event::Apply(plain(object)?),
                watcher::Event::Delete(object) => watcher::Event::Delete(plain(object)?),
                watcher::Event::Init => watcher::Event::Init,
                watcher::Event::InitApply(object) => watcher::Event::InitApply(plain(object)?),
                watcher::Event::InitDone => watcher::Event::InitDone,
            })
        });
        changes.boxed()
    }

    pub(super) async fn post(&self, path: &str, body: &Value) -> Result<Object> {
        self.send(Method::POST, &format!("{path}?{WRITE_OPTIONS}"), Some(("application/json", body))).await
    }

    pub(super) async fn is_ready(&self) -> Result<()> {
        let request = http::Request::get("/readyz").body(Vec::new())?;
        tokio::time::timeout(Duration::from_secs(10), self.client.request_text(request)).await??;
        Ok(())
    }

    async fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Object> {
        let what = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let request = http::Request::builder().method(method).uri(path);
        let request = match body {
            Some((format, body)) => request.header("content-type", format).body(serde_json::to_vec(body)?)?,
            None => request.body(Vec::new())?,
        };
        let reply = tokio::time::timeout(patience()?, self.client.request(request)).await;
        reply.with_context(|| what.clone())?.context(what)
    }

    fn path(&self, resource: &ApiResource) -> String {
        DynamicObject::url_path(resource, self.namespace.as_deref())
    }
}

impl Handle {
    /// The object's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Reads the object, which must exist.
    pub async fn get(&self) -> Result<Object> {
        self.api.send(Method::GET, &self.path(), None).await
    }

    /// Reads the object, if it exists.
    pub async fn find(&self) -> Result<Option<Object>> {
        unless_absent(self.get().await)
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, changes: Value) -> Result<Object> {
        let path = format!("{}?{WRITE_OPTIONS}", self.path());
        self.api.send(Method::PATCH, &path, Some((MERGE_PATCH, &changes))).await
    }

    /// Asks whether the API server would accept a JSON merge patch.
    pub async fn patch_as_dry_run(&self, changes: Value) -> Result<Object> {
        let path = format!("{}?{WRITE_OPTIONS}&dryRun=All", self.path());
        self.api.send(Method::PATCH, &path, Some((MERGE_PATCH, &changes))).await
    }

    /// Merges these fields into the status.
    pub async fn patch_status(&self, status: Value) -> Result<Object> {
        let path = format!("{}/status?{WRITE_OPTIONS}", self.path());
        self.api.send(Method::PATCH, &path, Some((MERGE_PATCH, &serde_json::json!({"status": status})))).await
    }

    /// Adds or replaces these conditions. It retries on a conflict, so conditions that others write are kept.
    pub async fn set_conditions(&self, conditions: &[Value]) -> Result<()> {
        let attempt = async || match self.try_conditions(conditions, serde_json::json!({})).await {
            Err(error) if is_conflict(&error) => Ok(false),
            outcome => outcome.map(|()| true),
        };
        eventually(&self.sentence("takes the conditions"), attempt, |is_done| *is_done).await.map(drop)
    }

    /// A single attempt at [`Self::set_conditions`]. It writes the fields of `status` in the same request.
    pub async fn try_conditions(&self, conditions: &[Value], mut status: Value) -> Result<()> {
        let (object, path) = (self.get().await?, format!("{}/status?{WRITE_OPTIONS}", self.path()));
        let is_kept = |old: &&Value| conditions.iter().all(|new| new["type"] != old["type"]);
        status["conditions"] =
            object.items("/status/conditions").filter(is_kept).chain(conditions).cloned().collect();
        let metadata = serde_json::json!({"resourceVersion": object["metadata"]["resourceVersion"]});
        let patch = serde_json::json!({"metadata": metadata, "status": status});
        self.api.send(Method::PATCH, &path, Some((MERGE_PATCH, &patch))).await.map(drop)
    }

    /// Asks for deletion, without waiting for finalizers. An absent object is no error.
    pub async fn delete(&self) -> Result<()> {
        unless_absent(self.api.send(Method::DELETE, &self.path(), None).await).map(drop)
    }

    /// The events about objects of this kind and name, oldest first.
    pub async fn events(&self) -> Result<Vec<Event>> {
        let mut events = self.api.list(Kind::EVENT).await?;
        events.retain(|event| {
            event["regarding"]["kind"] == self.resource.kind && event["regarding"]["name"] == self.name
        });
        events.sort_by(|a, b| a.text("/eventTime").cmp(b.text("/eventTime")));
        Ok(events.iter().map(Event::from).collect())
    }

    /// Waits until the object exists and `holds`. `what` completes a sentence: "has an endpoint".
    pub async fn until(&self, what: &str, holds: impl Fn(&Object) -> bool) -> Result<Object> {
        let what = self.sentence(what);
        let found = eventually(&what, async || self.find().await, |found| found.as_ref().is_some_and(&holds));
        found.await?.context(what)
    }

    /// Waits until the condition of this type is `True`.
    pub async fn until_true(&self, type_: &str) -> Result<Object> {
        self.until(&format!("is {type_}"), |object| object.is(type_)).await
    }

    /// Waits until the condition of this type has this reason.
    pub async fn until_reason(&self, type_: &str, reason: &str) -> Result<Object> {
        let what = format!("has {type_} with the reason {reason}");
        self.until(&what, |object| object.condition(type_).reason == reason).await
    }

    /// Waits for an event about the object that `matches`.
    pub async fn until_event(&self, what: &str, matches: impl Fn(&Event) -> bool) -> Result<Event> {
        let what = self.sentence(&format!("has an event that {what}"));
        let events = eventually(&what, async || self.events().await, |all| all.iter().any(&matches)).await?;
        events.into_iter().find(matches).context(what)
    }

    /// Waits until the object no longer exists.
    pub async fn until_gone(&self) -> Result<()> {
        eventually(&self.sentence("is gone"), async || self.find().await, Option::is_none).await.map(drop)
    }

    /// Checks that the object exists and `holds` throughout `period`.
    pub async fn stays(&self, what: &str, period: Duration, holds: impl Fn(&Object) -> bool) -> Result<()> {
        consistently(&self.sentence(&format!("stays {what}")), period, async || self.get().await, holds).await
    }

    fn path(&self) -> String {
        format!("{}/{}", self.api.path(&self.resource), self.name)
    }

    fn sentence(&self, predicate: &str) -> String {
        format!("{} {} {predicate}", self.resource.kind, self.name)
    }
}

/// Fails unless the request was refused with an error that contains `complaint`.
pub fn ensure_refused<T>(outcome: Result<T>, complaint: &str) -> Result<()> {
    let Err(error) = outcome else {
        bail!("the request was accepted, but should have been refused with {complaint:?}")
    };
    ensure!(format!("{error:#}").contains(complaint), "{error:#} does not say {complaint:?}");
    Ok(())
}

/// Whether the API server said that the object exists already, or has changed.
pub fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}

/// Turns the API server's "not found" into `None`.
pub fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_not_found()) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
