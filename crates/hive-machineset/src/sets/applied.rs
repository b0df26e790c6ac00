//! The annotation in which a set records the labels and taints that its pool has applied. Only those may be
//! removed again.
//!
//! Hive keeps this list in the pool's status. An older CRD or a restore drops it there, and a pass that fails
//! halfway never writes it. The annotation is stored by the same write as the labels themselves.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::remote::{APPLIED_ANNOTATION, MachineSet};
use crate::api::status::Owned;

#[derive(Deserialize, Serialize)]
struct Applied {
    /// The pool that applied them. A set that is relabelled for another pool keeps the first pool's labels
    /// and taints.
    pool: String,
    #[serde(flatten)]
    owned: Owned,
}

/// An unreadable annotation counts as empty, so nothing is removed because of it.
pub(super) fn read(set: &MachineSet, pool: &str) -> Owned {
    let text = set.annotations().get(APPLIED_ANNOTATION);
    let applied = text.and_then(|text| serde_json::from_str::<Applied>(text).ok());
    applied.filter(|applied| applied.pool == pool).map(|applied| applied.owned).unwrap_or_default()
}

pub(super) fn write(set: &mut MachineSet, pool: &str, owned: Owned) {
    if owned != Owned::default() {
        let text = json!(Applied { pool: pool.into(), owned }).to_string();
        set.annotations_mut().insert(APPLIED_ANNOTATION.into(), text);
    }
}
