//! The faults of the Metal simulator.

use std::time::Duration;

use keelson_harness::fault::{self, Target};

use super::request::{Operation, Request};

/// Selects the calls that a fault applies to.
pub type Calls = fault::Calls<Request>;
/// A fault, ready for [`Simulator::inject`](super::Simulator::inject).
pub type Fault = fault::Fault<Request>;
/// A fault that has been injected.
pub type Injected = fault::Injected<Request>;

impl Target for Request {
    type Operation = Operation;
    type Outcome = Outcome;

    fn operation(&self) -> Operation {
        self.operation
    }

    fn mentions(&self, text: &str) -> bool {
        self.contains(text)
    }
}

/// What the client gets instead of the real reply.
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
    /// The connection is closed before any reply is sent.
    Cut,
    /// No reply is sent. The connection is closed when the fault is [cleared](Injected::clear).
    Hang,
}

impl Outcome {
    /// An API error in the most common format.
    pub fn api_error(status: u16, text: impl Into<String>) -> Self {
        Self::Errors(status, text.into())
    }
}
