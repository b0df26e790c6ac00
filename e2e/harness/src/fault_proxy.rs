//! The one way that a controller's requests take, to the API server and to the cloud alike.
//!
//! It names and numbers the writes, so that a fault can be aimed at any one of them whatever its protocol.

use std::fmt::{self, Display};
use std::sync::Mutex;

use anyhow::{Result, bail};
use tokio::sync::watch;

use super::https::Response;
use crate::lock;

/// Where a request goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The API server that the controller runs against.
    Home,
    /// A cloud, or another cluster.
    Cloud,
}

/// A request for a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    /// Where it goes.
    pub side: Side,
    /// What it asks for, without names or IDs, which differ from run to run: `patch:packetmachines/status`.
    pub what: String,
    /// Its place among those that ask for the same, from one.
    pub nth: usize,
}

/// What happens to the write that the proxy is [aimed](FaultProxy::aim) at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disruption {
    /// It waits for the [release](FaultProxy::release), and is then refused with this status.
    Refuse(u16),
    /// It waits for the release, and then its connection closes.
    Drop,
    /// It waits for the release, and then goes on as usual.
    Delay,
    /// It waits for the release and is done, and then its connection closes.
    LoseReply,
    /// It is done, and its reply waits for the release.
    DelayReply,
}

/// Sees every request of the servers that are connected to it. Clones are the same proxy.
#[derive(Clone, Default)]
pub struct FaultProxy(watch::Sender<State>);

#[derive(Default)]
struct State {
    writes: Vec<Write>,
    requests: [usize; 2],
    aim: Option<(Write, Disruption)>,
    progress: Progress,
    is_cloud_unreachable: bool,
    are_watches_frozen: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Progress {
    #[default]
    Waiting,
    Struck,
    Released,
}

/// A server's connection to a [`FaultProxy`]. Until it has one, requests just pass.
#[derive(Default)]
pub struct Inlet(Mutex<Option<FaultProxy>>);

/// What a server says of a request, since only it knows the protocol.
pub struct Crossing {
    /// Whether the request goes to the API server or to the cloud.
    pub side: Side,
    /// Whether it reads, watches or writes.
    pub purpose: Purpose,
    /// The server's own way to refuse with a status.
    pub refusal: fn(u16) -> Result<Response>,
}

/// What a request is for.
pub enum Purpose {
    /// It changes nothing.
    Read,
    /// Its reply tells of changes.
    Watch,
    /// See [`Write::what`].
    Write(String),
}

impl FaultProxy {
    /// Arms the one fault.
    pub fn aim(&self, write: Write, disruption: Disruption) {
        self.0.send_modify(|state| state.aim = Some((write, disruption)));
    }

    /// Waits until the write has come and is held, which may be never.
    pub async fn until_struck(&self) {
        self.until(|state| state.progress != Progress::Waiting).await;
    }

    /// Lets the held write or its reply go on.
    pub fn release(&self) {
        self.0.send_modify(|state| state.progress = Progress::Released);
    }

    /// While the far side is away, each request to it closes its connection and has no effect.
    pub fn set_cloud_unreachable(&self, is_away: bool) {
        self.0.send_modify(|state| state.is_cloud_unreachable = is_away);
    }

    /// Holds back the replies to the far side's watches, or delivers them.
    pub fn set_watches_frozen(&self, are_frozen: bool) {
        self.0.send_modify(|state| state.are_watches_frozen = are_frozen);
    }

    /// Every write so far, in order of arrival.
    pub fn writes(&self) -> Vec<Write> {
        self.0.borrow().writes.clone()
    }

    /// How many requests of any sort have come for one side.
    pub fn requests_to(&self, side: Side) -> usize {
        self.0.borrow().requests[side as usize]
    }

    async fn pass(
        &self,
        crossing: Crossing,
        work: impl Future<Output = Result<Response>>,
    ) -> Result<Response> {
        let Some(disruption) = self.admit(&crossing) else {
            if crossing.side == Side::Cloud && self.0.borrow().is_cloud_unreachable {
                bail!("the far side is away");
            }
            let reply = work.await;
            if matches!(crossing.purpose, Purpose::Watch) {
                self.until(|state| !state.are_watches_frozen).await;
            }
            return reply;
        };
        let hold = async {
            self.0.send_modify(|state| state.progress = Progress::Struck);
            self.until(|state| state.progress == Progress::Released).await;
        };
        match disruption {
            Disruption::Refuse(status) => {
                hold.await;
                return (crossing.refusal)(status);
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

    /// Records the request, and says what is to happen if it is the one aimed at.
    fn admit(&self, crossing: &Crossing) -> Option<Disruption> {
        let mut disruption = None;
        self.0.send_modify(|state| {
            state.requests[crossing.side as usize] += 1;
            let Purpose::Write(what) = &crossing.purpose else { return };
            let nth = state.writes.iter().filter(|earlier| earlier.what == *what).count() + 1;
            let write = Write { side: crossing.side, what: what.clone(), nth };
            disruption =
                state.aim.as_ref().filter(|(target, _)| *target == write).map(|(_, disruption)| *disruption);
            state.writes.push(write);
        });
        disruption
    }

    async fn until(&self, holds: impl FnMut(&State) -> bool) {
        // The channel cannot close, since `self` is a sender.
        let _ = self.0.subscribe().wait_for(holds).await;
    }
}

impl Inlet {
    /// Sends all later requests through this proxy.
    pub fn connect(&self, proxy: &FaultProxy) {
        *lock(&self.0) = Some(proxy.clone());
    }

    /// If this fails, the connection is to close without a byte of reply.
    pub async fn pass(
        &self,
        crossing: Crossing,
        work: impl Future<Output = Result<Response>>,
    ) -> Result<Response> {
        let proxy = lock(&self.0).clone();
        match proxy {
            Some(proxy) => proxy.pass(crossing, work).await,
            None => work.await,
        }
    }
}

impl Purpose {
    /// A write that is named after its operation, or else a read.
    pub fn of(operation: impl fmt::Debug, is_write: bool) -> Self {
        if is_write { Self::Write(format!("{operation:?}")) } else { Self::Read }
    }
}

impl Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.what, self.nth)
    }
}
