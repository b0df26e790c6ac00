//! Objects in memory, behind the verbs and errors of a Kubernetes API server.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::api_fault::failure;
use crate::harness::https::Request;
use crate::harness::{ApiCall, merge};

const KINDS: [(&str, &str, &str); 5] = [
    ("nodes", "v1", "Node"),
    ("pods", "v1", "Pod"),
    ("configmaps", "v1", "ConfigMap"),
    ("secrets", "v1", "Secret"),
    ("daemonsets", "apps/v1", "DaemonSet"),
];

/// An object or a list, or else the Status of an error.
type Answer = Result<Value, Value>;

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<Key, Value>,
    revision: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    resource: String,
    namespace: String,
    name: String,
}

impl Store {
    /// The status code and the body of the reply.
    pub fn answer(&mut self, request: &Request) -> (u16, Value) {
        let call = ApiCall::of(request);
        match self.perform(&call, request) {
            Ok(body) => (if call.verb == "create" { 201 } else { 200 }, body),
            Err(status) => {
                (status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500), status)
            }
        }
    }

    fn perform(&mut self, call: &ApiCall, request: &Request) -> Answer {
        let resource = call.resource.trim_end_matches("/status");
        let Some((_, api_version, kind)) = KINDS.into_iter().find(|(known, ..)| *known == resource) else {
            return Err(failure(404, "NotFound", "the server could not find the requested resource"));
        };
        let key =
            Key { resource: resource.to_owned(), namespace: call.namespace.clone(), name: call.name.clone() };
        let body = || serde_json::from_slice::<Value>(request.body()).map_err(|error| bad_request(&error));
        let typed = |mut object: Value| {
            merge(&mut object, json!({"apiVersion": api_version, "kind": kind}));
            object
        };
        match call.verb.as_str() {
            "get" => self.get(&key),
            "list" => Ok(json!({
                "apiVersion": api_version,
                "kind": format!("{kind}List"),
                "metadata": {"resourceVersion": self.revision.to_string()},
                "items": self.list(&key, request.uri().query().unwrap_or_default())?,
            })),
            "create" => self.create(key, typed(body()?)),
            "update" => self.replace(key, typed(body()?)),
            "patch" => {
                let format = request.headers().get("content-type").and_then(|value| value.to_str().ok());
                let patched = patched(self.get(&key)?, body()?, format.unwrap_or_default())?;
                self.replace(key, patched)
            }
            "delete" => self.delete(&key, &body().unwrap_or_default()["preconditions"]),
            verb => Err(failure(405, "MethodNotAllowed", &format!("{verb} is not supported"))),
        }
    }

    fn get(&self, key: &Key) -> Answer {
        self.objects.get(key).cloned().ok_or_else(|| key.failure(404, "NotFound", "not found"))
    }

    fn list(&self, within: &Key, query: &str) -> Answer {
        let mut requirements = Vec::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match name.as_ref() {
                "labelSelector" => requirements.extend(value.split_terminator(',').map(str::to_owned)),
                "fieldSelector" => return Err(bad_request(&"field selectors are not simulated")),
                _ => {}
            }
        }
        if requirements.iter().any(|requirement| requirement.contains('(')) {
            return Err(bad_request(&"set-based selectors are not simulated"));
        }
        let selected = self.objects.iter().filter(|(key, object)| {
            (&key.resource, &key.namespace) == (&within.resource, &within.namespace)
                && requirements.iter().all(|requirement| meets(&object["metadata"]["labels"], requirement))
        });
        Ok(selected.map(|(_, object)| object.clone()).collect())
    }

    fn create(&mut self, mut key: Key, mut object: Value) -> Answer {
        object["metadata"]["name"].as_str().unwrap_or_default().clone_into(&mut key.name);
        if key.name.is_empty() {
            return Err(key.failure(422, "Invalid", "is invalid: metadata.name: Required value"));
        }
        if self.objects.contains_key(&key) {
            return Err(key.failure(409, "AlreadyExists", "already exists"));
        }
        let uid = format!("00000000-0000-4000-8000-{:012x}", self.revision);
        let now = format!("{:.0}", Timestamp::now());
        merge(&mut object, json!({"metadata": {"uid": uid, "creationTimestamp": now}}));
        Ok(self.keep(key, object))
    }

    fn replace(&mut self, key: Key, mut object: Value) -> Answer {
        let current = self.get(&key)?;
        key.ensure_current(&current, &object["metadata"])?;
        let (uid, created) = (&current["metadata"]["uid"], &current["metadata"]["creationTimestamp"]);
        merge(&mut object, json!({"metadata": {"uid": uid, "creationTimestamp": created}}));
        Ok(if object == current { current } else { self.keep(key, object) })
    }

    fn delete(&mut self, key: &Key, preconditions: &Value) -> Answer {
        key.ensure_current(&self.get(key)?, preconditions)?;
        self.objects.remove(key);
        let details = json!({"name": key.name, "kind": key.resource});
        Ok(
            json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "details": details}),
        )
    }

    fn keep(&mut self, key: Key, mut object: Value) -> Value {
        self.revision += 1;
        let namespace = Some(&key.namespace).filter(|namespace| !namespace.is_empty());
        let mut changes = json!({
            "metadata": {"resourceVersion": self.revision.to_string(), "namespace": namespace},
            "stringData": null,
        });
        for (name, text) in object["stringData"].as_object().into_iter().flatten() {
            changes["data"][name] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
        }
        merge(&mut object, changes);
        self.objects.insert(key, object.clone());
        object
    }
}

