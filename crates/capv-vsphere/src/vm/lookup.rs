//! Reads an object's VM by its reference, or else searches for it.

use keelson_core::cloud::{CloudAttempt, failure};
use keelson_core::{Failure, Index, Locator, Observation, Ownership, Result, has_intent};
use kube::ResourceExt;

use super::bootstrap::stored_metadata;
use super::record::VmRecord;
use super::tasks::EarlierClone;
use super::{Pass, VmPass, VmResource, metadata};
use crate::api::VSphereVM;
use crate::vcenter::{self, Datacenter, MoRef, PowerState, Vm};

const ATTEMPT: &str = "look for the VM";
const BY_TASK: Index<VSphereVM> = Index { name: "task", term: |_, vm| vm?.status.as_ref()?.task_ref.clone() };

impl Locator<VSphereVM> for VmResource<'_> {
    type Resource = Vm;

    fn id(vm: &Vm) -> String {
        vm.moref.id.clone()
    }

    fn recorded_ids(&self, pass: &Pass) -> Result<Vec<String>> {
        let cloned = self.earlier_clone.result().map(|vm| vm.id.clone());
        Ok(recorded_vm(pass)?.into_iter().chain(cloned).collect())
    }

    async fn read(&mut self, pass: &mut Pass, id: &str) -> Result<Option<Vm>> {
        let moref = MoRef::vm(id);
        self.already_read.push(id.into());
        let read = self.vm_pass(pass)?.read(&moref).await;
        // Record the clone's result now. vCenter forgets the task long before somebody grants a missing
        // permission.
        if read.is_err() && self.earlier_clone.result() == Some(&moref) {
            pass.save_with_retry("record the result of the clone", |object| {
                VmRecord::edit(&mut object.metadata, |record| record.reference = Some(id.into()));
            })
            .await?;
        }
        Ok(read?)
    }

    async fn search(&mut self, pass: &mut Pass) -> Result<Vec<Vm>> {
        let found = self.vm_pass(pass)?.search(&self.earlier_clone).await?;
        let mut vms = Vec::new();
        for moref in found {
            if !self.already_read.contains(&moref.id) {
                vms.extend(self.read(pass, &moref.id).await?);
            }
        }
        Ok(vms)
    }

    async fn check_ownership(&mut self, pass: &mut Pass, vm: &Vm) -> Result<Ownership> {
        let ownership = self.vm_pass(pass)?.ownership_of(vm, self.earlier_clone.result()).await?;
        self.found_foreign_vm |= matches!(ownership, Ownership::Foreign(_))
            && vm.has_bios_uuid(self.object.spec.bios_uuid.as_deref());
        Ok(ownership)
    }

    /// A second search is needed if vCenter has forgotten the clone task, or if a deleted object has only a
    /// BIOS UUID to search by.
    fn needs_second_search(&self, pass: &Pass, _: &Observation<Vm>) -> bool {
        let has_bios_uuid = pass.object().spec.bios_uuid.is_some();
        let is_forgotten = matches!(self.earlier_clone, EarlierClone::Forgotten);
        if !pass.is_deleting() {
            // A VM that has been found once is never cloned again.
            return is_forgotten && !has_bios_uuid;
        }
        let is_unreadable = matches!(self.earlier_clone, EarlierClone::Unreadable(_));
        let has_no_reference = matches!(recorded_vm(pass), Ok(None));
        has_no_reference && !self.found_foreign_vm && (is_forgotten || has_bios_uuid && !is_unreadable)
    }

    fn record(&self, ours: &[Vm], object: &mut VSphereVM) {
        let Some(vm) = ours.first() else { return };
        // An object from a backup that was taken during the clone looks new too, but its VM may have run since,
        // and have volumes attached.
        let is_new = object.spec.bios_uuid.is_none() && has_intent(object) && !may_have_run(vm, object);
        object.spec.bios_uuid = object.spec.bios_uuid.take().or_else(|| vm.bios_uuid.clone());
        VmRecord::edit(&mut object.metadata, |record| {
            (record.reference, record.instance_uuid) = (Some(vm.moref.id.clone()), vm.instance_uuid.clone());
            if is_new {
                record.cloned_disks = vm.attached_disks().map(|disk| disk.file().into()).collect();
            }
        });
    }
}

/// A VM gets its metadata before it is first started.
fn may_have_run(vm: &Vm, object: &VSphereVM) -> bool {
    vm.power_state != PowerState::Off || metadata::is_for(&object.name_any(), &stored_metadata(vm))
}

