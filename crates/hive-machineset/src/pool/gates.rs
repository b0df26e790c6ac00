//! Whether a pool may be synced now.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use keelson_core::values::boolean;
use keelson_core::{Admission, Failure, Key, Result};
use kube::ResourceExt;

use super::{FINALIZER, Pass, PoolReconciler, spec};
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::api::{SYNCSET_PAUSE, UNREACHABLE};
use crate::reason::UNSUPPORTED_PLATFORM;

const RECONCILE_PAUSE: &str = "hive.openshift.io/reconcile-pause";
const RELOCATE: &str = "hive.openshift.io/relocate";
const FAKE_CLUSTER: &str = "hive.openshift.io/fake-cluster";
const LOG_FIELDS: &str = "hive.openshift.io/additional-log-fields";

pub enum Scope {
    Remote(Arc<ClusterDeployment>),
    /// There is nothing that the pool may clean up, so a deleting one just goes.
    Detached,
}

pub(super) fn deployment_key(pool: &MachinePool) -> Key {
    Key::of(&pool.metadata).sibling(&pool.spec.cluster_deployment_ref.name)
}

impl PoolReconciler {
    /// Two controllers would undo each other's writes, to the pool's status too.
    pub(super) async fn interlock(&self, pass: &mut Pass) -> Result<Option<String>> {
        if pass.is_plan() {
            return Ok(None);
        }
        let key = &self.hive_controller;
        if !pass.demand(&self.stateful_sets, key).await?.is_some_and(|controller| has_pods(&controller)) {
            return Ok(None);
        }
        let reason = format!(
            "nothing is written while Hive's StatefulSet {key} wants or has replicas; \
             give the controller machinepool 0 replicas in HiveConfig"
        );
        pass.warn("HiveIsActive", reason.clone());
        Ok(Some(reason))
    }

    pub(super) async fn gates(&self, pass: &mut Pass) -> Result<Admission<Scope>> {
        let key = deployment_key(pass.object());
        // "Absent" lets go of the finalizer, so the cache's word is not enough.
        let deployment = match pass.related(&self.deployments, &key).await? {
            None if has_finalizer(pass.object()) && !pass.is_deleting() => pass.fetch(&key).await?,
            found => found,
        };
        let Some(deployment) = deployment else {
            return detach(pass, format!("ClusterDeployment {key} does not exist")).await;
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
        match spec::check_name(pass.object()) {
            Err(failure) if pass.is_deleting() => {
                pass.warn("SetsLeftBehind", format!("no set is deleted with this pool: {failure}"));
                return Ok(Admission::Active(Scope::Detached));
            }
            checked => checked?,
        }
        // A deletion needs no cloud, so it goes ahead on any platform.
        if !pass.is_deleting() {
            if deployment.spec.platform.aws.is_none() {
                let reason = "the cluster is not on AWS, and only pools on AWS are synced";
                pass.status_mut().show_unsupported(UNSUPPORTED_PLATFORM, reason);
                return Ok(Admission::Skipped(reason.into()));
            }
            if pass.object().spec.platform.aws.is_none() {
                let failure = Failure::new(
                    "use the pool's platform",
                    "its cluster is on AWS, and it has no platform.aws",
                );
                return Err(failure.with_reason(UNSUPPORTED_PLATFORM).permanent().into());
            }
        }
        let has_infra_id =
            deployment.spec.cluster_metadata.as_ref().is_some_and(|metadata| !metadata.infra_id.is_empty());
        if !deployment.spec.installed || !has_infra_id {
            return Ok(Admission::Waiting(format!("waiting for ClusterDeployment {key} to be installed")));
        }
        if is_set(&*deployment, FAKE_CLUSTER) && pass.is_deleting() {
            return Ok(Admission::Active(Scope::Detached));
        }
        Ok(match out_of_reach(&deployment) {
            Some(reason) => Admission::Held(reason.into()),
            None => Admission::Active(Scope::Remote(deployment)),
        })
    }
}

pub(super) fn has_pods(controller: &StatefulSet) -> bool {
    controller.spec.as_ref().and_then(|spec| spec.replicas) != Some(0)
        || controller.status.as_ref().is_some_and(|status| status.replicas > 0)
}

/// Whether a pass that was admitted on a cached copy would be on the live one, to do the same.
pub(super) fn still_admits(cached: &ClusterDeployment, live: &ClusterDeployment) -> bool {
    (&cached.metadata.uid, &cached.spec) == (&live.metadata.uid, &live.spec)
        && live.metadata.deletion_timestamp.is_none()
        && pause(live).is_none()
        && out_of_reach(live).is_none()
}

fn pause(deployment: &ClusterDeployment) -> Option<&'static str> {
    let paused =
        [SYNCSET_PAUSE, RECONCILE_PAUSE].into_iter().find(|annotation| is_set(deployment, annotation));
    paused.or(deployment.annotations().contains_key(RELOCATE).then_some(RELOCATE))
}

pub(super) fn out_of_reach(deployment: &ClusterDeployment) -> Option<&'static str> {
    if is_set(deployment, FAKE_CLUSTER) {
        Some("the cluster is fake")
    } else if deployment.spec.power_state == "Hibernating" {
        Some("the cluster is hibernating")
    } else {
        (deployment.condition(UNREACHABLE) != Some(false))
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