impl Key {
    fn failure(&self, code: u16, reason: &str, complaint: &str) -> Value {
        let mut status = failure(code, reason, &format!("{} {:?} {complaint}", self.resource, self.name));
        status["details"] = json!({"name": self.name, "kind": self.resource});
        status
    }

    fn ensure_current(&self, current: &Value, expected: &Value) -> Result<(), Value> {
        let differs =
            |field: &str| !expected[field].is_null() && expected[field] != current["metadata"][field];
        if differs("uid") || differs("resourceVersion") {
            return Err(self.failure(409, "Conflict", "cannot be changed: the object has been modified"));
        }
        Ok(())
    }
}

fn bad_request(complaint: &dyn std::fmt::Display) -> Value {
    failure(400, "BadRequest", &complaint.to_string())
}

fn meets(labels: &Value, requirement: &str) -> bool {
    if let Some((label, value)) = requirement.split_once("!=") {
        labels[label] != value
    } else if let Some((label, value)) = requirement.split_once('=') {
        labels[label] == value.trim_start_matches('=')
    } else if let Some(label) = requirement.strip_prefix('!') {
        labels[label].is_null()
    } else {
        !labels[requirement].is_null()
    }
}

fn patched(mut object: Value, mut patch: Value, format: &str) -> Answer {
    const CONTAINERS: &str = "/spec/template/spec/containers";
    match format {
        "application/merge-patch+json" => merge(&mut object, patch),
        // Of the lists that this format merges, only a DaemonSet's containers occur here.
        "application/strategic-merge-patch+json" => {
            if let (Some(Value::Array(old)), Some(Value::Array(changes))) =
                (object.pointer(CONTAINERS), patch.pointer_mut(CONTAINERS))
            {
                let mut containers = old.clone();
                for change in changes.drain(..) {
                    match containers.iter_mut().find(|container| container["name"] == change["name"]) {
                        Some(container) => merge(container, change),
                        None => containers.push(change),
                    }
                }
                *changes = containers;
            }
            merge(&mut object, patch);
        }
        "application/json-patch+json" => {
            let steps: json_patch::Patch =
                serde_json::from_value(patch).map_err(|error| bad_request(&error))?;
            json_patch::patch(&mut object, &steps)
                .map_err(|error| failure(422, "Invalid", &error.to_string()))?;
        }
        _ => return Err(failure(415, "UnsupportedMediaType", &format!("{format} is not simulated"))),
    }
    Ok(object)
}
