//! The checks of `doctor` for each v1 cluster: whether its credentials work, and whether each labelled set
//! has a pool.

use std::sync::Arc;

use keelson_core::{Cache, DoctorCheck, DoctorRun, Failure, Finding};
use kube::ResourceExt;

use super::interlock::{Blocker, Interlock};
use super::{admission, spec};
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::resolve::Credentials;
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
        let has_pools = !pass.list(&self.pools, &key.namespace, is_of_cluster)?.is_empty();
        let Some(aws) = &deployment.spec.platform.aws else {
            run.report(has_pools.then(|| {
                Finding::unsupported(
                    format!("ClusterDeployment {key}"),
                    "it is not on AWS, so its pools would no longer be synced",
                    "Do not take over this hub: Hive's off switch covers all of it.",
                )
            }));
            return Ok(());
        };
        if !deployment.spec.installed
            || pass.is_deleting()
            || admission::why_unreachable(deployment, false).is_some()
        {
            return Ok(());
        }

        let (secret, route) = spec::access(deployment)?;
        let sets = self.services.remotes.open(pass, secret, |_| route).await?.sets(&[]).await?;
        let pools = pass.fetch_all::<MachinePool>(&key.namespace, is_of_cluster).await?;
        run.report(sets.iter().filter(|set| set.metadata.deletion_timestamp.is_none()).filter_map(|set| {
            let owner = set.pool().filter(|owner| pools.iter().all(|pool| pool.spec.name != *owner))?;
            let resource = format!("MachineSet {} of cluster {key}", set.name_any());
            Some(Finding::orphan(resource, format!("it has the label of pool {owner}")))
        }));
        let credentials = Credentials {
            secret: &aws.credentials_secret_ref.name,
            role: Some(&aws.credentials_assume_role),
        };
        self.services.accounts.check_credentials(pass, credentials, &aws.region).await
    }
}

fn finding(blocker: &Blocker) -> Finding {
    let remedy = format!("Once plan shows what you expect, {}.", blocker.remedy());
    Finding::go_controller(blocker.subject(), format!("it {}", blocker.problem()), remedy)
}
