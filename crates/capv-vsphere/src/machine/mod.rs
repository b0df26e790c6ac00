//! The VSphereMachine controller. It maintains one VSphereVM for each machine, and never calls vCenter.

mod deletion;
pub mod desired;
mod host_label;
pub mod naming;
mod status;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use keelson_capi_types::contract::{self, WatchFilter};
use keelson_capi_types::{Cluster, CoreKinds, Machine, MachineOwners};
use keelson_conditions::finalizers;
use keelson_core::{Admission, Cache, Failure, Key, Outcome, Reconciler, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::json;

use crate::api::{VSphereCluster, VSphereMachine, VSphereVM, VSphereVMSpec};
use crate::conditions::reason;
use crate::placement::Zones;
use crate::vm::{self, RECORD, VmRecord};

type Pass = keelson_core::Pass<VSphereMachine>;

/// An annotation on a VSphereVM that names its machine, because a restore drops the owner reference.
const MACHINE_ANNOTATION: &str = "keelson/machine";

const FINALIZER: &str = "vspheremachine.infrastructure.cluster.x-k8s.io";

pub struct MachineReconciler {
    pub filter: WatchFilter,
    /// For this long, the machine of a new VM does not mirror the VM's intermediate states.
    pub progress_delay: Duration,
    pub core: CoreKinds,
    pub vsphere_clusters: Cache<VSphereCluster>,
    pub zones: Zones,
    pub vms: Cache<VSphereVM>,
    pub namespaces: Cache<Namespace>,
}

impl Reconciler for MachineReconciler {
    type Object = VSphereMachine;
    type Scope = MachineOwners;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<MachineOwners>> {
        let object = Arc::clone(pass.object());
        let owners = self.core.machine_owners(pass, &object.metadata, None).await?;
        let show_missing_cluster =
            |status: &mut _, missing: &str| status::set_waiting(status, status::WAITING_FOR_CLUSTER, missing);
        if let Some(stop) = owners.reason_to_stop(pass, "no Machine owns it yet", show_missing_cluster)? {
            return Ok(stop);
        }
        choose_clone_id(pass).await?;
        Ok(Admission::Active(owners))
    }

    async fn apply(&self, pass: &mut Pass, owners: MachineOwners) -> Result<Outcome> {
        let MachineOwners { machine: Some(machine), cluster: Some(cluster) } = owners else {
            return Ok(Outcome::waiting("its owners are gone"));
        };
        // Old releases of the Go controller made the VSphereCluster an owner.
        pass.save("remove the VSphereCluster from the owners", |object| {
            contract::remove_owners::<VSphereCluster>(&mut object.metadata, |_| true);
        })
        .await?;
        if let Some(failure) = status::terminal_failure(pass.status()) {
            return Ok(status::set_failed(pass.status_mut(), &failure));
        }
        let key = pass.key().sibling(naming::vm_name(&pass.object().spec, &machine.name_any()).await?);
        // The API server refuses a second VSphereVM of that name, so a new machine can trust the cache.
        let vm = if status::awaits_first_vm(pass.object()) {
            pass.get(&self.vms, &key)?
        } else {
            pass.get_or_fetch(&self.vms, &key).await?
        };
        match vm {
            Some(vm) => self.sync_vm(pass, &machine, &cluster, &vm).await,
            None => self.create(pass, &machine, &cluster, key).await,
        }
    }

    async fn cleanup(&self, pass: &mut Pass, owners: MachineOwners) -> Result<Outcome> {
        if contract::is_being_moved(&pass.object().metadata) {
            return Ok(Outcome::Done);
        }
        self.delete(pass, owners).await
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let is_deleting = pass.is_deleting();
        status::summarise(pass.status_mut(), is_deleting, result);
    }
}

/// Records the ID that the machine's clone will be marked with, in the write that adds the finalizer. A machine
/// that is restored from a backup then recognises its VM, even if the backup predates its VSphereVM.
async fn choose_clone_id(pass: &mut Pass) -> Result<()> {
    let object = pass.object();
    let is_chosen = VmRecord::of(&object.metadata).is_ok_and(|record| record.clone_id.is_some());
    if is_chosen || object.spec.provider_id.is_some() || pass.is_deleting() {
        return Ok(());
    }
    pass.save("add the finalizer and choose the clone's ID", |object| {
        let id = object.uid();
        VmRecord::edit(&mut object.metadata, |record| record.clone_id = id);
        finalizers::add(&mut object.metadata, FINALIZER);
    })
    .await
}

impl MachineReconciler {
    async fn create(
        &self,
        pass: &mut Pass,
        machine: &Machine,
        cluster: &Cluster,
        key: Key,
    ) -> Result<Outcome> {
        if let Some((reason, message)) = reason_to_wait(machine, cluster) {
            status::set_waiting(pass.status_mut(), reason, message);
            return Ok(Outcome::waiting(message));
        }
        let object = pass.object();
        if object.spec.provider_id.is_some()
            && let Some(refusal) = vm::refuse_copy(&object.metadata, "VSphereMachine")?
        {
            return Err(refusal.into());
        }
        let spec = self.desired_spec(pass, machine, cluster)?;
        self.create_vm(pass, machine, key, &spec, "the machine has no VSphereVM").await?;
        Ok(status::set_cloning(pass.status_mut()))
    }

    async fn create_vm(
        &self,
        pass: &mut Pass,
        machine: &Machine,
        key: Key,
        spec: &VSphereVMSpec,
        why: &str,
    ) -> Result<()> {
        let object = pass.object();
        let mut metadata = ObjectMeta {
            namespace: Some(key.namespace.into()),
            name: Some(key.name.into()),
            ..ObjectMeta::default()
        };
        set_owner_and_labels(&mut metadata, object, machine);
        let mut record = VmRecord::of(&object.metadata)?;
        if spec.bios_uuid.is_none() {
            record = VmRecord { clone_id: record.clone_id.or_else(|| object.uid()), ..VmRecord::default() };
        }
        RECORD.write(&mut metadata, &record);
        // Adding the finalizer now saves the VSphereVM controller a write.
        finalizers::add(&mut metadata, vm::FINALIZER);
        // The cache may not show yet that the machine is being deleted. A stale pass must not recreate the
        // VSphereVM. A pass that has just added the machine's finalizer is known not to be stale.
        if !pass.has_written() {
            pass.ensure_current().await?;
        }
        pass.create_without_event::<VSphereVM>(vec![(metadata, json!({"spec": spec}))], why).await
    }

    /// Mirrors the status of an existing VSphereVM, and updates its spec and metadata.
    async fn sync_vm(
        &self,
        pass: &mut Pass,
        machine: &Machine,
        cluster: &Cluster,
        vm: &VSphereVM,
    ) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        let name = vm.name_any();
        if let Some(other) = owner_machines(&vm.metadata).find(|owner| *owner != object.name_any()) {
            let cause =
                format!("it belongs to VSphereMachine {other}; the two machines need different VM names");
            return Err(Failure::new(format!("use VSphereVM {name}"), cause).into());
        }
        let outcome = status::mirror(pass, vm, self.progress_delay).await?;

        if let Some(host) = vm.status.as_ref().and_then(|status| status.host.as_deref()) {
            let label = |meta: &mut ObjectMeta| host_label::set(meta, host);
            pass.edit_metadata(
                &self.core.machines,
                &machine.metadata,
                "label the Machine with its host",
                label,
            )
            .await?;
        }
        if vm.metadata.deletion_timestamp.is_none() {
            let wanted = self.desired_spec(pass, machine, cluster)?;
            status::report_unapplied(pass.status_mut(), vm, &wanted);
            let mut edited = vm.clone();
            desired::update(&mut edited.spec, wanted);
            // Make one write in each pass. The update of the spec requeues the machine, which then edits the
            // metadata.
            if edited.spec == vm.spec {
                let what = format!("set the owner and labels of VSphereVM {name}");
                pass.edit_metadata(&self.vms, &vm.metadata, &what, |meta| {
                    set_owner_and_labels(meta, &object, machine);
                })
                .await?;
            } else {
                pass.update(&self.vms, vm, "update its spec from the machine's", |vm| *vm = edited).await?;
            }
        } else {
            self.sync_power_off(pass, vm).await?;
        }
        Ok(outcome)
    }

    /// Copies the machine's power-off mode to the VSphereVM. Once the VSphereVM is being deleted, the shorter
    /// timeout wins, so that an edit of either object can end a shutdown that hangs.
    async fn sync_power_off(&self, pass: &mut Pass, vm: &VSphereVM) -> Result<()> {
        let wanted = pass.object().spec.power_off.clone();
        if vm.metadata.deletion_timestamp.is_some()
            && desired::shutdown_timeout(&wanted) >= desired::shutdown_timeout(&vm.spec.power_off)
        {
            return Ok(());
        }
        pass.update(&self.vms, vm, "give it the machine's power-off mode", |vm| vm.spec.power_off = wanted)
            .await
    }

    fn desired_spec(
        &self,
        pass: &Pass,
        machine: &Machine,
        cluster: &Cluster,
    ) -> Result<VSphereVMSpec, Failure> {
        let name = cluster.spec.infrastructure_ref.name_of::<VSphereCluster>().unwrap_or_default();
        let vsphere_cluster =
            pass.get(&self.vsphere_clusters, &pass.key().sibling(name))?.ok_or_else(|| {
                Failure::new(
                    "find the VSphereCluster",
                    "the Cluster's infrastructureRef does not name one that exists",
                )
            })?;
        let placement = self.zones.placement(pass, &machine.spec.failure_domain)?;
        desired::spec(&pass.object().spec, &machine.spec, &vsphere_cluster.spec, placement.as_ref())
    }
}

