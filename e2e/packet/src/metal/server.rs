//! The HTTP server. It logs requests and applies injected faults.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::response::Builder;
use keelson_harness::fault::Effect;
use keelson_harness::fault_proxy::{Purpose, RequestInfo, Side};
use keelson_harness::https::{self, Response, whole};
use keelson_harness::read_faults::fingerprint;
use serde_json::{Value, json};

use super::api::{self, Reply};
use super::cloud::new_id;
use super::fault::{Injected, Outcome};
use super::request::Request;
use super::{Shared, lock};

pub(super) async fn answer(shared: Arc<Shared>, request: https::Request) -> Result<Response> {
    let fingerprint = fingerprint(&request);
    let (head, body) = request.into_parts();
    let request = Request::new(head, &body);
    let purpose = Purpose::of(request.operation, request.is_mutating(), fingerprint);
    shared
        .fault_proxy_link
        .pass(RequestInfo { side: Side::Cloud, purpose, refusal }, serve(&shared, request))
        .await
}

fn refusal(status: u16) -> Result<Response> {
    finish(from_api(status).header(RETRY_AFTER, 1), json!({"errors": ["Refused by a fault"]}).to_string())
}

async fn serve(shared: &Shared, mut request: Request) -> Result<Response> {
    let fault = lock(&shared.faults).iter().find(|fault| fault.claims(&request)).cloned();
    request.faulted = fault.is_some();
    shared.conformance.record_request(&request);
    let entry = {
        let mut log = lock(&shared.log);
        log.push(request.clone());
        log.len() - 1
    };
    let response = match fault {
        None => real_response(&carry_out(shared, &request))?,
        Some(fault) => faulty_response(shared, &request, &fault).await?,
    };
    lock(&shared.log)[entry].status = Some(response.status().as_u16());
    Ok(response)
}

fn carry_out(shared: &Shared, request: &Request) -> Reply {
    let reply = api::handle(&mut shared.cloud(), request);
    shared.conformance.record_reply(request, &reply);
    reply
}

async fn faulty_response(shared: &Shared, request: &Request, fault: &Injected) -> Result<Response> {
    let (outcome, body) = match fault.effect() {
        Effect::Instead(outcome) => (outcome, None),
        Effect::AfterWork(outcome) => (outcome, carry_out(shared, request).body),
        Effect::HoldReply => {
            let reply = carry_out(shared, request);
            fault.count_hit();
            fault.cleared().await;
            return real_response(&reply);
        }
    };
    fault.count_hit();
    let success = from_api(request.operation.success_status());
    let mut body = body.unwrap_or_else(|| json!({})).to_string().into_bytes();
    match outcome {
        Outcome::Errors(status, text) => finish(from_api(*status), json!({"errors": [text]}).to_string()),
        Outcome::Error(status, text) => finish(from_api(*status), json!({"error": text}).to_string()),
        Outcome::Html(status) => finish(
            Builder::new().status(*status).header(CONTENT_TYPE, "text/html"),
            format!("<html><head><title>{status}</title></head><body><h1>{status}</h1></body></html>"),
        ),
        Outcome::RetryAfter(wait) => throttled(from_api(429).header(RETRY_AFTER, whole_seconds(*wait))),
        Outcome::RateLimitReset(wait) => {
            let reset = whole_seconds(SystemTime::UNIX_EPOCH.elapsed()?.saturating_add(*wait));
            throttled(from_api(429).header("x-ratelimit-remaining", 0).header("x-ratelimit-reset", reset))
        }
        Outcome::Unreadable => {
            body.truncate(body.len() / 2);
            finish(success, body)
        }
        Outcome::Empty => finish(success, ""),
        Outcome::Oversized(size) => {
            body.resize(body.len().max(*size), b' ');
            finish(success, body)
        }
        Outcome::Body(body) => finish(success, body.to_string()),
        Outcome::Cut => bail!("cut by a fault"),
        Outcome::Hang => {
            fault.cleared().await;
            bail!("cut by a fault")
        }
    }
}

fn real_response(reply: &Reply) -> Result<Response> {
    finish(from_api(reply.status), reply.body.as_ref().map(Value::to_string).unwrap_or_default())
}

/// Adds the headers by which a client distinguishes the API's replies from a proxy's.
fn from_api(status: u16) -> Builder {
    Builder::new()
        .status(status)
        .header(CONTENT_TYPE, "application/json; charset=utf-8")
        .header("x-request-id", new_id())
}

fn throttled(head: Builder) -> Result<Response> {
    finish(head, json!({"errors": ["Too many requests"]}).to_string())
}

fn finish(head: Builder, body: impl Into<Bytes>) -> Result<Response> {
    Ok(head.body(whole(body))?)
}

fn whole_seconds(duration: Duration) -> u64 {
    duration.as_secs().saturating_add(u64::from(duration.subsec_nanos() > 0))
}
