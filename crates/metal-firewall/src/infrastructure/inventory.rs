//! What an Infrastructure records of its resources.
//!
//! The record is an annotation, which survives a restore from a backup. Its IDs are repeated in
//! `status.state`, which is all that gardenlet takes along to another seed.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;
use keelson_core::{Failure, Record, Recorded, Result, has_intent};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::cidr::Cidr;
use super::failure::coded;
use super::owner::Owner;
use super::{Mode, machine_in};
use crate::api::Infrastructure;
use crate::gardener::{Pass, code};

pub const RECORD: Record<Inventory> = Record::new("keelson/inventory");
/// Our field of `status.state`. provider-metal's Worker controller has another.
const STATE_FIELD: &str = "keelson";

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    /// Where the resources are, and how they are marked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(flatten)]
    pub resources: Resources,
    /// What another controller may have allocated without a record, and no search has accounted for yet.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    unaccounted: BTreeSet<Allocated>,
    /// When the deletion last set out to rewrite the tags of an IP that others use too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retagged_at: Option<Timestamp>,
}

/// Each is only a claim, until a read shows the shoot's marks on it.
#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Resources {
    #[serde(rename = "nodesCIDR", skip_serializing_if = "Option::is_none")]
    pub nodes_cidr: Option<String>,
    pub networks: Vec<String>,
    pub firewalls: Vec<FirewallEntry>,
    /// The addresses that may have the egress tag.
    #[serde(rename = "egressIPs")]
    pub egress_ips: BTreeSet<IpAddr>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct FirewallEntry {
    pub machine: String,
    /// It tells this allocation of the machine from the next. Empty until the firewall has been read.
    #[serde(default)]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Allocated {
    Network,
    Firewall,
}

impl Inventory {
    /// The object's own. [`bind`] has reported one that cannot be decoded.
    pub fn of(object: &Infrastructure) -> Self {
        RECORD.read(&object.metadata).ok().and_then(Recorded::own).unwrap_or_default()
    }

    pub fn edit(object: &mut Infrastructure, edit: impl FnOnce(&mut Self)) {
        let mut inventory = Self::of(object);
        edit(&mut inventory);
        RECORD.write(&mut object.metadata, &inventory);
    }

    /// Whether it is certain that the object has nothing on metal-stack.
    pub fn is_empty(&self) -> bool {
        self.resources == Resources::default() && self.unaccounted.is_empty()
    }

    /// The owner, unless the object has nothing that would tie it to one.
    pub fn binding_owner(object: &Infrastructure) -> Option<Owner> {
        let inventory = Self::of(object);
        let is_bound = inventory.resources != Resources::default() || has_intent(object);
        inventory.owner.filter(|_| is_bound)
    }

    pub fn nodes(&self) -> Option<Cidr> {
        Cidr::parse(self.resources.nodes_cidr.as_deref()?)
    }

    pub fn account_for(&mut self, resource: Allocated) {
        self.unaccounted.remove(&resource);
    }
}

/// Gives an object its first record, from what its status and its state say. `has_past` is whether
/// another controller has worked on it, and so may have allocated more than they say.
pub fn open(object: &mut Infrastructure, has_past: bool, mode: Mode) {
    if !matches!(RECORD.read(&object.metadata), Ok(Recorded::Nothing)) {
        return;
    }
    let status = object.status.clone().unwrap_or_default();
    let mut resources = Resources::deserialize(&status.state[STATE_FIELD]).unwrap_or_default();
    resources.nodes_cidr = status.nodes_cidr.clone().filter(|cidr| !cidr.is_empty()).or(resources.nodes_cidr);
    if mode == Mode::Managed && resources.firewalls.is_empty() {
        resources
            .firewalls
            .extend(machine_in(&status).map(|machine| FirewallEntry { machine, name: String::new() }));
    }
    let mut unaccounted = BTreeSet::new();
    if has_past || resources != Resources::default() {
        unaccounted.extend(resources.networks.is_empty().then_some(Allocated::Network));
        unaccounted
            .extend((mode == Mode::Managed && resources.firewalls.is_empty()).then_some(Allocated::Firewall));
    }
    RECORD.write(&mut object.metadata, &Inventory { resources, unaccounted, ..Inventory::default() });
}

