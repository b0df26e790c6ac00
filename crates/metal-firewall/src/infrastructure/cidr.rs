//! Address ranges, compared by value and not by spelling.

use std::fmt::{self, Display};
use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cidr {
    address: IpAddr,
    length: u8,
}

impl Cidr {
    pub fn parse(text: &str) -> Option<Self> {
        let (address, length) = text.trim().split_once('/')?;
        let cidr = Self { address: address.parse().ok()?, length: length.parse().ok()? };
        (cidr.length <= Self::host(cidr.address).length).then_some(cidr)
    }

    pub fn host(address: IpAddr) -> Self {
        Self { address, length: if address.is_ipv4() { 32 } else { 128 } }
    }

    /// The first IPv4 prefix, or else the first.
    pub fn primary(prefixes: &[String]) -> Option<Self> {
        prefixes.iter().filter_map(|prefix| Self::parse(prefix)).min_by_key(|cidr| cidr.address.is_ipv6())
    }

    pub fn is_among(self, prefixes: &[String]) -> bool {
        prefixes.iter().any(|prefix| Self::parse(prefix) == Some(self))
    }
}

impl Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_ipv4_prefix_goes_before_any_other() {
        let primary = |prefixes: &[&str]| {
            Cidr::primary(&prefixes.iter().map(ToString::to_string).collect::<Vec<_>>())
                .map(|cidr| cidr.to_string())
        };
        assert_eq!(primary(&["fd00::/64", "10.0.4.0/22", "10.0.0.0/22"]).unwrap(), "10.0.4.0/22");
        assert_eq!(primary(&["FD00:0::/64", "fd01::/64"]).unwrap(), "fd00::/64");
        assert_eq!(primary(&["10.0.0.0", "10.0.0.0/33", "/8", ""]), None);
    }
}
