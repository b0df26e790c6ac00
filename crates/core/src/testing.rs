//! A sample kind, and an API server in memory for tests that need a paused clock.
//!
//! It has versions and conflicts, but no watch: to a cache it is a server whose watch is frozen.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::{Method, Request, Response};
use keelson_conditions::Conditions;
use kube::client::Body;
use kube::{Client, CustomResource};
use parking_lot::Mutex;
use proptest::test_runner::{Config, RngSeed};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::wake::Waker;
use crate::{HasConditions, Key};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "test",
    version = "v1",
    kind = "Widget",
    namespaced,
    status = "WidgetStatus",
    derive = "PartialEq"
)]
pub struct WidgetSpec {
    pub size: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct WidgetStatus {
    #[serde(default)]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns: Option<u32>,
}

impl HasConditions for WidgetStatus {
    fn conditions(&self) -> &Conditions {
        &self.conditions
    }

    fn conditions_mut(&mut self) -> &mut Conditions {
        &mut self.conditions
    }
}

pub fn key(name: &str) -> Key {
    Key::new("default", name)
}

pub fn widget(name: &str) -> Value {
    let metadata = json!({"namespace": "default", "name": name, "uid": name, "generation": 1});
    json!({"apiVersion": "test/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}})
}

/// A waker, and a function that says how often it was called.
pub fn counting_waker() -> (Waker, impl Fn() -> usize) {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&count);
    let waker = Arc::new(move || {
        counter.fetch_add(1, Ordering::Relaxed);
    });
    (waker, move || count.load(Ordering::Relaxed))
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[derive(Clone, Default)]
pub struct FakeApi(Arc<Mutex<Server>>);

#[derive(Default)]
struct Server {
    objects: HashMap<String, Value>,
    version: u64,
    /// Every request, as its method and path.
    requests: Vec<String>,
    forbidden: Option<&'static str>,
    hanging: bool,
}

impl FakeApi {
    pub fn client(&self) -> Client {
        let server = Arc::clone(&self.0);
        let service = tower::service_fn(move |request: Request<Body>| {
            let server = Arc::clone(&server);
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
                if server.lock().hanging || head.uri.query().is_some_and(|query| query.contains("watch=true"))
                {
                    std::future::pending::<()>().await;
                }
                let (code, reply) = match server.lock().answer(&head.method, head.uri.path(), body) {
                    Ok(object) => (200, object),
                    Err((code, reason)) => (code, json!({"code": code, "reason": reason, "message": reason})),
                };
                Ok::<_, tower::BoxError>(
                    Response::builder().status(code).body(Body::from(serde_json::to_vec(&reply)?))?,
                )
            }
        });
        Client::new(service, "default")
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        self.0.lock().objects.get(path).cloned()
    }

    /// Stores an object, and returns it with its new version.
    pub fn put(&self, path: &str, object: Value) -> Value {
        self.0.lock().store(path, object)
    }

    /// The objects whose path holds `part`, oldest first.
    pub fn all(&self, part: &str) -> Vec<Value> {
        self.0.lock().all(part)
    }

    /// How many requests held `part` in their method and path.
    pub fn count(&self, part: &str) -> usize {
        self.0.lock().requests.iter().filter(|request| request.contains(part)).count()
    }

    /// Refuses the requests that hold `part` in their method and path.
    pub fn forbid(&self, part: Option<&'static str>) {
        self.0.lock().forbidden = part;
    }

    pub fn hang(&self) {
        self.0.lock().hanging = true;
    }
}

impl Server {
    fn answer(&mut self, method: &Method, path: &str, body: Value) -> Result<Value, (u16, &'static str)> {
        let request = format!("{method} {path}");
        self.requests.push(request.clone());
        if self.forbidden.is_some_and(|part| request.contains(part)) {
            return Err((403, "Forbidden"));
        }
        if method == Method::POST {
            let name =
                body["metadata"]["name"].as_str().map_or_else(|| self.version.to_string(), String::from);
            let path = format!("{path}/{name}");
            return if self.objects.contains_key(&path) {
                Err((409, "AlreadyExists"))
            } else {
                Ok(self.store(&path, body))
            };
        }
        if let Some(plural) = path.rsplit('/').next().filter(|last| ["widgets", "configmaps"].contains(last))
        {
            return Ok(json!({"metadata": {"resourceVersion": "1"}, "items": self.all(plural)}));
        }
        let is_for_status = path.ends_with("/status");
        let path = path.trim_end_matches("/status");
        let mut object = self.objects.get(path).cloned().ok_or((404, "NotFound"))?;
        if method == Method::GET {
            return Ok(object);
        }
        let differs =
            |field| body["metadata"].get(field).is_some_and(|given| *given != object["metadata"][field]);
        if differs("resourceVersion") {
            return Err((409, "Conflict"));
        }
        if is_for_status {
            // As the real server does, it ignores all else, even a UID that differs.
            json_patch::merge(&mut object, &json!({"status": body["status"]}));
        } else if differs("uid") {
            return Err((422, "Invalid"));
        } else {
            json_patch::merge(&mut object, &body);
        }
        Ok(self.store(path, object))
    }

    fn store(&mut self, path: &str, mut object: Value) -> Value {
        self.version += 1;
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = json!(self.version.to_string());
        if metadata["deletionTimestamp"].is_string() && metadata["finalizers"].get(0).is_none() {
            self.objects.remove(path);
        } else {
            self.objects.insert(path.into(), object.clone());
        }
        object
    }

    fn all(&self, part: &str) -> Vec<Value> {
        let matching = self.objects.iter().filter(|(path, _)| path.contains(part));
        let mut objects: Vec<Value> = matching.map(|(_, object)| object.clone()).collect();
        objects.sort_by_key(|object| {
            object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
        });
        objects
    }
}
