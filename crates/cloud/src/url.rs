//! Builds request URLs.

use std::net::IpAddr;

use reqwest::Url;

use crate::TransportError;

/// Appends to a base URL. Each item of `path` stays one segment, whatever characters a user has put in it.
pub fn join(base: &Url, path: &[&str]) -> Result<Url, TransportError> {
    // The URL library would drop such a segment, and the URL would then address a different resource.
    if let Some(segment) = path.iter().find(|segment| matches!(**segment, "" | "." | "..")) {
        return Err(TransportError::NotSent(format!("{segment:?} is not an ID")));
    }
    let mut url = base.clone();
    if let Ok(mut segments) = url.path_segments_mut() {
        segments.pop_if_empty().extend(path);
    }
    Ok(url)
}

/// Whether the host of a URL is this machine.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_path_segment_under_a_base_with_or_without_a_slash() {
        for base in ["http://127.0.0.1:1/metal/v1", "http://127.0.0.1:1/metal/v1/"] {
            let base = Url::parse(base).unwrap();
            assert_eq!(join(&base, &["projects", "a/b?c"]).unwrap().path(), "/metal/v1/projects/a%2Fb%3Fc");
            assert!(join(&base, &["projects", "..", "ips"]).is_err());
        }
    }
}
