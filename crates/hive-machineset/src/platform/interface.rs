//! What a platform must provide: zones, the key that matches a set to a zone, and the providerSpec.

use keelson_core::{Failure, Reconciled};
use serde_json::Value;

use super::clouds::Lookups;
use super::fields::NewSpec;
use super::matching::{Matches, match_in_stages};
use super::view::{View, Zone};
use crate::api::remote::MachineSet;
use crate::sets::{RoleLabels, Size};

/// One pool on one platform. A value lives for one pass.
///
/// The methods are called in the order in which they are declared. Only the two `async` methods do I/O, and
/// they only read.
pub trait Platform {
    /// The `kind` of the providerSpec.
    const KIND: &str;
    const ROLE_LABELS: RoleLabels = RoleLabels::Worker;
    /// Whether the cluster autoscaler can scale a set up from no machines.
    const AUTOSCALES_FROM_ZERO: bool = true;
    /// Whether a zone gets a new set even if its share of the replicas is 0.
    const CREATES_EMPTY_SETS: bool = true;
    /// Whether the first sync of a pool may delete a set. Hive matches sets by other keys than we do on most
    /// platforms, so a set that looks unwanted at a takeover may be one that Hive has kept.
    const DELETES_AT_TAKEOVER: bool = false;

    /// The key that matches a set to a [`Zone`]. Returns `None` if the set's providerSpec cannot be read.
    fn zone_of(&self, set: &MachineSet) -> Option<String>;

    /// The zones in which the pool should have a set. The first zones get the remainder of the replicas.
    async fn zones<K: Reconciled>(&mut self, lookups: &mut Lookups<'_, K>) -> Result<Vec<Zone>, Failure>;

    /// The pool's existing set in each zone. A set of the pool that is not returned will be deleted.
    fn match_sets<'v>(&self, view: View<'v>, zones: &[Zone]) -> Result<Matches<'v>, Failure> {
        Ok(match_in_stages(view, zones, &[&|zone, set| self.zone_of(set).as_deref() == Some(zone)]))
    }

    /// Reads what is needed to write the providerSpecs. If none will be written, it must read nothing.
    async fn prepare<K: Reconciled>(
        &mut self,
        lookups: &mut Lookups<'_, K>,
        slots: &[Slot<'_>],
    ) -> Result<(), Failure>;

    /// The providerSpec of a new set.
    fn new_spec(&self, zone: &str) -> Result<NewSpec, Failure>;

    /// Sets the fields that a pool controls in an existing providerSpec, and leaves all others alone.
    fn update_spec(&self, zone: &str, spec: &mut Value);
}

/// The set that a pool has, or will get, in one zone.
pub struct Slot<'a> {
    pub zone: String,
    pub name: String,
    pub size: Size,
    pub existing: Option<&'a MachineSet>,
}

/// The zones in which a set will be created.
pub fn new_zones<'s>(slots: &'s [Slot]) -> Vec<&'s str> {
    slots.iter().filter(|slot| slot.existing.is_none()).map(|slot| slot.zone.as_str()).collect()
}
