//! The label that names a Machine's ESXi host. Cluster API copies it to the Node.

use std::net::Ipv6Addr;

use kube::api::ObjectMeta;

const LABEL: &str = "node.cluster.x-k8s.io/esxi-host";
const MAX_LENGTH: usize = 63;

pub fn set(machine: &mut ObjectMeta, host: &str) {
    machine.labels.get_or_insert_default().insert(LABEL.into(), value(host));
}

/// The host's name as a valid label value.
fn value(host: &str) -> String {
    let without_zone = host.split('%').next().unwrap_or(host);
    let mut name = match without_zone.parse::<Ipv6Addr>() {
        Ok(_) => format!("{without_zone}.ipv6-literal"),
        Err(_) => host.to_owned(),
    };
    name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter), "-");
    while name.len() > MAX_LENGTH {
        name.truncate(name.rfind('.').unwrap_or(MAX_LENGTH));
    }
    name.trim_matches(['-', '_', '.']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_name_becomes_a_valid_label_value() {
        let long = format!("esx-1.{}.{}.example", "a".repeat(40), "b".repeat(40));
        let cases = [
            ("esx-1.example", "esx-1.example"),
            ("127.0.0.9", "127.0.0.9"),
            ("2001:db8::1%eth0", "2001-db8--1.ipv6-literal"),
            ("::1", "1.ipv6-literal"),
            ("rack 7 (é)", "rack-7"),
            (&long, &long[..46]),
            (&"a".repeat(70), &"a".repeat(63)),
        ];
        for (host, expected) in cases {
            assert_eq!(value(host), expected);
        }
    }
}
