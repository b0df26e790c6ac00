//! The annotation in which a pool records its sets before it writes them. A restore drops the status, but
//! keeps this annotation.

use keelson_core::{Failure, Key, Record, Recorded};
use serde::{Deserialize, Serialize};

use super::Pass;
use crate::api::v1::MachinePool;

pub(super) const RECORD: Record<PoolRecord> = Record::new("keelson/machine-sets");

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PoolRecord {
    /// The name of the ClusterDeployment, in the pool's namespace.
    pub cluster_deployment: String,
    #[serde(rename = "infraID")]
    pub infra_id: String,
    /// The value of the sets' pool label.
    pub pool: String,
    /// The names of the sets, in the order in which they share the replicas.
    pub sets: Vec<String>,
    /// The ClusterDeployment that the pool had before a move. It is kept until the sets name the new
    /// ClusterDeployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<String>,
}

/// Which pool a record was written for.
pub(super) enum RecordOrigin {
    /// There is no record. The pool is new, or was last synced by a controller that keeps no record.
    Unrecorded,
    Own(PoolRecord),
    /// The record is from a pool that no longer exists, for field after a restore into another namespace.
    Inherited(PoolRecord),
    /// The record is from this other pool, which still exists.
    CopyOf(Key),
    /// The record came with a manifest that was reused for a different pool or cluster.
    Unrelated,
}

impl RecordOrigin {
    pub async fn of(pass: &Pass, infra_id: &str) -> Result<Self, Failure> {
        let pool = pass.object();
        let (from, mut record) = match RECORD.read(&pool.metadata)? {
            Recorded::Nothing => return Ok(Self::Unrecorded),
            Recorded::Own(record) => return Ok(Self::Own(record)),
            Recorded::Copied { from, facts } => (from, facts),
        };
        let names_same_sets = record.pool == pool.spec.name && record.infra_id == infra_id;
        let Some((namespace, name)) = from.split_once('/').filter(|_| names_same_sets) else {
            return Ok(Self::Unrelated);
        };
        // This is a live read, because the original may be outside `--namespace`.
        let original = Key::new(namespace, name);
        if pass.fetch::<MachinePool>(&original).await?.is_some() {
            return Ok(Self::CopyOf(original));
        }
        record.moved_from = Some(original.sibling(&record.cluster_deployment).to_string());
        Ok(Self::Inherited(record))
    }

    /// The record, if this pool may rely on it.
    pub fn record(&self) -> Option<&PoolRecord> {
        match self {
            Self::Own(record) | Self::Inherited(record) => Some(record),
            Self::Unrecorded | Self::CopyOf(_) | Self::Unrelated => None,
        }
    }
}

/// The record, if it was written for this pool and not copied from another.
pub(super) fn own_record(pool: &MachinePool) -> Result<Option<PoolRecord>, Failure> {
    RECORD.read(&pool.metadata).map(Recorded::own)
}
