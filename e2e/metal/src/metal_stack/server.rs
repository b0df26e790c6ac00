//! The HTTP server. It logs requests and applies injected faults.

use std::sync::Arc;

use anyhow::{Result, bail};
use http::header::CONTENT_TYPE;
use keelson_harness::fault::Effect;
use keelson_harness::fault_proxy::{Purpose, RequestInfo, Side};
use keelson_harness::https::{self, Response, whole};
use keelson_harness::lock;
use keelson_harness::read_faults::fingerprint;
use serde_json::Value;

use super::api::{self, Reply};
use super::fault::{Injected, Outcome};
use super::request::{Operation, Request};
use super::{Shared, authentication};

const JSON: &str = "application/json";

pub(super) async fn answer(shared: Arc<Shared>, request: https::Request) -> Result<Response> {
    let fingerprint = fingerprint(&request);
    let request = Request::new(request);
    let purpose = Purpose::of(request.operation, request.operation.is_write(), fingerprint);
    let refusal = |status| real_response(&Reply::error(status, "refused by a fault"));
    shared
        .fault_proxy_link
        .pass(RequestInfo { side: Side::Cloud, purpose, refusal }, serve(&shared, request))
        .await
}

async fn serve(shared: &Shared, request: Request) -> Result<Response> {
    let fault = lock(&shared.faults).iter().find(|fault| fault.claims(&request)).cloned();
    let frees_by_post = shared.cloud().settings.frees_by_post;
    shared.conformance.record_request(&request, frees_by_post);
    let entry = {
        let mut log = lock(&shared.log);
        log.push(request.clone());
        log.len() - 1
    };
    let response = if let Some(fault) = fault {
        faulty_response(shared, &request, &fault).await?
    } else {
        let reply = work(shared, &request);
        if (request.operation, reply.status) == (Operation::AllocateFirewall, 200) {
            let rest_of_the_call = shared.cloud().settings.allocation_time;
            tokio::time::sleep(rest_of_the_call).await;
        }
        real_response(&reply)?
    };
    lock(&shared.log)[entry].status = Some(response.status().as_u16());
    Ok(response)
}

fn work(shared: &Shared, request: &Request) -> Reply {
    let mut cloud = shared.cloud();
    let reply =
        authentication::admit(&cloud.settings, request).and_then(|()| api::handle(&mut cloud, request));
    let (Ok(reply) | Err(reply)) = reply;
    shared.conformance.record_reply(request, &reply, cloud.settings.frees_by_post);
    reply
}

async fn faulty_response(shared: &Shared, request: &Request, fault: &Injected) -> Result<Response> {
    let (outcome, mut reply) = match fault.effect() {
        Effect::Instead(outcome) => (outcome, Reply::ok(Value::Null)),
        Effect::AfterWork(outcome) => (outcome, work(shared, request)),
        Effect::HoldReply => {
            let reply = work(shared, request);
            fault.count_hit();
            fault.cleared().await;
            return real_response(&reply);
        }
    };
    fault.count_hit();
    match outcome {
        Outcome::Error(status, message) => real_response(&Reply::error(*status, *message)),
        Outcome::Html(status) => respond(*status, "text/html", format!("<html><h1>{status}</h1></html>")),
        Outcome::Edited(edit) => {
            edit(&mut reply.body);
            real_response(&reply)
        }
        Outcome::Truncated => {
            let mut body = reply.body.to_string();
            body.pop();
            respond(reply.status, JSON, body)
        }
        Outcome::Cut => bail!("cut by a fault"),
        Outcome::Hang => {
            fault.cleared().await;
            bail!("cut by a fault")
        }
    }
}

fn real_response(reply: &Reply) -> Result<Response> {
    match (reply.status, reply.body.as_str()) {
        // The router refuses a method before the API's own code runs.
        (405, Some(text)) => respond(405, "text/plain", text.to_owned()),
        _ => respond(reply.status, JSON, reply.body.to_string()),
    }
}

fn respond(status: u16, format: &str, body: String) -> Result<Response> {
    Ok(http::Response::builder().status(status).header(CONTENT_TYPE, format).body(whole(body))?)
}
