//! Adds the addresses that IPAM has handed out to a network device.

use std::net::IpAddr;

use ipnet::IpNet;
use kube::ResourceExt;

use crate::api::NetworkDevice;
use crate::views::IPAddress;

/// An IPAddress that cannot be used, and why.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("IPAddress {name} {problem}")]
pub struct Unusable {
    name: String,
    problem: String,
}

/// Appends the address to the device's addresses. If the IPAddress has a gateway, the device gets that too.
pub fn assign(device: &mut NetworkDevice, ip: &IPAddress) -> Result<(), Unusable> {
    let unusable = |problem: String| Unusable { name: ip.name_any(), problem };
    let spec = &ip.spec;
    let address: IpAddr =
        spec.address.parse().map_err(|_| unusable(format!("has the invalid address {:?}", spec.address)))?;
    let with_prefix = spec.prefix.and_then(|prefix| IpNet::new(address, prefix.try_into().ok()?).ok());
    let with_prefix = with_prefix.ok_or_else(|| unusable("has no valid prefix".into()))?;
    if device.ip_addrs.iter().any(|known| known.parse::<IpNet>().is_ok_and(|known| known.addr() == address)) {
        return Err(unusable(format!("repeats the address {address}")));
    }
    device.ip_addrs.push(with_prefix.to_string());

    if spec.gateway.is_empty() {
        return Ok(());
    }
    let gateway = spec.gateway.parse::<IpAddr>().ok();
    let gateway = gateway.filter(|gateway| gateway.is_ipv4() == address.is_ipv4()).ok_or_else(|| {
        unusable(format!("has the gateway {:?}, which is not an address of the same IP family", spec.gateway))
    })?;
    let own = if address.is_ipv4() { &mut device.gateway4 } else { &mut device.gateway6 };
    match own {
        Some(own) if own.parse() != Ok(gateway) => {
            Err(unusable(format!("has the gateway {gateway}, but the device has {own}")))
        }
        _ => {
            *own = Some(spec.gateway.clone());
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn assigned(addresses: &[(&str, i64, &str)]) -> Result<NetworkDevice, String> {
        let mut device = NetworkDevice {
            ip_addrs: vec!["127.0.0.2/8".into()],
            gateway4: Some("127.0.0.1".into()),
            ..NetworkDevice::default()
        };
        for (address, prefix, gateway) in addresses {
            let ip = json!({"metadata": {"name": "ip"}, "spec": {"address": address, "prefix": prefix, "gateway": gateway}});
            assign(&mut device, &serde_json::from_value(ip).unwrap())
                .map_err(|unusable| unusable.to_string())?;
        }
        Ok(device)
    }

    #[test]
    fn addresses_are_appended_and_one_without_a_gateway_keeps_the_devices_gateway() {
        let device = assigned(&[("127.0.0.3", 8, ""), ("2001:db8::3", 64, "2001:db8::1")]).unwrap();
        assert_eq!(device.ip_addrs, ["127.0.0.2/8", "127.0.0.3/8", "2001:db8::3/64"]);
        assert_eq!([device.gateway4.unwrap(), device.gateway6.unwrap()], ["127.0.0.1", "2001:db8::1"]);
    }

    #[test]
    fn each_contradiction_is_named() {
        let cases: [(&[_], _); 6] = [
            (&[("nonsense", 8, "")], "invalid address"),
            (&[("127.0.0.3", 33, "")], "no valid prefix"),
            (&[("127.0.0.2", 24, "")], "repeats the address 127.0.0.2"),
            (&[("127.0.0.3", 8, "2001:db8::1")], "not an address of the same IP family"),
            (&[("127.0.0.3", 8, "127.0.0.9")], "but the device has 127.0.0.1"),
            (
                &[("2001:db8::3", 64, "2001:db8::1"), ("2001:db8::4", 64, "2001:db8::2")],
                "but the device has 2001:db8::1",
            ),
        ];
        for (addresses, expected) in cases {
            let error = assigned(addresses).unwrap_err();
            assert!(error.starts_with("IPAddress ip ") && error.contains(expected), "{error}");
        }
    }
}
