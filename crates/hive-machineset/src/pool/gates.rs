//! Whether a pool may be synced now.

use keelson_core::values::boolean;
use keelson_core::{Admission, Failure, Key, Result};
use kube::ResourceExt;

use super::claim::{Target, twin_pool};
use super::record::{Provenance, own_record};
use super::{FINALIZER, Pass, PoolReconciler, Scope, spec, warn_of_sets_left_behind};
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::api::{SYNCSET_PAUSE, UNREACHABLE};
use crate::reason::UNSUPPORTED_PLATFORM;

const RECONCILE_PAUSE: &str = "hive.openshift.io/reconcile-pause";
const RELOCATE: &str = "hive.openshift.io/relocate";
const FAKE_CLUSTER: &str = "hive.openshift.io/fake-cluster";
const LOG_FIELDS: &str = "hive.openshift.io/additional-log-fields";

pub(super) fn deployment_key(pool: &MachinePool) -> Key {
    Key::of(&pool.metadata).sibling(&pool.spec.cluster_deployment_ref.name)
}

impl PoolReconciler {
    pub(super) async fn gates(&self, pass: &mut Pass) -> Result<Admission<Scope>> {
        // The record goes before the spec, so that no edit can point a deletion at other sets.
        let record = own_record(pass.object())?;
        let (key, pool) = match &record {
            Some(record) => (pass.key().sibling(&record.cluster_deployment), record.pool.clone()),
            None => (deployment_key(pass.object()), pass.object().spec.name.clone()),
        };
        // "Absent" lets go of the finalizer, so the cache's word is not enough.
        let deployment = match pass.get_or_fetch_if_deleting(&self.hub.deployments, &key).await? {
            None if has_finalizer(pass.object()) && !pass.is_deleting() => pass.fetch(&key).await?,
            found => found,
        };
        let Some(deployment) = deployment else {
            let reason = format!("ClusterDeployment {key} does not exist");
            if pass.is_deleting() && record.is_some() {
                warn_of_sets_left_behind(pass, &reason);
            }
            return detach(pass, reason).await;
        };
        mirror_log_fields(pass, &deployment).await?;
        if let Some(annotation) = pause(&deployment) {
            return Ok(Admission::Skipped(format!(
                "ClusterDeployment {key} has the annotation {annotation}"
            )));
        }
        if deployment.metadata.deletion_timestamp.is_some() {
            return detach(pass, format!("ClusterDeployment {key} is being deleted")).await;
        }
        if pass.is_deleting() {
            if let (None, Err(failure)) = (&record, spec::check_name(pass.object())) {
                warn_of_sets_left_behind(pass, failure);
                return Ok(Admission::Active(Scope::Detached));
            }
        } else {
            spec::check_name(pass.object())?;
            if let Some(record) = &record {
                spec::check_unchanged(pass.object(), record)?;
            }
        }
        let provenance = Provenance::of(pass, deployment.infra_id()).await?;
        let target = Target { deployment, pool, provenance };
        if pass.is_deleting() { Ok(admit_removal(pass, target)) } else { self.admit_sync(pass, target).await }
    }

    async fn admit_sync(&self, pass: &mut Pass, target: Target) -> Result<Admission<Scope>> {
        if target.deployment.spec.platform.aws.is_none() {
            let reason = "the cluster is not on AWS, and only pools on AWS are synced";
            pass.status_mut().show_unsupported(UNSUPPORTED_PLATFORM, reason);
            return Ok(Admission::Skipped(reason.into()));
        }
        if let Provenance::CopyOf(original) = &target.provenance {
            return Err(Failure::from(twin_pool(original)).into());
        }
        if target.provenance.record().is_some() {
            add_finalizer(pass).await?;
        }
        if pass.object().spec.platform.aws.is_none() {
            let failure =
                Failure::new("use the pool's platform", "its cluster is on AWS, and it has no platform.aws");
            return Err(failure.with_reason(UNSUPPORTED_PLATFORM).permanent().into());
        }
        match delay(&target.deployment, false) {
            Some(delay) => Ok(delay),
            None => Ok(Admission::Active(Scope::Sync(Box::new(self.decide(pass, target).await?)))),
        }
    }
}

