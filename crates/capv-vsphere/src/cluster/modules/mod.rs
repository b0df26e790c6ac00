//! Cluster modules: one for the control plane and one for each MachineDeployment, so that vCenter keeps
//! their VMs on different hosts.

mod doctor;
mod plan;
mod records;
mod resource;

use std::sync::Arc;

use keelson_capi_types::indexes::by_cluster;
use keelson_capi_types::{ProviderRef, contract};
use keelson_conditions::Condition;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Cache, Error, Failure, Ownership, Result};
use kube::api::ObjectMeta;

pub use self::doctor::LostModules;
use self::plan::{Group, title};
pub use self::records::own as own_modules;
pub use self::resource::Unrecorded;
use self::resource::{Claimed, Purpose, Wanted};
use super::{ClusterReconciler, Pass};
use crate::api::{ClusterModule, VSphereCluster, VSphereMachineTemplate};
use crate::conditions::MISCONFIGURED;
use crate::logins::Access;
use crate::vcenter::{ResourcePool, Session};
use crate::views::{KubeadmControlPlane, MachineDeployment};

pub const READY: &str = "ClusterModulesReady";

/// The kinds that decide which modules a cluster needs.
pub struct MachineGroups {
    pub control_planes: Cache<KubeadmControlPlane>,
    pub deployments: Cache<MachineDeployment>,
    pub templates: Cache<VSphereMachineTemplate>,
}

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
        let modules = self.observe_modules(pass, session).await?;
        let groups = kinds.groups(pass, cluster)?;
        let plan = plan::plan(&groups, &modules)?;
        let mut setbacks = Setbacks::default();
        for module in plan.destroy {
            setbacks.note(self.retire(pass, session, module, cluster).await)?;
        }
        let mut standalone = Vec::new();
        for group in plan.create {
            let Some(pool) = setbacks.note(kinds.pool(pass, session, group).await)?.flatten() else {
                continue;
            };
            let Some(compute_cluster) = pool.compute_cluster() else {
                standalone.push(title(group.control_plane, &group.name));
                continue;
            };
            let mut wanted = Wanted { session, group, compute_cluster, unrecorded: &self.unrecorded };
            if setbacks.note(pass.ensure(&mut wanted).await)?.is_some() {
                self.unrecorded.record(pass).await?;
                // The recorded reply is all the proof that a module can have.
                pass.clear_intent().await?;
            }
        }
        setbacks.into_result().map(|()| standalone)
    }

    /// The modules that exist, now recorded. Those that vCenter says are gone are dropped, to be made anew.
    /// A cluster that names another's module is refused.
    async fn observe_modules(&self, pass: &mut Pass, session: &Session) -> Result<Vec<ClusterModule>> {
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
        // The list only saves a call for each module. Nothing but a 404 proves that one is gone.
        let listed =
            if modules.is_empty() { Vec::new() } else { session.modules().await.unwrap_or_default() };
        let purpose = Purpose::Keep { listed };
        let seen =
            pass.observe(&mut Claimed { session, modules: &modules, clusters: &clusters, purpose }).await?;
        for id in &seen.missing {
            forget(pass, id).await?;
        }
        Ok(seen.ours)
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

impl MachineGroups {
    fn groups(&self, pass: &Pass, cluster: &str) -> Result<Vec<Group>, Failure> {
        let planes =
            pass.list_indexed(&self.control_planes, by_cluster(), cluster, |meta, _| counts(meta, cluster))?;
        let deployments =
            pass.list_indexed(&self.deployments, by_cluster(), cluster, |meta, _| counts(meta, cluster))?;
        let group = |control_plane, meta: &ObjectMeta, template: &ProviderRef| Group {
            control_plane,
            name: meta.name.clone().unwrap_or_default(),
            template: template.clone(),
        };
        let planes = planes.iter().map(|it| group(true, &it.metadata, it.machine_template()));
        let deployments = deployments.iter().map(|it| group(false, &it.metadata, it.machine_template()));
        Ok(planes.chain(deployments).collect())
    }

    /// The pool of the group's machines, unless they are another provider's or on another server.
    async fn pool(&self, pass: &Pass, session: &Session, group: &Group) -> Result<Option<ResourcePool>> {
        let Some(name) = group.template.name_of::<VSphereMachineTemplate>() else { return Ok(None) };
        let step = format!("find the compute cluster of {}", title(group.control_plane, &group.name));
        let template = pass.get(&self.templates, &pass.key().sibling(name))?.ok_or_else(|| {
            let cause = format!("VSphereMachineTemplate {name} does not exist");
            Failure::new(&step, cause).with_reason(MISCONFIGURED)
        })?;
        let Some(spec) = template.spec.machine().map(|machine| &machine.clone) else { return Ok(None) };
        if spec.server.as_ref().is_some_and(|server| *server != pass.object().spec.server) {
            return Ok(None);
        }
        let datacenter = session.datacenter(spec.datacenter()).await.attempt(&step)?;
        let pool = spec.resource_pool.as_deref().unwrap_or_default();
        Ok(Some(session.resource_pool(&datacenter, pool).await.attempt(step)?))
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

fn counts(group: &ObjectMeta, cluster: &str) -> bool {
    contract::cluster_label(group) == Some(cluster) && group.deletion_timestamp.is_none()
}

/// Asks the API server, since after a move the cache may see the Cluster resume before it sees the group.
async fn has_lost_its_group(pass: &Pass, module: &ClusterModule, cluster: &str) -> Result<bool, Failure> {
    let key = pass.key().sibling(&module.target_object_name);
    Ok(if module.control_plane {
        pass.fetch::<KubeadmControlPlane>(&key).await?.is_none_or(|it| !counts(&it.metadata, cluster))
    } else {
        pass.fetch::<MachineDeployment>(&key).await?.is_none_or(|it| !counts(&it.metadata, cluster))
    })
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
