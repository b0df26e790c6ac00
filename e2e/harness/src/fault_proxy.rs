//! A hook that sees all of a controller's requests, both to the API server and to the cloud.
//!
//! It names and numbers the writes, so that the sweep can inject a fault at any write, whatever its protocol.
//! [`Reads`] does the same for reads.

use std::fmt::{self, Display};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, bail};
use http_body_util::BodyExt;
use tokio::sync::watch;

use super::https::Response;
use super::read_faults::{Read, Reads};
use crate::lock;

/// Where a request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The API server that the controller runs against.
    Management,
    /// A cloud, or another cluster.
    Cloud,
}

/// A mutating request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// Where the request goes.
    pub side: Side,
    /// The operation, such as `patch:packetmachines/status`. It has no names or IDs, which differ between
    /// runs.
    pub what: String,
    /// Which occurrence of that operation this is, counting from one.
    pub nth: usize,
}

/// What happens to a write that the proxy is [aimed](FaultProxy::aim) at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disruption {
    /// The write is held until the [release](FaultProxy::release), and is then refused with this status.
    Refuse(u16),
    /// The write is held until the release. Its connection then closes, and the write has no effect.
    Drop,
    /// The write is held until the release, and then proceeds normally.
    Delay,
    /// The write is held until the release and is then executed, but its connection closes without a reply.
    LoseReply,
    /// The write is executed at once, and its reply is held until the release.
    DelayReply,
}

/// Sees every request of the servers that are connected to it. Clones are the same proxy.
#[derive(Clone, Default)]
pub struct FaultProxy {
    state: watch::Sender<State>,
    reads: Arc<Mutex<Reads>>,
}

#[derive(Default)]
struct State {
    writes: Vec<Write>,
    requests: [usize; 2],
    aims: Vec<(Write, Disruption)>,
    /// The indexes of the aims whose writes have been held, in that order.
    hits: Vec<usize>,
    /// How many of the hits have been released.
    released: usize,
    /// Set at each hit, so that only one fault is dealt with at a time.
    is_disarmed: bool,
    is_cloud_unreachable: bool,
    are_watches_frozen: bool,
}

/// A server's link to a [`FaultProxy`]. Until it is connected, requests pass through unchanged.
#[derive(Default)]
pub struct ProxyLink(Mutex<Option<FaultProxy>>);

/// A request as described by the server, which alone knows the protocol.
pub struct RequestInfo {
    /// Whether the request goes to the API server or to the cloud.
    pub side: Side,
    /// Whether it reads, watches or writes.
    pub purpose: Purpose,
    /// Builds an error reply with this status in the server's protocol.
    pub refusal: fn(u16) -> Result<Response>,
}

/// What a request is for.
pub enum Purpose {
    /// The request only reads.
    Read(Read),
    /// The request goes on all the time, whatever the life cycle does. No fault is aimed at it.
    Background,
    /// The request waits for changes and reports them.
    Watch,
    /// See [`Write::what`].
    Write(String),
}

impl FaultProxy {
    /// Adds a write to disrupt. If it passes while the proxy is disarmed, the next of its kind is disrupted.
    pub fn aim(&self, write: Write, disruption: Disruption) {
        self.state.send_modify(|state| state.aims.push((write, disruption)));
    }

    /// Waits until such a write is held, and returns the index of its aim. The proxy is then disarmed. This
    /// never returns if no such write arrives.
    pub async fn until_triggered(&self) -> usize {
        self.until(|state| state.hits.len() > state.released).await;
        let state = self.state.borrow();
        state.hits[state.released]
    }

    /// Lets the held write or its reply go on.
    pub fn release(&self) {
        self.state.send_modify(|state| state.released = state.hits.len());
    }

    /// Lets the proxy hold the next write that it is aimed at.
    pub fn rearm(&self) {
        self.state.send_modify(|state| state.is_disarmed = false);
    }

    /// The indexes of the aims that have been hit, in that order.
    pub fn hits(&self) -> Vec<usize> {
        self.state.borrow().hits.clone()
    }

    /// Forgets the requests so far, so that they are numbered from here on.
    pub fn reset(&self) {
        self.state.send_replace(State::default());
        *self.reads() = Reads::default();
    }

