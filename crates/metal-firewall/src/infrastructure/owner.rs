//! The marks by which a resource is a shoot's.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::metal::{Firewall, Ip, Label, Network};

const CLUSTER: &str = "cluster.metal-stack.io/id";
const EGRESS: &str = "cluster.metal-stack.io/id/egress";
const SERVICE: &str = "cluster.metal-stack.io/id/namespace/service";
const MACHINE: &str = "machine.metal-stack.io/id";
const MANAGER: &str = "firewall.metal-stack.io/managed-by=firewall-controller-manager";
/// firewall-controller-manager spells it with a dot.
const MANAGER_SET: &str = "firewall.metal.stack.io/set";

/// A shoot, as metal-stack knows it. No field is empty.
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

/// What becomes of an IP that has a tag of the shoot.
#[derive(Debug, PartialEq, Eq)]
pub enum Release {
    Free,
    /// Someone else uses it too, and it keeps these tags.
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

    pub fn has_marked(&self, network: &Network) -> bool {
        network.project == self.project && network.labels.get(CLUSTER) == Some(&self.uid)
    }

    /// In another project, even the shoot's tag proves nothing.
    pub fn has_tagged(&self, firewall: &Firewall) -> bool {
        firewall.project().is_none_or(|project| *project == self.project)
            && firewall.tags.contains(&self.cluster_tag())
    }

    /// Whether a fresh read of the machine still shows the firewall that a search found, and that as ours.
    pub fn may_free(&self, found: &Firewall, fresh: &Firewall) -> bool {
        fresh.id == found.id
            && fresh.name() == found.name()
            && fresh.allocation.is_some()
            && self.has_tagged(fresh)
            && !is_managed_elsewhere(fresh)
    }

    /// `None` for an IP that is to get no write.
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

/// firewall-controller-manager's firewalls have the cluster tag too.
pub fn is_managed_elsewhere(firewall: &Firewall) -> bool {
    firewall.tags.iter().any(|tag| tag == MANAGER || key_of(tag) == MANAGER_SET)
}

/// The UID of the shoot whose firewall this is.
pub fn of_firewall(firewall: &Firewall) -> Option<&str> {
    firewall.tags.iter().find(|tag| key_of(tag) == CLUSTER).and_then(|tag| shoot_of(tag))
}

/// The UID of the shoot whose network this is.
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
        let ip =
            Ip { address: [192, 0, 2, 1].into(), project: "p".into(), kind: kind.into(), tags: tags.into() };
        Owner { project: "p".into(), partition: "a".into(), uid: "ours".into() }.release_of(&ip)
    }

    fn service(uid: &str, name: &str) -> String {
        format!("{SERVICE}={uid}/default/{name}")
    }

    #[test]
    fn an_ip_of_any_number_of_our_services_is_freed() {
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
    fn other_ips_get_no_write() {
        assert_eq!(release(Ip::STATIC, &[service("ours", "a")]), None);
        assert_eq!(release(Ip::EPHEMERAL, &[service("ours-too", "a")]), None);
        assert_eq!(release(Ip::EPHEMERAL, &[]), None);
    }
}
