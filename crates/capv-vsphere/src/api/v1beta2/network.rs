//! The spec and the status of a machine's network devices.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::schema;

const DNS_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
/// The longest spelling of an IPv6 address with its prefix length. The Go provider's v1beta2 allows only 39.
const MAX_CIDR_LENGTH: usize = 49;
const KIND: &str = "^[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?$";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Network {
    /// The network devices, in order. They replace the template's NICs.
    #[schemars(length(max = 128), transform = schema::atomic)]
    pub devices: Vec<NetworkDevice>,
    /// Static routes that are added to every device.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 512), transform = schema::atomic)]
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkDevice {
    /// The network, by name, inventory path, object ID, NSX segment ID or logical switch UUID. It may be
    /// empty if the machine's failure domain names the network.
    #[schemars(length(max = 2048))]
    pub network_name: String,
    /// The name of the interface in the guest. The default is eth0, eth1 and so on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub device_name: Option<String>,
    /// A fixed MAC address. Without it, vCenter picks one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 23))]
    pub mac_addr: Option<String>,
    /// The largest packet, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<i64>,
    /// Static addresses with their prefix length, such as "192.0.2.10/24".
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic, inner(length(min = 1, max = MAX_CIDR_LENGTH)))]
    pub ip_addrs: Vec<String>,
    /// The IPv4 gateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub gateway4: Option<String>,
    /// The IPv6 gateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub gateway6: Option<String>,
    /// Static routes through this device.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 512), transform = schema::atomic)]
    pub routes: Vec<Route>,
    /// Allows the device to have no address. Otherwise the clone waits until the device has DHCP, ipAddrs or
    /// a pool.
    #[serde(rename = "skipIPAllocation", skip_serializing_if = "Option::is_none")]
    pub skip_ip_allocation: Option<bool>,
    #[serde(flatten)]
    pub addressing: Addressing,
}

// The part of a device that a failure domain can override.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Addressing {
    /// Whether to get an IPv4 address by DHCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dhcp4: Option<bool>,
    /// Whether to get an IPv6 address by DHCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dhcp6: Option<bool>,
    /// What to take from an IPv4 lease, as in netplan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dhcp4_overrides: Option<Box<DhcpOverrides>>,
    /// What to take from an IPv6 lease, as in netplan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dhcp6_overrides: Option<Box<DhcpOverrides>>,
    /// IPAM pools. One address is claimed from each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic)]
    pub addresses_from_pools: Vec<PoolRef>,
    /// The addresses of DNS servers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic, inner(length(min = 1, max = 64)))]
    pub nameservers: Vec<String>,
    /// DNS search domains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic, inner(length(min = 1, max = 1024)))]
    pub search_domains: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DhcpOverrides {
    /// The name to send to the DHCP server in place of the machine's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub hostname: Option<String>,
    /// The metric of routes from the lease. The lowest wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub route_metric: Option<i32>,
    /// Whether to send a host name to the DHCP server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub send_hostname: Option<bool>,
    /// Whether to take the lease's DNS servers.
    #[serde(rename = "useDNS", skip_serializing_if = "Option::is_none")]
    pub use_dns: Option<bool>,
    /// Whether to take the lease's domain: "true", "false", or "route" to use it only for routing queries.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub use_domains: Option<String>,
    /// Whether to take the lease's host name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_hostname: Option<bool>,
    /// Whether to take the lease's MTU.
    #[serde(rename = "useMTU", skip_serializing_if = "Option::is_none")]
    pub use_mtu: Option<bool>,
    /// Whether to take the lease's time servers.
    #[serde(rename = "useNTP", skip_serializing_if = "Option::is_none")]
    pub use_ntp: Option<bool>,
    /// Whether to take the lease's routes: "true" or "false".
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub use_routes: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolRef {
    /// The API group of the pool.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME))]
    pub api_group: String,
    /// The kind of the pool.
    #[schemars(length(min = 1, max = 63), pattern(KIND))]
    pub kind: String,
    /// The name of the pool.
    #[schemars(length(min = 1, max = 253), pattern(DNS_NAME))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Route {
    /// The destination address or network.
    #[schemars(length(min = 1, max = MAX_CIDR_LENGTH))]
    pub to: String,
    /// The next hop.
    #[schemars(length(min = 1, max = 39))]
    pub via: String,
    /// The cost of the route. The lowest wins.
    #[schemars(range(min = 0))]
    pub metric: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkStatus {
    /// Whether the device is connected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connected: Option<bool>,
    /// The addresses that the guest reports for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = schema::atomic, inner(length(min = 1, max = 39)))]
    pub ip_addrs: Vec<String>,
    /// Its MAC address.
    #[schemars(length(min = 1, max = 17))]
    pub mac_addr: String,
    /// The network that it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024))]
    pub network_name: Option<String>,
}

impl NetworkDevice {
    /// Whether the device has no source of addresses, so that somebody still has to fill in `ipAddrs`.
    pub fn awaits_static_address(&self) -> bool {
        let Addressing { dhcp4, dhcp6, addresses_from_pools, .. } = &self.addressing;
        ![*dhcp4, *dhcp6, self.skip_ip_allocation].contains(&Some(true))
            && self.ip_addrs.is_empty()
            && addresses_from_pools.is_empty()
    }
}
