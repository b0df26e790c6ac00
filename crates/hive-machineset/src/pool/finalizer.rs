//! A MachinePool's finalizer. It is added only once the pool has MachineSets, or is about to create them.

use keelson_core::Result;
use kube::ResourceExt;
use kube::core::FinalizerExt;

use super::Pass;
use crate::api::v1::MachinePool;

/// This is the name that Hive uses, so that either controller can finish a deletion.
pub(super) const FINALIZER: &str = "hive.openshift.io/remotemachineset";

pub(super) fn ensure_finalizer(pool: &mut MachinePool) {
    if !pool.has_finalizer(FINALIZER) {
        pool.finalizers_mut().push(FINALIZER.into());
    }
}

/// Stores the finalizer at once. A pool that already has sets needs it even if the rest of the pass fails.
pub(super) async fn add_finalizer(pass: &mut Pass) -> Result<()> {
    pass.save("add the finalizer", ensure_finalizer).await
}
