//! The record of an Infrastructure's resources.
//!
//! The record is an annotation, which survives a restore from a backup. Its IDs are also copied to
//! `status.state`, which is the only part that gardenlet moves to another seed.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;
use keelson_core::{Failure, Record, Recorded, Result, has_intent};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cidr;
use super::failure::with_code;
use super::owner::Owner;
use super::{Mode, machine_in};
use crate::api::Infrastructure;
use crate::gardener::{Pass, code};

pub const RECORD: Record<Inventory> = Record::new("keelson/inventory");
/// This controller's field in `status.state`. provider-metal's Worker controller uses a different field.
const STATE_FIELD: &str = "keelson";

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    /// The project and partition of the resources, and the shoot UID in their tags.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(flatten)]
    pub resources: Resources,
    /// The resource types that another controller may have allocated without a record. A type is removed once
    /// a search has found it or confirmed its absence.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    unaccounted: BTreeSet<Allocated>,
    /// When the deletion last began to rewrite the tags of a shared IP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retagged_at: Option<Timestamp>,
}

/// The IDs of the resources. An ID does not prove ownership until a read shows the shoot's tag or label.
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
    /// The name distinguishes this allocation of the machine from later ones. It is empty until the firewall
    /// has been read.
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
    /// Reads the object's own record. A missing, copied or undecodable record gives an empty one.
    /// [`bind_owner`] reports decoding errors.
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

    /// The recorded owner, provided that the object has resources or a pending intent under that owner.
    pub fn binding_owner(object: &Infrastructure) -> Option<Owner> {
        let inventory = Self::of(object);
        let is_bound = inventory.resources != Resources::default() || has_intent(object);
        inventory.owner.filter(|_| is_bound)
    }

    pub fn nodes(&self) -> Option<IpNet> {
        cidr::parse(self.resources.nodes_cidr.as_deref()?)
    }

    pub fn account_for(&mut self, resource: Allocated) {
        self.unaccounted.remove(&resource);
    }
}

/// Creates an object's first record from its status. `was_managed_before` means that another controller has
/// worked on the object, and may have allocated more than the status shows.
pub fn initialise(object: &mut Infrastructure, was_managed_before: bool, mode: Mode) {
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
    if was_managed_before || resources != Resources::default() {
        unaccounted.extend(resources.networks.is_empty().then_some(Allocated::Network));
        unaccounted
            .extend((mode == Mode::Managed && resources.firewalls.is_empty()).then_some(Allocated::Firewall));
    }
    RECORD.write(&mut object.metadata, &Inventory { resources, unaccounted, ..Inventory::default() });
}

/// Whether reading metal-stack could add to the record, or an interrupted pass has not exported it.
pub fn is_incomplete(object: &Infrastructure) -> bool {
    let inventory = Inventory::of(object);
    let state = object.status.as_ref().map_or(&Value::Null, |status| &status.state);
    inventory.owner.is_none()
        || !inventory.unaccounted.is_empty()
        || needs_export(&inventory.resources, state)
}

/// Whether no resource was ever requested or found for the object.
pub fn has_nothing(object: &Infrastructure) -> bool {
    match RECORD.read(&object.metadata) {
        Ok(Recorded::Own(inventory)) => inventory.is_empty() && !has_intent(object),
        Ok(Recorded::Copied { .. }) => true,
        Ok(Recorded::Nothing) | Err(_) => false,
    }
}

/// Records the owner, and refuses to change it once resources exist. Under a different owner, searches would
/// miss those resources and they would be allocated again.
pub async fn bind_owner(pass: &mut Pass, owner: &Owner) -> Result<()> {
    RECORD.read(&pass.object().metadata)?;
    let Inventory { owner: recorded, resources, .. } = Inventory::of(pass.object());
    // A recorded CIDR alone is not tagged with the owner, so it must not prevent the correction of a typo.
    let has_tagged_resources = Resources { nodes_cidr: None, ..resources } != Resources::default();
    if let Some(recorded) = recorded
        .filter(|recorded| recorded != owner && (has_tagged_resources || has_intent(&**pass.object())))
    {
        let cause = format!(
            "they belong to {recorded}, but the configuration and the Cluster name {owner}; undo that edit or, \
             if the resources have been moved and retagged, remove the annotation {}",
            RECORD.annotation()
        );
        return Err(with_code(code::RETRYABLE_CONFIGURATION, "find the shoot's resources", cause).into());
    }
    pass.save("record the project and the shoot", |object| {
        Inventory::edit(object, |inventory| inventory.owner = Some(owner.clone()));
    })
    .await
}

/// Copies the IDs to `status.state`. The framework stores the status later.
pub fn export(pass: &mut Pass) {
    let Ok(Recorded::Own(Inventory { resources, .. })) = RECORD.read(&pass.object().metadata) else { return };
    let state = &mut pass.status_mut().state;
    if needs_export(&resources, state) {
        state[STATE_FIELD] = json!(resources);
    }
}

fn needs_export(resources: &Resources, state: &Value) -> bool {
    let exported = Resources::deserialize(&state[STATE_FIELD]).unwrap_or_default();
    exported != *resources && (state.is_null() || state.is_object())
}

/// Whether `resource` may exist although the record has no ID for it.
pub fn is_unaccounted(object: &Infrastructure, resource: Allocated) -> bool {
    Inventory::of(object).unaccounted.contains(&resource)
}

/// If the record was copied from another Infrastructure of the same shoot, returns that object's name.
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

    fn initialised(status: &Value, was_managed_before: bool, mode: Mode) -> Inventory {
        let manifest = json!({"metadata": {"name": "a", "namespace": "b"}, "spec": {}, "status": status});
        let mut object = serde_json::from_value(manifest).unwrap();
        initialise(&mut object, was_managed_before, mode);
        Inventory::of(&object)
    }

    #[test]
    fn a_resource_is_unaccounted_for_only_if_it_has_no_id_and_the_object_was_managed_before() {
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
        for (status, was_managed_before, mode, expected) in cases {
            assert_eq!(
                Vec::from_iter(initialised(&status, was_managed_before, mode).unaccounted),
                expected,
                "{status}"
            );
        }
    }
}
