//! What `doctor` says of modules: the empty ones that no cluster records, as a lost reply leaves them.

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

    async fn check(&self, pass: &Pass, examination: &DoctorRun) -> Result<(), Failure> {
        let cluster = &**pass.object();
        let uses_modules = self.anti_affinity || !cluster.spec.cluster_modules.is_empty();
        if !uses_modules || self.filter.excludes(&cluster.metadata).is_some() {
            return Ok(());
        }
        let (session, server) = (self.logins.session(pass, Access::of(cluster)).await?, &cluster.spec.server);
        let step = format!("list the cluster modules of {server}");
        if plan::unsupported(&session.about().await.attempt(&step)?.version).is_some()
            || !examination.is_first_visit(format!("the modules of {session:p}"))
        {
            return Ok(());
        }
        let modules = session.modules().await.attempt(&step)?;
        let claims: Vec<_> =
            examination.fetch_in_all_namespaces::<VSphereCluster>("").await?.iter().map(text_of).collect();
        for id in modules.keys().filter(|id| !claims.iter().any(|text| text.contains(*id))) {
            if !session.module_has_vms(id).await.attempt(&step)? {
                let resource = format!("cluster module {id} on {server}");
                examination.report([Finding::orphan(resource, "it is empty, as a lost reply leaves one")]);
            }
        }
        Ok(())
    }
}

/// Wherever an object can name a module, even one that cannot be decoded.
fn text_of(object: &DynamicObject) -> String {
    format!("{} {:?}", object.data["spec"]["clusterModules"], object.metadata.annotations)
}
