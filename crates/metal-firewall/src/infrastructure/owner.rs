//! The tags and labels that show which shoot a resource belongs to.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::metal::{Firewall, Ip, Label, Network};

const CLUSTER: &str = "cluster.metal-stack.io/id";
const EGRESS: &str = "cluster.metal-stack.io/id/egress";
const SERVICE: &str = "cluster.metal-stack.io/id/namespace/service";
const MACHINE: &str = "machine.metal-stack.io/id";
const MANAGER: &str = "firewall.metal-stack.io/managed-by=firewall-controller-manager";
/// firewall-controller-manager really spells this key `metal.stack`, with a dot.
const MANAGER_SET: &str = "firewall.metal.stack.io/set";

/// The values that identify a shoot on metal-stack. No field is empty.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Owner {
    pub project: String,
    pub partition: String,
    pub uid: String,
}

impl Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the shoot UID {} in project {} and partition {}", self.uid, self.project, self.partition)
    }
}

/// What a deletion does with an IP that has one of the shoot's tags.
#[derive(Debug, PartialEq, Eq)]
pub enum Release {
    Free,
    /// Another shoot or a machine also uses the IP. The IP is kept, with these tags.
    Keep(Vec<String>),
}

impl Owner {
    pub fn label(&self) -> Label<'_> {
        (CLUSTER, &self.uid)
    }

    pub fn cluster_tag(&self) -> String {
        format!("{CLUSTER}={}", self.uid)
    }

    pub fn egress_tag(&self) -> String {
        format!("{EGRESS}={}", self.uid)
    }

    pub fn has_labelled(&self, network: &Network) -> bool {
        network.project == self.project && network.labels.get(CLUSTER) == Some(&self.uid)
    }

    /// Whether the firewall has the shoot's tag and is in the shoot's project.
    pub fn has_tagged(&self, firewall: &Firewall) -> bool {
        firewall.project().is_none_or(|project| *project == self.project)
            && firewall.tags.contains(&self.cluster_tag())
    }

    /// Whether a fresh read of the machine still shows the firewall that a search found, and shows that it is
    /// ours.
    pub fn may_free(&self, found: &Firewall, fresh: &Firewall) -> bool {
        fresh.id == found.id
            && fresh.name() == found.name()
            && fresh.allocation.is_some()
            && self.has_tagged(fresh)
            && !is_managed_elsewhere(fresh)
    }

    /// Decides what a deletion does with an IP. `None` means that the IP is not touched.
    pub fn release_of(&self, ip: &Ip) -> Option<Release> {
        let is_ours = |tag: &&String| shoot_of(tag) == Some(&self.uid);
        let held = ip.tags.iter().any(|tag| is_ours(&tag));
        if !held || ip.kind != Ip::EPHEMERAL || ip.project != self.project {
            return None;
        }
        let others: Vec<String> = ip.tags.iter().filter(|tag| !is_ours(tag)).cloned().collect();
        let in_use = others.iter().any(|tag| shoot_of(tag).is_some() || key_of(tag) == MACHINE);
        Some(if in_use { Release::Keep(others) } else { Release::Free })
    }
}

/// Whether the firewall belongs to firewall-controller-manager. Such firewalls have the cluster tag too.
pub fn is_managed_elsewhere(firewall: &Firewall) -> bool {
    firewall.tags.iter().any(|tag| tag == MANAGER || key_of(tag) == MANAGER_SET)
}

/// The UID of the shoot that the firewall is tagged with.
pub fn of_firewall(firewall: &Firewall) -> Option<&str> {
    firewall.tags.iter().find(|tag| key_of(tag) == CLUSTER).and_then(|tag| shoot_of(tag))
}

/// The UID of the shoot that the network is labelled with.
pub fn of_network(network: &Network) -> Option<&str> {
    network.labels.get(CLUSTER).map(String::as_str)
}

fn key_of(tag: &str) -> &str {
    tag.split_once('=').map_or(tag, |(key, _)| key)
}

/// The UID of the shoot that a tag names.
fn shoot_of(tag: &str) -> Option<&str> {
    let (key, value) = tag.split_once('=')?;
    value.split('/').next().filter(|_| [CLUSTER, EGRESS, SERVICE].contains(&key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(kind: &str, tags: &[String]) -> Option<Release> {
        let ip = Ip {
            address: [192, 0, 2, 1].into(),
            network: "n".into(),
            project: "p".into(),
            kind: kind.into(),
            tags: tags.into(),
        };
        Owner { project: "p".into(), partition: "a".into(), uid: "ours".into() }.release_of(&ip)
    }

    fn service(uid: &str, name: &str) -> String {
        format!("{SERVICE}={uid}/default/{name}")
    }

    #[test]
    fn an_ip_that_only_our_services_use_is_freed() {
        let tags = [service("ours", "a"), service("ours", "b"), "note=x".into()];
        assert_eq!(release(Ip::EPHEMERAL, &tags), Some(Release::Free));
        assert_eq!(release(Ip::EPHEMERAL, &[format!("{CLUSTER}=ours")]), Some(Release::Free));
    }

    #[test]
    fn an_ip_that_another_shoot_or_a_machine_uses_loses_only_our_tags() {
        for other in [service("theirs", "a"), format!("{MACHINE}=m"), format!("{CLUSTER}=theirs")] {
            let tags = [service("ours", "a"), other.clone()];
            assert_eq!(release(Ip::EPHEMERAL, &tags), Some(Release::Keep(vec![other])));
        }
    }

    #[test]
    fn other_ips_are_not_touched() {
        assert_eq!(release(Ip::STATIC, &[service("ours", "a")]), None);
        assert_eq!(release(Ip::EPHEMERAL, &[service("ours-too", "a")]), None);
        assert_eq!(release(Ip::EPHEMERAL, &[]), None);
    }
}
