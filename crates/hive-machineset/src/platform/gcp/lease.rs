//! Name leases. Old GCP clusters limit the length of names, so one character replaces the pool's name in the
//! names of its sets. A MachinePoolNameLease on the hub reserves that character.
//!
//! A lease is owned by its pool, and is deleted with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use keelson_core::Failure;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};

use crate::api::name_lease::{DEPLOYMENT_LABEL, NameLease, POOL_OBJECT_LABEL};
use crate::api::remote::MachineSet;
use crate::api::v1::MachinePool;
use crate::platform::view::{View, WORKER_POOL};
use crate::reason::OUT_OF_NAMES;

/// The installer uses `m` for the masters and `w` for the workers.
const FREE_CHARACTERS: &str = "abcdefghijklnopqrstuvxyz0123456789";
pub const WORKER_CHARACTER: &str = "w";

/// What stands for the pool in the names of its sets, and the lease that must be created to reserve it.
/// `leases` are all leases of the pool's namespace, from a live read, so that a pool never gets two.
pub fn short_name(
    view: View,
    pool: &MachinePool,
    leases: &[Arc<NameLease>],
) -> Result<(String, Option<ObjectMeta>), Failure> {
    let (deployment, prefix) =
        (&pool.spec.cluster_deployment_ref.name, format!("{}-", view.cluster.infra_id));
    let mut of_cluster =
        leases.iter().filter(|lease| lease.labels().get(DEPLOYMENT_LABEL) == Some(deployment)).peekable();
    let in_use: BTreeSet<&str> = view.sets.iter().filter_map(pool_part).collect();
    if of_cluster.peek().is_none() && (!in_use.contains(WORKER_CHARACTER) || in_use.contains(WORKER_POOL)) {
        return Ok((view.pool.name.clone(), None));
    }
    if let Some(lease) =
        of_cluster.find(|lease| lease.labels().get(POOL_OBJECT_LABEL) == pool.metadata.name.as_ref())
    {
        let name = lease.name_any();
        return match name.strip_prefix(&prefix).filter(|character| character.len() == 1) {
            Some(character) => Ok((character.into(), None)),
            None => Err(view.generation_failure(format!(
                "its lease {name} is not named {prefix}<character>; delete the lease"
            ))),
        };
    }

    // After a restore without the leases, a pool takes back the character that its sets already have.
    let own = view
        .own_sets()
        .filter_map(pool_part)
        .filter(|part| part.len() == 1 && FREE_CHARACTERS.contains(part));
    let unused = FREE_CHARACTERS.split_inclusive(|_| true).filter(|character| !in_use.contains(character));
    let candidates =
        if view.pool.name == WORKER_POOL { vec![WORKER_CHARACTER] } else { own.chain(unused).collect() };
    let is_free =
        |character: &&str| leases.iter().all(|lease| lease.name_any() != format!("{prefix}{character}"));
    let character = candidates.into_iter().find(is_free).ok_or_else(|| {
        let cause = "every one-character name that it could use is taken; delete a pool or a stale MachinePoolNameLease";
        view.generation_failure(cause).with_reason(OUT_OF_NAMES)
    })?;
    let labels = [(DEPLOYMENT_LABEL.into(), deployment.clone()), (POOL_OBJECT_LABEL.into(), pool.name_any())];
    let lease = ObjectMeta {
        name: Some(format!("{prefix}{character}")),
        namespace: pool.namespace(),
        labels: Some(labels.into()),
        owner_references: pool.controller_owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    Ok((character.into(), Some(lease)))
}

/// Whether a character stands for the pool in the name of a set that it has already.
pub fn names_sets_of(view: View) -> bool {
    view.own_sets().filter_map(pool_part).any(|part| part.len() == 1 && part != view.pool.name)
}

/// The `<pool>` of a set named `<infra ID>-<pool>-<zone>`.
fn pool_part(set: &MachineSet) -> Option<&str> {
    let mut parts = set.metadata.name.as_deref()?.rsplit('-');
    parts.nth(1).filter(|_| parts.next().is_some())
}