/// Whether the record lacks what a look at metal-stack could add.
pub fn is_incomplete(object: &Infrastructure) -> bool {
    let inventory = Inventory::of(object);
    inventory.owner.is_none() || !inventory.unaccounted.is_empty()
}

/// Whether nothing was ever announced or found for the object.
pub fn has_nothing(object: &Infrastructure) -> bool {
    match RECORD.read(&object.metadata) {
        Ok(Recorded::Own(inventory)) => inventory.is_empty() && !has_intent(object),
        Ok(Recorded::Copied { .. }) => true,
        Ok(Recorded::Nothing) | Err(_) => false,
    }
}

/// Records the owner. Under another one, no search would find what exists, and it would be made again.
pub async fn bind(pass: &mut Pass, owner: &Owner) -> Result<()> {
    RECORD.read(&pass.object().metadata)?;
    let Inventory { owner: recorded, resources, .. } = Inventory::of(pass.object());
    // A CIDR alone has no marks, and must not keep a slip from being corrected.
    let has_marks = Resources { nodes_cidr: None, ..resources } != Resources::default();
    if let Some(recorded) =
        recorded.filter(|recorded| recorded != owner && (has_marks || has_intent(&**pass.object())))
    {
        let cause = format!(
            "they belong to {recorded}, but the configuration and the Cluster name {owner}; undo that edit or, \
             if the resources have been moved and marked anew, remove the annotation {}",
            RECORD.annotation()
        );
        return Err(coded(code::RETRYABLE_CONFIGURATION, "find the shoot's resources", cause).into());
    }
    pass.save("record the project and the shoot", |object| {
        Inventory::edit(object, |inventory| inventory.owner = Some(owner.clone()));
    })
    .await
}

/// Repeats the IDs in the draft of `status.state`.
pub fn export(pass: &mut Pass) {
    let Ok(Recorded::Own(Inventory { resources, .. })) = RECORD.read(&pass.object().metadata) else { return };
    let state = &mut pass.status_mut().state;
    let is_news = resources != Resources::default() || state.get(STATE_FIELD).is_some();
    if is_news && (state.is_null() || state.is_object()) {
        state[STATE_FIELD] = json!(resources);
    }
}

/// Whether `resource` may exist although the record has no ID for it.
pub fn is_unaccounted(object: &Infrastructure, resource: Allocated) -> bool {
    Inventory::of(object).unaccounted.contains(&resource)
}

/// The object that the record was copied from, if that is the same shoot's.
pub fn copied_from(object: &Infrastructure, uid: &str) -> Result<Option<String>, Failure> {
    Ok(match RECORD.read(&object.metadata)? {
        Recorded::Copied { from, facts } => facts.owner.filter(|owner| owner.uid == uid).map(|_| from),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::Allocated::{Firewall, Network};
    use super::*;

    fn opened(status: &Value, has_past: bool, mode: Mode) -> Inventory {
        let manifest = json!({"metadata": {"name": "a", "namespace": "b"}, "spec": {}, "status": status});
        let mut object = serde_json::from_value(manifest).unwrap();
        open(&mut object, has_past, mode);
        Inventory::of(&object)
    }

    #[test]
    fn only_what_has_no_id_is_unaccounted_for_and_only_on_an_object_with_a_past() {
        let named = json!({"providerStatus": {"firewall": {"machineID": "metal:///p/m"}}});
        let moved = json!({"state": {"keelson": {"networks": ["n"], "firewalls": [{"machine": "m"}]}}});
        let cases = [
            (Value::Null, false, Mode::Managed, vec![]),
            (Value::Null, true, Mode::Managed, vec![Network, Firewall]),
            (Value::Null, true, Mode::External, vec![Network]),
            (json!({"nodesCIDR": "10.0.0.0/22"}), false, Mode::Managed, vec![Network, Firewall]),
            (named, false, Mode::Managed, vec![Network]),
            (moved, true, Mode::Managed, vec![]),
        ];
        for (status, has_past, mode, expected) in cases {
            assert_eq!(Vec::from_iter(opened(&status, has_past, mode).unaccounted), expected, "{status}");
        }
    }
}