/// The machines that own a VSphereVM, according to its owner references or else its annotation.
fn owner_machines(vm: &ObjectMeta) -> impl Iterator<Item = &str> {
    let is_unowned = contract::owner_name::<VSphereMachine>(vm).is_none();
    let annotated =
        vm.annotations.as_ref().and_then(|all| all.get(MACHINE_ANNOTATION)).filter(|_| is_unowned);
    contract::owner_names::<VSphereMachine>(vm).chain(annotated.map(String::as_str))
}

fn set_owner_and_labels(vm: &mut ObjectMeta, owner: &VSphereMachine, machine: &Machine) {
    contract::add_owner(vm, owner, false);
    vm.annotations.get_or_insert_default().insert(MACHINE_ANNOTATION.into(), owner.name_any());
    contract::inherit_labels(vm, &machine.metadata);
    contract::inherit_labels(vm, &owner.metadata);
}

/// The condition's reason and message, if the machine must not get a VM yet.
fn reason_to_wait(machine: &Machine, cluster: &Cluster) -> Option<(&'static str, &'static str)> {
    let initialization = &cluster.status.initialization;
    let has_bootstrap_data = !machine.spec.bootstrap.data_secret_name.is_empty();
    if !initialization.infrastructure_provisioned {
        Some((status::WAITING_FOR_CLUSTER, "waiting for the Cluster's infrastructure to be provisioned"))
    } else if !has_bootstrap_data
        && !initialization.control_plane_initialized
        && !contract::is_control_plane(machine)
    {
        Some((status::WAITING_FOR_CONTROL_PLANE, "waiting for the control plane to be initialized"))
    } else if !has_bootstrap_data {
        Some((status::WAITING_FOR_BOOTSTRAP_DATA, "waiting for the Machine's bootstrap data"))
    } else if machine.metadata.deletion_timestamp.is_some() || cluster.metadata.deletion_timestamp.is_some() {
        Some((reason::NOT_PROVISIONED, "no VM is created while the Machine or Cluster is being deleted"))
    } else {
        None
    }
}
