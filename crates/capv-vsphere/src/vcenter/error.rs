//! The errors of a call to vCenter. The variant tells whether the call may have taken effect.

use super::MoRef;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The messages contain no secret. They are also the same for each retry, so that a condition does not keep
/// changing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request is invalid, whatever vCenter would answer.
    #[error("{0}")]
    Invalid(String),
    #[error("vCenter answered {0}")]
    Fault(Fault),
    /// vCenter answered with the fault ManagedObjectNotFound.
    #[error("vCenter has no object {0}")]
    Gone(MoRef),
    /// The REST API refused with a 4xx.
    #[error("vCenter answered HTTP {status}: {text}")]
    Rest { status: u16, text: String },
    #[error("found no {kind} {sought:?}")]
    NotFound { kind: &'static str, sought: String },
    #[error(
        "more than one {kind} matches {sought:?}, such as {first} and {second}; give its full path, or the ID in brackets"
    )]
    Ambiguous { kind: &'static str, sought: String, first: String, second: String },
    #[error("vCenter refused the login of {user:?}: {text}")]
    Login { user: String, text: String },
    /// Even a new login was not accepted.
    #[error("vCenter does not accept the session that it has just granted")]
    NotAuthenticated,
    #[error(
        "vCenter's certificate is from no trusted CA and does not match the thumbprint, if one is set; its \
         thumbprint is {actual}; if that is right, put it in the VSphereCluster's spec.thumbprint or in the \
         server's entry of the ConfigMap capv-trusted-vcenters"
    )]
    Certificate { actual: String },
    /// vCenter is unreachable, and no mutating call was sent.
    #[error("cannot reach vCenter: {0}")]
    NotSent(String),
    /// A mutating call was sent, and its outcome is unknown.
    #[error("no reply from vCenter: {0}")]
    NoReply(String),
    /// If the call was a mutating one, its outcome is unknown.
    #[error("cannot use the reply of vCenter: {0}")]
    BadReply(String),
}

/// A definite refusal of a call, or the failure of a task.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind}{}{text}", if text.is_empty() { "" } else { ": " })]
pub struct Fault {
    /// The fault's type, such as `DuplicateName`.
    pub kind: String,
    pub text: String,
}

impl Fault {
    /// Whether a task with this fault may still have taken effect, on a host that vCenter lost contact with.
    pub fn leaves_outcome_open(&self) -> bool {
        ["HostCommunication", "HostNotConnected", "HostNotReachable", "SystemError", "Timedout"]
            .contains(&self.kind.as_str())
    }
}

impl Error {
    /// Whether it is certain that the call changed nothing.
    pub fn is_refusal(&self) -> bool {
        !matches!(self, Self::NoReply(_) | Self::BadReply(_))
    }

    /// Whether connecting or logging in failed, as opposed to the request itself.
    pub fn is_unreachable(&self) -> bool {
        matches!(
            self,
            Self::Login { .. } | Self::NotAuthenticated | Self::Certificate { .. } | Self::NotSent(_)
        )
    }

    /// Whether a name matches no object that the account can see, or matches several.
    pub fn is_unresolved_name(&self) -> bool {
        matches!(self, Self::NotFound { .. } | Self::Ambiguous { .. })
    }

    pub fn is_fault(&self, kind: &str) -> bool {
        matches!(self, Self::Fault(fault) if fault.kind == kind)
    }

    /// Whether the account lacks a privilege for the call.
    pub fn is_no_permission(&self) -> bool {
        self.is_fault("NoPermission")
    }

    /// Converts the error of a read. A read has no effect, so a lost reply is the same as a call that was not
    /// sent.
    pub(super) fn for_read(self) -> Self {
        match self {
            Self::NoReply(cause) => Self::NotSent(cause),
            other => other,
        }
    }

    pub(super) fn lacks(what: &str) -> Self {
        Self::BadReply(format!("it has no valid {what}"))
    }
}

/// Turns "no such object" into `None`, and leaves every other error an error.
pub(super) fn unless_gone<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Gone(_)) => Ok(None),
        other => other.map(Some),
    }
}