    /// While the cloud is unreachable, each request to it has no effect and its connection is closed.
    pub fn set_cloud_unreachable(&self, is_unreachable: bool) {
        self.state.send_modify(|state| state.is_cloud_unreachable = is_unreachable);
    }

    /// Holds back the replies to watches of the cloud, or delivers them.
    pub fn set_watches_frozen(&self, are_frozen: bool) {
        self.state.send_modify(|state| state.are_watches_frozen = are_frozen);
    }

    /// Every write so far, in order of arrival.
    pub fn writes(&self) -> Vec<Write> {
        self.state.borrow().writes.clone()
    }

    /// The record of the reads, and the faults that are aimed at them.
    pub fn reads(&self) -> MutexGuard<'_, Reads> {
        lock(&self.reads)
    }

    /// How many reads and writes have been sent to one side.
    pub fn requests_to(&self, side: Side) -> usize {
        self.state.borrow().requests[side as usize]
    }

    async fn pass(
        &self,
        request_info: RequestInfo,
        work: impl Future<Output = Result<Response>>,
    ) -> Result<Response> {
        let Some((aim, disruption)) = self.admit(&request_info) else {
            if request_info.side == Side::Cloud && self.state.borrow().is_cloud_unreachable {
                bail!("the cloud is unreachable");
            }
            let reply = work.await;
            match &request_info.purpose {
                Purpose::Watch => self.until(|state| !state.are_watches_frozen).await,
                Purpose::Read(read) => {
                    let (head, body) = reply?.into_parts();
                    let reply = http::Response::from_parts(head, body.collect().await?.to_bytes());
                    return self.reads().answer(read, reply, request_info.refusal);
                }
                Purpose::Background | Purpose::Write(_) => {}
            }
            return reply;
        };
        let hold = async {
            self.state.send_modify(|state| state.hits.push(aim));
            self.until(|state| state.hits[..state.released].contains(&aim)).await;
        };
        match disruption {
            Disruption::Refuse(status) => {
                hold.await;
                return (request_info.refusal)(status);
            }
            Disruption::Delay => {
                hold.await;
                return work.await;
            }
            Disruption::DelayReply => {
                let reply = work.await;
                hold.await;
                return reply;
            }
            Disruption::Drop => hold.await,
            Disruption::LoseReply => {
                hold.await;
                work.await?;
            }
        }
        bail!("cut by a fault")
    }

    /// Records the request. If it is a targeted write, returns the index of its aim and the disruption.
    fn admit(&self, request_info: &RequestInfo) -> Option<(usize, Disruption)> {
        let mut hit = None;
        self.state.send_modify(|state| {
            state.requests[request_info.side as usize] += 1;
            let Purpose::Write(what) = &request_info.purpose else { return };
            let nth = state.writes.iter().filter(|earlier| earlier.what == *what).count() + 1;
            state.writes.push(Write { side: request_info.side, what: what.clone(), nth });
            if !state.is_disarmed {
                hit = state.aims.iter().enumerate().find_map(|(index, (target, disruption))| {
                    let is_due = target.what == *what && target.nth <= nth && !state.hits.contains(&index);
                    is_due.then_some((index, *disruption))
                });
                state.is_disarmed = hit.is_some();
            }
        });
        hit
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        // The channel cannot close, since `self` is a sender.
        let _ = self.state.subscribe().wait_for(holds).await;
    }
}

impl ProxyLink {
    /// Sends all later requests through this proxy.
    pub fn connect(&self, proxy: &FaultProxy) {
        *lock(&self.0) = Some(proxy.clone());
    }

    /// Passes a request through the proxy. On an error, the caller must close the connection without a reply.
    pub async fn pass(
        &self,
        request_info: RequestInfo,
        work: impl Future<Output = Result<Response>>,
    ) -> Result<Response> {
        let proxy = lock(&self.0).clone();
        match proxy {
            Some(proxy) => proxy.pass(request_info, work).await,
            None => work.await,
        }
    }
}

impl Purpose {
    /// A write to a cloud or a read of it, named after its operation. See [`Read::fingerprint`].
    pub fn of(operation: impl fmt::Debug, is_write: bool, fingerprint: u64) -> Self {
        let what = format!("{operation:?}");
        if is_write { Self::Write(what) } else { Self::Read(Read { what, fingerprint: Some(fingerprint) }) }
    }
}

impl Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.what, self.nth)
    }
}
