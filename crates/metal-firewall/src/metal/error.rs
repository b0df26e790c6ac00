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

impl Error {
    /// Whether it is certain that the request changed nothing.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Api { status: 400..=407 | 410..=498, .. } | Self::NotSent(_))
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Api { status: 404, .. })
    }
}
