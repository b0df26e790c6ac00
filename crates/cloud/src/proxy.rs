//! Chooses the proxy for a server, as Go programs do from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`.
//!
//! The Rust HTTP libraries follow curl, which reads `NO_PROXY` differently. The Deployment that we take over
//! was written for Go's rules.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

use crate::is_loopback;

/// A proxy setting that cannot be used. The message does not quote it, because it may hold a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting} must be host:port, or an http, https or socks5 URL")]
pub struct InvalidProxy {
    setting: &'static str,
}

/// The proxy that the environment names for a server. Returns `None` if the server is reached directly.
pub fn proxy_for(server: &Url) -> Result<Option<Url>, InvalidProxy> {
    choose(server, |name| std::env::var(name).ok())
}

/// Reads the address of a proxy. `setting` names its origin for the error.
pub fn parse_proxy(setting: &'static str, text: &str) -> Result<Url, InvalidProxy> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
    // Go lets a SOCKS proxy resolve the server's name. Rust libraries call that `socks5h`.
    let scheme = if scheme.eq_ignore_ascii_case("socks5") { "socks5h" } else { scheme };
    let url = Url::parse(&format!("{scheme}://{rest}")).ok();
    url.filter(|url| url.has_host() && matches!(url.scheme(), "http" | "https" | "socks5h"))
        .ok_or(InvalidProxy { setting })
}

fn choose(server: &Url, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Url>, InvalidProxy> {
    let in_either_case = |name: &str| {
        [variable(name), variable(&name.to_lowercase())]
            .into_iter()
            .flatten()
            .find(|it| !it.trim().is_empty())
    };
    let setting = if server.scheme() == "https" { "HTTPS_PROXY" } else { "HTTP_PROXY" };
    let Some(proxy) = in_either_case(setting) else { return Ok(None) };
    let exemptions = in_either_case("NO_PROXY").unwrap_or_default();
    if server.host_str().is_some_and(is_loopback)
        || exemptions.split(',').any(|it| exempts(it.trim(), server))
    {
        return Ok(None);
    }
    parse_proxy(setting, &proxy).map(Some)
}

/// Whether one entry of `NO_PROXY` covers the server. An entry that cannot be read covers nothing.
fn exempts(entry: &str, server: &Url) -> bool {
    let address = match server.host() {
        Some(Host::Ipv4(address)) => Some(IpAddr::from(address)),
        Some(Host::Ipv6(address)) => Some(IpAddr::from(address)),
        _ => None,
    };
    if let Ok(network) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return address.is_some_and(|address| network.contains(&address));
    }
    let (name, port) = entry.rsplit_once(':').unwrap_or((entry, ""));
    if !port.is_empty() && port.parse().ok() != server.port_or_known_default() {
        return false;
    }
    // `.example.com` and `*.example.com` cover only the subdomains. `example.com` covers itself too.
    let parent = name.strip_prefix("*.").or_else(|| name.strip_prefix('.'));
    match (Host::parse(parent.unwrap_or(name)), server.host()) {
        _ if entry == "*" => true,
        (Ok(Host::Domain(listed)), Some(Host::Domain(host))) => host
            .strip_suffix(&listed)
            .is_some_and(|rest| rest.ends_with('.') || rest.is_empty() && parent.is_none()),
        (Ok(listed), Some(host)) => listed == host && parent.is_none(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, environment: &[(&str, &str)]) -> Result<Option<String>, InvalidProxy> {
        let variable =
            |name: &str| environment.iter().find(|(key, _)| *key == name).map(|(_, it)| (*it).into());
        Ok(choose(&server.parse().unwrap(), variable)?.map(String::from))
    }

    /// The scenarios compare the rules for names with kubectl. They cannot do that for addresses, because a
    /// direct connection would leave this machine.
    #[test]
    fn an_address_is_exempt_by_itself_by_its_network_and_with_its_port() {
        for (server, exemptions, is_exempt) in [
            ("https://10.1.2.3:6443", "10.1.2.3", true),
            ("https://10.1.2.3:6443", "10.9.9.9/8", true),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://10.1.2.3", "10.1.2.3:443", true),
            ("https://10.1.2.3", "a.test, *", true),
            ("https://[fd00::1]", "fd00::1", true),
            ("https://[fd00::1]", "[fd00::1]:443", true),
            ("https://[fd00::1]", "fd00::/8", true),
            ("https://127.0.0.2", "", true),
            ("https://localhost", "", true),
            ("https://10.1.2.3:6443", "10.1.2.3:443", false),
            ("https://10.1.2.3", "10.1.2.30,.3,2.3,11.0.0.0/8,,:443,10.1.2.3/99", false),
        ] {
            let proxy = chosen(server, &[("HTTPS_PROXY", "p.test:1"), ("no_proxy", exemptions)]).unwrap();
            assert_eq!(proxy.is_none(), is_exempt, "{server} with {exemptions}");
        }
    }

    #[test]
    fn each_scheme_has_its_own_variable_and_an_empty_one_counts_as_unset() {
        let environment = [("HTTPS_PROXY", ""), ("https_proxy", "u:p@secure:1\n"), ("ALL_PROXY", "all:1")];
        assert_eq!(chosen("https://a.test", &environment), Ok(Some("http://u:p@secure:1/".into())));
        assert_eq!(chosen("http://a.test", &environment), Ok(None));
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_an_error_and_no_direct_connection() {
        for proxy in ["ftp://p.test", "p.test:port", "http://"] {
            let error = chosen("https://a.test", &[("HTTPS_PROXY", proxy)]).unwrap_err();
            assert!(error.to_string().starts_with("HTTPS_PROXY must be"), "{proxy}");
        }
    }
}
