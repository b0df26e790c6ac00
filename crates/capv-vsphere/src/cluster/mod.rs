//! The VSphereCluster controller. It checks the login, publishes failure domains, and keeps the modules.

mod domains;
mod modules;
mod status;

use std::sync::Arc;
use std::time::Duration;

use keelson_capi_types::contract::{self, WatchFilter};
use keelson_capi_types::indexes::by_cluster;
use keelson_capi_types::{CoreKinds, Initialization};
use keelson_conditions::Condition;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Admission, Cache, Failure, Kind, Outcome, Reconciler, Result};
use kube::api::ObjectMeta;

pub use self::modules::{LostModules, MachineGroups, Unrecorded, own_modules};
use crate::api::{IdentityKind, VSphereCluster, VSphereDeploymentZone, VSphereMachine, VSphereVM};
use crate::conditions::VCENTER_AVAILABLE;
use crate::identity::secret::Claim;
use crate::logins::{Access, Logins};

type Pass = keelson_core::Pass<VSphereCluster>;

const MAX_VERSION_BYTES: usize = 256;

pub struct ClusterReconciler {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
    pub core: CoreKinds,
    pub zones: Cache<VSphereDeploymentZone>,
    pub vsphere_clusters: Cache<VSphereCluster>,
    pub vsphere_machines: Cache<VSphereMachine>,
    pub vms: Cache<VSphereVM>,
    /// Only with the feature NodeAntiAffinity.
    pub groups: Option<MachineGroups>,
    pub unrecorded: Unrecorded,
}

impl Reconciler for ClusterReconciler {
    type Object = VSphereCluster;
    /// The name of the Cluster.
    type Scope = String;

    const FINALIZER: Option<&'static str> = Some("vspherecluster.infrastructure.cluster.x-k8s.io");

    fn concurrency_key(object: &VSphereCluster) -> String {
        object.spec.server.clone()
    }

    /// No search finds a module whose ID was lost, so a wait would gain nothing.
    fn settle_time(&self) -> Duration {
        Duration::ZERO
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta).or_else(|| contract::externally_managed(meta))
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<String>> {
        Ok(self.core.admit_cluster(pass).await?)
    }

    async fn apply(&self, pass: &mut Pass, cluster: String) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        self.claim(&object).hold(pass).await?;
        let awaited_zones = domains::publish(pass, &self.zones)?;

        let session = self.logins.verified_session(pass, Access::of(&object)).await?;
        let version = session.about().await.attempt("read the version of vCenter")?.version;
        let status = pass.status_mut();
        status.conditions.set(Condition::yes(VCENTER_AVAILABLE, "Available"));
        status.vcenter_version = (1..=MAX_VERSION_BYTES).contains(&version.len()).then(|| version.clone());

        // Only now, since zones borrow these credentials: a wrong password must show here too.
        if let Some(awaited) = awaited_zones.filter(|_| !status::is_provisioned(status)) {
            return Ok(Outcome::waiting(awaited));
        }
        match self.groups.as_ref().filter(|_| object.spec.allows_cluster_modules()) {
            Some(groups) => self.keep_modules(pass, &session, groups, &cluster, &version).await?,
            None => status.conditions.remove(modules::READY),
        }
        pass.status_mut().initialization = Some(Initialization::PROVISIONED);
        Ok(Outcome::Done)
    }

    async fn cleanup(&self, pass: &mut Pass, cluster: String) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        if contract::is_being_moved(&object.metadata) {
            self.claim(&object).give_up(pass, None).await?;
            return Ok(Outcome::Done);
        }
        // A copy has the original's labels and owner, but the machines and the Secret are not its own.
        let core = pass.get_or_fetch_if_deleting(&self.core.clusters, &pass.key().sibling(&cluster)).await?;
        let in_use = core.as_ref().and_then(|core| core.spec.infrastructure_ref.name_of::<VSphereCluster>());
        let cluster = in_use.is_none_or(|name| name == pass.key().name).then_some(&*cluster);
        if let Some(cluster) = cluster {
            if has_any(pass, &self.vsphere_machines, cluster).await? {
                return Ok(Outcome::waiting("waiting for its VSphereMachines to be deleted"));
            }
            if has_any(pass, &self.vms, cluster).await? {
                return Ok(Outcome::waiting("waiting for its VSphereVMs, which need its credentials"));
            }
        }
        self.remove_modules(pass).await?;
        self.claim(&object).give_up(pass, cluster).await?;
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let is_deleting = pass.is_deleting();
        status::summarise(pass.status_mut(), is_deleting, result);
    }
}

impl ClusterReconciler {
    fn claim<'a>(&'a self, object: &'a VSphereCluster) -> Claim<'a> {
        Claim {
            secrets: &self.logins.secrets,
            namespace: object.metadata.namespace.as_deref().unwrap_or_default(),
            name: object.spec.identity(IdentityKind::Secret),
        }
    }
}

const MAX_LABEL_LENGTH: usize = 63;

/// Whether the Cluster has objects of this kind. The API server has the last word on "none".
async fn has_any<T: Kind>(pass: &Pass, cache: &Cache<T>, cluster: &str) -> Result<bool, Failure> {
    let selector = format!("{}={cluster}", contract::CLUSTER_NAME_LABEL);
    Ok(!pass.list_indexed(cache, by_cluster(), cluster, |_, _| true)?.is_empty()
        // No label can hold a longer name, and the API server would refuse to look for one.
        || (cluster.len() <= MAX_LABEL_LENGTH && !pass.fetch_labelled::<T>(&selector).await?.is_empty()))
}
