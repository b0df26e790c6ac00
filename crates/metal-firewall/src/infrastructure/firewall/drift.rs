//! Compares a firewall with the configuration. A field that the server leaves out never counts as a
//! difference.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

use ipnet::IpNet;
use keelson_core::Change;

use crate::api::documents::FirewallConfig;
use crate::infrastructure::cidr;
use crate::infrastructure::failure::comma_list;
use crate::metal::{AttachedNetwork, Firewall};

pub struct Wanted<'a> {
    pub config: &'a FirewallConfig,
    /// The image ID that the configured image name resolves to.
    pub image: &'a str,
    pub nodes: IpNet,
}

/// The differences. Each is a pair of the actual value and the wanted value.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Drift {
    pub size: Option<(String, String)>,
    image: Option<(String, String)>,
    networks: Option<(Vec<String>, Vec<String>)>,
}

impl Drift {
    /// Adds each difference to a change, as a field.
    pub fn add_fields(&self, mut change: Change) -> Change {
        for (path, part) in [("size", &self.size), ("image", &self.image)] {
            if let Some((is, to)) = part {
                change = change.with_field(path, is, to);
            }
        }
        match &self.networks {
            Some((is, to)) => change.with_field("networks", is, to),
            None => change,
        }
    }
}

impl Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |ids: &[String]| format!("[{}]", comma_list(ids));
        let networks = self.networks.as_ref().map(|(is, to)| (list(is), list(to)));
        let parts = [("size", &self.size), ("image", &self.image), ("networks", &networks)];
        let shown = parts
            .iter()
            .filter_map(|(name, part)| part.as_ref().map(|(is, to)| format!("{name} {is} -> {to}")));
        f.write_str(&comma_list(shown))
    }
}

pub fn image_of(firewall: &Firewall) -> Option<&str> {
    Some(firewall.allocation.as_ref()?.image.id.as_str()).filter(|id| !id.is_empty())
}

impl Wanted<'_> {
    pub fn drift_of(&self, firewall: &Firewall) -> Option<Drift> {
        // A firewall without an allocation is never replaced. Its ownership cannot be proved, so it could not
        // be freed.
        firewall.allocation.as_ref()?;
        let differing =
            |is: &str, to: &str| (!is.is_empty() && is != to).then(|| (is.to_owned(), to.to_owned()));
        let drift = Drift {
            size: differing(&firewall.size.id, &self.config.size),
            image: (image_of(firewall).filter(|image| *image != self.config.image))
                .and_then(|image| differing(image, self.image)),
            networks: self.network_drift(firewall.networks()),
        };
        (drift != Drift::default()).then_some(drift)
    }

    fn network_drift(&self, attached: &[AttachedNetwork]) -> Option<(Vec<String>, Vec<String>)> {
        let mut is = BTreeSet::new();
        let mut to: BTreeSet<&String> = self.config.networks.iter().collect();
        for network in attached {
            if self.is_node_network(network) {
                to.remove(&network.id);
            } else if !network.underlay && network.kind != "underlay" {
                is.insert(&network.id);
            }
        }
        (!attached.is_empty() && is != to)
            .then(|| (is.into_iter().cloned().collect(), to.into_iter().cloned().collect()))
    }

    fn is_node_network(&self, network: &AttachedNetwork) -> bool {
        matches!(network.kind.as_str(), "privateprimaryunshared" | "privateprimaryshared")
            || network.kind.is_empty() && network.private
            || cidr::is_among(self.nodes, &network.prefixes)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn drift(size: &str, image: (&str, &str), networks: &[&str], firewall: &Value) -> Option<String> {
        let networks = networks.iter().map(ToString::to_string).collect();
        let config =
            FirewallConfig { size: size.into(), image: image.0.into(), networks, egress_rules: vec![] };
        let wanted = Wanted { config: &config, image: image.1, nodes: "10.0.0.0/22".parse().unwrap() };
        wanted.drift_of(&serde_json::from_value(firewall.clone()).unwrap()).map(|drift| drift.to_string())
    }

    fn running(node_network: &Value) -> Value {
        let networks = json!([
            node_network,
            {"networkid": "internet", "networktype": "external"},
            {"networkid": "storage", "networktype": "privatesecondaryshared", "private": true},
            {"networkid": "under", "underlay": true},
        ]);
        json!({"id": "m", "size": {"id": "s1"}, "allocation": {"image": {"id": "fw-3.0.1"}, "networks": networks}})
    }

    #[test]
    fn network_order_duplicates_the_node_network_and_a_short_image_name_are_not_drift() {
        for nodes in [
            json!({"networkid": "nodes", "networktype": "privateprimaryunshared"}),
            json!({"networkid": "nodes", "networktype": "privatesecondaryshared", "prefixes": ["10.0.0.0/22"]}),
            json!({"networkid": "nodes", "networktype": null, "private": true}),
        ] {
            for networks in [&["storage", "internet", "storage"][..], &["nodes", "internet", "storage"]] {
                assert_eq!(drift("s1", ("fw-3.0", "fw-3.0.1"), networks, &running(&nodes)), None, "{nodes}");
            }
        }
    }

    #[test]
    fn each_difference_is_named() {
        let firewall = running(&json!({"networkid": "nodes", "networktype": "privateprimaryshared"}));
        assert_eq!(
            drift("s2", ("fw-3.0", "fw-3.0.2"), &["internet"], &firewall).unwrap(),
            "size s1 -> s2, image fw-3.0.1 -> fw-3.0.2, networks [internet, storage] -> [internet]"
        );
    }

    #[test]
    fn fields_that_the_server_leaves_out_are_not_drift() {
        for firewall in [
            json!({"id": "m", "size": {"id": "other"}}),
            json!({"id": "m", "size": null, "allocation": {"image": null, "networks": null}}),
            json!({"id": "m", "size": {}, "allocation": {"image": {"id": null}}}),
        ] {
            assert_eq!(drift("s1", ("fw-3.0", "fw-3.0.1"), &["internet"], &firewall), None, "{firewall}");
        }
    }
}
