//! Tells `plan` about the Machines that later passes create and delete, and about kube-proxy's upgrade.

use std::sync::Arc;

use keelson_core::{Change, Key};

use super::names::Names;
use super::planner::{self, Later, Ledger, Purpose, Snapshot, Step};
use super::{Desired, Pass, Workload, factory, kube_proxy, machine_kind};

/// `replicas` can be any number, and the list must fit in memory.
const MAX_FIRST_MACHINES: i32 = 200;

/// Call this with the planner's decision, before it is executed.
pub async fn after_step(
    pass: &mut Pass,
    (desired, workload): (&Desired, &Workload),
    (snapshot, ledger): (&Snapshot, &Ledger),
    next: &Step,
) {
    if *next == Step::Idle {
        return;
    }
    let is_rolling = ledger.is_rolling || snapshot.has_outdated();
    let upgrade =
        if is_rolling { kube_proxy::coming_upgrade(pass, workload, &desired.version).await } else { None };
    let (plane, key) = (Arc::clone(pass.object()), pass.key().clone());
    pass.foresee(|| {
        let replay =
            planner::replay(snapshot, ledger, next, |serial| Names::new(&plane, desired, serial).machine);
        let changes = replay.steps.into_iter().map(|step| match step {
            Later::Create { name, domain, purpose } => {
                creation(&key.sibling(name), &factory::reason(desired, &domain, purpose))
            }
            Later::Delete { name, purpose } => deletion(&key.sibling(name), purpose.describe().1),
        });
        changes.chain(upgrade.filter(|_| replay.completes_rollout)).collect::<Vec<_>>()
    });
}

/// For a plane that waits for its Cluster's infrastructure. If it exists only in the files of `plan -f`, its
/// first Machines belong to the change. Their names depend on a UID that it does not have yet.
pub fn first_start(pass: &mut Pass) {
    let (plane, pattern) = (Arc::clone(pass.object()), pass.key().sibling(format!("{}-*", pass.key().name)));
    if plane.metadata.resource_version.is_none() {
        let why = format!("{}, since {}", plane.spec.version, Purpose::FirstStart.describe().1);
        pass.foresee(|| (0..plane.spec.replicas.min(MAX_FIRST_MACHINES)).map(|_| creation(&pattern, &why)));
    }
}

fn creation(machine: &Key, why: &str) -> Change {
    Change::create(machine_kind().kind, machine.to_string(), why).named(&machine.name)
}

/// The same change that the framework lists when the Machine is deleted.
pub fn deletion(machine: &Key, why: &str) -> Change {
    Change::destroy(machine_kind().kind, machine.to_string(), why).named(&machine.name)
}
