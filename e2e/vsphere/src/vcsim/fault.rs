//! The faults of the proxy.

use keelson_harness::fault::{self, Target};

use super::call::{Call, Method};
use super::xml::Xml;

/// The calls that a fault hits.
pub type Calls = fault::Calls<Call>;
/// A fault, ready for [`Vcenter::inject`](super::Vcenter::inject).
pub type Fault = fault::Fault<Call>;
/// A fault that has been injected.
pub type Injected = fault::Injected<Call>;

impl Target for Call {
    type Operation = Method;
    type Outcome = Outcome;

    fn operation(&self) -> Method {
        self.method
    }

    fn mentions(&self, text: &str) -> bool {
        self.contains(text)
    }
}

/// What the client sees in place of the true reply.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// A SOAP fault.
    Fault(MethodFault),
    /// The reply to an expired session: the SOAP fault of this name, or 401 from REST.
    NotAuthenticated,
    /// This status, with a reverse proxy's HTML page.
    Http(u16),
    /// This status, with this JSON.
    Json(u16, serde_json::Value),
    /// 200, with this text as its XML.
    Xml(bytes::Bytes),
    /// 200, with the first half of the body.
    Unreadable,
    /// The connection closes without a byte of reply.
    Cut,
    /// No reply until the fault is [cleared](Injected::clear). The connection then closes.
    Hang,
}

impl Outcome {
    /// A SOAP fault of this type, such as `NoPermission`.
    pub fn fault(kind: &str, message: &str) -> Self {
        Self::Fault(MethodFault::new(kind, message))
    }
}

/// Why a call or a task failed.
#[derive(Clone, Debug)]
pub struct MethodFault {
    pub(super) detail: Xml,
    pub(super) message: String,
}

impl MethodFault {
    /// A fault of this type, such as `NoDiskSpace`, with this localized message.
    pub fn new(kind: &str, message: &str) -> Self {
        Self { detail: Xml::new("fault").typed(kind), message: message.to_owned() }
    }

    /// Adds a field, such as `existingState`.
    pub fn field(self, name: &str, value: &str) -> Self {
        self.with(Xml::new(name).holding(value))
    }

    pub(super) fn with(self, field: Xml) -> Self {
        Self { detail: self.detail.with(field), ..self }
    }

    /// As a `LocalizedMethodFault` named `error`.
    pub(super) fn to_error(&self) -> Xml {
        Xml::new("error").with(self.detail.clone()).leaf("localizedMessage", &self.message)
    }
}
