//! The VSphereVM controller. It clones, configures and destroys one VM for each object.

mod addresses;
mod bootstrap;
mod cloning;
mod configure;
mod deletion;
mod doctor;
mod following;
mod ip_claims;
mod lookup;
mod membership;
mod metadata;
mod netplan;
mod network;
mod nics;
mod node;
mod outside_changes;
mod ownership;
mod record;
mod shutdown;
mod status;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use keelson_capi_types::contract::{self, WatchFilter};
use keelson_capi_types::indexes::by_owner;
use keelson_capi_types::{Cluster, CoreKinds, Machine, MachineOwners};
use keelson_core::values::duration;
use keelson_core::{Admission, Cache, Ensured, Error, Failure, Outcome, Reconciler, Recorded, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;

pub use self::cloning::clone_request;
pub use self::doctor::OrphanedVms;
use self::ip_claims::AddressedDevices;
pub use self::ip_claims::IpClaims;
pub use self::record::{RECORD, VmRecord, refuse_copy};
use self::tasks::EarlierClone;
use crate::api::{VSphereCluster, VSphereMachine, VSphereVM};
use crate::conditions::reason;
use crate::logins::{Access, Logins};
use crate::placement::Zones;
use crate::vcenter::{MoRef, Session, Vm};

type Pass = keelson_core::Pass<VSphereVM>;

pub const FINALIZER: &str = "vspherevm.infrastructure.cluster.x-k8s.io";
/// The reason that is given for each change that a deletion makes.
const DELETION_REASON: &str = "its VSphereVM is being deleted";

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Waits {
    /// How long to look for a VM after a clone request whose outcome is unknown
    #[arg(long = "create-settle-time", default_value = "5m", value_parser = duration, value_name = "DURATION")]
    pub settle: Duration,
    /// How often a task or a booting VM is polled, in case a notification from vCenter is lost
    #[arg(long = "poll-interval", default_value = "10s", value_parser = duration, value_name = "DURATION")]
    pub poll: Duration,
    /// Delay before a failed vCenter task is retried
    #[arg(long = "task-retry-interval", default_value = "1m", value_parser = duration, value_name = "DURATION")]
    pub task_retry: Duration,
    /// How often a VM is polled while its guest shuts down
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
    pub ip_claims: IpClaims,
    pub vsphere_clusters: Cache<VSphereCluster>,
    pub vsphere_machines: Cache<VSphereMachine>,
    pub vms: Cache<VSphereVM>,
    pub zones: Zones,
}

/// The objects that a VSphereVM belongs to. A deletion goes ahead even if they are gone.
pub struct RelatedObjects {
    machine: Option<Arc<Machine>>,
    cluster: Option<Arc<Cluster>>,
    vsphere_cluster: Option<Arc<VSphereCluster>>,
}

/// An object's VM, as the framework finds, creates and destroys it during one pass.
struct VmResource<'a> {
    reconciler: &'a VmReconciler,
    /// The object as it was when the pass began.
    object: Arc<VSphereVM>,
    related: RelatedObjects,
    /// A failed login is reported by the first call that needs vCenter. The framework then lets a deletion
    /// finish only if no VM can exist.
    login: Result<Arc<Session>, Failure>,
    earlier_clone: EarlierClone,
    /// The IDs of the VMs that this pass has read. A search does not return them again.
    already_read: Vec<String>,
    /// Whether a VM with the spec's BIOS UUID was found and is not this object's.
    found_foreign_vm: bool,
}

/// A pass over a VSphereVM, with a vCenter session. The submodules add its methods.
struct VmPass<'a> {
    reconciler: &'a VmReconciler,
    pass: &'a mut Pass,
    session: &'a Arc<Session>,
    related: &'a RelatedObjects,
    /// The object as it was when the pass began.
    object: &'a VSphereVM,
    name: &'a str,
    /// Whether this pass has checked that no task is running on the VM.
    is_idle: bool,
}

impl Reconciler for VmReconciler {
    type Object = VSphereVM;
    type Scope = RelatedObjects;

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

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<RelatedObjects>> {
        let owners = self.owners(pass).await?;
        if let Some(stop) =
            owners.reason_to_stop(pass, "it has no VSphereMachine with a Machine yet", |_, _| ())?
        {
            return Ok(stop);
        }
        let MachineOwners { machine, cluster } = owners;
        if !pass.is_deleting()
            && let Some(failure) = status::report_terminal_failure(pass.status_mut())
        {
            return Ok(Admission::Held(failure));
        }
        let vsphere_cluster = self.vsphere_cluster(pass, cluster.as_deref())?;
        Ok(Admission::Active(RelatedObjects { machine, cluster, vsphere_cluster }))
    }

    async fn apply(&self, pass: &mut Pass, related: RelatedObjects) -> Result<Outcome> {
        if related.vsphere_cluster.is_none() {
            let cause = "the Cluster's infrastructureRef does not name a VSphereCluster that exists";
            return Err(Failure::new("choose the credentials", cause).into());
        }
        if let Some(refusal) = refusal_of_copy(pass)? {
            return Err(refusal.with_reason(reason::NOT_PROVISIONED).into());
        }
        self.ensure_only_vm_of_machine(pass)
            .map_err(|refusal| refusal.with_reason(reason::NOT_PROVISIONED))?;
        self.log_in(pass, related).await.provision(pass).await?;
        Ok(Outcome::Done)
    }

