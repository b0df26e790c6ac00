//! The checks of `doctor` for each v1 cluster: whether its credentials work, and whether each labelled set
//! has a pool.

use std::sync::Arc;

use keelson_core::{Cache, DoctorCheck, DoctorRun, Failure, Finding};
use kube::ResourceExt;

use super::interlock::{Blocker, Interlock};
use super::{admission, connection};
use crate::api::is_annotation_true;
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::platform::check_credentials;
use crate::services::Services;

type Pass = keelson_core::Pass<ClusterDeployment>;

pub struct Clusters {
    pub services: Arc<Services>,
    pub pools: Cache<MachinePool>,
    pub interlock: Interlock,
}

impl DoctorCheck for Clusters {
    type Object = ClusterDeployment;

    async fn check(&self, pass: &Pass, run: &DoctorRun) -> Result<(), Failure> {
        if run.is_first_visit("the hub") {
            run.report(self.interlock.blocker(pass).await?.as_ref().map(finding));
        }
        let (deployment, key) = (pass.object(), pass.key());
        let is_of_cluster = |_: &_, pool: Option<&MachinePool>| {
            pool.is_some_and(|pool| admission::deployment_key(pool) == *key)
        };
        let pools = pass.list(&self.pools, &key.namespace, is_of_cluster)?;
        if deployment.spec.platform.name().is_none() {
            run.report((!pools.is_empty()).then(|| {
                Finding::unsupported(
                    format!("ClusterDeployment {key}"),
                    "its platform has no machine pools, so its pools are not synced",
                    "Delete the pools.",
                )
            }));
            return Ok(());
        }
        if !deployment.spec.installed
            || pass.is_deleting()
            || is_annotation_true(&**deployment, admission::FAKE_CLUSTER)
        {
            return Ok(());
        }

        // The kubeconfig and the cloud credentials can be checked even if the cluster is down.
        let why_unreachable = admission::why_unreachable(deployment, false);
        if let Some(why) = why_unreachable {
            run.report_unchecked(format!("the MachineSets of ClusterDeployment {key}: {why}"));
        }
        let remote = connection::open(&self.services.remotes, pass, deployment).await?;
        if why_unreachable.is_none() {
            let sets = remote.sets(&[]).await?;
            let pools = pass.fetch_all::<MachinePool>(&key.namespace, is_of_cluster).await?;
            run.report(sets.iter().filter(|set| !set.is_terminating()).filter_map(|set| {
                let owner = set.pool().filter(|owner| pools.iter().all(|pool| pool.spec.name != *owner))?;
                let resource = format!("MachineSet {} of cluster {key}", set.name_any());
                Some(Finding::orphan(resource, format!("it has the label of pool {owner}")))
            }));
        }
        check_credentials(pass, &self.services.clouds, &pools).await
    }
}

fn finding(blocker: &Blocker) -> Finding {
    let remedy = format!("Once plan shows what you expect, {}.", blocker.remedy());
    Finding::go_controller(blocker.subject(), format!("it {}", blocker.problem()), remedy)
}
