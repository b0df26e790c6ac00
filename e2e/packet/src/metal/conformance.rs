//! Checks the traffic in both directions against the OpenAPI description.
//!
//! Traffic is recorded as it passes and checked when a test asks, so that compiling a schema never
//! delays a reply.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use keelson_harness::openapi::{Description, Node, Route, explain};
use serde_json::{Value, json};

use super::api::Reply;
use super::request::{Operation, Request};
use super::{BASE_PATH, lock};

/// Replies that users have reported although the API description does not list them.
fn is_reported_by_users(operation: Operation, status: u16) -> bool {
    matches!((operation, status), (Operation::CreateDevice, 503) | (_, 429))
}

/// The field that holds a catalogue's items, and their schema. Our copy of the description has those schemas,
/// but lacks the routes.
fn catalogue(operation: Operation) -> Option<(&'static str, &'static str)> {
    match operation {
        Operation::ListPlans => Some(("plans", "Plan")),
        Operation::ListOperatingSystems => Some(("operating_systems", "OperatingSystem")),
        Operation::ListMetros => Some(("metros", "Metro")),
        Operation::ListFacilities => Some(("facilities", "Facility")),
        _ => None,
    }
}

enum Message {
    Request,
    /// The body is stored as text, which needs much less memory than parsed JSON.
    Reply {
        status: u16,
        body: Option<String>,
    },
}

pub(super) struct Conformance {
    description: Option<Arc<Description>>,
    unchecked: Mutex<Vec<(Request, Message)>>,
    violations: Mutex<Vec<String>>,
}

impl Conformance {
    pub fn new(description: Option<Arc<Description>>) -> Self {
        Self { description, unchecked: Mutex::default(), violations: Mutex::default() }
    }

    pub fn record_request(&self, request: &Request) {
        if self.description.is_some() || request.operation == Operation::Unknown {
            lock(&self.unchecked).push((request.clone(), Message::Request));
        }
    }

    pub fn record_reply(&self, request: &Request, reply: &Reply) {
        if self.description.is_some() && !is_reported_by_users(request.operation, reply.status) {
            let body = reply.body.as_ref().map(Value::to_string);
            lock(&self.unchecked).push((request.clone(), Message::Reply { status: reply.status, body }));
        }
    }

    pub fn violations(&self, invented_states: &BTreeSet<String>) -> Vec<String> {
        let mut violations = lock(&self.violations);
        let unchecked = std::mem::take(&mut *lock(&self.unchecked));
        for (request, message) in unchecked {
            let mut found = Vec::new();
            if matches!(message, Message::Request) && request.operation == Operation::Unknown {
                found.push("the simulator does not know this call".to_owned());
            }
            if let Some(description) = &self.description {
                let mut check = Check { description, invented_states, found: &mut found };
                if let Err(error) = check.message(&request, &message) {
                    found.push(format!("could not be checked: {error:#}"));
                }
            }
            violations
                .extend(found.iter().map(|text| format!("{} {}: {text}", request.method, request.path)));
        }
        violations.clone()
    }
}

struct Check<'a> {
    description: &'a Description,
    invented_states: &'a BTreeSet<String>,
    found: &'a mut Vec<String>,
}

