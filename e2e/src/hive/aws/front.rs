//! The endpoint that the controller dials. It records each call, adds what moto lacks, and passes the rest on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::extract::State;
use http::{HeaderMap, StatusCode};

use super::call::{Call, Outcome};
use super::moto::Moto;
use super::{REQUEST_ID, xml};
use crate::harness::fault::{Effect, Injected};
use crate::lock;

const ZONES: &str = "DescribeAvailabilityZones";
const ASSUME_ROLE: &str = "AssumeRole";

pub(super) struct Front {
    pub moto: Moto,
    pub books: Mutex<Books>,
}

#[derive(Default)]
pub(super) struct Books {
    pub calls: Vec<Call>,
    pub faults: Vec<Injected<Call>>,
    /// The account of each valid key. moto itself knows that of a key that STS has issued.
    pub keys: HashMap<String, Option<String>>,
    /// The external ID that each role demands, if any.
    pub roles: HashMap<String, Option<String>>,
    /// The name and the type of each.
    pub edge_zones: Vec<(String, String)>,
    pub page_size: Option<usize>,
    /// Every secret key and session token that was handed out.
    pub secrets: Vec<String>,
}

pub(super) async fn answer(
    State(front): State<Arc<Front>>,
    headers: HeaderMap,
    form: String,
) -> (StatusCode, String) {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let call = Call::parse(header("authorization"), header("x-amz-security-token"), &form);
    let (code, body) = (front.reply(&call, header("authorization"), form).await)
        .unwrap_or_else(|error| (502, format!("{error:#}")));
    (StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY), body)
}

impl Front {
    async fn reply(&self, call: &Call, authorization: &str, form: String) -> Result<(u16, String)> {
        let (number, account, fault) = {
            let mut books = lock(&self.books);
            books.calls.push(call.clone());
            let fault = books.faults.iter().find(|fault| fault.claims(call)).cloned();
            (books.calls.len(), books.keys.get(&call.key).cloned(), fault)
        };
        let is_sts = call.action == ASSUME_ROLE;
        let refuse = |status, for_ec2, for_sts| {
            let code = if is_sts { for_sts } else { for_ec2 };
            Ok((status, xml::error(&call.action, code, &format!("{REQUEST_ID}-{number}"))))
        };
        let Some(account) = account else { return refuse(401, "AuthFailure", "InvalidClientTokenId") };
        let mut outcome = (is_sts && !self.may_assume(call)).then_some(Outcome::Denied);
        if let Some(fault) = &fault {
            fault.count_hit();
            // These calls change nothing, so it is all one whether the work is done.
            outcome = Some(match fault.effect() {
                Effect::Instead(outcome) | Effect::AfterWork(outcome) => *outcome,
                Effect::HoldReply => Outcome::Hang,
            });
        }
        match (outcome, fault) {
            (Some(Outcome::Denied), _) => return refuse(403, "UnauthorizedOperation", "AccessDenied"),
            (Some(Outcome::Throttled), _) => return refuse(503, "RequestLimitExceeded", "Throttling"),
            (Some(Outcome::Broken), _) => return refuse(500, "InternalError", "InternalFailure"),
            (Some(Outcome::Empty), _) => return Ok((200, xml::listing(&call.action, &[], None))),
            (Some(Outcome::Hang), Some(fault)) => fault.cleared().await,
            _ => {}
        }
        match self.moto.post(authorization, account.as_deref(), form).await? {
            (200, reply) if is_sts => self.admit(&reply).map(|()| (200, reply)),
            (200, reply) => Ok((200, self.complete(call, xml::items(&reply)?))),
            refusal => Ok(refusal),
        }
    }

    fn may_assume(&self, call: &Call) -> bool {
        let books = lock(&self.books);
        let demanded = books.roles.get(call.parameter("RoleArn"));
        demanded.is_some_and(|id| id.as_ref().is_none_or(|id| id == call.parameter("ExternalId")))
    }

    /// Makes the key in a reply of STS valid.
    fn admit(&self, reply: &str) -> Result<()> {
        let mut books = lock(&self.books);
        books.keys.insert(xml::text(reply, "AccessKeyId")?.to_owned(), None);
        for secret in ["SecretAccessKey", "SessionToken"] {
            books.secrets.push(xml::text(reply, secret)?.to_owned());
        }
        Ok(())
    }

    /// Adds the edge zones to a list of zones, and cuts any other list into pages.
    fn complete(&self, call: &Call, mut items: Vec<String>) -> String {
        let books = lock(&self.books);
        if call.action == ZONES {
            let types = call.filter("zone-type");
            let asked = books.edge_zones.iter().filter(|(_, is)| types.is_empty() || types.contains(&&**is));
            items.extend(asked.map(|(name, type_)| {
                format!(
                    "<item><zoneName>{name}</zoneName><zoneType>{type_}</zoneType><regionName>{}</regionName>\
                     <zoneState>available</zoneState><optInStatus>opted-in</optInStatus></item>",
                    call.region
                )
            }));
            // EC2 promises no order.
            items.reverse();
            return xml::listing(ZONES, &items, None);
        }
        let start = call.parameter("NextToken").parse().unwrap_or(0).min(items.len());
        let end = books.page_size.map_or(items.len(), |size| items.len().min(start + size));
        xml::listing(&call.action, &items[start..end], (end < items.len()).then_some(end))
    }
}
