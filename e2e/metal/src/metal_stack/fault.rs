//! The faults of the metal-api simulator.

use keelson_harness::fault::{self, Target};
use serde_json::Value;

use super::request::{Operation, Request};

/// The calls that a fault hits. `containing` looks in the path, and in the body as compact JSON.
pub type Calls = fault::Calls<Request>;
/// A fault, ready for [`Simulator::inject`](super::Simulator::inject).
pub type Fault = fault::Fault<Request>;
/// An armed fault.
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

/// What the client sees in place of the true reply.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// An error of the API, with this status and message.
    Error(u16, &'static str),
    /// A proxy's HTML page with this status.
    Html(u16),
    /// The true reply as this function leaves it. Without the work, it starts from a 200 with `null`.
    Edited(fn(&mut Value)),
    /// The same reply, cut off just before its end.
    Truncated,
    /// The connection closes without a byte of reply.
    Cut,
    /// Silence until the fault is [cleared](Injected::clear), and then the connection closes.
    Hang,
}
