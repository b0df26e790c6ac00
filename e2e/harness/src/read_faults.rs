//! Names and numbers a controller's reads, so that the sweep can spoil the reply to any of them.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::StatusCode;
use http::header::CONTENT_LENGTH;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use regex_lite::Regex;
use serde_json::Value;

use crate::https::{Request, Response, whole};

/// How many reads with the same operation are tried in the passes at rest.
const READS_AT_REST: usize = 4;

/// A request that only reads.
pub struct Read {
    /// The operation, such as `get:secrets`, without names or IDs.
    pub what: String,
    /// Identifies the request with all its arguments. It is `None` for a Kubernetes API server, which promises
    /// that a read is current and complete, and so is never made to lie.
    pub fingerprint: Option<u64>,
}

/// What the client gets in place of the true reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFault {
    /// A 500.
    Failed,
    /// A 403.
    Forbidden,
    /// Half of the reply, after which the connection closes.
    Cut,
    /// A list or a search without its results.
    Emptied,
    /// The reply that the same request got before its answer last changed.
    Outdated,
}

/// One chance to inject a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadPoint {
    /// The stage of the life cycle.
    pub stage: String,
    /// See [`Read::what`].
    pub what: String,
    /// The fault.
    pub fault: ReadFault,
    /// Counts, from one, the stage's reads with this operation whose reply the fault would change.
    pub nth: usize,
}

/// The reads of one run.
pub struct Reads {
    /// The stage that the run is in. It is `Start` while the controller starts.
    pub stage: String,
    /// Every chance so far.
    pub points: Vec<ReadPoint>,
    /// The chances to take.
    pub aims: Vec<ReadPoint>,
    /// For each fingerprint, the latest reply and the last one that differed from it.
    replies: HashMap<u64, (Reply, Option<Reply>)>,
}

type Reply = (StatusCode, Bytes);

/// Identifies a request by its target and its body.
pub fn fingerprint(request: &Request) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((request.uri(), request.body()))
}

impl Default for Reads {
    fn default() -> Self {
        Self { stage: "Start".into(), points: Vec::new(), aims: Vec::new(), replies: HashMap::new() }
    }
}

impl Reads {
    /// Records a read, and returns what the client is to get.
    pub fn answer(
        &mut self,
        read: &Read,
        reply: http::Response<Bytes>,
        refusal: fn(u16) -> Result<Response>,
    ) -> Result<Response> {
        let (mut head, body) = reply.into_parts();
        let (outdated, emptied) = match read.fingerprint {
            Some(request) => (self.earlier_reply(request, (head.status, body.clone())), emptied(&body)?),
            None => (None, None),
        };
        let possible = [
            (ReadFault::Failed, true),
            (ReadFault::Forbidden, true),
            (ReadFault::Cut, !body.is_empty()),
            (ReadFault::Emptied, emptied.is_some() && head.status.is_success()),
            (ReadFault::Outdated, outdated.is_some()),
        ];
        let mut chosen = None;
        for (fault, _) in possible.into_iter().filter(|(_, is_possible)| *is_possible) {
            let mut point = ReadPoint { stage: self.stage.clone(), what: read.what.clone(), fault, nth: 1 };
            point.nth += self.points.iter().filter(|earlier| earlier.is_like(&point)).count();
            chosen = chosen.or(self.aims.contains(&point).then_some(fault));
            self.points.push(point);
        }
        let (status, body) = match (chosen, emptied, outdated) {
            (Some(ReadFault::Failed), ..) => return refusal(500),
            (Some(ReadFault::Forbidden), ..) => return refusal(403),
            (Some(ReadFault::Cut), ..) => return Ok(Response::from_parts(head, cut(&body))),
            (Some(ReadFault::Emptied), Some(emptied), _) => (head.status, emptied),
            (Some(ReadFault::Outdated), _, Some(outdated)) => outdated,
            _ => (head.status, body),
        };
        head.status = status;
        head.headers.remove(CONTENT_LENGTH);
        Ok(Response::from_parts(head, whole(body)))
    }

    /// Of the chances from this index on, keeps only the first few of each kind. Passes at rest are all alike.
    pub fn drop_repeats_from(&mut self, index: usize) {
        for point in self.points.split_off(index) {
            if self.points[index..].iter().filter(|kept| kept.is_like(&point)).count() < READS_AT_REST {
                self.points.push(point);
            }
        }
    }

