//! The `doctor` check for empty cluster modules that no cluster records. A lost reply to a create leaves such
//! a module.

use std::sync::Arc;

use keelson_capi_types::contract::WatchFilter;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{DoctorCheck, DoctorRun, Failure, Finding};
use kube::api::DynamicObject;

use super::plan;
use crate::api::VSphereCluster;
use crate::cluster::Pass;
use crate::logins::{Access, Logins};

pub struct LostModules {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
    pub anti_affinity: bool,
}

impl DoctorCheck for LostModules {
    type Object = VSphereCluster;

    async fn check(&self, pass: &Pass, run: &DoctorRun) -> Result<(), Failure> {
        let cluster = &**pass.object();
        let uses_modules = self.anti_affinity || !cluster.spec.cluster_modules.is_empty();
        if !uses_modules || self.filter.excludes(&cluster.metadata).is_some() {
            return Ok(());
        }
        let (session, server) = (self.logins.session(pass, Access::of(cluster)).await?, &cluster.spec.server);
        let attempt = format!("list the cluster modules of {server}");
        if plan::unsupported(&session.about().await.attempt(&attempt)?.version).is_some()
            || !run.is_first_visit(format!("the modules of {session:p}"))
        {
            return Ok(());
        }
        let modules = session.modules().await.attempt(&attempt)?;
        let claims: Vec<_> =
            run.fetch_in_all_namespaces::<VSphereCluster>("").await?.iter().map(module_references).collect();
        for id in modules.keys().filter(|id| !claims.iter().any(|text| text.contains(*id))) {
            if !session.module_has_vms(id).await.attempt(&attempt)? {
                let resource = format!("cluster module {id} on {server}");
                run.report([Finding::orphan(
                    resource,
                    "it is empty, and may have been left by a create whose reply was lost",
                )]);
            }
        }
        Ok(())
    }
}

/// The text of every field in which a VSphereCluster can name a module. It also works for an object that
/// cannot be decoded.
fn module_references(object: &DynamicObject) -> String {
    format!("{} {:?}", object.data["spec"]["clusterModules"], object.metadata.annotations)
}
