//! A vCenter's address, the certificates that are accepted for it, and the credentials for it.

use std::net::Ipv6Addr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use keelson_core::cloud::Verb;
use secrecy::SecretString;
use url::Url;

use super::wire::http;
use super::{Error, ObservedCertificate, Result, Trust};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub(super) url: Url,
    pub trust: Trust,
}

impl Endpoint {
    /// `server` is a host, `host:port`, an IPv6 address or a URL. At first only the system's CAs are trusted.
    pub fn parse(server: &str) -> Result<Self> {
        Ok(Self { url: parse_server(server)?, trust: Trust::default() })
    }

    /// The host, and the port unless it is 443. It is the same for every spelling of a server.
    pub fn address(&self) -> &str {
        self.url.authority()
    }

    /// Fetches the server's certificate. The TLS handshake is aborted, so no request is sent.
    pub async fn inspect(&self, timeout: Duration) -> Result<ObservedCertificate> {
        let observed = Arc::new(OnceLock::new());
        let client = http::client(&self.trust, timeout, Some(Arc::clone(&observed)))?;
        let aborted = http::send(client.request(Verb::Get, self.url.clone())).await.err();
        observed.get().cloned().ok_or_else(|| aborted.unwrap_or_else(|| Error::lacks("certificate")))
    }
}

fn parse_server(server: &str) -> Result<Url> {
    // The error does not quote the text, because it may contain a password.
    let invalid = |why: &str| Error::Invalid(format!("the server is not a host, host:port or URL: {why}"));
    let server = server.trim();
    let text = match server.parse::<Ipv6Addr>() {
        Ok(address) => format!("https://[{address}]"),
        Err(_) if server.contains("://") => server.to_owned(),
        Err(_) => format!("https://{server}"),
    };
    let mut url = Url::parse(&text).map_err(|error| invalid(&error.to_string()))?;
    if url.scheme() != "https" {
        return Err(invalid("its scheme must be https, or the password would go to an unverified server"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid("credentials belong in a Secret"));
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err(invalid("it has a query or a fragment"));
    }
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(if path.is_empty() { "/sdk" } else { &path });
    Ok(url)
}

#[derive(Clone, Debug)]
pub struct Credentials {
    pub(super) username: String,
    pub(super) password: SecretString,
}

impl Credentials {
    /// Drops the line ending that `echo` and editors leave on a value.
    pub fn new(username: &str, password: &str) -> Self {
        Self { username: username.trim().into(), password: password.trim_end_matches(['\r', '\n']).into() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::testing::seeded;
    use super::*;

    #[test]
    fn every_form_of_server_gets_its_defaults() {
        for (server, url) in [
            ("VC.example\n", "https://vc.example/sdk"),
            ("vc.example:8443", "https://vc.example:8443/sdk"),
            ("fd00::1", "https://[fd00::1]/sdk"),
            ("[fd00::1]:8443", "https://[fd00::1]:8443/sdk"),
            ("https://vc.example/", "https://vc.example/sdk"),
            ("https://vc.example:443/other/", "https://vc.example/other"),
        ] {
            assert_eq!(parse_server(server).unwrap().as_str(), url);
        }
    }

    #[test]
    fn a_bad_server_is_refused_without_being_quoted() {
        for server in ["", "http://vc.example", "me:hunter2@vc.example", "vc.example:hunter2", "vc?hunter2"] {
            assert!(!parse_server(server).unwrap_err().to_string().contains("hunter2"));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_parsed_server_parses_to_itself(server in "(https?://)?[a-c1:./@é\\[\\] -]{0,12}") {
            if let Ok(url) = parse_server(&server) {
                prop_assert_eq!(parse_server(url.as_str()), Ok(url));
            }
        }
    }
}
