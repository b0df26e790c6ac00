//! The VSphereVM controller: one VM for each object, from its clone to its destruction.

mod addresses;
mod bootstrap;
mod claims;
mod cloning;
mod configure;
mod deletion;
mod doctor;
mod lookup;
mod membership;
mod metadata;
mod netplan;
mod network;
mod node;
mod proof;
mod record;
mod shutdown;
mod status;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use keelson_capi_types::contract::{self, WatchFilter};
use keelson_capi_types::{Cluster, CoreKinds, Machine, MachineOwners};
use keelson_core::values::duration;
use keelson_core::{Admission, Cache, Ensured, Error, Failure, Outcome, Reconciler, Result};
use kube::api::ObjectMeta;

use self::claims::Addressed;
pub use self::claims::Claims;
pub use self::doctor::VCenters;
pub use self::record::{RECORD, VmRecord, refuse_copy};
use self::tasks::EarlierClone;
use crate::api::{VSphereCluster, VSphereMachine, VSphereVM};
use crate::conditions::reason;
use crate::logins::{Access, Logins};
use crate::placement::Zones;
use crate::vcenter::{Session, Vm};

type Pass = keelson_core::Pass<VSphereVM>;

pub const FINALIZER: &str = "vspherevm.infrastructure.cluster.x-k8s.io";
/// The reason that is given for each change that a deletion makes.
const DELETION_REASON: &str = "its VSphereVM is being deleted";

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Waits {
    /// How long to look for a VM after a clone request whose outcome is unknown
    #[arg(long = "create-settle-time", default_value = "5m", value_parser = duration, value_name = "DURATION")]
    pub settle: Duration,
    /// How often a task or a booting VM is read, in case vCenter does not announce a change
    #[arg(long = "poll-interval", default_value = "10s", value_parser = duration, value_name = "DURATION")]
    pub poll: Duration,
    /// Delay after a vCenter task has failed
    #[arg(long = "task-retry-interval", default_value = "1m", value_parser = duration, value_name = "DURATION")]
    pub task_retry: Duration,
    /// How often a VM is read while its guest shuts down
    #[arg(long = "soft-power-off-poll-interval", default_value = "20s", value_parser = duration, value_name = "DURATION")]
    pub soft_power_off: Duration,
}

pub struct VmReconciler {
    pub filter: WatchFilter,
    pub waits: Waits,
    /// Whether VMs join their cluster modules.
    pub anti_affinity: bool,
    pub logins: Arc<Logins>,
    pub core: CoreKinds,
    pub claims: Claims,
    pub vsphere_clusters: Cache<VSphereCluster>,
    pub vsphere_machines: Cache<VSphereMachine>,
    pub vms: Cache<VSphereVM>,
    pub zones: Zones,
}

/// The objects around a VSphereVM. A deletion goes ahead without them.
pub struct Relatives {
    machine: Option<Arc<Machine>>,
    cluster: Option<Arc<Cluster>>,
    vsphere_cluster: Option<Arc<VSphereCluster>>,
}

/// An object's VM, as the framework finds, creates and destroys it during one pass.
struct VmResource<'a> {
    reconciler: &'a VmReconciler,
    /// The object as it was when the pass began.
    object: Arc<VSphereVM>,
    relatives: Relatives,
    /// A failed login is reported by the first call that needs vCenter. The framework then lets a deletion
    /// finish only if no VM can exist.
    login: Result<Arc<Session>, Failure>,
    earlier: EarlierClone,
    /// The IDs of the VMs that this pass has read. A search does not return them again.
    already_read: Vec<String>,
    /// Whether a VM with the spec's BIOS UUID was found and is not this object's.
    has_left_alone: bool,
}

/// One pass that is logged in. Each module adds its steps.
struct Work<'a> {
    reconciler: &'a VmReconciler,
    pass: &'a mut Pass,
    session: &'a Arc<Session>,
    relatives: &'a Relatives,
    /// The object as the pass found it.
    object: &'a VSphereVM,
    name: &'a str,
    /// It is known that no task of anybody's is running on the VM.
    is_idle: bool,
}

impl Reconciler for VmReconciler {
    type Object = VSphereVM;
    type Scope = Relatives;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn concurrency_key(object: &VSphereVM) -> String {
        object.spec.clone.server.clone().unwrap_or_default()
    }

    fn settle_time(&self) -> Duration {
        self.waits.settle
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Relatives>> {
        let owners = self.owners(pass).await?;
        if let Some(stop) =
            owners.reason_to_stop(pass, "it has no VSphereMachine with a Machine yet", |_, _| ())
        {
            return Ok(stop);
        }
        let MachineOwners { machine, cluster } = owners;
        if !pass.is_deleting()
            && let Some(failure) = status::keep_failed(pass.status_mut())
        {
            return Ok(Admission::Held(failure));
        }
        let vsphere_cluster = self.vsphere_cluster(pass, cluster.as_deref())?;
        Ok(Admission::Active(Relatives { machine, cluster, vsphere_cluster }))
    }

    async fn apply(&self, pass: &mut Pass, relatives: Relatives) -> Result<Outcome> {
        if relatives.vsphere_cluster.is_none() {
            let cause = "the Cluster's infrastructureRef does not name a VSphereCluster that exists";
            return Err(Failure::new("choose the credentials", cause).into());
        }
        if let Some(refusal) = refusal_of_copy(pass)? {
            return Err(refusal.with_reason(reason::NOT_PROVISIONED).into());
        }
        self.log_in(pass, relatives).await.provision(pass).await?;
        Ok(Outcome::Done)
    }

    async fn cleanup(&self, pass: &mut Pass, relatives: Relatives) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        if contract::is_being_moved(&object.metadata) {
            pass.clear_intent().await?;
            return Ok(Outcome::Done);
        }
        if let Some(refusal) = refusal_of_copy(pass)? {
            pass.emit_warning("LeftAlone", format!("Not destroyed: {refusal}"));
        } else {
            self.log_in(pass, relatives).await.delete(pass).await?;
        }
        // An address must not go back to its pool while a clone may still bring a VM that has it.
        pass.ensure_no_pending_intent()?;
        self.claims.release(pass).await?;
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let is_deleting = pass.is_deleting();
        status::summarise(pass.status_mut(), is_deleting, result);
    }
}

