//! What can go wrong with a call, sorted by what it proves.

use super::MoRef;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The texts hold no secret, and nothing that differs between two attempts.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// What the caller asked for cannot be done, whatever vCenter would say.
    #[error("{0}")]
    Invalid(String),
    #[error("vCenter answered {0}")]
    Fault(Fault),
    /// ManagedObjectNotFound.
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
    /// vCenter is out of reach, and no change was sent.
    #[error("cannot reach vCenter: {0}")]
    NotSent(String),
    /// A change was sent, and its outcome is unknown.
    #[error("no reply from vCenter: {0}")]
    NoReply(String),
    /// If a change was sent, its outcome is unknown.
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
    /// Whether a task that failed so may have been carried out all the same, by a host that vCenter lost
    /// touch with.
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

    /// Whether the trouble lies in connecting or logging in, and not in what was asked.
    pub fn is_unreachable(&self) -> bool {
        matches!(
            self,
            Self::Login { .. } | Self::NotAuthenticated | Self::Certificate { .. } | Self::NotSent(_)
        )
    }

    /// Whether a name stands for no object that the account can see, or for several.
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

    /// For a call that changes nothing, a lost reply leaves nothing in doubt.
    pub(super) fn of_read(self) -> Self {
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
