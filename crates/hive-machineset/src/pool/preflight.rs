//! Checks that the next machine of a pool could be built.

use std::sync::Arc;

use keelson_core::{Admission, Error, Failure, Preflight, PreflightReport};

use super::admission::{FAKE_CLUSTER, deployment_key};
use super::{Pass, PoolReconciler, Scope};
use crate::api::is_annotation_true;
use crate::api::v1::MachinePool;
use crate::platform::check_in_cloud;
use crate::reason::{REMOTE_UNAVAILABLE, SUBNETS_NOT_FOUND};

const SETS: &str = "what its sets take from the cluster";

impl Preflight for PoolReconciler {
    type Object = MachinePool;

    async fn check(&self, pass: &mut Pass, report: &mut PreflightReport) -> Result<(), Failure> {
        let key = deployment_key(pass.object());
        let Some(deployment) = pass.get(&self.hub.deployments, &key)? else {
            report.not_checked("its settings", format!("ClusterDeployment {key} does not exist"));
            return Ok(());
        };
        // No machine will ever be built for these clusters.
        if deployment.metadata.deletion_timestamp.is_some()
            || deployment.spec.platform.name().is_none()
            || is_annotation_true(&*deployment, FAKE_CLUSTER)
        {
            return Ok(());
        }

        let pool = Arc::clone(pass.object());
        pass.status_mut().initialise();
        let generated = Box::pin(self.check_preconditions(pass)).await;
        let specs = match &generated {
            Ok(Admission::Active(Scope::Sync(decision))) => decision.provider_specs(),
            _ => Vec::new(),
        };
        // If the credentials are refused, this returns. The failure of the generation is then no news.
        Box::pin(check_in_cloud(pass, &self.services.clouds, &deployment, &pool, &specs, report)).await?;

        match generated {
            Ok(Admission::Active(_)) => {}
            Ok(Admission::Waiting(why) | Admission::Skipped(why) | Admission::Held(why)) => {
                report.not_checked(SETS, why);
            }
            Err(Error::Failed(failure)) if failure.reason() != Some(REMOTE_UNAVAILABLE) => {
                if !is_listed(&failure, report) {
                    report.problem(failure);
                }
            }
            Err(error) => report.not_checked(SETS, error),
        }
        Ok(())
    }
}

/// Generation stops at its first mistake, which the checks in the cloud have often found too.
fn is_listed(failure: &Failure, report: &PreflightReport) -> bool {
    let (text, lacks_subnet) = (failure.to_string(), failure.reason() == Some(SUBNETS_NOT_FOUND));
    (report.problems.iter())
        .any(|problem| text.contains(problem) || lacks_subnet && problem.starts_with("found no subnet"))
}
