//! The VSphereCluster controller. It checks the login, publishes failure domains, and maintains the cluster
//! modules.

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

pub use self::domains::selected_zones;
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
    /// Set only if the feature gate NodeAntiAffinity is on.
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

    /// A cluster module whose ID was lost cannot be searched for, so waiting for it to appear would not help.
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
        status::check_thumbprint(pass.status_mut(), object.spec.thumbprint.as_deref());
        self.claim(&object).hold(pass).await?;
        let awaited_zones = domains::publish(pass, &self.zones)?;

        let session = self.logins.verified_session(pass, Access::of(&object)).await?;
        let version = session.about().await.attempt("read the version of vCenter")?.version;
        let status = pass.status_mut();
        status.conditions.set(Condition::yes(VCENTER_AVAILABLE, "Available"));
        status.vcenter_version = (1..=MAX_VERSION_BYTES).contains(&version.len()).then(|| version.clone());

        // Wait for the zones only after logging in. Zones use this cluster's credentials, so a wrong password
        // must be reported on the cluster too.
        if let Some(awaited) = awaited_zones.filter(|_| !status::is_provisioned(status)) {
            return Ok(Outcome::waiting(awaited));
        }
        let keeps_modules = !object.spec.allows_cluster_modules() && !object.spec.cluster_modules.is_empty();
        let kept =
            keeps_modules.then(|| "disableClusterModule leaves the modules that exist in use".to_owned());
        contract::note_unapplied(&mut status.conditions, kept.as_slice());
        match self.groups.as_ref().filter(|_| object.spec.allows_cluster_modules()) {
            Some(groups) => self.reconcile_modules(pass, &session, groups, &cluster, &version).await?,
            None => status.conditions.remove(modules::READY),
        }
        pass.status_mut().initialization = Some(Initialization::PROVISIONED);
        Ok(Outcome::Done)
    }

    async fn cleanup(&self, pass: &mut Pass, cluster: String) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        if contract::is_being_moved(&object.metadata) {
            self.claim(&object).release_or_delete(pass, None).await?;
            return Ok(Outcome::Done);
        }
        // The machines and the Secret of a copy belong to the original.
        let cluster = (!self.core.uses_another(pass, &cluster).await?).then_some(&*cluster);
        if let Some(cluster) = cluster {
            self.delete_abandoned_machines(pass, cluster).await?;
            if has_any(pass, &self.vsphere_machines, cluster).await? {
                return Ok(Outcome::waiting("waiting for its VSphereMachines to be deleted"));
            }
            if has_any(pass, &self.vms, cluster).await? {
                return Ok(Outcome::waiting("waiting for its VSphereVMs, which need its credentials"));
            }
        }
        self.remove_modules(pass).await?;
        self.claim(&object).release_or_delete(pass, cluster).await?;
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let is_deleting = pass.is_deleting();
        status::summarise(pass.status_mut(), is_deleting, result);
    }
}

impl ClusterReconciler {
    /// Old releases of the Go controller made the VSphereCluster an owner of its VSphereMachines. If it is the
    /// only owner, nothing else deletes the machine, and each of the two would wait for the other.
    async fn delete_abandoned_machines(&self, pass: &mut Pass, cluster: &str) -> Result<()> {
        let uid = pass.object().metadata.uid.clone();
        let has_no_other_owner = |meta: &ObjectMeta, _: Option<&_>| matches!(meta.owner_references.as_deref(), Some([owner]) if Some(&owner.uid) == uid.as_ref());
        for machine in pass.list_indexed(&self.vsphere_machines, by_cluster(), cluster, has_no_other_owner)? {
            pass.delete(&self.vsphere_machines, &machine.metadata, "its only owner is being deleted").await?;
        }
        Ok(())
    }

    fn claim<'a>(&'a self, object: &'a VSphereCluster) -> Claim<'a> {
        Claim {
            secrets: &self.logins.secrets,
            namespace: object.metadata.namespace.as_deref().unwrap_or_default(),
            name: object.spec.identity(IdentityKind::Secret),
        }
    }
}

const MAX_LABEL_LENGTH: usize = 63;

/// Whether the Cluster has objects of this kind. If the cache has none, the API server is asked to confirm
/// that.
async fn has_any<T: Kind>(pass: &Pass, cache: &Cache<T>, cluster: &str) -> Result<bool, Failure> {
    let selector = format!("{}={cluster}", contract::CLUSTER_NAME_LABEL);
    Ok(!pass.list_indexed(cache, by_cluster(), cluster, |_, _| true)?.is_empty()
        // A label cannot hold a longer name, and the API server would reject the selector.
        || (cluster.len() <= MAX_LABEL_LENGTH && !pass.fetch_labelled::<T>(&selector).await?.is_empty()))
}
