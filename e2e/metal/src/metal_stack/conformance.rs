//! Checks requests and replies against the Swagger description, and against a few safety rules of our own.
//!
//! Traffic is recorded first and checked when a test asks, so that compiling a schema never delays a reply.

use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Context, Result, anyhow};
use http::Method;
use keelson_harness::openapi::{Description, Node, explain};
use keelson_harness::{lock, manifests};
use serde_json::{Value, json};

use super::BASE_PATH;
use super::api::Reply;
use super::request::{Operation, Request};

/// The API description, which is read once for the whole process.
static UPSTREAM: LazyLock<Result<Option<Arc<Description>>>> = LazyLock::new(|| {
    let load = |upstream: std::path::PathBuf| Description::load(&upstream.join("metal/metal-api.json"));
    Ok(manifests::upstream()?.map(load).transpose()?.map(Arc::new))
});

pub(super) struct Conformance {
    description: Option<Arc<Description>>,
    protected: Mutex<Vec<String>>,
    /// The traffic that has not been checked yet. Each entry is a request, or a reply with its request.
    unchecked: Mutex<Vec<(Request, Option<Reply>)>>,
    violations: Mutex<Vec<String>>,
}

impl Conformance {
    pub fn new(description: Option<&Path>) -> Result<Self> {
        let description = match description {
            Some(file) => Some(Arc::new(Description::load(file)?)),
            None => UPSTREAM.as_ref().map_err(|error| anyhow!("KEELSON_UPSTREAM: {error:#}"))?.clone(),
        };
        let (protected, unchecked, violations) = Default::default();
        Ok(Self { description, protected, unchecked, violations })
    }

    pub fn protect(&self, id: &str) {
        lock(&self.protected).push(id.to_owned());
    }

    pub fn record_request(&self, request: &Request, frees_by_post: bool) {
        let lacks = |field: &str| request.body[field].as_str().is_none_or(str::is_empty);
        let complaint = match request.operation {
            Operation::Unknown => Some("the simulator does not know this call"),
            Operation::FindFirewalls if lacks("allocation_project") => Some("the search names no project"),
            Operation::FindNetworks | Operation::FindIps if lacks("projectid") => {
                Some("the search names no project")
            }
            write if write.is_write() && lock(&self.protected).contains(&request.target) => {
                Some("the resource belongs to someone else")
            }
            _ => None,
        };
        lock(&self.violations).extend(complaint.map(|complaint| violation(request, complaint)));
        self.record(request, None, frees_by_post);
    }

    pub fn record_reply(&self, request: &Request, reply: &Reply, frees_by_post: bool) {
        // The router and the tenant filter answer with bare text, which the description does not cover.
        if !reply.body.is_string() {
            self.record(request, Some(reply), frees_by_post);
        }
    }

    pub fn violations(&self) -> Vec<String> {
        let mut violations = lock(&self.violations);
        let Some(description) = &self.description else { return violations.clone() };
        for (request, reply) in std::mem::take(&mut *lock(&self.unchecked)) {
            let found = check(description, &request, reply.as_ref())
                .unwrap_or_else(|error| vec![format!("could not be checked: {error:#}")]);
            violations.extend(found.iter().map(|complaint| violation(&request, complaint)));
        }
        violations.clone()
    }

    fn record(&self, request: &Request, reply: Option<&Reply>, frees_by_post: bool) {
        if self.description.is_some() {
            let mut request = request.clone();
            // The description is for the current server. An old server's call differs only in its method.
            if frees_by_post && request.operation == Operation::FreeIp {
                request.method = Method::DELETE;
            }
            lock(&self.unchecked).push((request, reply.cloned()));
        }
    }
}

fn violation(request: &Request, complaint: &str) -> String {
    format!("{} {}: {complaint}", request.method, request.path)
}

fn check(description: &Description, request: &Request, reply: Option<&Reply>) -> Result<Vec<String>> {
    let path = request.path.strip_prefix(BASE_PATH).unwrap_or_default();
    let Some(route) = description.route(request.method.as_str(), path)? else {
        return Ok(Vec::from_iter(reply.is_none().then(|| "the route is not described".to_owned())));
    };
    let Node { file, value: operation } = &route.operation;
    let validate = |what: &str, schema: &Value, value: &Value| -> Result<Vec<String>> {
        let validator = description.validator(file, schema)?;
        Ok(validator.iter_errors(value).map(|error| format!("{what}{}", explain(&error))).collect())
    };
    if let Some(Reply { status, body }) = reply {
        let responses = &operation["responses"];
        let described =
            responses.get(status.to_string()).or(responses.get("default").filter(|_| *status >= 400));
        let described = described.with_context(|| format!("status {status} is not described"))?;
        return validate(&format!("reply {status}"), &described["schema"], body);
    }
    let mut parameters = operation["parameters"].as_array().into_iter().flatten();
    match parameters.find(|parameter| parameter["in"] == "body") {
        None if request.body.is_null() => Ok(Vec::new()),
        None => Ok(vec!["request body is not described".to_owned()]),
        Some(_) if !request.header("content-type").starts_with("application/json") => {
            Ok(vec!["request body is not labelled application/json".to_owned()])
        }
        Some(body) => {
            // Reject unknown fields. The real server ignores a misspelt field, and a search would then match
            // everything.
            let closed = json!({"allOf": [body["schema"]], "unevaluatedProperties": false});
            validate("request body", &closed, &request.body)
        }
    }
}
