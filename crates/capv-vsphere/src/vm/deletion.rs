//! Powers a VM off, detaches the disks that its clone did not create, and destroys it.

use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, Defer, DestroyPermit, Destroyer, Failure, Permit, Result};

use super::lookup::recorded_vm;
use super::record::VmRecord;
use super::{DELETION_REASON, Pass, VmPass, VmResource};
use crate::api::VSphereVM;
use crate::vcenter::{Disk, MoRef, Vm};

const ATTEMPT: &str = "destroy the VM";

impl Destroyer<VSphereVM> for VmResource<'_> {
    type Accepted = MoRef;

    /// The fields of the spec and the status are the only traces that the Go controller leaves of a clone.
    fn may_exist_unrecorded(&self, pass: &Pass) -> bool {
        let (object, status) = (pass.object(), pass.status());
        object.spec.bios_uuid.is_some()
            || status.task_ref.is_some()
            || status.clone_mode.is_some()
            || VmRecord::of(&object.metadata)
                .is_ok_and(|record| record.has_inherited_clone_id(&object.metadata))
    }

    async fn prepare_destroy(&mut self, pass: &mut Pass, vm: &Vm) -> Result<()> {
        pass.status_mut().vm_ref = Some(vm.moref.to_string());
        let mut vm_pass = self.vm_pass(pass)?;
        vm_pass.power_off(vm).await.defer()?;
        vm_pass.leave_module(vm).await.defer()?;
        vm_pass.ensure_idle(vm).await?;
        vm_pass.detach_disks(vm).await
    }

    fn describe_destroy(&self, vm: &Vm) -> Change {
        Change::destroy("VM", format!("{} ({})", vm.name, vm.moref.id), DELETION_REASON)
            .named(&vm.name)
            .with_id(&vm.moref.id)
    }

    async fn destroy(&self, permit: DestroyPermit<'_>, vm: &Vm) -> Result<MoRef> {
        Ok(self.session()?.destroy(permit, &vm.moref).await.attempt(ATTEMPT)?)
    }

    async fn await_destroy(&mut self, pass: &mut Pass, task: MoRef) -> Result<()> {
        self.vm_pass(pass)?.await_task(&task, ATTEMPT).await
    }
}

impl VmResource<'_> {
    pub(super) async fn delete(&mut self, pass: &mut Pass) -> Result<()> {
        if pass.status().task_ref.is_some() {
            self.earlier_clone = self.vm_pass(pass)?.resume_task().await?;
        }
        pass.destroy(self).await?;
        if self.found_foreign_vm {
            return Ok(());
        }
        if recorded_vm(pass)?.is_none() {
            self.earlier_clone.clear_task_ref(pass)?;
        }
        self.delete_node(pass).await
    }
}

impl VmPass<'_> {
    /// Detaches the disks that the clone did not create. vCenter deletes every disk of a VM that it destroys,
    /// including persistent volumes.
    async fn detach_disks(&mut self, vm: &Vm) -> Result<()> {
        const ATTEMPT: &str = "detach the disks that are not the VM's own";
        let session = self.session;
        let mut disks = self.foreign_disks(&vm.moref).await?;
        if disks.is_empty() {
            return Ok(());
        }
        // A snapshot still references a detached disk, so the snapshots must be removed first.
        if session.has_snapshots(&vm.moref).await.attempt(ATTEMPT)? {
            let detail = format!("{}: remove its snapshots, to detach its disks", vm.name);
            let change = Change::update("VM", detail, DELETION_REASON).destructive();
            let remove = async |permit: Permit<'_>| session.remove_snapshots(permit, &vm.moref).await;
            self.run_task(vm, "remove the VM's snapshots", change, remove).await?;
            if session.has_snapshots(&vm.moref).await.attempt(ATTEMPT)? {
                return Err(Failure::new(ATTEMPT, "the VM still has snapshots").into());
            }
            disks = self.foreign_disks(&vm.moref).await?;
        }
        let files = disks.iter().map(Disk::file).collect::<Vec<_>>().join(", ");
        let change = Change::update("VM", format!("{}: detach and keep {files}", vm.name), DELETION_REASON);
        let detach = async |permit: Permit<'_>| session.detach_disks(permit, &vm.moref, &disks).await;
        self.run_task(vm, ATTEMPT, change, detach).await?;
        match self.foreign_disks(&vm.moref).await?.first() {
            Some(disk) => Err(Failure::new(ATTEMPT, format!("{} is still attached", disk.file())).into()),
            None => Ok(()),
        }
    }

    /// The disks that the clone did not create. The VM is read again, because a volume can be attached until
    /// the node is off.
    async fn foreign_disks(&self, vm: &MoRef) -> Result<Vec<Disk>, Failure> {
        let Some(vm) = self.read(vm).await? else { return Ok(Vec::new()) };
        if vm.config_file.is_empty() {
            return Err(Failure::new(
                ATTEMPT,
                "vCenter does not report the VM's configuration file, so its own disks are unknown",
            ));
        }
        Ok(VmRecord::of(&self.pass.object().metadata)?.foreign_disks(&vm))
    }
}
