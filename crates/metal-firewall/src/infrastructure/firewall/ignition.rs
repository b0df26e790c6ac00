//! Renders the firewall's user data as an Ignition document.
//!
//! It uses spec 2.2.0, because the Ignition in metal-stack's images does not support spec 3. Those images
//! only log an unreadable document, and then phone home without a firewall controller.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::json;

/// Every byte except those that RFC 2396 calls unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// Installs the kubeconfig, and enables the two services that use it.
pub fn render(kubeconfig: &[u8]) -> String {
    let unit = |name: &str| json!({"enable": true, "enabled": true, "name": name});
    let document = json!({
        "ignition": {"config": {}, "security": {"tls": {}}, "timeouts": {}, "version": "2.2.0"},
        "networkd": {},
        "passwd": {},
        "storage": {"files": [{
            "filesystem": "root",
            "group": {"id": 0},
            "path": "/etc/firewall-controller/.kubeconfig",
            "user": {"id": 0},
            "contents": {"source": data_url(kubeconfig), "verification": {}},
            "mode": 0o600,
        }]},
        "systemd": {"units": [unit("firewall-controller.service"), unit("droptailer.service")]},
    });
    document.to_string()
}

fn data_url(contents: &[u8]) -> String {
    format!("data:,{}", percent_encode(contents, ESCAPED))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn the_document_is_what_the_go_extension_sent() {
        let expected = r#"{"ignition":{"config":{},"security":{"tls":{}},"timeouts":{},"version":"2.2.0"},
            "networkd":{},"passwd":{},"storage":{"files":[{"filesystem":"root","group":{"id":0},
            "path":"/etc/firewall-controller/.kubeconfig","user":{"id":0},
            "contents":{"source":"data:,a%3A%20b%2Bc%2Fd%3D%0A","verification":{}},"mode":384}]},
            "systemd":{"units":[{"enable":true,"enabled":true,"name":"firewall-controller.service"},
            {"enable":true,"enabled":true,"name":"droptailer.service"}]}}"#;
        let read = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(read(&render(b"a: b+c/d=\n")), read(expected));
    }

    #[test]
    fn only_unreserved_bytes_stay_as_they_are() {
        assert_eq!(data_url(b"-_.!~*'()%#\"\xff"), "data:,-_.!~*'()%25%23%22%FF");
    }
}
