//! The requests that list and watch a kind.
//!
//! kube's `Api` is generic, so the binary would hold a copy of its requests for every kind. Here only the last
//! step, which decodes one object, depends on the kind.

use futures::Stream;
use kube::api::{ListParams, ObjectList, WatchEvent, WatchParams};
use kube::core::Request;
use kube::{Api, Client, Resource};

use super::undecoded::Undecoded;

/// etcd stores objects of up to 1.5 MiB, so even a page of the largest ones fits in the limit on a reply.
const PAGE_SIZE: u32 = 40;

/// A kind that can be listed and watched.
pub(crate) trait Listed:
    Resource + Clone + TryFrom<Undecoded, Error = serde_json::Error> + Send
{
}

impl<T: Resource + Clone + TryFrom<Undecoded, Error = serde_json::Error> + Send> Listed for T {}

/// Decodes a value and acts on it.
pub(super) type Consumer<'a, T> = &'a mut (dyn FnMut(T) -> serde_json::Result<()> + Send);

/// The objects of one kind that match some selectors.
pub(super) struct Listing {
    client: Client,
    request: Request,
    is_metadata_only: bool,
    selection: ListParams,
}

impl Listing {
    pub fn new<T: Resource + Clone>(api: &Api<T>, selection: ListParams) -> Self {
        let (client, request) = (api.clone().into_client(), Request::new(api.resource_url()));
        Self { client, request, is_metadata_only: T::metadata_api(), selection }
    }

    /// Reads the list page by page, and returns its resource version.
    pub async fn read(&self, on_object: Consumer<'_, Undecoded>) -> kube::Result<String> {
        let mut params = self.selection.clone().limit(PAGE_SIZE);
        loop {
            let page = self.page(&params).await?;
            page.items.into_iter().try_for_each(&mut *on_object).map_err(kube::Error::SerdeError)?;
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    pub async fn newest_version(&self) -> kube::Result<Option<String>> {
        Ok(self.page(&self.selection.clone().limit(1)).await?.metadata.resource_version)
    }

    async fn page(&self, params: &ListParams) -> kube::Result<ObjectList<Undecoded>> {
        let list = if self.is_metadata_only { Request::list_metadata } else { Request::list };
        self.client.request(list(&self.request, params).map_err(kube::Error::BuildRequest)?).await
    }

    /// The events after `version`. The API server ends them after this many seconds.
    pub async fn watch(
        &self,
        version: &str,
        seconds: u32,
    ) -> kube::Result<impl Stream<Item = kube::Result<WatchEvent<Undecoded>>> + use<>> {
        let ListParams { field_selector, label_selector, .. } = self.selection.clone();
        let params =
            WatchParams { field_selector, label_selector, ..WatchParams::default() }.timeout(seconds);
        let watch = if self.is_metadata_only { Request::watch_metadata } else { Request::watch };
        let request = watch(&self.request, &params, version).map_err(kube::Error::BuildRequest)?;
        self.client.request_events(request).await
    }
}

/// Reads all objects that match a label selector, which may be empty.
pub(crate) async fn pages<T: Listed>(api: &Api<T>, selector: &str) -> kube::Result<Vec<T>> {
    let label_selector = Some(selector.to_owned()).filter(|selector| !selector.is_empty());
    let listing = Listing::new(api, ListParams { label_selector, ..ListParams::default() });
    let mut objects = Vec::new();
    listing.read(&mut |object| T::try_from(object).map(|object| objects.push(object))).await?;
    Ok(objects)
}