    /// The faults that have been injected.
    pub fn hits(&self) -> Vec<ReadPoint> {
        self.points.iter().filter(|point| self.aims.contains(point)).cloned().collect()
    }

    fn earlier_reply(&mut self, request: u64, reply: Reply) -> Option<Reply> {
        let (latest, earlier) = self.replies.entry(request).or_insert_with(|| (reply.clone(), None));
        if *latest != reply {
            *earlier = Some(std::mem::replace(latest, reply));
        }
        earlier.clone()
    }
}

fn cut(body: &Bytes) -> crate::https::Body {
    let failure = async {
        // The server sends what it has before it sees the error.
        tokio::task::yield_now().await;
        Err(anyhow!("cut by a fault"))
    };
    let half = stream::iter([Ok(Frame::data(body.slice(..body.len() / 2)))]);
    StreamBody::new(half.chain(stream::once(failure))).boxed_unsync()
}

/// A JSON list, a SOAP response or a list of EC2's without its content. Returns `None` if there is nothing to take out.
fn emptied(body: &Bytes) -> Result<Option<Bytes>> {
    static XML_RESULTS: LazyLock<Result<Regex, regex_lite::Error>> =
        LazyLock::new(|| Regex::new(r"(?s)<returnval\b.*</returnval>|<item>.*</item>"));
    let Ok(mut reply) = serde_json::from_slice::<Value>(body) else {
        let (text, results) = (String::from_utf8_lossy(body), XML_RESULTS.as_ref().map_err(Clone::clone)?);
        return Ok(results.is_match(&text).then(|| results.replace(&text, "").into_owned().into()));
    };
    let lists: Vec<_> = match &mut reply {
        Value::Array(items) => vec![items],
        // An object with an ID is one resource, and its arrays are fields such as its tags.
        Value::Object(fields) if !fields.contains_key("id") && !fields.contains_key("ipaddress") => {
            fields.values_mut().filter_map(Value::as_array_mut).collect()
        }
        _ => Vec::new(),
    };
    let removed: usize = lists.into_iter().map(|items| std::mem::take(items).len()).sum();
    Ok((removed > 0).then(|| reply.to_string().into()))
}

impl ReadPoint {
    fn is_like(&self, other: &Self) -> bool {
        (&self.stage, &self.what, self.fault) == (&other.stage, &other.what, other.fault)
    }
}

impl Display for ReadPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read,{},{},{},{:?}", self.stage, self.what, self.nth, self.fault)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bodies that a client gets for these true replies to one request, with the fault at its first chance.
    async fn spoiled(fault: ReadFault, replies: &[&'static str]) -> Result<Vec<Bytes>> {
        let aim = ReadPoint { stage: "Start".into(), what: "List".into(), fault, nth: 1 };
        let (mut reads, read) = (
            Reads { aims: vec![aim], ..Reads::default() },
            Read { what: "List".into(), fingerprint: Some(0) },
        );
        let mut bodies = Vec::new();
        for reply in replies {
            let answer =
                reads.answer(&read, http::Response::new(Bytes::from(*reply)), |_| Err(anyhow!("refused")))?;
            bodies.push(answer.into_body().collect().await?.to_bytes());
        }
        assert_eq!(reads.hits(), reads.aims);
        Ok(bodies)
    }

    #[tokio::test]
    async fn a_fault_waits_for_a_reply_that_it_changes_and_changes_only_that() -> Result<()> {
        let (one, list, soap) =
            (r#"{"id":1,"tags":[1]}"#, r#"{"devices":[1]}"#, "<R><returnval>1</returnval></R>");
        assert_eq!(
            spoiled(ReadFault::Emptied, &["[]", one, list, list]).await?,
            ["[]", one, r#"{"devices":[]}"#, list]
        );
        assert_eq!(spoiled(ReadFault::Emptied, &[soap]).await?, ["<R></R>"]);
        let ec2 = "<set><item><tags><item>1</item></tags></item><item>2</item></set><nextToken>2</nextToken>";
        assert_eq!(spoiled(ReadFault::Emptied, &[ec2]).await?, ["<set></set><nextToken>2</nextToken>"]);
        assert_eq!(spoiled(ReadFault::Outdated, &["1", "1", "2", "2"]).await?, ["1", "1", "1", "2"]);
        assert!(spoiled(ReadFault::Cut, &[list]).await.is_err());
        Ok(())
    }
}
