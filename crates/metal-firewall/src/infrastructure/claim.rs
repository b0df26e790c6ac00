//! Decides which Infrastructure owns a shoot's resources.
//!
//! The resources' tags name the shoot and not the Infrastructure, so a copy of the Infrastructure would find
//! them too.

use keelson_core::{Claim, Failure, Key};
use kube::api::ObjectMeta;

use super::MetalStack;
use super::inventory::{self, Inventory};
use crate::api::{Cluster, Infrastructure};
use crate::gardener::{Actuator, Pass, has_finalizer};

/// The name of another Infrastructure that has a stronger claim to the shoot's resources, if there is one.
pub async fn other_claimant(pass: &Pass, cluster: &Cluster) -> Result<Option<String>, Failure> {
    let (object, key) = (pass.object(), pass.key());
    let designated = cluster.infrastructure();
    if designated.as_ref() == Some(key) {
        return Ok(None);
    }
    let recorded = Inventory::binding_owner(object).map(|owner| owner.uid);
    let Some(uid) = recorded.as_deref().or(cluster.shoot_uid()) else { return Ok(None) };
    if let Some(original) = inventory::copied_from(object, uid)? {
        return Ok(Some(original));
    }
    let claim_of = |other: &Infrastructure| {
        let other_key = Key::of(&other.metadata);
        let is_sibling = other_key.namespace == key.namespace;
        if other.spec.provider != MetalStack::TYPE {
            None
        } else if designated.as_ref() == Some(&other_key) {
            Some(Claim::Marks)
        } else if Inventory::binding_owner(other).is_some_and(|owner| owner.uid == uid)
            || is_sibling && other.status.as_ref().is_some_and(|status| status.nodes_cidr.is_some())
        {
            Some(Claim::Record)
        } else {
            (is_sibling && has_finalizer(other)).then_some(Claim::Spec)
        }
    };
    let is_claimant = |meta: &ObjectMeta, other: Option<&Infrastructure>| {
        Key::of(meta) != *key && other.and_then(claim_of).is_some()
    };
    let others = pass.fetch_all::<Infrastructure>("", is_claimant).await?;
    let own = claim_of(object).unwrap_or(Claim::Spec);
    let claimant =
        own.other_claimant(others.iter().filter_map(|other| Some((claim_of(other)?, &other.metadata))));
    // The Infrastructure that the Cluster designates wins even if it is absent. It may have moved to another
    // seed with its resources.
    Ok(claimant.or(designated.filter(|_| own == Claim::Spec)).map(|claimant| claimant.to_string()))
}
