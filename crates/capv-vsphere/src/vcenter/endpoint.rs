//! Where a vCenter is, how to recognise it, and who logs in.

use std::fmt::{self, Display};
use std::net::Ipv6Addr;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use secrecy::SecretString;
use url::Url;

use super::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub(super) url: Url,
    pub(super) thumbprint: Option<Thumbprint>,
}

impl Endpoint {
    /// `server` is a host, `host:port`, an IPv6 address or a URL. An empty `thumbprint` turns the
    /// check of the certificate off.
    pub fn parse(server: &str, thumbprint: &str) -> Result<Self> {
        Ok(Self { url: parse_server(server)?, thumbprint: Thumbprint::parse(thumbprint)? })
    }
}

fn parse_server(server: &str) -> Result<Url> {
    // The text is not quoted, as it may hold a password.
    let invalid = |why: &str| Error::Invalid(format!("the server is not a host, host:port or URL: {why}"));
    let server = server.trim();
    let text = match server.parse::<Ipv6Addr>() {
        Ok(address) => format!("https://[{address}]"),
        Err(_) if server.contains("://") => server.to_owned(),
        Err(_) => format!("https://{server}"),
    };
    let mut url = Url::parse(&text).map_err(|error| invalid(&error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(invalid("its scheme must be https or http"));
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

/// The SHA-1 or SHA-256 digest of a certificate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Thumbprint(Vec<u8>);

impl Thumbprint {
    const SHA1_BYTES: usize = 20;
    const SHA256_BYTES: usize = 32;

    fn parse(text: &str) -> Result<Option<Self>> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(None);
        }
        let digit = |digit: char| u8::try_from(digit.to_digit(16)?).ok();
        let digits: Option<Vec<u8>> = text.chars().filter(|&c| c != ':').map(digit).collect();
        let is_whole =
            |digits: &Vec<u8>| [Self::SHA1_BYTES * 2, Self::SHA256_BYTES * 2].contains(&digits.len());
        let digits = digits.filter(is_whole).ok_or_else(|| {
            Error::Invalid("the thumbprint must be 40 (SHA-1) or 64 (SHA-256) hexadecimal digits".into())
        })?;
        Ok(Some(Self(digits.as_chunks().0.iter().map(|[high, low]| (high << 4) | low).collect())))
    }

    /// The thumbprint of `certificate`, by the same algorithm as this one.
    pub fn counterpart(&self, certificate: &[u8]) -> Self {
        let algorithm = if self.0.len() == Self::SHA1_BYTES { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 };
        Self(digest(algorithm, certificate).as_ref().to_vec())
    }
}

impl Display for Thumbprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":"))
    }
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
            ("http://vc.example/other/", "http://vc.example/other"),
        ] {
            assert_eq!(parse_server(server).unwrap().as_str(), url);
        }
    }

    #[test]
    fn a_bad_server_is_refused_without_being_quoted() {
        for server in ["", "ftp://vc.example", "me:hunter2@vc.example", "vc.example:hunter2", "vc?hunter2"] {
            assert!(!parse_server(server).unwrap_err().to_string().contains("hunter2"));
        }
    }

    #[test]
    fn a_malformed_thumbprint_never_turns_the_check_off() {
        for text in [":", "AB:CD", &"g".repeat(40), &"a".repeat(41)] {
            assert!(Thumbprint::parse(text).is_err(), "{text}");
        }
        assert_eq!(Thumbprint::parse(" \n"), Ok(None));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_parsed_server_parses_to_itself(server in "(https?://)?[a-c1:./@é\\[\\] -]{0,12}") {
            if let Ok(url) = parse_server(&server) {
                prop_assert_eq!(parse_server(url.as_str()), Ok(url));
            }
        }

        #[test]
        fn case_and_colons_do_not_matter(certificate: Vec<u8>, is_sha1: bool) {
            let thumbprint = Thumbprint(vec![0; if is_sha1 { 20 } else { 32 }]).counterpart(&certificate);
            let text = thumbprint.to_string();
            for form in [text.to_lowercase(), text.replace(':', ""), format!("{text}\r\n")] {
                prop_assert_eq!(Thumbprint::parse(&form), Ok(Some(thumbprint.clone())));
            }
        }
    }
}