impl Check<'_> {
    fn message(&mut self, request: &Request, message: &Message) -> Result<()> {
        let path = request.path.strip_prefix(BASE_PATH).unwrap_or_default();
        match (self.description.route(request.method.as_str(), path)?, message) {
            (Some(route), Message::Request) => {
                self.parameters(&route, request)?;
                self.request_body(&route.operation, request)?;
            }
            (Some(route), Message::Reply { status, body }) => {
                self.reply(&route.operation, *status, body.as_deref())?;
            }
            (None, Message::Request) if catalogue(request.operation).is_none() => {
                self.found.push("the route is not described".into());
            }
            (None, Message::Reply { status: 200, body: Some(body) }) => {
                self.items(request.operation, body)?;
            }
            (None, _) => {}
        }
        Ok(())
    }

    fn items(&mut self, operation: Operation, body: &str) -> Result<()> {
        let Some((field, item)) = catalogue(operation) else { return Ok(()) };
        let list = json!({"type": "array", "items": {"$ref": format!("components/schemas/{item}.yaml")}});
        self.value(field, self.description.root(), &list, &serde_json::from_str::<Value>(body)?[field])
    }

    fn parameters(&mut self, route: &Route, request: &Request) -> Result<()> {
        let Node { file, value } = &route.operation;
        let described = value["parameters"].as_array().into_iter().flatten();
        let described: Vec<_> =
            described.map(|parameter| self.description.resolve(file, parameter)).collect::<Result<_>>()?;
        for (location, given) in [("path", &route.path_parameters), ("query", &request.query)] {
            let here = || described.iter().filter(|parameter| parameter.value["in"] == location);
            for (name, _) in given {
                if !here().any(|parameter| parameter.value["name"] == *name) {
                    self.found.push(format!("{location} parameter {name} is not described"));
                }
            }
            for Node { file, value: parameter } in here() {
                let name = parameter["name"].as_str().unwrap_or_default();
                let what = format!("{location} parameter {name}");
                let texts: Vec<_> =
                    given.iter().filter(|(key, _)| key == name).map(|(_, text)| &**text).collect();
                if !texts.is_empty() {
                    self.value(&what, file, &parameter["schema"], &decode(parameter, &texts))?;
                } else if parameter["required"] == true {
                    self.found.push(format!("{what} is missing"));
                }
            }
        }
        Ok(())
    }

    fn request_body(&mut self, operation: &Node, request: &Request) -> Result<()> {
        let described = self.description.resolve(&operation.file, &operation.value["requestBody"])?;
        match (json_schema(&described), &request.body) {
            (Some(schema), Some(body)) => {
                if !request.header("content-type").is_some_and(|kind| kind.starts_with("application/json")) {
                    self.found.push("request body is not labelled application/json".into());
                }
                // Reject unknown fields. The real service ignores a misspelt field, so only this check would
                // catch one.
                let closed = json!({"allOf": [schema], "unevaluatedProperties": false});
                self.value("request body", &described.file, &closed, body)?;
            }
            (None, Some(_)) => self.found.push("request body is not described".into()),
            (_, None) if described.value["required"] == true => {
                self.found.push("request body is missing".into());
            }
            (_, None) => {}
        }
        Ok(())
    }

    fn reply(&mut self, operation: &Node, status: u16, body: Option<&str>) -> Result<()> {
        let Some(described) = operation.value["responses"].get(status.to_string()) else {
            self.found.push(format!("status {status} is not described"));
            return Ok(());
        };
        let described = self.description.resolve(&operation.file, described)?;
        let what = format!("reply {status}");
        match (json_schema(&described), body) {
            (Some(schema), Some(body)) => {
                self.value(&what, &described.file, schema, &serde_json::from_str(body)?)?;
            }
            (Some(_), None) => self.found.push(format!("{what} lacks its body")),
            (None, Some(_)) => self.found.push(format!("{what} should have no body")),
            (None, None) => {}
        }
        Ok(())
    }

    fn value(&mut self, what: &str, file: &Path, schema: &Value, value: &Value) -> Result<()> {
        for error in self.description.validator(file, schema)?.iter_errors(value) {
            let is_invented_state = error.instance_path().as_str().ends_with("/state")
                && error.instance().as_str().is_some_and(|state| self.invented_states.contains(state));
            if !is_invented_state {
                self.found.push(format!("{what}{}", explain(&error)));
            }
        }
        Ok(())
    }
}

fn json_schema(message: &Node) -> Option<&Value> {
    message.value["content"]["application/json"].get("schema")
}

/// Converts a parameter's text to the JSON type that its schema expects.
fn decode(parameter: &Value, texts: &[&str]) -> Value {
    let schema = &parameter["schema"];
    let scalar = |schema: &Value, text: &str| match schema["type"].as_str() {
        Some("integer" | "number" | "boolean") => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
        _ => Value::from(text),
    };
    let item = |text| scalar(&schema["items"], text);
    match texts {
        [text] if schema["type"] != "array" => scalar(schema, text),
        [text] if parameter["explode"] == false => text.split(',').map(item).collect(),
        _ => texts.iter().copied().map(item).collect(),
    }
}
