//! Helpers for the API server's dry runs.

use kube::Client;
use kube::api::{ApiResource, PostParams};
use kube::core::{Request, request};
use serde_json::{Value, json};

use crate::Key;

type HttpRequest = http::Request<Vec<u8>>;

/// Makes an unknown field an error, as kubectl does. By default the server drops it.
pub(super) fn strictly(request: Result<HttpRequest, request::Error>) -> Result<HttpRequest, String> {
    let mut request = request.map_err(|error| error.to_string())?;
    let strict = format!("{}&fieldValidation=Strict", request.uri());
    *request.uri_mut() = strict.parse().map_err(|_| "its name cannot be put in a request")?;
    Ok(request)
}

/// Whether the caller may make this write. A dry run needs the same permission.
pub(crate) async fn may(client: &Client, verb: &str, resource: &ApiResource, key: &Key) -> bool {
    let attributes = json!({
        "verb": verb, "group": resource.group, "resource": resource.plural,
        "namespace": key.namespace, "name": (verb != "create").then_some(&key.name),
    });
    let review = json!({"spec": {"resourceAttributes": attributes}}).to_string();
    let reviews = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
    let Ok(request) = reviews.create(&PostParams::default(), review.into()) else { return false };
    client.request::<Value>(request).await.is_ok_and(|review| review["status"]["allowed"] == true)
}
