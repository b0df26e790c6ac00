//! The `guestinfo.metadata` document, from which the guest configures its host name and its network.
//!
//! It is block YAML, because Ignition images extract the host name with `grep`. Every string is in double
//! quotes, because cloud-init's YAML 1.1 would read an all-digit MAC address as a number.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

use crate::api::{self, NetworkDevice};

type Text<'a> = DoubleQuoted<&'a str>;

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct Metadata<'a> {
    instance_id: Text<'a>,
    local_hostname: Text<'a>,
    wait_on_network: Families,
    network: Network<'a>,
}

#[derive(Serialize)]
struct Families {
    ipv4: bool,
    ipv6: bool,
}

#[derive(Serialize)]
struct Network<'a> {
    version: u8,
    ethernets: BTreeMap<String, Ethernet<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    routes: Vec<Route<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
#[expect(clippy::struct_excessive_bools, reason = "the keys are netplan's")]
struct Ethernet<'a> {
    #[serde(rename = "match")]
    match_: BTreeMap<&'static str, Text<'a>>,
    set_name: DoubleQuoted<String>,
    wakeonlan: bool,
    dhcp4: bool,
    dhcp6: bool,
    accept_ra: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    dhcp4_overrides: BTreeMap<&'static str, Scalar<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    dhcp6_overrides: BTreeMap<&'static str, Scalar<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    addresses: Vec<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway4: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gateway6: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mtu: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    routes: Vec<Route<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    nameservers: BTreeMap<&'static str, Vec<Text<'a>>>,
}

#[derive(Serialize)]
struct Route<'a> {
    to: Text<'a>,
    via: Text<'a>,
    metric: i32,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Scalar<'a> {
    Flag(bool),
    Number(i32),
    Text(Text<'a>),
}

/// Renders the document for a VM whose NICs have these MAC addresses. NICs beyond `devices` get no address.
///
/// `network_routes` go at the top level of `network`, where the Go controller up to v1.15 puts them. Pass
/// them only to recognise its documents, because netplan refuses routes there.
pub fn render(
    name: &str,
    devices: &[NetworkDevice],
    network_routes: &[api::Route],
    macs: &[&str],
) -> Result<String, impl std::error::Error + use<>> {
    let unconfigured = NetworkDevice::default();
    let ethernets = (0..devices.len().max(macs.len())).map(|index| {
        let device = devices.get(index).unwrap_or(&unconfigured);
        let mac = macs.get(index).copied().or(device.mac_addr.as_deref()).unwrap_or_default();
        (format!("id{index}"), ethernet(index, device, mac))
    });
    serde_saphyr::to_string(&Metadata {
        instance_id: DoubleQuoted(name),
        local_hostname: DoubleQuoted(name),
        wait_on_network: Families {
            ipv4: devices.iter().any(|device| device.addressing.dhcp4 == Some(true)),
            ipv6: devices.iter().any(|device| device.addressing.dhcp6 == Some(true)),
        },
        network: Network { version: 2, ethernets: ethernets.collect(), routes: routes(network_routes) },
    })
}

fn ethernet<'a>(index: usize, device: &'a NetworkDevice, mac: &'a str) -> Ethernet<'a> {
    let addressing = &device.addressing;
    let texts = |list: &'a [String]| list.iter().map(|text| DoubleQuoted(&**text)).collect::<Vec<_>>();
    let nameservers =
        [("addresses", texts(&addressing.nameservers)), ("search", texts(&addressing.search_domains))];
    Ethernet {
        match_: [("macaddress", DoubleQuoted(mac))].into(),
        set_name: DoubleQuoted(device.device_name.clone().unwrap_or_else(|| format!("eth{index}"))),
        wakeonlan: true,
        dhcp4: addressing.dhcp4 == Some(true),
        dhcp6: addressing.dhcp6 == Some(true),
        accept_ra: addressing.dhcp6 == Some(true),
        dhcp4_overrides: addressing.dhcp4_overrides.as_deref().map(overrides).unwrap_or_default(),
        dhcp6_overrides: addressing.dhcp6_overrides.as_deref().map(overrides).unwrap_or_default(),
        addresses: texts(&device.ip_addrs),
        gateway4: device.gateway4.as_deref().map(DoubleQuoted),
        gateway6: device.gateway6.as_deref().map(DoubleQuoted),
        mtu: device.mtu.filter(|mtu| *mtu != 0),
        routes: routes(&device.routes),
        nameservers: nameservers.into_iter().filter(|(_, list)| !list.is_empty()).collect(),
    }
}

fn routes(routes: &[api::Route]) -> Vec<Route<'_>> {
    routes
        .iter()
        .map(|route| Route {
            to: DoubleQuoted(&route.to),
            via: DoubleQuoted(&route.via),
            metric: route.metric,
        })
        .collect()
}

