//! Cluster modules: one for the control plane and one for each MachineDeployment, so that vCenter keeps
//! their VMs on different hosts.

mod doctor;
mod groups;
mod plan;
mod records;
mod resource;

use std::collections::BTreeSet;
use std::sync::Arc;

use keelson_capi_types::indexes::by_cluster;
use keelson_conditions::Condition;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Error, Failure, Ownership, Result};

pub use self::doctor::LostModules;
pub use self::groups::MachineGroups;
use self::groups::has_lost_its_group;
use self::plan::title;
pub use self::records::own as own_modules;
pub use self::resource::Unrecorded;
use self::resource::{Claimed, Purpose, Wanted};
use super::{ClusterReconciler, Pass};
use crate::api::{ClusterModule, VSphereCluster};
use crate::conditions::MISCONFIGURED;
use crate::logins::Access;
use crate::vcenter::{ModuleClusters, ResourcePool, Session};

pub const READY: &str = "ClusterModulesReady";

impl ClusterReconciler {
    /// Gives each group of the Cluster its module, and sets the condition.
    pub(super) async fn keep_modules(
        &self,
        pass: &mut Pass,
        session: &Session,
        groups: &MachineGroups,
        cluster: &str,
        version: &str,
    ) -> Result<()> {
        if let Some(why) = plan::unsupported(version) {
            pass.status_mut().conditions.set(Condition::no(READY, "InvalidVCenterVersion", why));
            return Ok(());
        }
        let result = self.converge(pass, session, groups, cluster).await;
        let has_modules = !pass.object().spec.cluster_modules.is_empty();
        let conditions = &mut pass.status_mut().conditions;
        match &result {
            Err(error) => conditions.set(Condition::no(READY, "NotReady", error.to_string())),
            Ok(standalone) if !standalone.is_empty() => {
                let names = standalone.join(", ");
                let message =
                    format!("a standalone host can have no cluster module, so none exists for {names}");
                conditions.set(Condition::no(READY, "NotReady", message));
            }
            Ok(_) if has_modules => conditions.set(Condition::yes(READY, "Ready")),
            Ok(_) => conditions.remove(READY),
        }
        result.map(drop)
    }

    /// Returns the groups that are on a standalone host.
    async fn converge(
        &self,
        pass: &mut Pass,
        session: &Session,
        kinds: &MachineGroups,
        cluster: &str,
    ) -> Result<Vec<String>> {
        let (modules, listed) = self.observe_modules(pass, session).await?;
        let groups = kinds.groups(pass, cluster)?;
        let mut setbacks = Setbacks::default();
        for module in plan::obsolete(&groups, &modules)? {
            setbacks.note(self.retire(pass, session, module, cluster).await)?;
        }
        let mut standalone = Vec::new();
        for group in &groups {
            let has_module = modules.iter().any(|module| group.owns(module));
            let pools = match kinds.pools(pass, session, group).await {
                // A wrong template does not harm the modules that exist, and the group's machines report it.
                Err(failure) if has_module && failure.reason() == Some(MISCONFIGURED) => continue,
                pools => setbacks.note(pools.map_err(Error::from))?.unwrap_or_default(),
            };
            let compute_clusters: BTreeSet<_> =
                pools.iter().filter_map(ResourcePool::compute_cluster).collect();
            if compute_clusters.is_empty() && !pools.is_empty() && !has_module {
                standalone.push(title(group.control_plane, &group.name));
            }
            for compute_cluster in compute_clusters {
                let mut wanted = Wanted { session, group, compute_cluster, unrecorded: &self.unrecorded };
                if group.lacks_module_in(compute_cluster, &modules, &listed)
                    && setbacks.note(pass.ensure(&mut wanted).await)?.is_some()
                {
                    self.unrecorded.record(pass).await?;
                    // The recorded reply is all the proof that a module can have.
                    pass.clear_intent().await?;
                }
            }
        }
        setbacks.into_result().map(|()| standalone)
    }

