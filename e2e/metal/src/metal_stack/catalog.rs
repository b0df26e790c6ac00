//! The resources that exist before anything is allocated. Their addresses are private or reserved for
//! documentation, and nothing connects to them.

use super::model::Network;

/// The project that scenarios use.
pub const PROJECT: &str = "4f6d1c0e-7a52-4b7e-9d3a-0c5e8b2f1a67";
/// Another tenant's project.
pub const OTHER_PROJECT: &str = "b81e5d94-2c3f-4a06-8e71-f9d0a4c6e235";

/// The partition that scenarios use. No other partition has machines.
pub const PARTITION: &str = "fra-a";
/// Another partition.
pub const OTHER_PARTITION: &str = "fra-b";

/// A size of machine.
pub const SIZE: &str = "c1-large-x86";
/// Another size.
pub const LARGER_SIZE: &str = "c1-xlarge-x86";
/// A size that no firewall image runs on.
pub const STORAGE_SIZE: &str = "s2-xlarge-x86";

/// A firewall image.
pub const IMAGE: &str = "firewall-ubuntu-3.0.20260105";
/// A firewall image of the next minor version.
pub const NEXT_IMAGE: &str = "firewall-ubuntu-3.1.20260601";
/// An image without the feature `firewall`.
pub const WORKER_IMAGE: &str = "debian-12.0.20260105";

/// An external network.
pub const INTERNET: &str = "internet";
/// An external network with only IPv6 addresses.
pub const INTERNET_V6: &str = "internet-v6";
/// Another external network.
pub const MPLS: &str = "mpls";
/// A shared private network that belongs to the other project.
pub const STORAGE: &str = "storage-fra-a";
/// The partition's underlay.
pub const UNDERLAY: &str = "underlay-fra-a";
/// The parent network from which the partition's private networks are allocated.
pub const SUPER_NETWORK: &str = "tenant-super-fra-a";

pub(super) const PROJECTS: [&str; 2] = [PROJECT, OTHER_PROJECT];
pub(super) const PARTITIONS: [&str; 2] = [PARTITION, OTHER_PARTITION];
pub(super) const SIZES: [&str; 3] = [SIZE, LARGER_SIZE, STORAGE_SIZE];
pub(super) const IMAGES: [&str; 3] = [IMAGE, NEXT_IMAGE, WORKER_IMAGE];

pub(super) fn networks() -> Vec<Network> {
    let network = |id: &str, prefix: &str| Network {
        id: id.to_owned(),
        name: id.to_owned(),
        prefixes: vec![prefix.to_owned()],
        ..Network::default()
    };
    let within = |partition: &str, id, prefix| Network { partition: partition.into(), ..network(id, prefix) };
    vec![
        network(INTERNET, "203.0.113.0/24"),
        network(INTERNET_V6, "2001:db8:ffff::/64"),
        network(MPLS, "198.51.100.0/24"),
        Network { is_underlay: true, ..within(PARTITION, UNDERLAY, "10.1.0.0/24") },
        Network { is_super: true, ..within(PARTITION, SUPER_NETWORK, "10.128.0.0/16") },
        Network { is_super: true, ..within(OTHER_PARTITION, "tenant-super-fra-b", "10.129.0.0/16") },
        Network {
            project: OTHER_PROJECT.into(),
            parent: SUPER_NETWORK.into(),
            is_shared: true,
            ..within(PARTITION, STORAGE, "10.128.0.0/22")
        },
    ]
}