/// The reference of the VM that the object had when it was last found.
pub(super) fn recorded_vm(pass: &Pass) -> Result<Option<String>, Failure> {
    let recorded = VmRecord::of(&pass.object().metadata)?.reference;
    Ok(recorded.or_else(|| vm_in_status(pass).map(|vm| vm.id)))
}

pub(super) fn vm_in_status(pass: &Pass) -> Option<MoRef> {
    let (kind, id) = pass.status().vm_ref.as_ref()?.split_once(':')?;
    Some(MoRef::new(kind, id))
}

impl VmPass<'_> {
    pub(super) async fn datacenter(&self) -> vcenter::Result<Datacenter> {
        self.session.datacenter(self.object.spec.clone.datacenter()).await
    }

    /// The BIOS UUID in the spec, including one that this pass has just recorded.
    pub(super) fn bios_uuid(&self) -> Option<&str> {
        self.pass.object().spec.bios_uuid.as_deref()
    }

    pub(super) async fn read(&self, vm: &MoRef) -> Result<Option<Vm>, Failure> {
        self.session.vm(vm).await.attempt(format!("read {vm}"))
    }

    async fn search(&mut self, earlier: &EarlierClone) -> Result<Vec<MoRef>> {
        let (session, record) = (self.session, VmRecord::of(&self.pass.object().metadata)?);
        let has_reference = recorded_vm(self.pass)?.is_some() || earlier.result().is_some();
        let has_pending_intent = has_intent(&**self.pass.object());
        if has_pending_intent && !has_reference {
            self.await_unrecorded_clone().await?;
        }

        let mut found = Vec::new();
        if let Some(uuid) = record.instance_uuid.as_ref().or(self.object.metadata.uid.as_ref()) {
            found.extend(session.find_vm_by_instance_uuid(None, uuid).await.attempt(ATTEMPT)?);
        }
        if let Some(uuid) = self.bios_uuid() {
            found.extend(session.find_vm_by_bios_uuid(uuid).await.attempt(ATTEMPT)?);
        }
        // Search by name too. vCenter's UUID index lags, and returns only one of the VMs that share a UUID.
        let may_exist = has_pending_intent || earlier.is_outcome_unknown() || self.bios_uuid().is_some();
        match self.look_in_folder().await {
            // vCenter hides what the account may not see, so a missing folder does not prove that the VM is
            // gone.
            Err(error) if error.is_unresolved_name() && may_exist && !has_reference && found.is_empty() => {
                let advice =
                    "the VM may be there, so give the account access to it, or create it again if it is gone";
                return Err(failure(ATTEMPT, &error).and(advice).into());
            }
            Err(error) if error.is_unresolved_name() => {}
            by_name => found.extend(by_name.attempt(ATTEMPT)?),
        }
        Ok(found)
    }

    /// The VM in `spec.folder` that has the object's name.
    pub(super) async fn vm_with_same_name(&self) -> Result<Option<MoRef>, Failure> {
        match self.look_in_folder().await {
            Err(error) if error.is_unresolved_name() => Ok(None),
            found => found.attempt(ATTEMPT),
        }
    }

    async fn look_in_folder(&self) -> vcenter::Result<Option<MoRef>> {
        let name = self.object.spec.clone.folder.as_deref().unwrap_or_default();
        let folder = self.session.folder(&self.datacenter().await?, name).await?;
        self.session.find_vm_by_name(&folder, self.name).await
    }

    /// Waits for any running clone that may be the one whose reply was lost. Its VM can appear minutes later.
    async fn await_unrecorded_clone(&mut self) -> Result<()> {
        const ATTEMPT: &str = "look for an earlier clone task";
        let template = async {
            self.session.find_template(&self.datacenter().await?, &self.object.spec.clone.template).await
        };
        let template = match template.await {
            // The template may have been renamed, so check the clones of all templates.
            Err(error) if error.is_unresolved_name() => None,
            template => Some(template.attempt(ATTEMPT)?),
        };
        for clone in self.session.recent_clones(template.as_ref()).await.attempt(ATTEMPT)? {
            let may_be_ours =
                !clone.task.has_ended() && clone.target_name.as_ref().is_none_or(|name| name == self.name);
            if may_be_ours && !self.is_recorded_by_another(&clone.task.moref)? {
                return Err(self.wait_for(&clone.task));
            }
        }
        Ok(())
    }

    fn is_recorded_by_another(&self, task: &MoRef) -> Result<bool, Failure> {
        let others =
            self.pass.list_indexed_unwatched(&self.reconciler.vms, BY_TASK, &task.id, |meta, other| {
                meta.uid != self.object.metadata.uid
                    && other.is_some_and(|other| other.spec.clone.server == self.object.spec.clone.server)
            })?;
        Ok(!others.is_empty())
    }
}