fn overrides(overrides: &api::DhcpOverrides) -> BTreeMap<&'static str, Scalar<'_>> {
    let text = |text| Scalar::Text(DoubleQuoted(text));
    let entries = [
        ("hostname", overrides.hostname.as_deref().map(text)),
        ("route-metric", overrides.route_metric.map(Scalar::Number)),
        ("send-hostname", overrides.send_hostname.map(Scalar::Flag)),
        ("use-dns", overrides.use_dns.map(Scalar::Flag)),
        // Netplan takes true, false or "route".
        (
            "use-domains",
            overrides.use_domains.as_deref().map(|value| value.parse().map_or(text(value), Scalar::Flag)),
        ),
        ("use-hostname", overrides.use_hostname.map(Scalar::Flag)),
        ("use-mtu", overrides.use_mtu.map(Scalar::Flag)),
        ("use-ntp", overrides.use_ntp.map(Scalar::Flag)),
        ("use-routes", overrides.use_routes.as_deref().map(text)),
    ];
    entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// Whether two documents mean the same. This avoids rewriting a document that the Go controller wrote.
pub fn is_equivalent(one: &str, other: &str) -> bool {
    let meaning = |text| serde_saphyr::from_str::<Value>(text).ok().map(without_redundant_keys);
    one == other || meaning(one).is_some_and(|one| Some(one) == meaning(other))
}

/// Whether this provider or the Go provider wrote the document. Other users of `guestinfo` do not write
/// `wait-on-network`.
pub fn is_from_capv(document: &[u8]) -> bool {
    document.split(|byte| *byte == b'\n').any(|line| line.starts_with(b"wait-on-network:"))
}

/// Whether the document is for the VM of this name. A clone may also carry its template's document.
pub fn is_for(name: &str, document: &[u8]) -> bool {
    serde_saphyr::from_slice::<Value>(document).is_ok_and(|metadata| metadata["instance-id"] == name)
}

/// A document as the field `metadata`, for comparing two of them.
pub fn as_field(document: &[u8]) -> Value {
    // Another tool's document may hold secrets.
    let parsed = serde_saphyr::from_slice::<Value>(document).ok().filter(|_| is_from_capv(document));
    serde_json::json!({"metadata": parsed.map(without_redundant_keys)})
}

/// Drops the keys that add no information: empty ones, and those that old releases of the Go controller
/// did not write. `accept-ra` always equals `dhcp6`, and DHCP is off by default.
fn without_redundant_keys(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let fields = fields.into_iter().map(|(key, value)| (key, without_redundant_keys(value)));
    let is_redundant = |(key, value): &(String, Value)| match key.as_str() {
        "accept-ra" => true,
        "dhcp4" | "dhcp6" => value == false,
        _ => value.is_null() || value.as_object().is_some_and(serde_json::Map::is_empty),
    };
    fields.filter(|field| !is_redundant(field)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn document(devices: Value, macs: &[&str]) -> String {
        render("web-0", &from_value::<Vec<_>>(devices).unwrap(), &[], macs).unwrap()
    }

    #[test]
    fn every_setting_has_its_netplan_key() {
        let route = json!({"to": "127.1.0.0/16", "via": "127.0.0.1", "metric": 5});
        let device = json!({
            "networkName": "n", "deviceName": "lan", "dhcp6": true, "mtu": 9000, "ipAddrs": ["127.0.0.9/8"],
            "gateway4": "127.0.0.1", "routes": [route], "nameservers": ["127.0.0.53"], "searchDomains": ["example"],
            "dhcp6Overrides": {"useDNS": false, "useDomains": "true", "useRoutes": "true", "routeMetric": 7},
        });
        let parsed: Value = serde_saphyr::from_str(&document(json!([device]), &["aa", "bb"])).unwrap();
        assert_eq!(parsed["wait-on-network"], json!({"ipv4": false, "ipv6": true}));
        let expected = json!({
            "id0": {
                "match": {"macaddress": "aa"}, "set-name": "lan", "wakeonlan": true, "dhcp4": false, "dhcp6": true,
                "accept-ra": true, "mtu": 9000, "addresses": ["127.0.0.9/8"], "gateway4": "127.0.0.1", "routes": [route],
                "nameservers": {"addresses": ["127.0.0.53"], "search": ["example"]},
                "dhcp6-overrides": {"use-dns": false, "use-domains": true, "use-routes": "true", "route-metric": 7},
            },
            "id1": {
                "match": {"macaddress": "bb"}, "set-name": "eth1", "wakeonlan": true, "dhcp4": false, "dhcp6": false,
                "accept-ra": false,
            },
        });
        assert_eq!(parsed["network"], json!({"version": 2, "ethernets": expected}));
    }

    #[test]
    fn user_input_is_quoted_and_the_host_name_can_be_grepped() {
        let hostile = "x\"\nruncmd: [reboot]";
        let text = document(json!([{"networkName": "n", "deviceName": hostile}]), &["52:54:00:12:34:56"]);
        assert_eq!(
            serde_saphyr::from_str::<Value>(&text).unwrap()["network"]["ethernets"]["id0"]["set-name"],
            hostile
        );
        assert!(
            text.contains("\nlocal-hostname: \"web-0\"\n") && text.contains(": \"52:54:00:12:34:56\"\n"),
            "{text}"
        );
    }

    #[test]
    fn layout_and_empty_keys_are_ignored() {
        let ours = document(json!([{"networkName": "n", "dhcp4": true, "dhcp4Overrides": {}}]), &["aa"]);
        let theirs = "{local-hostname: web-0, instance-id: web-0, wait-on-network: {ipv4: true, ipv6: false}, \
            network: {version: 2, ethernets: {id0: {match: {macaddress: aa}, set-name: eth0, wakeonlan: true, \
            dhcp4: true, dhcp6: false, accept-ra: false, dhcp4-overrides: null}}}}";
        assert!(is_equivalent(&ours, theirs));
        assert!(!is_equivalent(&ours, &theirs.replace("aa", "bb")) && !is_equivalent("[", "{"));
    }
}
