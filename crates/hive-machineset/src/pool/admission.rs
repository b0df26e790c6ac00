//! The preconditions for syncing or deleting a pool.

use keelson_core::{Admission, Failure, Key, Result};
use kube::ResourceExt;
use kube::core::FinalizerExt;

use super::claim::{Target, duplicate_pool};
use super::finalizer::{FINALIZER, add_finalizer};
use super::record::{RecordOrigin, own_record};
use super::{Pass, PoolReconciler, Scope, log_fields, spec, warn_of_sets_left_behind};
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::api::{RECONCILE_PAUSE, SYNCSET_PAUSE, UNREACHABLE, is_annotation_true};
use crate::platform::check_pool_platform;
use crate::reason::UNSUPPORTED_PLATFORM;

const RELOCATE: &str = "hive.openshift.io/relocate";
pub(super) const FAKE_CLUSTER: &str = "hive.openshift.io/fake-cluster";

pub(super) fn deployment_key(pool: &MachinePool) -> Key {
    Key::of(&pool.metadata).sibling(&pool.spec.cluster_deployment_ref.name)
}

impl PoolReconciler {
    pub(super) async fn check_preconditions(&self, pass: &mut Pass) -> Result<Admission<Scope>> {
        // The record wins over the spec, so that an edit cannot point a deletion at other sets.
        let record = own_record(pass.object())?;
        let (key, pool) = match &record {
            Some(record) => (pass.key().sibling(&record.cluster_deployment), record.pool.clone()),
            None => (deployment_key(pass.object()), pass.object().spec.name.clone()),
        };
        // A missing ClusterDeployment removes the finalizer, so a cache miss is confirmed with a live read.
        let deployment = match pass.get_or_fetch_if_deleting(&self.hub.deployments, &key).await? {
            None if pass.object().has_finalizer(FINALIZER) && !pass.is_deleting() => pass.fetch(&key).await?,
            found => found,
        };
        let Some(deployment) = deployment else {
            let reason = format!("ClusterDeployment {key} does not exist");
            if pass.is_deleting() && record.is_some() {
                warn_of_sets_left_behind(pass, &reason);
            }
            return detach(pass, reason).await;
        };
        log_fields::apply(pass, &deployment).await?;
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
        let origin = RecordOrigin::of(pass, deployment.infra_id()).await?;
        let target = Target { deployment, pool, origin };
        if pass.is_deleting() { Ok(admit_removal(pass, target)) } else { self.admit_sync(pass, target).await }
    }

    async fn admit_sync(&self, pass: &mut Pass, target: Target) -> Result<Admission<Scope>> {
        let Some(platform) = target.deployment.spec.platform.name() else {
            let reason = "the cluster's platform has no machine pools";
            pass.status_mut().show_unsupported(UNSUPPORTED_PLATFORM, reason);
            return Ok(Admission::Skipped(reason.into()));
        };
        if let RecordOrigin::CopyOf(original) = &target.origin {
            return Err(Failure::from(duplicate_pool(original)).into());
        }
        if target.origin.record().is_some() {
            add_finalizer(pass).await?;
        }
        check_pool_platform(pass.object(), platform)?;
        match delay(&target.deployment, false) {
            Some(delay) => Ok(delay),
            None => Ok(Admission::Active(Scope::Sync(Box::new(self.decide(pass, target).await?)))),
        }
    }
}

/// A deletion makes no cloud call, so it works on any platform.
fn admit_removal(pass: &mut Pass, target: Target) -> Admission<Scope> {
    if let RecordOrigin::CopyOf(original) = &target.origin {
        warn_of_sets_left_behind(pass, Failure::from(duplicate_pool(original)));
    }
    // A pool stores its own record before its first write. If it has another pool's record, it has created
    // nothing.
    if matches!(target.origin, RecordOrigin::CopyOf(_) | RecordOrigin::Unrelated)
        || is_annotation_true(&*target.deployment, FAKE_CLUSTER)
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
    why_unreachable(deployment, is_deletion).map(|reason| Admission::Skipped(reason.into()))
}

/// Whether the live ClusterDeployment still allows what the pass decided from the cached copy.
pub(super) fn still_admits(cached: &ClusterDeployment, live: &ClusterDeployment, is_deletion: bool) -> bool {
    (&cached.metadata.uid, &cached.spec) == (&live.metadata.uid, &live.spec)
        && live.metadata.deletion_timestamp.is_none()
        && pause(live).is_none()
        && why_unreachable(live, is_deletion).is_none()
}

fn pause(deployment: &ClusterDeployment) -> Option<&'static str> {
    let paused = [SYNCSET_PAUSE, RECONCILE_PAUSE]
        .into_iter()
        .find(|annotation| is_annotation_true(deployment, annotation));
    paused.or(deployment.annotations().contains_key(RELOCATE).then_some(RELOCATE))
}

/// Why the cluster must not be contacted, if there is a reason. A deletion ignores Hive's `Unreachable`
/// condition, because the condition may be out of date and a restore drops it.
pub(super) fn why_unreachable(deployment: &ClusterDeployment, is_deletion: bool) -> Option<&'static str> {
    if is_annotation_true(deployment, FAKE_CLUSTER) {
        Some("the cluster is fake")
    } else if deployment.spec.power_state == "Hibernating" {
        Some("the cluster is hibernating")
    } else {
        (!is_deletion && deployment.condition(UNREACHABLE) != Some(false))
            .then_some("Hive does not report the cluster as reachable")
    }
}

async fn detach(pass: &mut Pass, reason: String) -> Result<Admission<Scope>> {
    if pass.is_deleting() {
        return Ok(Admission::Active(Scope::Detached));
    }
    if pass.object().has_finalizer(FINALIZER) {
        let remove =
            |pool: &mut MachinePool| pool.finalizers_mut().retain(|finalizer| finalizer != FINALIZER);
        pass.save("remove the finalizer", remove).await?;
    }
    Ok(Admission::Waiting(reason))
}
