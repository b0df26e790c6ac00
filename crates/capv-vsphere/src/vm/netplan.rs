//! Makes a spec's network devices into ones that netplan takes. It refuses a whole file for one fault,
//! and the guest then has no network.

use keelson_core::Failure;
use serde_json::{Map, Value, json};

use crate::api::{DhcpOverrides, NetworkDevice, Route};

const BOOLEANS: [&str; 8] = ["true", "false", "yes", "no", "y", "n", "on", "off"];

/// Netplan has routes only on devices, and one set of DHCP settings for a device that uses both families.
pub fn adapt(devices: &[NetworkDevice], network_routes: &[Route]) -> Vec<NetworkDevice> {
    let mut devices = devices.to_vec();
    for device in &mut devices {
        device.routes.extend_from_slice(network_routes);
        let (four, six) = overrides_of(device);
        let is_shared = uses_both_families(device);
        let completed = |own: &Map<_, _>, other: &Map<_, _>| {
            let borrowed = other.iter().filter(|_| is_shared);
            let all = borrowed.chain(own).map(|(key, value): (&String, &Value)| (key.clone(), value.clone()));
            serde_json::from_value(all.collect()).ok()
        };
        device.addressing.dhcp4_overrides = completed(&four, &six);
        device.addressing.dhcp6_overrides = completed(&six, &four);
    }
    devices
}

/// Fails on what [`adapt`] cannot put right.
pub fn check(devices: &[NetworkDevice]) -> Result<(), Failure> {
    for (index, device) in devices.iter().enumerate() {
        let refuse =
            |cause: String| Failure::new(format!("configure network device {index}"), cause).permanent();
        let (four, six) = overrides_of(device);
        let differs = |key: &&String| six.get(*key).is_some_and(|other| *other != four[*key]);
        if let Some(key) = four.keys().find(differs).filter(|_| uses_both_families(device)) {
            return Err(refuse(format!(
                "dhcp4Overrides and dhcp6Overrides differ in {key}, and the guest has one setting for both"
            )));
        }
        let mut use_routes = [&four, &six].into_iter().filter_map(|side| side.get("useRoutes")?.as_str());
        if let Some(text) = use_routes.find(|text| !BOOLEANS.contains(&&*text.to_lowercase())) {
            return Err(refuse(format!("useRoutes is {text:?}, and must be \"true\" or \"false\"")));
        }
    }
    Ok(())
}

fn uses_both_families(device: &NetworkDevice) -> bool {
    device.addressing.dhcp4 == Some(true) && device.addressing.dhcp6 == Some(true)
}

/// The fields that are set for each family. An empty text is not.
fn overrides_of(device: &NetworkDevice) -> (Map<String, Value>, Map<String, Value>) {
    let fields = |overrides: Option<&DhcpOverrides>| {
        let mut fields = json!(overrides).as_object().cloned().unwrap_or_default();
        fields.retain(|_, value| value != "");
        fields
    };
    let addressing = &device.addressing;
    (fields(addressing.dhcp4_overrides.as_ref()), fields(addressing.dhcp6_overrides.as_ref()))
}