    /// The modules that exist, now recorded. Those that vCenter says are gone are dropped, to be made anew.
    /// A cluster that names another's module is refused.
    async fn observe_modules(
        &self,
        pass: &mut Pass,
        session: &Session,
    ) -> Result<(Vec<ClusterModule>, ModuleClusters)> {
        self.unrecorded.record(pass).await?;
        let modules = records::claimed(pass.object())?;
        let clusters = if modules == records::own(pass.object()) {
            Vec::new()
        } else {
            pass.list(&self.vsphere_clusters, "", |_, cluster| cluster.is_some())?
        };
        for module in &modules {
            if let Ownership::Foreign(why) = records::judge(pass.object(), &module.module_uuid, &clusters)? {
                return Err(why.into());
            }
        }
        // A module that is missing from the list may still exist. Only a 404 proves that it is gone.
        let listed = if modules.is_empty() {
            ModuleClusters::new()
        } else {
            session.modules().await.unwrap_or_default()
        };
        let purpose = Purpose::Keep { listed: &listed };
        let seen =
            pass.observe(&mut Claimed { session, modules: &modules, clusters: &clusters, purpose }).await?;
        for id in &seen.missing {
            forget(pass, id).await?;
        }
        Ok((seen.ours, listed))
    }

    /// Destroys the module of a group that is gone, once the group's VMs have left it.
    async fn retire(
        &self,
        pass: &mut Pass,
        session: &Session,
        module: &ClusterModule,
        cluster: &str,
    ) -> Result<()> {
        if !has_lost_its_group(pass, module, cluster).await? {
            return Ok(());
        }
        // Reading them has the cluster woken when one goes.
        pass.list_indexed(&self.vms, by_cluster(), cluster, |_, _| false)?;
        let id = &module.module_uuid;
        if session.module_has_vms(id).await.attempt(format!("check cluster module {id}"))? {
            return Ok(());
        }
        let clusters = all_clusters(pass).await?;
        destroy(pass, session, module, &clusters).await
    }

    /// For a cluster that is being deleted, whatever the feature gate says now. One that has no module of
    /// its own needs no vCenter.
    pub(super) async fn remove_modules(&self, pass: &mut Pass) -> Result<()> {
        self.unrecorded.record(pass).await?;
        let object = Arc::clone(pass.object());
        let modules = records::claimed(&object)?;
        let clusters = if modules.is_empty() { Vec::new() } else { all_clusters(pass).await? };
        let mut setbacks = Setbacks::default();
        for module in &modules {
            if let Ownership::Foreign(why) = records::judge(&object, &module.module_uuid, &clusters)? {
                pass.emit_warning("LeftAlone", format!("Not destroyed: {why}"));
                continue;
            }
            let session = self.logins.session(pass, Access::of(&object)).await?;
            setbacks.note(destroy(pass, &session, module, &clusters).await)?;
        }
        setbacks.into_result()
    }
}

/// The record stays until the module is gone.
async fn destroy(
    pass: &mut Pass,
    session: &Session,
    module: &ClusterModule,
    clusters: &[Arc<VSphereCluster>],
) -> Result<()> {
    let modules = std::slice::from_ref(module);
    pass.destroy(&mut Claimed { session, modules, clusters, purpose: Purpose::Destroy }).await?;
    forget(pass, &module.module_uuid).await
}

async fn forget(pass: &mut Pass, id: &str) -> Result<()> {
    pass.save(&format!("drop the record of cluster module {id}"), |object| records::remove(object, id)).await
}

async fn all_clusters(pass: &Pass) -> Result<Vec<Arc<VSphereCluster>>, Failure> {
    pass.fetch_all("", |_, cluster| cluster.is_some()).await
}

/// Lets the other modules have their turn when one fails, or has a change planned.
#[derive(Default)]
struct Setbacks(Option<Error>);

impl Setbacks {
    fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error @ (Error::Failed(_) | Error::Interrupted(_))) => {
                self.0.get_or_insert(error);
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    fn into_result(self) -> Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}