/// A deletion needs no cloud, so it goes ahead on any platform.
fn admit_removal(pass: &mut Pass, target: Target) -> Admission<Scope> {
    if let Provenance::CopyOf(original) = &target.provenance {
        warn_of_sets_left_behind(pass, Failure::from(twin_pool(original)));
    }
    // A pool stores a record of its own before its first write, so one with another's has made nothing.
    if matches!(target.provenance, Provenance::CopyOf(_) | Provenance::Unrelated)
        || is_set(&*target.deployment, FAKE_CLUSTER)
    {
        return Admission::Active(Scope::Detached);
    }
    delay(&target.deployment, true).unwrap_or_else(|| Admission::Active(Scope::Remove(Box::new(target))))
}

fn delay(deployment: &ClusterDeployment, is_deletion: bool) -> Option<Admission<Scope>> {
    if !deployment.spec.installed || deployment.infra_id().is_empty() {
        let key = Key::of(&deployment.metadata);
        return Some(Admission::Waiting(format!("waiting for ClusterDeployment {key} to be installed")));
    }
    out_of_reach(deployment, is_deletion).map(|reason| Admission::Skipped(reason.into()))
}

/// Whether a pass that was admitted on a cached copy would be on the live one, to do the same.
pub(super) fn still_admits(cached: &ClusterDeployment, live: &ClusterDeployment, is_deletion: bool) -> bool {
    (&cached.metadata.uid, &cached.spec) == (&live.metadata.uid, &live.spec)
        && live.metadata.deletion_timestamp.is_none()
        && pause(live).is_none()
        && out_of_reach(live, is_deletion).is_none()
}

fn pause(deployment: &ClusterDeployment) -> Option<&'static str> {
    let paused =
        [SYNCSET_PAUSE, RECONCILE_PAUSE].into_iter().find(|annotation| is_set(deployment, annotation));
    paused.or(deployment.annotations().contains_key(RELOCATE).then_some(RELOCATE))
}

/// A deletion tries the cluster whatever Hive reports, since that may be old, and a restore drops it.
pub(super) fn out_of_reach(deployment: &ClusterDeployment, is_deletion: bool) -> Option<&'static str> {
    if is_set(deployment, FAKE_CLUSTER) {
        Some("the cluster is fake")
    } else if deployment.spec.power_state == "Hibernating" {
        Some("the cluster is hibernating")
    } else {
        (!is_deletion && deployment.condition(UNREACHABLE) != Some(false))
            .then_some("Hive does not report the cluster as reachable")
    }
}

/// Whether an annotation is true, as Go reads it.
pub(super) fn is_set(object: &impl ResourceExt, annotation: &str) -> bool {
    object.annotations().get(annotation).is_some_and(|value| boolean(value) == Ok(true))
}

fn has_finalizer(pool: &MachinePool) -> bool {
    pool.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

pub(super) fn ensure_finalizer(pool: &mut MachinePool) {
    if !has_finalizer(pool) {
        pool.finalizers_mut().push(FINALIZER.into());
    }
}

/// For a pool that has sets already, however the rest of its pass ends.
pub(super) async fn add_finalizer(pass: &mut Pass) -> Result<()> {
    pass.save("add the finalizer", ensure_finalizer).await
}

async fn detach(pass: &mut Pass, reason: String) -> Result<Admission<Scope>> {
    if pass.is_deleting() {
        return Ok(Admission::Active(Scope::Detached));
    }
    if has_finalizer(pass.object()) {
        let remove =
            |pool: &mut MachinePool| pool.finalizers_mut().retain(|finalizer| finalizer != FINALIZER);
        pass.save("remove the finalizer", remove).await?;
    }
    Ok(Admission::Waiting(reason))
}

async fn mirror_log_fields(pass: &mut Pass, deployment: &ClusterDeployment) -> Result<()> {
    let fields = deployment.annotations().get(LOG_FIELDS);
    if pass.object().annotations().get(LOG_FIELDS) == fields {
        return Ok(());
    }
    pass.save("copy the cluster's log fields", |pool| {
        match fields {
            Some(fields) => pool.annotations_mut().insert(LOG_FIELDS.into(), fields.clone()),
            None => pool.annotations_mut().remove(LOG_FIELDS),
        };
    })
    .await
}
