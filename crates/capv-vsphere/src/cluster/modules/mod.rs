//! Cluster modules, whose VMs vCenter tries to keep on different hosts. The control plane and each
//! MachineDeployment get one in each compute cluster that they use.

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
use self::resource::{ClaimedModules, MissingModule, Purpose};
use super::{ClusterReconciler, Pass};
use crate::api::{ClusterModule, VSphereCluster};
use crate::conditions::MISCONFIGURED;
use crate::logins::Access;
use crate::vcenter::{ModuleClusters, ResourcePool, Session};

pub const READY: &str = "ClusterModulesReady";

impl ClusterReconciler {
    /// Creates and destroys modules to match the Cluster's groups, and sets the condition.
    pub(super) async fn reconcile_modules(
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

    /// Returns the names of the groups that can have no module because they are on a standalone host.
    async fn converge(
        &self,
        pass: &mut Pass,
        session: &Session,
        kinds: &MachineGroups,
        cluster: &str,
    ) -> Result<Vec<String>> {
        let (modules, listed) = self.observe_modules(pass, session).await?;
        let groups = kinds.groups(pass, cluster)?;
        let mut first_error = FirstError::default();
        for module in plan::obsolete(&groups, &modules)? {
            first_error.note(self.destroy_if_unused(pass, session, module, cluster).await)?;
        }
        let mut standalone = Vec::new();
        for group in &groups {
            let has_module = modules.iter().any(|module| group.owns(module));
            let pools = match kinds.pools(pass, session, group).await {
                // A wrong template does not harm the modules that exist, and the group's machines report it.
                Err(failure) if has_module && failure.reason() == Some(MISCONFIGURED) => continue,
                pools => first_error.note(pools.map_err(Error::from))?.unwrap_or_default(),
            };
            let compute_clusters: BTreeSet<_> =
                pools.iter().filter_map(ResourcePool::compute_cluster).collect();
            if compute_clusters.is_empty() && !pools.is_empty() && !has_module {
                standalone.push(title(group.control_plane, &group.name));
            }
            for compute_cluster in compute_clusters {
                let mut missing =
                    MissingModule { session, group, compute_cluster, unrecorded: &self.unrecorded };
                if group.lacks_module_in(compute_cluster, &modules, &listed)
                    && first_error.note(pass.ensure(&mut missing).await)?.is_some()
                {
                    self.unrecorded.record(pass).await?;
                    // A module cannot be searched for, so the intent is cleared as soon as the reply is
                    // recorded.
                    pass.clear_intent().await?;
                }
            }
        }
        first_error.into_result().map(|()| standalone)
    }

    /// Records and returns the cluster's modules that exist, with vCenter's list of all modules. A module
    /// that is gone is removed from the record, so that it is created again. It is an error if the spec names
    /// another cluster's module.
    async fn observe_modules(
        &self,
        pass: &mut Pass,
        session: &Session,
    ) -> Result<(Vec<ClusterModule>, Arc<ModuleClusters>)> {
        self.unrecorded.record(pass).await?;
        let modules = records::claimed(pass.object())?;
        let clusters = if modules == records::own(pass.object()) {
            Vec::new()
        } else {
            pass.list(&self.vsphere_clusters, "", |_, cluster| cluster.is_some())?
        };
        for module in &modules {
            if let Ownership::Foreign(why) =
                records::ownership(pass.object(), &module.module_uuid, &clusters)?
            {
                return Err(why.into());
            }
        }
        // A module that is missing from the list may still exist. Only a 404 proves that it is gone.
        let listed = if modules.is_empty() {
            Arc::default()
        } else {
            let list = async { session.modules().await.map(Arc::new) };
            session.shared(pass.resync_since(), &["modules"], list).await.unwrap_or_default()
        };
        let purpose = Purpose::Keep { listed: &listed };
        let seen = pass
            .observe(&mut ClaimedModules { session, modules: &modules, clusters: &clusters, purpose })
            .await?;
        for id in &seen.missing {
            remove_record(pass, id).await?;
        }
        Ok((seen.ours, listed))
    }

    /// Destroys the module of a group that is gone, once the group's VMs have left it.
    async fn destroy_if_unused(
        &self,
        pass: &mut Pass,
        session: &Session,
        module: &ClusterModule,
        cluster: &str,
    ) -> Result<()> {
        if !has_lost_its_group(pass, module, cluster).await? {
            return Ok(());
        }
        // Listing the VSphereVMs requeues this cluster when one of them is deleted.
        pass.list_indexed(&self.vms, by_cluster(), cluster, |_, _| false)?;
        let id = &module.module_uuid;
        if session.module_has_vms(id).await.attempt(format!("check cluster module {id}"))? {
            return Ok(());
        }
        let clusters = all_clusters(pass).await?;
        destroy(pass, session, module, &clusters).await
    }

    /// Destroys the modules of a cluster that is being deleted, even if the feature gate has been turned off.
    /// A cluster with no module of its own makes no call to vCenter.
    pub(super) async fn remove_modules(&self, pass: &mut Pass) -> Result<()> {
        self.unrecorded.record(pass).await?;
        let object = Arc::clone(pass.object());
        let modules = records::claimed(&object)?;
        let clusters = if modules.is_empty() { Vec::new() } else { all_clusters(pass).await? };
        let mut first_error = FirstError::default();
        for module in &modules {
            if let Ownership::Foreign(why) = records::ownership(&object, &module.module_uuid, &clusters)? {
                pass.emit_warning("LeftAlone", format!("Not destroyed: {why}"));
                continue;
            }
            let session = self.logins.session(pass, Access::of(&object)).await?;
            first_error.note(destroy(pass, &session, module, &clusters).await)?;
        }
        first_error.into_result()
    }
}

/// Destroys a module, and only then removes its record.
async fn destroy(
    pass: &mut Pass,
    session: &Session,
    module: &ClusterModule,
    clusters: &[Arc<VSphereCluster>],
) -> Result<()> {
    let modules = std::slice::from_ref(module);
    pass.destroy(&mut ClaimedModules { session, modules, clusters, purpose: Purpose::Destroy }).await?;
    remove_record(pass, &module.module_uuid).await
}

async fn remove_record(pass: &mut Pass, id: &str) -> Result<()> {
    pass.save(&format!("drop the record of cluster module {id}"), |object| records::remove(object, id)).await
}

async fn all_clusters(pass: &Pass) -> Result<Vec<Arc<VSphereCluster>>, Failure> {
    pass.fetch_all("", |_, cluster| cluster.is_some()).await
}

/// Holds back the first error, so that one module does not block the others.
#[derive(Default)]
struct FirstError(Option<Error>);

impl FirstError {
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
