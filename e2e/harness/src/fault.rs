//! Fault injection for simulators. A fault says which calls it applies to, whether the server still does the
//! work, and what the client sees.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::watch;

const HIT_DEADLINE: Duration = Duration::from_secs(120);

/// A request to a simulated service, as far as faults need to know it.
pub trait Target: Clone + Debug {
    /// The operations that a request can ask for.
    type Operation: Copy + Debug + PartialEq;
    /// What the client can be made to see in place of the true reply.
    type Outcome: Clone + Debug;

    /// The operation that this request asks for.
    fn operation(&self) -> Self::Operation;

    /// Whether `text` occurs in the request.
    fn mentions(&self, text: &str) -> bool;
}

/// Selects the calls that a fault applies to. Without [`times`](Self::times), the fault applies until it is
/// cleared.
#[derive(Clone, Debug)]
pub struct Calls<T: Target> {
    operation: Option<T::Operation>,
    texts: Vec<String>,
    skip: usize,
    times: Option<usize>,
}

impl<T: Target> Calls<T> {
    /// Every call.
    pub fn all() -> Self {
        Self { operation: None, texts: Vec::new(), skip: 0, times: None }
    }

    /// The calls to one operation.
    pub fn to(operation: T::Operation) -> Self {
        Self { operation: Some(operation), ..Self::all() }
    }

    /// Only calls that contain `text`, such as one machine's name or `page=2`.
    pub fn containing(mut self, text: impl Into<String>) -> Self {
        self.texts.push(text.into());
        self
    }

    /// Lets this many matching calls through first.
    pub fn skip(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    /// Only this many calls.
    pub fn times(self, times: usize) -> Self {
        Self { times: Some(times), ..self }
    }

    /// The service does nothing, and the client sees `outcome`.
    pub fn instead(self, outcome: T::Outcome) -> Fault<T> {
        Fault { calls: self, effect: Effect::Instead(outcome) }
    }

    /// The service does the work, but the client sees `outcome`.
    pub fn after_work(self, outcome: T::Outcome) -> Fault<T> {
        Fault { calls: self, effect: Effect::AfterWork(outcome) }
    }

    /// The service does the work, and sends the true reply once the fault is [cleared](Injected::clear).
    pub fn hold_reply(self) -> Fault<T> {
        Fault { calls: self, effect: Effect::HoldReply }
    }

    fn matches(&self, request: &T) -> bool {
        self.operation.is_none_or(|operation| operation == request.operation())
            && self.texts.iter().all(|text| request.mentions(text))
    }
}

/// A fault, ready for a simulator's `inject`.
#[derive(Clone, Debug)]
#[must_use = "a fault does nothing until it is injected"]
pub struct Fault<T: Target> {
    calls: Calls<T>,
    effect: Effect<T::Outcome>,
}

/// What a fault does to a request.
#[derive(Clone, Debug)]
pub enum Effect<Outcome> {
    /// The server does no work, and answers with this outcome.
    Instead(Outcome),
    /// The server does the work, and then answers with this outcome.
    AfterWork(Outcome),
    /// The server does the work, and replies only when the fault is cleared.
    HoldReply,
}

/// A fault that has been injected. It stays active if this handle is dropped.
#[derive(Clone, Debug)]
pub struct Injected<T: Target> {
    fault: Arc<Fault<T>>,
    progress: watch::Sender<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    matched: usize,
    hits: usize,
    cleared: bool,
}

impl<T: Target> Injected<T> {
    /// Activates a fault. The server keeps one clone, and the scenario gets another.
    pub fn new(fault: Fault<T>) -> Self {
        Self { fault: Arc::new(fault), progress: watch::Sender::default() }
    }

    /// How many requests the fault has been applied to.
    pub fn hits(&self) -> usize {
        self.progress.borrow().hits
    }

    /// Waits until the fault has been applied to `count` requests, and the server has done any work for them.
    /// Gives up after two minutes.
    pub async fn wait_for_hits(&self, count: usize) -> Result<()> {
        tokio::time::timeout(HIT_DEADLINE, self.wait_until(|progress| progress.hits >= count))
            .await
            .with_context(|| format!("{:?} hit {} requests, not {count}", self.fault, self.hits()))
    }

    /// Deactivates the fault, and releases the requests that it holds.
    pub fn clear(&self) {
        self.progress.send_modify(|progress| progress.cleared = true);
    }

    /// What the server must do to a request that this fault claims.
    pub fn effect(&self) -> &Effect<T::Outcome> {
        &self.fault.effect
    }

    /// Counts the request if it matches, and says whether the fault applies to it.
    pub fn claims(&self, request: &T) -> bool {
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

    /// Records that the server has applied the fault to one more request.
    pub fn count_hit(&self) {
        self.progress.send_modify(|progress| progress.hits += 1);
    }

    /// Waits until the scenario has cleared the fault.
    pub async fn cleared(&self) {
        self.wait_until(|progress| progress.cleared).await;
    }

    async fn wait_until(&self, condition: impl FnMut(&Progress) -> bool) {
        // The channel cannot close, since `self` is a sender.
        let _ = self.progress.subscribe().wait_for(condition).await;
    }
}
