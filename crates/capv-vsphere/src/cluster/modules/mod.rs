//! Cluster modules: one for the control plane and one for each MachineDeployment, so that vCenter keeps
//! their VMs on different hosts.

mod plan;
mod records;

use std::sync::Arc;

use keelson_capi_types::indexes::by_cluster;
use keelson_capi_types::{ProviderRef, contract};
use keelson_conditions::Condition;
use keelson_core::{Cache, Error, Failure, Result};
use kube::api::ObjectMeta;

use self::plan::{Group, title};
use super::Pass;
use crate::api::{ClusterModule, VSphereMachineTemplate};
use crate::conditions::MISCONFIGURED;
use crate::logins::{Access, Logins};
use crate::step::VCenterStep;
use crate::vcenter::{ResourcePool, Session};
use crate::views::{KubeadmControlPlane, MachineDeployment};

pub const READY: &str = "ClusterModulesReady";

/// The kinds that decide which modules a cluster needs.
pub struct MachineGroups {
    pub control_planes: Cache<KubeadmControlPlane>,
    pub deployments: Cache<MachineDeployment>,
    pub templates: Cache<VSphereMachineTemplate>,
}

impl MachineGroups {
    /// Gives each group of the Cluster its module, and sets the condition.
    pub(super) async fn keep_modules(
        &self,
        pass: &mut Pass,
        session: &Session,
        cluster: &str,
        version: &str,
    ) -> Result<()> {
        if let Some(why) = plan::unsupported(version) {
            pass.status_mut().conditions.set(Condition::no(READY, "InvalidVCenterVersion", why));
            return Ok(());
        }
        let result = self.converge(pass, session, cluster).await;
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
    async fn converge(&self, pass: &mut Pass, session: &Session, cluster: &str) -> Result<Vec<String>> {
        let groups = self.groups(pass, cluster)?;
        let mut setbacks = Setbacks::default();
        setbacks.note(forget_vanished(pass, session).await)?;
        let modules = records::all(pass).await?;
        let plan = plan::plan(&groups, &modules)?;
        for module in plan.destroy {
            if has_lost_its_group(pass, module, cluster).await? {
                setbacks.note(records::destroy(pass, session, module).await)?;
            }
        }
        let mut standalone = Vec::new();
        for group in plan.create {
            let Some(pool) = setbacks.note(self.pool(pass, session, group).await)?.flatten() else {
                continue;
            };
            let Some(compute) = pool.compute_cluster() else {
                standalone.push(title(group.control_plane, &group.name));
                continue;
            };
            // Only one module at a time can await its record.
            records::all(pass).await?;
            setbacks.note(records::create(pass, session, group, compute).await)?;
        }
        setbacks.into_result().map(|()| standalone)
    }

    fn groups(&self, pass: &Pass, cluster: &str) -> Result<Vec<Group>, Failure> {
        let planes =
            pass.look_up(&self.control_planes, by_cluster(), cluster, |meta, _| counts(meta, cluster))?;
        let deployments =
            pass.look_up(&self.deployments, by_cluster(), cluster, |meta, _| counts(meta, cluster))?;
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
        let datacenter = session.datacenter(spec.datacenter()).await.step(&step)?;
        let pool = spec.resource_pool.as_deref().unwrap_or_default();
        Ok(Some(session.resource_pool(&datacenter, pool).await.step(step)?))
    }
}

/// For a cluster that is being deleted, whatever the feature gate says now.
pub async fn remove_all(pass: &mut Pass, logins: &Logins) -> Result<()> {
    let modules = records::all(pass).await?;
    if modules.is_empty() {
        return Ok(());
    }
    let object = Arc::clone(pass.object());
    let session = logins.session(pass, Access::of(&object)).await?;
    let mut setbacks = Setbacks::default();
    for module in &modules {
        setbacks.note(records::destroy(pass, &session, module).await)?;
    }
    setbacks.into_result()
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

/// Drops the records of modules that vCenter no longer has, so that they are made anew.
async fn forget_vanished(pass: &mut Pass, session: &Session) -> Result<()> {
    let modules = records::all(pass).await?;
    if modules.is_empty() {
        return Ok(());
    }
    // The list only saves a call for each module. Nothing but a 404 proves that one is gone.
    let listed = session.modules().await.unwrap_or_default();
    for module in modules.iter().filter(|module| !listed.contains(&module.module_uuid)) {
        let id = &module.module_uuid;
        if !session.module_exists(id).await.step(format!("check cluster module {id}"))? {
            records::forget(pass, module).await?;
        }
    }
    Ok(())
}

/// Lets the other modules have their turn when one fails, or has a change planned.
#[derive(Default)]
struct Setbacks(Option<Error>);

impl Setbacks {
    fn note<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error @ (Error::Failed(_) | Error::Planned)) => {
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
