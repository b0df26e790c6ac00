//! A set's record of the labels and taints that its pool has applied, and so may take away again.
//!
//! Hive keeps that in the pool's status, which an older CRD or a restore drops, and which a pass that
//! fails halfway never writes. On the set, it is stored by the same write as the labels themselves.

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::remote::{APPLIED_ANNOTATION, MachineSet};
use crate::api::status::Owned;

#[derive(Deserialize, Serialize)]
struct Applied {
    /// A set that is relabelled for another pool keeps what the first one gave it.
    pool: String,
    #[serde(flatten)]
    owned: Owned,
}

/// A record that cannot be read lists nothing, which takes nothing away.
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
