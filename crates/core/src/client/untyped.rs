//! Reads and edits objects of any kind by their request paths. It serves work outside a pass, such as
//! `doctor` and storage migration.

use kube::Client;
use kube::api::{
    DeleteParams, DynamicObject, GetParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::core::Request;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{Attempt, Failure, Key};

const PAGE_SIZE: u32 = 200;

/// The objects of one resource, at one version.
#[derive(Clone, Debug)]
pub struct Collection {
    api_version: String,
    /// The resource name in the request path, such as `deployments`.
    pub plural: String,
}

/// One write to one object. Only the framework can send it.
#[derive(Clone, Debug)]
pub struct Edit {
    pub(crate) collection: Collection,
    /// The object that is written.
    pub key: Key,
    kind: EditKind,
}

/// What an [`Edit`] does.
#[derive(Clone, Debug)]
pub enum EditKind {
    /// Creates the object, unless one with its name exists.
    Create(Value),
    /// Applies a merge patch.
    Merge(Value),
    /// Applies a merge patch to the status subresource.
    MergeStatus(Value),
    /// Deletes the object.
    Delete {
        /// The API server refuses if the object has another UID.
        uid: Option<String>,
    },
}

impl Collection {
    /// The objects of the resource `plural` at `api_version`.
    pub fn new(api_version: impl Into<String>, plural: impl Into<String>) -> Self {
        Self { api_version: api_version.into(), plural: plural.into() }
    }

    /// The objects of the kind `K`.
    pub fn of<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(K::api_version(&()), K::plural(&()))
    }

    /// Reads one object. Returns `None` if the object or its kind does not exist.
    pub async fn get<T: DeserializeOwned>(&self, client: &Client, key: &Key) -> Result<Option<T>, Failure> {
        let attempt = format!("read {} {key}", self.plural);
        let request = self.within(&key.namespace).get(&key.name, &GetParams::default()).attempt(&attempt)?;
        unless_absent(client.request(request).await).attempt(attempt)
    }

    /// Lists the objects of one namespace, or of all if `namespace` is empty. A kind that is not served gives
    /// an empty list.
    pub async fn list<T: DeserializeOwned>(
        &self,
        client: &Client,
        namespace: &str,
        params: ListParams,
    ) -> Result<Vec<T>, Failure> {
        self.pages(client, params, |params| self.within(namespace).list(params)).await
    }

    /// Like [`list`](Self::list), but the server sends only the metadata.
    pub async fn metadata(&self, client: &Client, namespace: &str) -> Result<Vec<ObjectMeta>, Failure> {
        let request = |params: &_| self.within(namespace).list_metadata(params);
        let items: Vec<DynamicObject> = self.pages(client, ListParams::default(), request).await?;
        Ok(items.into_iter().map(|item| item.metadata).collect())
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        client: &Client,
        params: ListParams,
        request: impl Fn(&ListParams) -> Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> Result<Vec<T>, Failure> {
        let attempt = format!("list {} ({})", self.plural, self.api_version);
        let (mut params, mut items) = (params.limit(PAGE_SIZE), Vec::new());
        loop {
            let page = client.request::<Value>(request(&params).attempt(&attempt)?).await;
            let Some(mut page) = unless_absent(page).attempt(&attempt)? else { return Ok(items) };
            let listed: Option<Vec<T>> = serde_json::from_value(page["items"].take()).attempt(&attempt)?;
            items.extend(listed.into_iter().flatten());
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return Ok(items),
                Some(token) => params.continue_token = Some(token.into()),
            }
        }
    }

    /// An edit of the object with this metadata.
    pub fn edit(&self, meta: &ObjectMeta, kind: EditKind) -> Edit {
        Edit { collection: self.clone(), key: Key::of(meta), kind }
    }

    /// A merge patch that the server refuses if the object has changed since `meta` was read.
    pub fn edit_unchanged(&self, meta: &ObjectMeta, mut patch: Value) -> Edit {
        patch["metadata"]["resourceVersion"] = json!(meta.resource_version);
        let is_status = patch.get("status").is_some();
        self.edit(meta, if is_status { EditKind::MergeStatus(patch) } else { EditKind::Merge(patch) })
    }

    fn within(&self, namespace: &str) -> Request {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
        Request::new(format!("/{root}/{}/{scope}{}", self.api_version, self.plural))
    }
}

impl Edit {
    /// Sends the write. It succeeds if the object has been deleted in the meantime.
    pub(crate) async fn send(&self, client: &Client) -> Result<(), Failure> {
        let (objects, name) = (self.collection.within(&self.key.namespace), &self.key.name);
        let attempt = format!("write to {} {}", self.collection.plural, self.key);
        let params = PatchParams::default();
        let request = match &self.kind {
            EditKind::Create(object) => objects.create(&PostParams::default(), object.to_string().into()),
            EditKind::Merge(patch) => objects.patch(name, &params, &Patch::Merge(patch)),
            EditKind::MergeStatus(patch) => {
                objects.patch_subresource("status", name, &params, &Patch::Merge(patch))
            }
            EditKind::Delete { uid } => {
                let same = Preconditions { uid: uid.clone(), resource_version: None };
                objects.delete(name, &DeleteParams::default().preconditions(same))
            }
        };
        let is_create = matches!(self.kind, EditKind::Create(_));
        match client.request_text(request.attempt(&attempt)?).await {
            Err(kube::Error::Api(status)) if status.code == if is_create { 409 } else { 404 } => Ok(()),
            reply => reply.map(drop).attempt(attempt),
        }
    }
}

/// Turns a 404 into `None`.
pub fn unless_absent<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        result => result.map(Some),
    }
}
