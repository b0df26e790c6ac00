//! Fault injection for requests to a Kubernetes API server.

use std::sync::Mutex;

use anyhow::{Result, bail};
use http::StatusCode;
use serde_json::{Value, json};

use super::audit::ApiCall;
use super::fault::{self, Effect, Target};
use super::fault_proxy::{Purpose, RequestInfo, Side};
use super::https::{Request, Response, whole};
use super::read_faults::Read;
use crate::lock;

const VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

/// Selects the calls that a fault applies to. `to` takes a verb, and `containing` takes a whole resource name
/// or object name.
pub type Calls = fault::Calls<ApiCall>;
/// A fault, ready for `inject`.
pub type Fault = fault::Fault<ApiCall>;
/// A fault that has been injected.
pub type Injected = fault::Injected<ApiCall>;

/// What the client sees in place of the true reply.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// An error with this code.
    Status(u16),
    /// The connection closes without any reply.
    Cut,
    /// No reply is sent. The connection closes when the fault is [cleared](Injected::clear).
    Hang,
}

/// The calls with a verb to a resource, as RBAC names them: `calls("patch", "critconfigs/status")`.
pub fn calls(verb: &'static str, resource: &str) -> Calls {
    Calls::to(verb).containing(resource)
}

/// Only the `n`th create of a resource from now on, counting from one.
pub fn nth_create(resource: &str, n: usize) -> Calls {
    calls("create", resource).skip(n.saturating_sub(1)).times(1)
}

impl Target for ApiCall {
    type Operation = &'static str;
    type Outcome = Outcome;

    fn operation(&self) -> &'static str {
        VERBS.into_iter().find(|verb| *verb == self.verb).unwrap_or_default()
    }

    fn mentions(&self, text: &str) -> bool {
        self.resource == text || self.name == text
    }
}

/// The faults of one server. If several match a request, the one that was injected first applies.
#[derive(Default)]
pub struct Faults(Mutex<Vec<Injected>>);

impl Faults {
    /// Injects a fault.
    pub fn inject(&self, fault: Fault) -> Injected {
        let injected = Injected::new(fault);
        lock(&self.0).push(injected.clone());
        injected
    }

    /// Answers a call with `work`, unless an injected fault applies to it.
    pub async fn around(
        &self,
        call: &ApiCall,
        work: impl Future<Output = Result<Response>>,
    ) -> Result<Response> {
        let fault = lock(&self.0).iter().find(|fault| fault.claims(call)).cloned();
        let Some(fault) = fault else { return work.await };
        let outcome = match fault.effect() {
            Effect::Instead(outcome) => outcome,
            Effect::AfterWork(outcome) => {
                work.await?;
                outcome
            }
            Effect::HoldReply => {
                let reply = work.await;
                fault.count_hit();
                fault.cleared().await;
                return reply;
            }
        };
        fault.count_hit();
        match outcome {
            Outcome::Status(code) => return refusal(*code),
            Outcome::Hang => fault.cleared().await,
            Outcome::Cut => {}
        }
        bail!("cut by a fault")
    }
}

/// Describes a request to an API server for the fault proxy.
pub fn request_info(side: Side, request: &Request) -> RequestInfo {
    let call = ApiCall::of(request);
    // Lease renewals depend only on time, and a watch has no end to cut off.
    if call.resource == "leases" || call.verb == "watch" {
        return RequestInfo { side, purpose: Purpose::Background, refusal };
    }
    let place = if side == Side::Cloud { "remote:" } else { "" };
    let mut what = format!("{place}{}:{}", call.verb, call.resource);
    if !call.is_write() {
        return RequestInfo { side, purpose: Purpose::Read(Read { what, fingerprint: None }), refusal };
    }
    if call.verb == "patch" && !call.resource.ends_with("/status") {
        what = format!("{what}:{}", patched_fields(request.body()).join("+"));
    }
    RequestInfo { side, purpose: Purpose::Write(what), refusal }
}

/// The second-level fields of a merge patch, such as `finalizers` or `providerID`. Preconditions are left
/// out.
fn patched_fields(patch: &[u8]) -> Vec<String> {
    let patch: Value = serde_json::from_slice(patch).unwrap_or_default();
    let parts = patch.as_object().into_iter().flat_map(|parts| parts.values());
    let fields = parts.filter_map(Value::as_object).flat_map(|fields| fields.keys());
    fields.filter(|field| !["resourceVersion", "uid"].contains(&field.as_str())).cloned().collect()
}

fn refusal(code: u16) -> Result<Response> {
    let reason = match StatusCode::from_u16(code)? {
        StatusCode::INTERNAL_SERVER_ERROR => "InternalError".to_owned(),
        StatusCode::GATEWAY_TIMEOUT => "Timeout".to_owned(),
        StatusCode::UNPROCESSABLE_ENTITY => "Invalid".to_owned(),
        other => other.canonical_reason().unwrap_or_default().replace(' ', ""),
    };
    json_response(code, &failure(code, &reason, "refused by a fault"))
}

/// The Status object of an error.
pub fn failure(code: u16, reason: &str, message: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    })
}

/// A reply with this status code and JSON body.
pub fn json_response(code: u16, body: &Value) -> Result<Response> {
    let head = http::Response::builder().status(code).header("content-type", "application/json");
    Ok(head.body(whole(body.to_string()))?)
}