    async fn cleanup(&self, pass: &mut Pass, related: RelatedObjects) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        if contract::is_being_moved(&object.metadata) {
            pass.clear_intent().await?;
            return Ok(Outcome::Done);
        }
        if let Some(refusal) = refusal_of_copy(pass)? {
            pass.emit_warning("LeftAlone", format!("Not destroyed: {refusal}"));
        } else {
            self.log_in(pass, related).await.delete(pass).await?;
        }
        // An address must not return to its pool while a pending clone may still create a VM that uses it.
        pass.ensure_no_pending_intent()?;
        self.ip_claims.release(pass).await?;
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

    /// Fails for a copy that has kept the original's owner. It would clone a second VM for the same Machine.
    fn ensure_only_vm_of_machine(&self, pass: &Pass) -> Result<(), Failure> {
        let meta = &pass.object().metadata;
        let (Recorded::Copied { .. }, Some(owner)) =
            (RECORD.read(meta)?, contract::owner_name::<VSphereMachine>(meta))
        else {
            return Ok(());
        };
        let is_other = |other: &ObjectMeta, _: Option<&_>| other.name != meta.name;
        let others = pass.list_indexed(&self.vms, by_owner::<VSphereMachine, _>(), owner, is_other)?;
        let Some(original) = others.first() else { return Ok(()) };
        let cause =
            format!("VSphereMachine {owner} has VSphereVM {} already; delete this copy", original.name_any());
        Err(Failure::new("clone a VM", cause).permanent())
    }

    /// Finds the VSphereCluster through the Cluster. If the Cluster is gone, the VM's cluster-name label is
    /// used, because a deletion still needs the credentials.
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

    async fn log_in(&self, pass: &mut Pass, related: RelatedObjects) -> VmResource<'_> {
        let object = Arc::clone(pass.object());
        let access = Access {
            server: object.spec.clone.server.as_deref().unwrap_or_default(),
            thumbprint: object.spec.clone.thumbprint.as_deref(),
            cluster: related.vsphere_cluster.as_deref(),
        };
        let login = self.logins.connect(pass, access).await;
        VmResource {
            reconciler: self,
            object,
            related,
            login,
            earlier_clone: EarlierClone::None,
            already_read: Vec::new(),
            found_foreign_vm: false,
        }
    }
}

/// The failure for a copied object whose spec names a VM. A copy that names no VM gets its own.
fn refusal_of_copy(pass: &Pass) -> Result<Option<Failure>, Failure> {
    let object = pass.object();
    Ok(refuse_copy(&object.metadata, "VSphereVM")?.filter(|_| object.spec.bios_uuid.is_some()))
}

impl VmResource<'_> {
    fn session(&self) -> Result<&Arc<Session>, Failure> {
        self.login.as_ref().map_err(Failure::clone)
    }

    /// Fails if the login has failed.
    fn vm_pass<'a>(&'a self, pass: &'a mut Pass) -> Result<VmPass<'a>, Failure> {
        let Self { reconciler, object, related, .. } = self;
        let (session, name) = (self.session()?, self.name());
        Ok(VmPass { reconciler, pass, session, related, object, name, is_idle: false })
    }

    fn name(&self) -> &str {
        self.object.metadata.name.as_deref().unwrap_or_default()
    }

    async fn provision(&mut self, pass: &mut Pass) -> Result<()> {
        let mut vm_pass = self.vm_pass(pass)?;
        let addressed = self.reconciler.ip_claims.ensure(vm_pass.pass).await?;
        let recorded = lookup::recorded_vm(vm_pass.pass)?.map(MoRef::vm);
        if let Some(vm) = &recorded {
            vm_pass.follow_vm(vm);
            if vm_pass.is_settled(vm).await? {
                return Ok(());
            }
        }
        let earlier = vm_pass.resume_task().await?;
        vm_pass.await_retry()?;
        self.earlier_clone = earlier;
        let ensured = pass.ensure(self).await?;
        let mut vm_pass = self.vm_pass(pass)?;
        match ensured {
            Ensured::Found { resource, .. } => {
                if recorded.as_ref() != Some(&resource.moref) {
                    vm_pass.follow_vm(&resource.moref);
                }
                vm_pass.adopt(resource, addressed).await
            }
            Ensured::Created(task) => Err(vm_pass.await_clone(&task)),
            Ensured::Gone => {
                if let Some(vm) = &recorded {
                    vm_pass.report_removal(vm).await;
                }
                vm_pass.forget_removed_clone().await
            }
        }
    }
}

impl VmPass<'_> {
    async fn adopt(&mut self, vm: Vm, addressed: AddressedDevices) -> Result<()> {
        let status = self.pass.status_mut();
        (status.vm_ref, status.task_ref) = (Some(vm.moref.to_string()), None);
        if !vm.has_bios_uuid(self.bios_uuid()) {
            // The BIOS UUID has changed, but the Node's provider ID still has the old one. Report the VM as
            // not found. It stays recorded, so that a deletion destroys it.
            self.ensure_never_found()?;
        }
        self.report_origin();
        self.configure(vm, addressed).await
    }

    /// Clears the record of a VM that was removed before it could be read, so that the next pass clones
    /// again. A VM that has been read once is never cloned again.
    async fn forget_removed_clone(&mut self) -> Result<()> {
        self.ensure_never_found()?;
        let status = self.pass.status_mut();
        (status.vm_ref, status.task_ref) = (None, None);
        self.pass
            .save("clear the result of the clone", |object| {
                VmRecord::edit(&mut object.metadata, |record| record.reference = None);
            })
            .await?;
        Err(Error::polling("the clone's VM has been removed, so another is cloned", Duration::ZERO))
    }

    /// Shows why the VM is not provisioned yet, and returns the error that makes the pass wait.
    fn wait(&mut self, reason: &str, message: String, poll: Option<Duration>) -> Error {
        status::mark_unprovisioned(self.pass.status_mut(), reason, &message);
        Error::Waiting { reason: message, poll }
    }
}
