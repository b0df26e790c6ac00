//! Makes one namespace of the shared API server look like a whole cluster's Machine API.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, HOST, WARNING};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::Value;

use super::{Call, NAMESPACE, Quirk};
use crate::harness::ApiCall;
use crate::harness::api_fault::{Faults, crossing, failure, json_response};
use crate::harness::fault_proxy::{Inlet, Side};
use crate::harness::https::{Body, Request, Response, whole};
use crate::lock;

const CLUSTER_AUTOSCALERS: &str = "clusterautoscalers";
const OVERSIZED_MEBIBYTES: usize = 80;

pub(super) struct Proxy {
    pub server: kube::Client,
    /// The name of the namespace, and of the ClusterAutoscaler, that are this cluster's on the server.
    pub place: String,
    pub faults: Faults,
    pub inlet: Inlet,
    pub books: Mutex<Books>,
    /// Each watch holds a clone for as long as its client listens.
    pub watching: Arc<()>,
}

#[derive(Default)]
pub(super) struct Books {
    /// The last is the valid one.
    pub tokens: Vec<String>,
    pub quirk: Option<Quirk>,
    pub calls: Vec<Call>,
    /// What a real cluster's administrator would object to.
    pub complaints: Vec<String>,
}

impl Proxy {
    pub async fn answer(self: Arc<Self>, request: Request) -> Result<Response> {
        self.inlet.pass(crossing(Side::Far, &request), self.serve(request)).await
    }

    async fn serve(&self, request: Request) -> Result<Response> {
        let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
        let call = Call {
            request: ApiCall::of(&request),
            host: header(HOST).to_owned(),
            body: serde_json::from_slice(request.body()).unwrap_or_default(),
        };
        let is_known = {
            let mut books = lock(&self.books);
            books.calls.push(call.clone());
            header(AUTHORIZATION).strip_prefix("Bearer ") == books.tokens.last().map(String::as_str)
        };
        if !is_known {
            return json_response(401, &failure(401, "Unauthorized", "Unauthorized"));
        }
        if !is_expected(&call) {
            self.complain(&call, "is none of its business");
            return json_response(403, &failure(403, "Forbidden", "outside this scenario's cluster"));
        }
        self.faults.around(&call.request, self.forward(&call, request)).await
    }

    async fn forward(&self, call: &Call, request: Request) -> Result<Response> {
        let (resource, quirk) = (call.request.resource.as_str(), lock(&self.books).quirk);
        let alias = if resource == CLUSTER_AUTOSCALERS { "default" } else { NAMESPACE };
        let (mut head, body) = request.into_parts();
        let mut uri = call.request.uri.replace(alias, &self.place);
        if quirk == Some(Quirk::NoAutoscalerCrds) {
            uri = uri.replace("/autoscaling.openshift.io/", "/absent.example/");
        }
        head.uri = uri.parse()?;
        for name in [HOST, AUTHORIZATION, CONTENT_LENGTH, ACCEPT_ENCODING] {
            head.headers.remove(name);
        }
        let body = str::from_utf8(&body)?.replace(alias, &self.place).into_bytes();
        let (mut head, body) =
            self.server.send(http::Request::from_parts(head, body.into())).await?.into_parts();
        head.headers.remove(CONTENT_LENGTH);
        if call.request.verb == "watch" {
            return Ok(Response::from_parts(head, self.rename_events(body)));
        }

        let mut reply = str::from_utf8(&body.collect().await?.to_bytes())?.replace(&self.place, alias);
        for warning in head.headers.get_all(WARNING) {
            self.complain(call, &format!("drew the warning {warning:?}"));
        }
        if matches!(head.status.as_u16(), 400 | 422) {
            self.complain(call, &format!("was refused: {reply}"));
        }
        if call.request.is_write()
            && head.status.is_success()
            && misses_its_selector(&serde_json::from_str(&reply)?)
        {
            self.complain(call, "left template labels that the selector does not match");
        }
        if call.request.verb == "list" && matches!(quirk, Some(Quirk::ListsNo(hidden)) if hidden == resource)
        {
            reply = without_items(&reply)?;
        }
        match quirk.filter(|_| (call.request.verb.as_str(), resource) == ("list", "machinesets")) {
            Some(Quirk::NoDefaultReplicas) => reply = without_default_replicas(&reply)?,
            Some(Quirk::OversizedLists) => return Ok(Response::from_parts(head, padded(reply))),
            _ => {}
        }
        Ok(Response::from_parts(head, whole(reply)))
    }

    /// A frame may end inside the name, so only whole lines are passed on.
    fn rename_events(&self, events: kube::client::Body) -> Body {
        let (place, watching, mut pending) = (self.place.clone(), Arc::clone(&self.watching), Vec::new());
        let frames = events.into_data_stream().map_err(anyhow::Error::from).map_ok(move |data| {
            let _ = &watching;
            pending.extend_from_slice(&data);
            let complete = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            let lines: Vec<_> = pending.drain(..complete).collect();
            Frame::data(Bytes::from(String::from_utf8_lossy(&lines).replace(&place, NAMESPACE)))
        });
        StreamBody::new(frames).boxed_unsync()
    }

    fn complain(&self, call: &Call, what: &str) {
        lock(&self.books).complaints.push(format!("{} {} {what}", call.request.verb, call.request.uri));
    }
}

/// The kubeconfig is an administrator's, so no RBAC holds the controller to what it needs.
fn is_expected(Call { request, body, .. }: &Call) -> bool {
    let is_inside = request.namespace == NAMESPACE;
    match (request.resource.as_str(), request.verb.as_str()) {
        // The Machine API's webhook refuses a new selector.
        ("machinesets", "patch") => is_inside && body.pointer("/spec/selector").is_none(),
        ("machinesets", "get" | "list" | "watch" | "create" | "delete")
        | ("machineautoscalers", "get" | "list" | "create" | "patch" | "delete")
        | ("machines", "list") => is_inside,
        (CLUSTER_AUTOSCALERS, "get") => request.name == "default",
        (CLUSTER_AUTOSCALERS, "create") => body["metadata"]["name"] == "default",
        _ => false,
    }
}

fn misses_its_selector(set: &Value) -> bool {
    let mut selector = set["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    selector.any(|(key, value)| set["spec"]["template"]["metadata"]["labels"][key] != *value)
}

fn without_items(list: &str) -> Result<String> {
    let mut list: Value = serde_json::from_str(list)?;
    list["items"] = Value::Array(Vec::new());
    Ok(list.to_string())
}

fn without_default_replicas(list: &str) -> Result<String> {
    let mut list: Value = serde_json::from_str(list)?;
    let sets = list.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten();
    for spec in sets.filter_map(|set| set.get_mut("spec")?.as_object_mut()) {
        spec.retain(|field, value| field != "replicas" || *value != 1);
    }
    Ok(list.to_string())
}

/// Still the same JSON, so only a limit on its size can make a client refuse it.
fn padded(reply: String) -> Body {
    let padding = stream::repeat(Bytes::from(vec![b' '; 1 << 20])).take(OVERSIZED_MEBIBYTES);
    StreamBody::new(padding.chain(stream::iter([reply.into()])).map(|data| Ok(Frame::data(data))))
        .boxed_unsync()
}
