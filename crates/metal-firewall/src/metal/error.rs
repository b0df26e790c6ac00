//! What can go wrong with a call, sorted by what it proves.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// metal-api itself refused. Only such a reply says anything about a resource or the credentials.
    #[error("metal-api answered {status}: {text}")]
    Api { status: u16, text: String },
    /// An error reply of another shape, such as the page of a proxy.
    #[error("got HTTP {0}, and not from metal-api itself; check the endpoint and what stands in front of it")]
    Foreign(u16),
    /// The request never left.
    #[error("cannot reach metal-api: {0}")]
    NotSent(String),
    #[error("no reply from metal-api: {0}")]
    NoReply(String),
    #[error("cannot use the reply of metal-api: {0}")]
    BadReply(String),
}

/// 422 is the server's answer to any error that it has no other status for, even to one of its database after
/// an allocation is stored. These are the ones that come before that, or after a rollback.
const REFUSALS: [&str; 12] = [
    "must be specified",
    "invalid public SSH key",
    "image constraint",
    "project quota",
    "matching filesystemLayout",
    "no machine available",
    "too many parallel",
    "unable to check for fsl match",
    "unable to gather networks",
    "unable to make networks",
    "could not acquire a vrf",
    "cannot allocate free child prefix",
];

impl Error {
    /// Whether it is certain that a request to allocate has left nothing.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Api { status: 422 | 500, text } => REFUSALS.iter().any(|phrase| text.contains(phrase)),
            Self::Api { status, .. } => matches!(status, 400..=407 | 410..=498),
            Self::NotSent(_) => true,
            Self::Foreign(_) | Self::NoReply(_) | Self::BadReply(_) => false,
        }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Api { status: 404, .. })
    }
}
