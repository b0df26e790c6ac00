//! Adapts a spec's network devices to what netplan accepts. Netplan refuses a whole file for one mistake, and
//! the guest then has no network.

use keelson_core::Failure;
use serde_json::{Map, Value, json};

use crate::api::{DhcpOverrides, NetworkDevice, Route};

const BOOLEANS: [&str; 8] = ["true", "false", "yes", "no", "y", "n", "on", "off"];

/// Copies the network's routes to each device, because netplan has routes only on devices. It also merges the
/// DHCP overrides of a device that uses both IP families, because netplan needs them to be equal.
pub fn adapt(devices: &[NetworkDevice], network_routes: &[Route]) -> Vec<NetworkDevice> {
    let mut devices = devices.to_vec();
    for device in &mut devices {
        device.routes.extend_from_slice(network_routes);
        let (ipv4, ipv6) = overrides_of(device);
        let is_shared = uses_both_families(device);
        let completed = |own: &Map<_, _>, other: &Map<_, _>| {
            let borrowed = other.iter().filter(|_| is_shared);
            let all = borrowed.chain(own).map(|(key, value): (&String, &Value)| (key.clone(), value.clone()));
            serde_json::from_value(all.collect()).ok()
        };
        device.addressing.dhcp4_overrides = completed(&ipv4, &ipv6);
        device.addressing.dhcp6_overrides = completed(&ipv6, &ipv4);
    }
    devices
}

/// Fails on the mistakes that [`adapt`] cannot correct.
pub fn check(devices: &[NetworkDevice]) -> Result<(), Failure> {
    for (index, device) in devices.iter().enumerate() {
        let refuse =
            |cause: String| Failure::new(format!("configure network device {index}"), cause).permanent();
        let (ipv4, ipv6) = overrides_of(device);
        let differs = |key: &&String| ipv6.get(*key).is_some_and(|other| *other != ipv4[*key]);
        if let Some(key) = ipv4.keys().find(differs).filter(|_| uses_both_families(device)) {
            return Err(refuse(format!(
                "dhcp4Overrides and dhcp6Overrides differ in {key}, and the guest has one setting for both"
            )));
        }
        let mut use_routes = [&ipv4, &ipv6].into_iter().filter_map(|side| side.get("useRoutes")?.as_str());
        if let Some(text) = use_routes.find(|text| !BOOLEANS.contains(&&*text.to_lowercase())) {
            return Err(refuse(format!("useRoutes is {text:?}, and must be \"true\" or \"false\"")));
        }
    }
    Ok(())
}

fn uses_both_families(device: &NetworkDevice) -> bool {
    device.addressing.dhcp4 == Some(true) && device.addressing.dhcp6 == Some(true)
}

/// The DHCP overrides that are set for IPv4 and for IPv6. An empty string counts as not set.
fn overrides_of(device: &NetworkDevice) -> (Map<String, Value>, Map<String, Value>) {
    let fields = |overrides: Option<&DhcpOverrides>| {
        let mut fields = json!(overrides).as_object().cloned().unwrap_or_default();
        fields.retain(|_, value| value != "");
        fields
    };
    let addressing = &device.addressing;
    (fields(addressing.dhcp4_overrides.as_deref()), fields(addressing.dhcp6_overrides.as_deref()))
}
