//! The part of a fixture that is the same for all providers: a namespace, and a controller that watches only
//! that namespace.

use std::fmt::Write;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::FutureExt;
use serde_json::{Value, json};

use super::api::{Api, Kind};
use super::controller::Controller;
use super::installation::Installation;
use super::object::Object;
use super::process::{Output, tail};
use crate::lock;

const LOG_LINES_SHOWN: usize = 150;

/// A namespace and its controller. The namespace is not deleted until the control plane stops.
pub struct Scene {
    /// The controller, which is not started at first.
    pub controller: Controller,
    /// The objects of the namespace.
    pub api: Api,
    /// The namespace's name, which is also that of the controller's lease.
    pub namespace: String,
    /// The control plane, and the provider's own namespace.
    pub installation: Arc<Installation>,
    secrets: Mutex<Vec<(String, String)>>,
}

impl Scene {
    /// Creates the namespace. Its name is generated unless one is given. A given namespace may already exist.
    pub async fn new(installation: Arc<Installation>, namespace: Option<&str>) -> Result<Self> {
        let api = installation.plane.api()?;
        let manifest = |metadata| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let created = match namespace {
            Some(name) => api.apply(manifest(json!({"name": name}))).await?,
            None => api.create(manifest(json!({"generateName": "scenario-"}))).await?,
        };
        let namespace = created.name().to_owned();
        let controller = Controller::new(&installation, &namespace).await?;
        Ok(Self {
            controller,
            api: api.within(&namespace),
            namespace,
            installation,
            secrets: Mutex::default(),
        })
    }

    /// Runs kubectl in the namespace as the administrator, whatever its exit code.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<Output> {
        self.installation.plane.kubectl(&[&["--namespace", &self.namespace], arguments].concat()).await
    }

    /// Runs a scenario. If it fails or panics, prints the controller's log and what `more` returns.
    pub async fn explain_failure(
        &self,
        scenario: impl Future<Output = Result<()>>,
        more: impl FnOnce() -> String,
    ) -> Result<()> {
        let outcome = AssertUnwindSafe(scenario).catch_unwind().await;
        if !matches!(outcome, Ok(Ok(()))) {
            let log = self.controller.logs().map_or_else(|error| error.to_string(), |log| readable(&log));
            eprintln!("--- The controller's log ends:\n{}\n{}", tail(&log, LOG_LINES_SHOWN), more());
            if let Err(error) = self.installation.plane.ensure_running() {
                eprintln!("--- {error:#}");
            }
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Fails if the API server refused the controller anything, which means that `deploy/` lacks a rule.
    pub fn ensure_nothing_forbidden(&self) -> Result<()> {
        let calls = self.controller.api_calls()?;
        match calls.iter().find(|call| call.code == 403) {
            Some(call) => bail!("the controller was forbidden to {} {}", call.verb, call.uri),
            None => Ok(()),
        }
    }

    /// Fails if the controller has panicked.
    pub fn ensure_no_panic(&self) -> Result<()> {
        match self.controller.logs()?.lines().find(|line| line.contains("panicked")) {
            Some(line) => bail!("the controller panicked: {line}"),
            None => Ok(()),
        }
    }

    /// Adds a value to those that must not leak.
    pub fn keep_secret(&self, name: &str, value: &str) {
        lock(&self.secrets).push((name.to_owned(), value.to_owned()));
    }

    /// Fails if a [registered secret](Self::keep_secret) or the controller's token has leaked.
    ///
    /// This searches the controller's output and metrics, the namespace's events and its objects of these
    /// `kinds`, and the `others`.
    pub async fn ensure_nothing_leaked(&self, kinds: &[Kind<'_>], others: &[Object]) -> Result<()> {
        let mut places = vec![("the controller's output".to_owned(), self.controller.logs()?)];
        places.extend(self.controller.metrics().await?.map(|metrics| ("the metrics".to_owned(), metrics)));
        for &kind in kinds.iter().chain(&[Kind::EVENT]) {
            for object in self.api.list(kind).await? {
                places.push((format!("{} {}", kind.kind, object.name()), object.to_string()));
            }
        }
        places.extend(others.iter().map(|object| (object.name().to_owned(), object.to_string())));
        let token = ("the service account token".to_owned(), self.controller.identity().token().to_owned());
        for (name, secret) in lock(&self.secrets).iter().chain(&[token]) {
            for spelling in spellings(secret) {
                for (place, text) in &places {
                    ensure!(!text.contains(&spelling), "{name} leaked into {place}, as {spelling}");
                }
            }
        }
        Ok(())
    }
}

/// How a secret looks in plain text, in the `Debug` form of bytes, and at any offset in base64.
fn spellings(secret: &str) -> Vec<String> {
    let bytes = secret.as_bytes();
    let in_base64 = (0..3).map(|skipped| {
        let rest = bytes.get(skipped..).unwrap_or_default();
        BASE64_STANDARD.encode(&rest[..rest.len() / 3 * 3])
    });
    let as_numbers = format!("{bytes:?}").trim_matches(['[', ']']).to_owned();
    [secret.to_owned(), as_numbers].into_iter().chain(in_base64).filter(|text| !text.is_empty()).collect()
}

/// Reformats JSON log lines as `key=value`. TRACE lines are dropped, because they would crowd out the rest.
fn readable(log: &str) -> String {
    let mut text = String::new();
    for line in log.lines() {
        match serde_json::from_str::<Value>(line) {
            Ok(Value::Object(fields)) if fields.get("level").is_some_and(|level| level == "TRACE") => {
                continue;
            }
            Ok(Value::Object(mut fields)) => {
                for lead in ["timestamp", "level", "message"].into_iter().filter_map(|key| fields.remove(key))
                {
                    let _ = write!(text, "{} ", lead.as_str().unwrap_or_default());
                }
                for (key, value) in fields {
                    let _ = write!(text, " {key}={value}");
                }
            }
            _ => text.push_str(line),
        }
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_recognised_however_it_is_encoded() {
        let secret = "correct-horse-battery";
        let shows_in = |text: &str| spellings(secret).iter().any(|spelling| text.contains(spelling));
        for prefix in ["", "a", "ab", "abc"] {
            let data = format!("{prefix}{secret}\n");
            assert!(shows_in(&data));
            assert!(shows_in(&BASE64_STANDARD.encode(&data)));
            assert!(shows_in(&format!("{:?}", data.as_bytes())));
        }
        assert!(!shows_in(&BASE64_STANDARD.encode("correct-horse-stapler")));
    }
}
