//! Converts the network state that a guest reports into the status.

use std::net::IpAddr;

use crate::api::NetworkStatus;
use crate::vcenter::GuestNic;

/// The schema's limit on each of these lists.
const MAX_ITEMS: usize = 128;

/// One entry for each NIC of the VM. The guest's other interfaces, such as those of pods, are left out.
pub fn statuses(macs: &[String], guest: &[GuestNic]) -> Vec<NetworkStatus> {
    let entry = |mac: &String| {
        let nic = guest.iter().find(|nic| nic.mac.eq_ignore_ascii_case(mac));
        let addresses = nic.iter().flat_map(|nic| &nic.addresses).filter_map(|address| usable(address));
        NetworkStatus {
            mac_addr: mac.clone(),
            connected: nic.map(|nic| nic.connected),
            network_name: nic.map(|nic| nic.network.clone()).filter(|name| !name.is_empty()),
            ip_addrs: addresses.take(MAX_ITEMS).collect(),
        }
    };
    macs.iter().filter(|mac| !mac.is_empty()).take(MAX_ITEMS).map(entry).collect()
}

pub fn addresses(nics: &[NetworkStatus]) -> Vec<String> {
    nics.iter().flat_map(|nic| &nic.ip_addrs).take(MAX_ITEMS).cloned().collect()
}

/// Returns `None` for an address that cannot reach the node. Any other is returned in its shortest form,
/// because a longer one may not fit the schema.
fn usable(address: &str) -> Option<String> {
    let address = address.parse::<IpAddr>().ok()?.to_canonical();
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    let is_useless =
        is_link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast();
    (!is_useless).then(|| address.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_addresses_of_the_vms_own_nics_count() {
        let nic = |mac: &str, addresses: &[&str]| GuestNic {
            mac: mac.into(),
            addresses: addresses.iter().map(ToString::to_string).collect(),
            ..GuestNic::default()
        };
        let reported =
            ["fe80::1", "192.0.2.9", "127.0.0.1", "169.254.0.9", "0.0.0.0", "nonsense", "2001:db8::9"];
        let nics = statuses(
            &["aa:bb".into(), "cc:dd".into()],
            &[nic("ee:ee", &["192.0.2.1"]), nic("AA:BB", &reported)],
        );
        assert_eq!(addresses(&nics), ["192.0.2.9", "2001:db8::9"]);
        assert_eq!(nics.iter().map(|nic| &*nic.mac_addr).collect::<Vec<_>>(), ["aa:bb", "cc:dd"]);
    }
}
