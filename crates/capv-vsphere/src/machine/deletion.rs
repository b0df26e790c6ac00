//! Deletes a machine's VSphereVM. This also works after a restore that lost the owner reference, or the
//! VSphereVM itself.

use std::sync::Arc;

use keelson_capi_types::{Machine, MachineOwners, contract};
use keelson_core::{Failure, Key, Outcome, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::{MachineReconciler, Pass, desired, naming, owner_machines, status};
use crate::api::{VSphereMachine, VSphereVM};
use crate::vm::{RECORD, VmRecord};

impl MachineReconciler {
    pub(super) async fn delete(&self, pass: &mut Pass, owners: MachineOwners) -> Result<Outcome> {
        let machine = match owners.machine {
            None => self.referring_machine(pass)?,
            owner => owner,
        };
        let Some(vm) = self.own_vm(pass, machine.as_deref()).await? else {
            return self.recreate_vm(pass, MachineOwners { machine, ..owners }).await;
        };
        // Remove the machine's record first. A missing VSphereVM then means that the VM has been destroyed.
        pass.save("remove the machine's record of the VM", |object| {
            RECORD.remove(&mut object.metadata);
        })
        .await?;
        self.sync_power_off(pass, &vm).await?;
        pass.delete(&self.vms, &vm.metadata, "its machine is being deleted").await?;
        Ok(Outcome::waiting(status::deletion_progress(&vm)))
    }

    /// The Machine whose infrastructureRef names the object. Cluster API sets no owner reference while it is
    /// paused.
    fn referring_machine(&self, pass: &Pass) -> Result<Option<Arc<Machine>>, Failure> {
        let key = pass.key();
        let refers = |machine: &Machine| {
            machine.spec.infrastructure_ref.name_of::<VSphereMachine>() == Some(key.name.as_str())
        };
        let found = pass.list_unwatched(&self.core.machines, |meta, machine| {
            meta.namespace.as_deref() == Some(&key.namespace) && machine.is_some_and(refers)
        })?;
        Ok(found.into_iter().next())
    }

    /// Finds the machine's VSphereVM by the name that follows from the Machine's. If the Machine is unknown,
    /// all VSphereVMs of the namespace are searched.
    async fn own_vm(&self, pass: &Pass, machine: Option<&Machine>) -> Result<Option<Arc<VSphereVM>>> {
        let (object, key) = (pass.object(), pass.key());
        let is_own = |meta: &ObjectMeta| owner_machines(meta).next() == Some(&key.name);
        let machine =
            contract::owner_name::<Machine>(&object.metadata).or_else(|| machine?.metadata.name.as_deref());
        // Cluster API gives the Machine and the VSphereMachine the same name.
        if let Ok(name) = naming::vm_name(&object.spec, machine.unwrap_or(&key.name)).await {
            let named = pass.get_or_fetch(&self.vms, &key.sibling(name)).await?;
            let named = named.filter(|vm| is_own(&vm.metadata) || is_unclaimed_match(object, vm));
            if named.is_some() || machine.is_some() {
                return Ok(named);
            }
        }
        let Some(vm) = pass.fetch_all::<VSphereVM>(&key.namespace, |meta, _| is_own(meta)).await?.pop()
        else {
            return Ok(None);
        };
        Ok(pass.get_or_fetch(&self.vms, &Key::of(&vm.metadata)).await?)
    }

    /// Creates the VSphereVM again if the machine still records a VM, or is from a backup that predates its
    /// VM. Only a VSphereVM can destroy that VM, or confirm that it is gone.
    async fn recreate_vm(&self, pass: &mut Pass, owners: MachineOwners) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        let record = VmRecord::of(&object.metadata)?;
        let vm = match (&record.reference, &object.spec.provider_id) {
            (Some(reference), Some(_)) => format!("VM {reference} still exists"),
            (_, None) if record.has_inherited_clone_id(&object.metadata) => {
                "it got a VM after its backup".into()
            }
            _ => return Ok(Outcome::Done),
        };
        let namespace = pass.get(&self.namespaces, &Key::new("", &pass.key().namespace))?;
        let can_create_objects =
            namespace.is_some_and(|namespace| namespace.metadata.deletion_timestamp.is_none());
        if let MachineOwners { machine: Some(machine), cluster: Some(cluster) } = owners
            && can_create_objects
            && let Ok(spec) = self.desired_spec(pass, &machine, &cluster)
        {
            let key = pass.key().sibling(naming::vm_name(&object.spec, &machine.name_any()).await?);
            self.create_vm(pass, &machine, key, &spec, "the machine's VM must be destroyed").await?;
            return Ok(Outcome::waiting("waiting for a new VSphereVM to destroy the VM"));
        }
        let text =
            format!("Its VSphereVM is gone, and cannot be created again. If {vm}, remove that VM by hand");
        pass.emit_warning("NotSearched", text);
        Ok(Outcome::Done)
    }
}

/// Whether a VSphereVM that names no machine can belong to this one. A restored backup of the Go controller's
/// objects has such VSphereVMs.
fn is_unclaimed_match(machine: &VSphereMachine, vm: &VSphereVM) -> bool {
    let agrees = |own: &String| {
        let of_vm = vm.spec.bios_uuid.as_deref().and_then(|uuid| desired::provider_id(uuid).ok());
        of_vm.is_some_and(|of_vm| of_vm.eq_ignore_ascii_case(own.trim()))
    };
    owner_machines(&vm.metadata).next().is_none() && machine.spec.provider_id.as_ref().is_none_or(agrees)
}
