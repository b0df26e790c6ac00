//! A Kubernetes API server in memory.

use std::collections::HashMap;
use std::sync::Arc;

use http::{Method, Request, Response};
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Key, Kind};

/// An API server in memory, which works with tokio's paused clock.
///
/// It has resource versions, conflicts and finalizers. It has no validation and no selectors, and its
/// watches never send an event.
#[derive(Clone, Default)]
pub struct FakeApi(Arc<Mutex<Server>>);

#[derive(Default)]
struct Server {
    objects: HashMap<String, Value>,
    version: u64,
    /// Every request, as its method and path.
    requests: Vec<String>,
    forbidden: Option<&'static str>,
    /// The plurals of the kinds whose CRD is not installed.
    uninstalled: Vec<String>,
    hanging: bool,
}

impl FakeApi {
    /// A client that talks to this server.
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

    /// Stores an object of the kind `K`, or replaces the one with its name.
    pub fn insert<K: Kind>(&self, mut object: Value) {
        let text = |field| object["metadata"][field].as_str().unwrap_or_default();
        let path = path_of::<K>(&Key::new(text("namespace"), text("name")));
        object["apiVersion"] = json!(K::api_version(&()));
        object["kind"] = json!(K::kind(&()));
        self.put(&path, object);
    }

    /// The stored object of the kind `K` with this key.
    pub fn object<K: Kind>(&self, key: &Key) -> Option<Value> {
        self.get(&path_of::<K>(key))
    }

    /// The object that is stored under a request path.
    pub fn get(&self, path: &str) -> Option<Value> {
        self.0.lock().objects.get(path).cloned()
    }

    /// Stores an object, and returns it with its new version.
    pub fn put(&self, path: &str, object: Value) -> Value {
        self.0.lock().store(path, object)
    }

    /// The objects whose path contains `part`, in the order of their last write.
    pub fn all(&self, part: &str) -> Vec<Value> {
        self.0.lock().all(part)
    }

    /// How many requests had `part` in their method and path.
    pub fn count(&self, part: &str) -> usize {
        self.0.lock().requests.iter().filter(|request| request.contains(part)).count()
    }

    /// Answers 403 to the requests that have `part` in their method and path.
    pub fn forbid(&self, part: Option<&'static str>) {
        self.0.lock().forbidden = part;
    }

    /// Answers 404 for the kind `K`, as if its CRD were not installed.
    pub fn uninstall<K: Kind>(&self) {
        self.0.lock().uninstalled.push(K::plural(&()).into());
    }

    /// Leaves every later request unanswered.
    pub fn hang(&self) {
        self.0.lock().hanging = true;
    }
}

fn path_of<K: Kind>(key: &Key) -> String {
    let namespace = Some(key.namespace.as_str()).filter(|namespace| !namespace.is_empty());
    format!("{}/{}", K::url_path(&(), namespace), key.name)
}

/// The start of the paths of the objects that a request for `path` lists, or `None` if it is no list.
fn listed_by(path: &str) -> Option<String> {
    let api_version_segments = if path.starts_with("/apis/") { 4 } else { 3 };
    match path.split('/').skip(api_version_segments).collect::<Vec<_>>()[..] {
        [plural] => Some(format!("/{plural}/")),
        ["namespaces", _, _] => Some(format!("{path}/")),
        _ => None,
    }
}

impl Server {
    fn answer(&mut self, method: &Method, path: &str, body: Value) -> Result<Value, (u16, &'static str)> {
        let request = format!("{method} {path}");
        self.requests.push(request.clone());
        if self.forbidden.is_some_and(|part| request.contains(part)) {
            return Err((403, "Forbidden"));
        }
        if self.uninstalled.iter().any(|plural| path.split('/').any(|segment| segment == plural)) {
            return Err((404, "NotFound"));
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
        if let Some(part) = listed_by(path) {
            return Ok(json!({"metadata": {"resourceVersion": "1"}, "items": self.all(&part)}));
        }
        let is_for_status = path.ends_with("/status");
        let path = path.trim_end_matches("/status");
        let mut object = self.objects.get(path).cloned().ok_or((404, "NotFound"))?;
        if method == Method::GET {
            return Ok(object);
        }
        if method == Method::DELETE {
            object["metadata"]["deletionTimestamp"] = json!(Timestamp::now().to_string());
            return Ok(self.store(path, object));
        }
        let differs =
            |field| body["metadata"].get(field).is_some_and(|given| *given != object["metadata"][field]);
        if differs("resourceVersion") {
            return Err((409, "Conflict"));
        }
        if is_for_status {
            // Like the real server, ignore everything but the status, even a different UID.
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
            object["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse::<u64>().ok())
        });
        objects
    }
}
