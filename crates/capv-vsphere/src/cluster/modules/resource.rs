//! Implements the framework's traits for finding, creating and destroying cluster modules.

use std::collections::HashMap;
use std::sync::Arc;

use keelson_core::cloud::{self, CloudAttempt};
use keelson_core::{
    Change, CreatePermit, Creator, DestroyPermit, Destroyer, Failure, Locator, Ownership, Result,
};
use kube::ResourceExt;
use parking_lot::Mutex;

use super::plan::{Group, title};
use super::records;
use crate::api::{ClusterModule, VSphereCluster};
use crate::cluster::Pass;
use crate::conditions::MISCONFIGURED;
use crate::vcenter::{self, MoRef, ModuleClusters, Session};

/// The most entries that the CRD accepts in `spec.clusterModules`.
const MAX_MODULES: usize = 512;
const RESOURCE: &str = "cluster module";

/// Modules that this process has created but not recorded yet, by the UID of their cluster. They are kept in
/// memory because a module cannot be searched for.
#[derive(Default)]
pub struct Unrecorded(Mutex<HashMap<String, Vec<ClusterModule>>>);

impl Unrecorded {
    pub async fn record(&self, pass: &mut Pass) -> Result<()> {
        let uid = pass.object().uid().unwrap_or_default();
        let Some(modules) = self.0.lock().get(&uid).cloned() else { return Ok(()) };
        let add = |object: &mut _| modules.iter().for_each(|module| records::add(object, module));
        pass.save_with_retry("record a cluster module", add).await?;
        self.0.lock().remove(&uid);
        Ok(())
    }
}

/// Some of the modules that a cluster claims.
pub struct ClaimedModules<'a> {
    pub session: &'a Session,
    pub modules: &'a [ClusterModule],
    /// The VSphereClusters that may claim them too.
    pub clusters: &'a [Arc<VSphereCluster>],
    pub purpose: Purpose<'a>,
}

pub enum Purpose<'a> {
    /// With the modules that vCenter has just listed, which saves a read of each.
    Keep {
        listed: &'a ModuleClusters,
    },
    Destroy,
}

impl Locator<VSphereCluster> for ClaimedModules<'_> {
    type Resource = ClusterModule;

    fn id(module: &ClusterModule) -> String {
        module.module_uuid.clone()
    }

    fn recorded_ids(&self, _: &Pass) -> Result<Vec<String>> {
        Ok(self.modules.iter().map(Self::id).collect())
    }

    async fn read(&mut self, _: &mut Pass, id: &str) -> Result<Option<ClusterModule>> {
        let exists = matches!(&self.purpose, Purpose::Keep { listed } if listed.contains_key(id))
            || self.session.module_exists(id).await.attempt(format!("check cluster module {id}"))?;
        Ok(self.modules.iter().find(|module| exists && module.module_uuid == id).cloned())
    }

    /// A module has no name or tag to search by.
    async fn search(&mut self, _: &mut Pass) -> Result<Vec<ClusterModule>> {
        Ok(Vec::new())
    }

    async fn check_ownership(&mut self, pass: &mut Pass, module: &ClusterModule) -> Result<Ownership> {
        let id = &module.module_uuid;
        let attempt = format!("destroy cluster module {id}");
        Ok(match (records::ownership(pass.object(), id, self.clusters)?, &self.purpose) {
            // This cluster's VMs are gone by now, so these may belong to another management cluster.
            (Ownership::Ours, Purpose::Destroy)
                if self.session.module_has_vms(id).await.attempt(&attempt)? =>
            {
                Ownership::Foreign(Failure::new(attempt, "it holds VMs that are not this cluster's"))
            }
            (ownership, _) => ownership,
        })
    }

    fn record(&self, ours: &[ClusterModule], object: &mut VSphereCluster) {
        if matches!(self.purpose, Purpose::Keep { .. }) {
            for module in ours {
                records::add(object, module);
            }
        }
    }
}

