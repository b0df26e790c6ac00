//! What can go wrong with a call, sorted by what it proves.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The API itself refused: the reply is JSON with an error text and a request ID. Only such a 403
    /// or 404 says anything about a resource.
    #[error("Equinix Metal answered {status}: {text}{}", hint(*status))]
    Api { status: u16, text: String },
    /// An error reply without those marks, such as the page of a proxy or a cache.
    #[error("got HTTP {status}, and not from the Equinix Metal API itself: {text}{}", hint(*status))]
    Foreign { status: u16, text: String },
    #[error("Equinix Metal answered 429: too many requests")]
    Throttled { wait: Option<Duration> },
    /// The request never left.
    #[error("cannot reach Equinix Metal: {0}")]
    NotSent(String),
    #[error("no reply from Equinix Metal: {0}")]
    NoReply(String),
    #[error("cannot use the reply of Equinix Metal: {0}")]
    BadReply(String),
}

fn hint(status: u16) -> &'static str {
    if status == 401 { "; check the API key in PACKET_API_KEY" } else { "" }
}

impl Error {
    /// Whether the API itself answered with this status.
    pub fn is_api(&self, wanted: u16) -> bool {
        matches!(self, Self::Api { status, .. } if *status == wanted)
    }

    /// Whether the error text holds one of these lower-case phrases. The API has no error codes.
    pub fn mentions(&self, phrases: &[&str]) -> bool {
        let (Self::Api { text, .. } | Self::Foreign { text, .. }) = self else { return false };
        let text = text.to_lowercase();
        phrases.iter().any(|phrase| text.contains(phrase))
    }

    /// Whether no server is free for now. The API says so with a 503 as well as with a 422.
    pub fn is_out_of_capacity(&self) -> bool {
        self.mentions(&["no available hardware reservations", "not provisionable", "no provisionable"])
    }

    /// Whether it is certain that the request changed nothing.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Api { status: 400..=407 | 409..=498, .. }
            | Self::Foreign { status: 401, .. }
            | Self::Throttled { .. }
            | Self::NotSent(_) => true,
            _ => self.is_out_of_capacity(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_definite_no_is_a_refusal() {
        let api = |status, text: &str| Error::Api { status, text: text.into() };
        let foreign = |status| Error::Foreign { status, text: "a text/html page".into() };
        let none_free = "There are no available hardware reservations for selected plan and facility";
        let refusals =
            [api(422, "x"), api(403, "x"), api(503, none_free), foreign(401), Error::NotSent("x".into())];
        assert!(refusals.iter().all(Error::is_refusal));
        let unknown = [api(500, "x"), api(503, "x"), api(408, "x"), foreign(404), foreign(502)];
        assert!(!unknown.iter().any(Error::is_refusal));
        assert!(!Error::NoReply("x".into()).is_refusal() && !Error::BadReply("x".into()).is_refusal());
    }
}
