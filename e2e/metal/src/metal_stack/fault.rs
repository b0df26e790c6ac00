//! The faults of the metal-api simulator.

use keelson_harness::fault::{self, Target};
use serde_json::Value;

use super::request::{Operation, Request};

/// Selects the calls that a fault applies to. `containing` searches the path, and the body as compact JSON.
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
        self.path.contains(text) || self.body.to_string().contains(text)
    }
}

/// What the client gets instead of the real reply.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// An error of the API, with this status and message.
    Error(u16, &'static str),
    /// A proxy's HTML page with this status.
    Html(u16),
    /// The real reply, edited by this function. If the call is not carried out, the function edits a 200 with
    /// `null`.
    Edited(fn(&mut Value)),
    /// The real reply without its last character.
    Truncated,
    /// The connection is closed before any reply is sent.
    Cut,
    /// No reply is sent. The connection is closed when the fault is [cleared](Injected::clear).
    Hang,
}
