//! The VSphereMachine controller. It keeps one VSphereVM for each machine, and never calls vCenter.

mod deletion;
mod desired;
mod host_label;
mod naming;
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

/// Names the machine of a VSphereVM, since a restore drops the owner reference.
const MACHINE_ANNOTATION: &str = "keelson/machine";

pub struct MachineReconciler {
    pub filter: WatchFilter,
    /// How long the progress of a new VM may go unrepeated on its machine.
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

    const FINALIZER: Option<&'static str> = Some("vspheremachine.infrastructure.cluster.x-k8s.io");

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<MachineOwners>> {
        let object = Arc::clone(pass.object());
        let owners = self.core.machine_owners(pass, &object.metadata, None).await?;
        let show_missing_cluster =
            |status: &mut _, missing: &str| status::wait(status, status::WAITING_FOR_CLUSTER, missing);
        Ok(owners
            .reason_to_stop(pass, "no Machine owns it yet", show_missing_cluster)
            .unwrap_or(Admission::Active(owners)))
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
        if let Some(failure) = status::failure(pass.status()) {
            return Ok(status::stop(pass.status_mut(), &failure));
        }
        let key = pass.key().sibling(naming::vm_name(&pass.object().spec, &machine.name_any()).await?);
        match pass.get_or_fetch(&self.vms, &key).await? {
            Some(vm) => self.follow(pass, &machine, &cluster, &vm).await,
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

impl MachineReconciler {
    async fn create(
        &self,
        pass: &mut Pass,
        machine: &Machine,
        cluster: &Cluster,
        key: Key,
    ) -> Result<Outcome> {
        if let Some((reason, message)) = hindrance(machine, cluster) {
            status::wait(pass.status_mut(), reason, message);
            return Ok(Outcome::waiting(message));
        }
        let object = pass.object();
        if object.spec.provider_id.is_some()
            && let Some(refusal) = vm::refuse_copy(&object.metadata, "VSphereMachine")?
        {
            return Err(refusal.into());
        }
        let spec = self.desired_spec(pass, machine, cluster)?;
        self.create_vm(pass, machine, key, &spec, "the machine has none").await?;
        Ok(status::start(pass.status_mut()))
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
        let mut metadata =
            ObjectMeta { namespace: Some(key.namespace), name: Some(key.name), ..ObjectMeta::default() };
        mark(&mut metadata, object, machine);
        let record = match spec.bios_uuid {
            Some(_) => VmRecord::of(&object.metadata)?,
            None => VmRecord { clone_id: object.uid(), ..VmRecord::default() },
        };
        RECORD.write(&mut metadata, &record);
        // With it from the start, the VM's controller need not write it.
        finalizers::add(&mut metadata, vm::FINALIZER);
        // A stale copy of a machine that is being deleted must not bring its VM back.
        pass.ensure_current().await?;
        pass.create::<VSphereVM>(vec![(metadata, json!({"spec": spec}))], why).await
    }

    async fn follow(
        &self,
        pass: &mut Pass,
        machine: &Machine,
        cluster: &Cluster,
        vm: &VSphereVM,
    ) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        let name = vm.name_any();
        if let Some(other) = machines_of(&vm.metadata).find(|owner| *owner != object.name_any()) {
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
            let mut edited = vm.clone();
            desired::update(&mut edited.spec, wanted);
            // One write at a time: the first wakes the object for the second.
            if edited.spec == vm.spec {
                let what = format!("set the owner and labels of VSphereVM {name}");
                pass.edit_metadata(&self.vms, &vm.metadata, &what, |meta| mark(meta, &object, machine))
                    .await?;
            } else {
                pass.update(&self.vms, vm, "bring its spec in line with the machine's", |vm| *vm = edited)
                    .await?;
            }
        } else {
            self.hand_on_power_off(pass, vm).await?;
        }
        Ok(outcome)
    }

    /// A shutdown that hangs can be hurried on either object, so once it has begun the less patient wins.
    async fn hand_on_power_off(&self, pass: &mut Pass, vm: &VSphereVM) -> Result<()> {
        let wanted = pass.object().spec.power_off.clone();
        if vm.metadata.deletion_timestamp.is_some()
            && desired::patience(&wanted) >= desired::patience(&vm.spec.power_off)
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

/// The names of the machines that a VSphereVM says it belongs to.
fn machines_of(vm: &ObjectMeta) -> impl Iterator<Item = &str> {
    let is_unowned = contract::owner_name::<VSphereMachine>(vm).is_none();
    let annotated =
        vm.annotations.as_ref().and_then(|all| all.get(MACHINE_ANNOTATION)).filter(|_| is_unowned);
    contract::owner_names::<VSphereMachine>(vm).chain(annotated.map(String::as_str))
}

/// Gives a VSphereVM its owner and its labels.
fn mark(vm: &mut ObjectMeta, owner: &VSphereMachine, machine: &Machine) {
    contract::add_owner(vm, owner, false);
    vm.annotations.get_or_insert_default().insert(MACHINE_ANNOTATION.into(), owner.name_any());
    contract::inherit_labels(vm, &machine.metadata);
    contract::inherit_labels(vm, &owner.metadata);
}

/// Why a machine may not get a VM yet.
fn hindrance(machine: &Machine, cluster: &Cluster) -> Option<(&'static str, &'static str)> {
    let milestones = &cluster.status.initialization;
    let has_bootstrap_data = !machine.spec.bootstrap.data_secret_name.is_empty();
    if !milestones.infrastructure_provisioned {
        Some((status::WAITING_FOR_CLUSTER, "waiting for the Cluster's infrastructure to be provisioned"))
    } else if !has_bootstrap_data
        && !milestones.control_plane_initialized
        && !contract::is_control_plane(machine)
    {
        Some(("WaitingForControlPlaneInitialized", "waiting for the control plane to be initialized"))
    } else if !has_bootstrap_data {
        Some(("WaitingForBootstrapData", "waiting for the Machine's bootstrap data"))
    } else if machine.metadata.deletion_timestamp.is_some() || cluster.metadata.deletion_timestamp.is_some() {
        Some((reason::NOT_PROVISIONED, "no VM is created while the Machine or Cluster is being deleted"))
    } else {
        None
    }
}
