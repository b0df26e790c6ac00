//! Helpers for CIDRs, which the APIs give as text. They are compared by value, because an IPv6 range has many
//! spellings.

use ipnet::IpNet;

pub fn parse(text: &str) -> Option<IpNet> {
    text.trim().parse().ok()
}

/// The first IPv4 prefix. Without one, the first IPv6 prefix.
pub fn primary(prefixes: &[String]) -> Option<IpNet> {
    prefixes.iter().filter_map(|prefix| parse(prefix)).min_by_key(|cidr| cidr.addr().is_ipv6())
}

pub fn is_among(cidr: IpNet, prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| parse(prefix) == Some(cidr))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_ipv4_prefix_goes_before_any_other() {
        let primary = |prefixes: &[&str]| {
            primary(&prefixes.iter().map(ToString::to_string).collect::<Vec<_>>())
                .map(|cidr| cidr.to_string())
        };
        assert_eq!(primary(&["fd00::/64", "10.0.4.0/22", "10.0.0.0/22"]).unwrap(), "10.0.4.0/22");
        assert_eq!(primary(&["FD00:0::/64", "fd01::/64"]).unwrap(), "fd00::/64");
        assert_eq!(primary(&["10.0.0.0", "10.0.0.0/33", "/8", ""]), None);
    }
}