impl Destroyer<VSphereCluster> for ClaimedModules<'_> {
    type Accepted = ();

    fn may_exist_unrecorded(&self, _: &Pass) -> bool {
        false
    }

    fn describe_destroy(&self, module: &ClusterModule) -> Change {
        let owner = title(module.control_plane, &module.target_object_name);
        Change::destroy(RESOURCE, format!("{} of {owner}", module.module_uuid), "its machines are gone")
            .with_id(&module.module_uuid)
    }

    async fn destroy(&self, permit: DestroyPermit<'_>, module: &ClusterModule) -> Result<()> {
        let id = &module.module_uuid;
        Ok(self.session.delete_module(permit, id).await.attempt(format!("destroy cluster module {id}"))?)
    }
}

/// The module that a group lacks in one compute cluster.
pub struct MissingModule<'a> {
    pub session: &'a Session,
    pub group: &'a Group,
    pub compute_cluster: &'a MoRef,
    pub unrecorded: &'a Unrecorded,
}

impl MissingModule<'_> {
    fn owner(&self) -> String {
        title(self.group.control_plane, &self.group.name)
    }

    fn create_attempt(&self) -> String {
        format!("create a cluster module for {}", self.owner())
    }
}

/// The module can never be found: no record names it yet, and it has no name or tag to search by.
impl Locator<VSphereCluster> for MissingModule<'_> {
    type Resource = String;

    fn id(id: &String) -> String {
        id.clone()
    }

    fn recorded_ids(&self, _: &Pass) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn read(&mut self, _: &mut Pass, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    async fn search(&mut self, _: &mut Pass) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn check_ownership(&mut self, _: &mut Pass, _: &String) -> Result<Ownership> {
        Ok(Ownership::Foreign(Failure::new(
            self.create_attempt(),
            "no module can be shown to be this group's",
        )))
    }

    fn record(&self, _: &[String], _: &mut VSphereCluster) {}
}

impl Creator<VSphereCluster> for MissingModule<'_> {
    /// The UID of the cluster.
    type Request = String;
    type Reply = ClusterModule;
    type Error = vcenter::Error;

    async fn prepare(&mut self, pass: &mut Pass) -> Result<String> {
        if pass.object().spec.cluster_modules.len() >= MAX_MODULES {
            let cause = format!("a cluster can have at most {MAX_MODULES}");
            return Err(Failure::new(self.create_attempt(), cause).with_reason(MISCONFIGURED).into());
        }
        Ok(pass.object().uid().unwrap_or_default())
    }

    fn target(&self, _: &String) -> String {
        self.owner()
    }

    fn describe(&self, _: &String) -> Change {
        Change::create(
            RESOURCE,
            format!("for {}", self.owner()),
            &format!("it has none in the compute cluster {}", self.compute_cluster.id),
        )
    }

    async fn create(&self, permit: CreatePermit<'_>, uid: &String) -> vcenter::Result<ClusterModule> {
        let module = ClusterModule {
            module_uuid: self.session.create_module(permit, self.compute_cluster).await?,
            control_plane: self.group.control_plane,
            target_object_name: self.group.name.clone(),
        };
        self.unrecorded.0.lock().entry(uid.clone()).or_default().push(module.clone());
        Ok(module)
    }

    fn is_refusal(error: &vcenter::Error) -> bool {
        error.is_refusal()
    }

    fn record_reply(&self, module: &ClusterModule, object: &mut VSphereCluster) {
        records::add(object, module);
    }

    fn explain(&self, pass: &mut Pass, _: &String, error: &vcenter::Error) -> Failure {
        if !error.is_refusal() {
            let text = format!("An empty module may be left for {}; `doctor` lists it", self.owner());
            pass.emit_warning("ModuleUnknown", text);
        }
        cloud::failure(self.create_attempt(), error)
    }
}
