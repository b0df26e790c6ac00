//! The objects of another cluster. The kube client is private, so no write can bypass the gate:
//!
//! ```
//! # use k8s_openapi::api::core::v1::Node;
//! # use keelson_core::{Permit, remote};
//! async fn cordon(cluster: &remote::Client, permit: Permit<'_>, patch: &kube::api::Patch<()>) {
//!     let _ = cluster.all::<Node>().patch(permit, "node", patch).await;
//! }
//! ```
//!
//! ```compile_fail,E0061
//! # use k8s_openapi::api::core::v1::Node;
//! # use keelson_core::{Permit, remote};
//! async fn cordon(cluster: &remote::Client, permit: Permit<'_>, patch: &kube::api::Patch<()>) {
//!     let _ = cluster.all::<Node>().patch("node", patch).await;
//! }
//! ```
//!
//! ```compile_fail,E0308
//! # use k8s_openapi::api::core::v1::Node;
//! # use keelson_core::remote;
//! fn nodes(cluster: remote::Client) -> kube::Api<Node> {
//!     kube::Api::all(cluster)
//! }
//! ```

use std::marker::PhantomData;

use kube::Resource;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::untyped::unless_absent;
use crate::{BookkeepingPermit, Permit};

/// A client for another cluster.
#[derive(Clone)]
pub struct Client {
    pub(super) inner: kube::Client,
    pub(super) field_manager: String,
}

impl Client {
    /// The objects of a cluster-scoped kind.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        self.at(K::url_path(&(), None))
    }

    /// The objects of a kind in one namespace.
    pub fn namespaced<K: Resource<DynamicType = ()>>(&self, namespace: &str) -> Api<K> {
        self.at(K::url_path(&(), Some(namespace)))
    }

    /// The objects under a path such as `/api/v1/nodes`, read as `K`.
    pub fn at<K>(&self, path: impl Into<String>) -> Api<K> {
        Api { client: self.clone(), objects: Request::new(path), kind: PhantomData }
    }
}

/// One collection of objects in another cluster. They are deleted by
/// [`Pass::delete_remote`](crate::Pass::delete_remote).
pub struct Api<K> {
    client: Client,
    objects: Request,
    kind: PhantomData<fn() -> K>,
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

impl<K: DeserializeOwned> Api<K> {
    /// Reads one object.
    pub async fn get(&self, name: &str) -> kube::Result<K> {
        self.read(self.objects.get(name, &GetParams::default())).await
    }

    /// Reads one object. Returns `None` if the object or its kind does not exist.
    pub async fn get_opt(&self, name: &str) -> kube::Result<Option<K>> {
        unless_absent(self.get(name).await)
    }

    /// Lists the objects in a single request, without paging.
    pub async fn list(&self, params: &ListParams) -> kube::Result<Vec<K>> {
        #[derive(Deserialize)]
        struct List<K> {
            items: Option<Vec<K>>,
        }
        Ok(self.read::<List<K>>(self.objects.list(params)).await?.items.unwrap_or_default())
    }
}

impl<K> Api<K> {
    /// Creates an object. Its name is fixed, so a second request is refused, and no intent is needed.
    pub async fn create(&self, permit: Permit<'_>, object: &impl Serialize) -> kube::Result<()> {
        let params = PostParams { field_manager: Some(self.client.field_manager.clone()), dry_run: false };
        let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
        self.write(&permit, self.objects.create(&params, body)).await
    }

    /// Patches an object.
    pub async fn patch(
        &self,
        permit: Permit<'_>,
        name: &str,
        patch: &Patch<impl Serialize>,
    ) -> kube::Result<()> {
        let field_manager = Some(self.client.field_manager.clone());
        let params = PatchParams { field_manager, ..PatchParams::default() };
        self.write(&permit, self.objects.patch(name, &params, patch)).await
    }

    /// Merges `metadata` into the metadata of an object.
    pub async fn patch_metadata(
        &self,
        permit: BookkeepingPermit<'_>,
        name: &str,
        metadata: &Value,
    ) -> kube::Result<()> {
        self.patch(permit.0, name, &Patch::Merge(json!({"metadata": metadata}))).await
    }

    /// Deletes an object. It succeeds if the object does not exist.
    pub(crate) async fn delete(
        &self,
        permit: Permit<'_>,
        name: &str,
        preconditions: Preconditions,
    ) -> kube::Result<()> {
        let request = self.objects.delete(name, &DeleteParams::default().preconditions(preconditions));
        unless_absent(self.write(&permit, request).await).map(drop)
    }

    async fn read<T: DeserializeOwned>(&self, request: Built) -> kube::Result<T> {
        self.client.inner.request(request.map_err(kube::Error::BuildRequest)?).await
    }

    async fn write(&self, permit: &Permit<'_>, request: Built) -> kube::Result<()> {
        permit.check().map_err(|deposed| kube::Error::Service(deposed.into()))?;
        self.client.inner.request_text(request.map_err(kube::Error::BuildRequest)?).await.map(drop)
    }
}