impl VmReconciler {
    async fn owners(&self, pass: &Pass) -> Result<MachineOwners, Failure> {
        let meta = &pass.object().metadata;
        let owner = match contract::owner_name::<VSphereMachine>(meta) {
            Some(name) => pass.get_unwatched(&self.vsphere_machines, &pass.key().sibling(name), |owner| {
                contract::owner_name::<Machine>(&owner.metadata).is_some()
            })?,
            None => None,
        };
        let cluster = contract::cluster_label(meta);
        self.core.machine_owners(pass, owner.as_ref().map_or(meta, |owner| &owner.metadata), cluster).await
    }

    /// With the Cluster gone, its VSphereCluster still has the credentials that a deletion needs.
    fn vsphere_cluster(
        &self,
        pass: &Pass,
        cluster: Option<&Cluster>,
    ) -> Result<Option<Arc<VSphereCluster>>, Failure> {
        if let Some(name) =
            cluster.and_then(|cluster| cluster.spec.infrastructure_ref.name_of::<VSphereCluster>())
        {
            return pass.get(&self.vsphere_clusters, &pass.key().sibling(name));
        }
        let Some(name) = contract::cluster_label(&pass.object().metadata) else { return Ok(None) };
        let of_cluster = |meta: &ObjectMeta, _: Option<&_>| contract::cluster_name(meta) == Some(name);
        Ok(pass.list(&self.vsphere_clusters, &pass.key().namespace, of_cluster)?.pop())
    }

    async fn log_in(&self, pass: &mut Pass, relatives: Relatives) -> VmResource<'_> {
        let object = Arc::clone(pass.object());
        let access = Access {
            server: object.spec.clone.server.as_deref().unwrap_or_default(),
            thumbprint: object.spec.clone.thumbprint.as_deref(),
            cluster: relatives.vsphere_cluster.as_deref(),
        };
        let login = self.logins.connect(pass, access).await;
        VmResource {
            reconciler: self,
            object,
            relatives,
            login,
            earlier: EarlierClone::None,
            already_read: Vec::new(),
            has_left_alone: false,
        }
    }
}

/// A copy whose spec names no VM is not refused: it gets one of its own.
fn refusal_of_copy(pass: &Pass) -> Result<Option<Failure>, Failure> {
    let object = pass.object();
    Ok(refuse_copy(&object.metadata, "VSphereVM")?.filter(|_| object.spec.bios_uuid.is_some()))
}

impl VmResource<'_> {
    fn session(&self) -> Result<&Arc<Session>, Failure> {
        self.login.as_ref().map_err(Failure::clone)
    }

    /// Fails if the login has failed.
    fn work<'a>(&'a self, pass: &'a mut Pass) -> Result<Work<'a>, Failure> {
        let Self { reconciler, object, relatives, .. } = self;
        let (session, name) = (self.session()?, self.name());
        Ok(Work { reconciler, pass, session, relatives, object, name, is_idle: false })
    }

    fn name(&self) -> &str {
        self.object.metadata.name.as_deref().unwrap_or_default()
    }

    async fn provision(&mut self, pass: &mut Pass) -> Result<()> {
        let mut work = self.work(pass)?;
        let addressed = self.reconciler.claims.ensure(work.pass).await?;
        let earlier = work.resume_task().await?;
        work.await_retry()?;
        self.earlier = earlier;
        let ensured = pass.ensure(self).await?;
        let mut work = self.work(pass)?;
        match ensured {
            Ensured::Found { resource, .. } => work.adopt(resource, addressed).await,
            Ensured::Created(task) => Err(work.await_clone(&task)),
            Ensured::Gone => work.forget_vanished_clone().await,
        }
    }
}

impl Work<'_> {
    async fn adopt(&mut self, vm: Vm, addressed: Addressed) -> Result<()> {
        let status = self.pass.status_mut();
        (status.vm_ref, status.task_ref) = (Some(vm.moref.to_string()), None);
        if !vm.has_bios_uuid(self.bios_uuid()) {
            // The node's provider ID names the old one, so the VM is only kept to be destroyed.
            self.ensure_never_found()?;
        }
        self.report_origin();
        self.configure(vm, addressed).await
    }

    /// Only a VM that was removed before it could be read at all is cloned again.
    async fn forget_vanished_clone(&mut self) -> Result<()> {
        self.ensure_never_found()?;
        let status = self.pass.status_mut();
        (status.vm_ref, status.task_ref) = (None, None);
        self.pass
            .save("forget the result of the clone", |object| {
                VmRecord::edit(&mut object.metadata, |record| record.reference = None);
            })
            .await?;
        Err(Error::polling("the clone's VM has been removed, so another is cloned", Duration::ZERO))
    }

    /// Says on the object why the VM is not provisioned yet.
    fn wait(&mut self, reason: &str, message: String, poll: Option<Duration>) -> Error {
        status::mark_unprovisioned(self.pass.status_mut(), reason, &message);
        Error::Waiting { reason: message, poll }
    }
}
