//! Lets `plan` and `doctor` read v1beta2 from an API server that serves only v1beta1, as before a takeover.

use std::sync::Arc;

use http::{Request, Response};

use kube::Client;
use kube::client::Body;
use serde_json::Value;
use tower::BoxError;

use keelson_core::crd::storage::stored_version;
use keelson_core::untyped::unless_absent;
use keelson_core::{Attempt, Failure};

use super::convert;
use crate::api::{self, v1beta1};

struct Translation {
    server: Client,
    group: String,
    /// The version that is asked for, with its group.
    api_version: String,
    /// The resources that the server lacks at that version.
    plurals: Vec<String>,
}

/// Wraps `server` in a client that reads v1beta1 and converts the reply, for each kind that lacks v1beta2. It
/// supports only reads.
pub async fn client(server: Client) -> Result<Client, Failure> {
    let crds = api::crds();
    let Some(first) = crds.first() else { return Ok(server) };
    let group = first.spec.group.clone();
    let api_version = format!("{group}/{}", stored_version(first));
    let served = unless_absent(server.list_api_group_resources(&api_version).await);
    let served = served.attempt(format!("discover {api_version}"))?.unwrap_or_default().resources;
    let mut plurals: Vec<_> = crds.iter().map(|crd| crd.spec.names.plural.clone()).collect();
    plurals.retain(|plural| served.iter().all(|resource| resource.name != *plural));

    let namespace = server.default_namespace().to_owned();
    let translation = Arc::new(Translation { server, group, api_version, plurals });
    Ok(Client::new(tower::service_fn(move |request| Arc::clone(&translation).answer(request)), namespace))
}

impl Translation {
    async fn answer(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let Some(uri) = self.v1beta1_uri(&request.uri().to_string()) else {
            return Ok(self.server.send(request).await?);
        };
        *request.uri_mut() = uri.parse()?;
        let (head, body) = self.server.send(request).await?.into_parts();
        if !head.status.is_success() {
            return Ok(Response::from_parts(head, body));
        }
        let mut reply: Value = serde_json::from_slice(&body.collect_bytes().await?)?;
        let objects = match reply.get_mut("items") {
            Some(Value::Array(items)) => items.as_mut_slice(),
            _ => std::slice::from_mut(&mut reply),
        };
        for object in objects {
            convert(object, &self.api_version);
        }
        Ok(Response::new(serde_json::to_vec(&reply)?.into()))
    }

    fn v1beta1_uri(&self, uri: &str) -> Option<String> {
        let rest = uri.strip_prefix(&format!("/apis/{}/", self.api_version))?;
        let mut segments = rest.split(['/', '?']);
        let plural = if rest.starts_with("namespaces/") { segments.nth(2) } else { segments.next() }?;
        let is_lacking = self.plurals.iter().any(|lacking| lacking == plural);
        is_lacking.then(|| format!("/apis/{}/{}/{rest}", self.group, v1beta1::VERSION))
    }
}
