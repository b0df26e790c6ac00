//! Faults: which calls they hit, whether the work gets done, and what the client sees.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

use super::request::{Operation, Request};

const HIT_DEADLINE: Duration = Duration::from_secs(120);

/// The calls that a fault hits. Without [`times`](Self::times), it hits until it is cleared.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    operation: Option<Operation>,
    texts: Vec<String>,
    skip: usize,
    times: Option<usize>,
}

impl Calls {
    /// Every call.
    pub fn all() -> Self {
        Self::default()
    }

    /// The calls to one operation.
    pub fn to(operation: Operation) -> Self {
        Self { operation: Some(operation), ..Self::default() }
    }

    /// Only those that [contain](Request::contains) `text`, such as one machine's name or `page=2`.
    pub fn containing(mut self, text: impl Into<String>) -> Self {
        self.texts.push(text.into());
        self
    }

    /// Lets this many matching calls through first.
    pub fn skip(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    /// Only this many.
    pub fn times(self, times: usize) -> Self {
        Self { times: Some(times), ..self }
    }

    /// The service does nothing, and the client sees `outcome`.
    pub fn instead(self, outcome: Outcome) -> Fault {
        Fault { calls: self, effect: Effect::Instead(outcome) }
    }

    /// The service does the work, but the client sees `outcome`.
    pub fn after_work(self, outcome: Outcome) -> Fault {
        Fault { calls: self, effect: Effect::AfterWork(outcome) }
    }

    /// The service does the work, and sends the true reply once the fault is [cleared](Injected::clear).
    pub fn hold_reply(self) -> Fault {
        Fault { calls: self, effect: Effect::HoldReply }
    }

    fn matches(&self, request: &Request) -> bool {
        self.operation.is_none_or(|operation| operation == request.operation)
            && self.texts.iter().all(|text| request.contains(text))
    }
}

/// What the client sees in place of the true reply.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// An API error with this status, as `{"errors": [text]}`.
    Errors(u16, String),
    /// An API error with this status, as `{"error": text}`.
    Error(u16, String),
    /// A proxy's HTML page with this status, and no `X-Request-Id`.
    Html(u16),
    /// 429 with `Retry-After`, in whole seconds rounded up.
    RetryAfter(Duration),
    /// 429 with an `X-RateLimit-Reset` at least this far ahead.
    RateLimitReset(Duration),
    /// The success status, with the first half of the body.
    Unreadable,
    /// The success status, with no body.
    Empty,
    /// The success status, with the body padded to this many bytes. It stays valid JSON.
    Oversized(usize),
    /// The success status, with this body.
    Body(serde_json::Value),
    /// The connection closes without a byte of reply.
    Cut,
    /// Silence until the fault is [cleared](Injected::clear), and then the connection closes.
    Hang,
}

impl Outcome {
    /// An API error in the usual shape.
    pub fn api_error(status: u16, text: impl Into<String>) -> Self {
        Self::Errors(status, text.into())
    }
}

/// A fault, ready for [`Simulator::inject`](super::Simulator::inject).
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault {
    calls: Calls,
    effect: Effect,
}

#[derive(Clone, Debug)]
pub(super) enum Effect {
    Instead(Outcome),
    AfterWork(Outcome),
    HoldReply,
}

/// An armed fault. It stays armed if this handle is dropped.
#[derive(Clone, Debug)]
pub struct Injected {
    fault: Arc<Fault>,
    progress: watch::Sender<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    matched: usize,
    hits: usize,
    cleared: bool,
}

impl Injected {
    pub(super) fn new(fault: Fault) -> Self {
        Self { fault: Arc::new(fault), progress: watch::Sender::default() }
    }

    /// How many requests it has hit.
    pub fn hits(&self) -> usize {
        self.progress.borrow().hits
    }

    /// Waits until it has hit `count` requests, and any work for them is done. Gives up after two minutes.
    pub async fn wait_for_hits(&self, count: usize) -> Result<()> {
        tokio::time::timeout(HIT_DEADLINE, self.wait_until(|progress| progress.hits >= count))
            .await
            .with_context(|| format!("{:?} hit {} requests, not {count}", self.fault, self.hits()))
    }

    /// Disarms it, and releases the requests that it holds.
    pub fn clear(&self) {
        self.progress.send_modify(|progress| progress.cleared = true);
    }

    pub(super) fn effect(&self) -> &Effect {
        &self.fault.effect
    }

    /// Counts the request if it matches, and says whether the fault applies to it.
    pub(super) fn claims(&self, request: &Request) -> bool {
        let calls = &self.fault.calls;
        let mut claimed = false;
        if calls.matches(request) {
            self.progress.send_modify(|progress| {
                let turn = progress.matched.checked_sub(calls.skip);
                claimed = !progress.cleared
                    && turn.is_some_and(|turn| calls.times.is_none_or(|times| turn < times));
                progress.matched += 1;
            });
        }
        claimed
    }

    pub(super) fn count_hit(&self) {
        self.progress.send_modify(|progress| progress.hits += 1);
    }

    pub(super) async fn cleared(&self) {
        self.wait_until(|progress| progress.cleared).await;
    }

    async fn wait_until(&self, condition: impl FnMut(&Progress) -> bool) {
        // The channel cannot close, since `self` is a sender.
        let _ = self.progress.subscribe().wait_for(condition).await;
    }
}
