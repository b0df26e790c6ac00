//! Finds an object's VM, and proves that it is the object's.

use keelson_core::{Failure, has_intent};

use super::bootstrap::{self, Bootstrap};
use super::{Flow, Work};
use crate::api::VSphereVM;
use crate::conditions::reason;
use crate::step::{VCenterStep, failure};
use crate::vcenter::{self, Datacenter, MoRef, Vm};

const STEP: &str = "look for the VM";

pub(super) enum Finding {
    Ours(Box<Vm>),
    Absent,
    /// A VM has the name or the BIOS UUID, but nothing shows that it is ours. The failure says so.
    Stranger(Failure),
}

impl Work<'_> {
    pub(super) async fn datacenter(&self) -> vcenter::Result<Datacenter> {
        self.session.datacenter(self.object.spec.clone.datacenter()).await
    }

    /// `cloned` is what the object's clone task says that it made.
    pub(super) async fn find(&mut self, cloned: Option<MoRef>) -> Flow<Finding> {
        let (session, spec) = (self.session, &self.object.spec);
        let datacenter = self.datacenter().await.step(STEP)?;
        if let Some(uuid) = &spec.bios_uuid {
            return self.find_by_bios_uuid(&datacenter, uuid).await;
        }

        let uid = self.object.metadata.uid.as_deref().unwrap_or_default();
        let has_uid = |vm: &Vm| vm.instance_uuid.as_deref() == Some(uid) && vm.bios_uuid.is_some();
        // The task's word comes first, since vCenter's search index can lag behind it.
        if let Some(vm) = self.read(cloned).await?.filter(has_uid) {
            return ours(vm);
        }
        if has_intent(&**self.pass.object()) {
            self.await_unrecorded_clone(&datacenter).await?;
        }
        let found = session.find_vm_by_instance_uuid(&datacenter, uid).await.step(STEP)?;
        if let Some(vm) = self.read(found).await?.filter(has_uid) {
            return ours(vm);
        }
        match self.namesake(&datacenter).await? {
            Some(vm) if has_uid(&vm) => ours(vm),
            Some(vm) => self.judge_namesake(vm).await,
            None => Ok(Finding::Absent),
        }
    }

    /// A replica or a restored backup can have the same BIOS UUID, and a search gives only one of them.
    async fn find_by_bios_uuid(&self, datacenter: &Datacenter, uuid: &str) -> Flow<Finding> {
        let has_uuid = |vm: &Vm| vm.bios_uuid.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(uuid));
        let found = self.session.find_vm_by_bios_uuid(datacenter, uuid).await.step(STEP)?;
        let (mut found, recorded) = (self.read(found).await?.filter(has_uuid), self.recorded_vm());
        let is_original = |vm: &mut Vm| {
            recorded.as_ref() == Some(&vm.moref) || vm.instance_uuid == self.object.metadata.uid
        };
        if let Some(vm) = found.take_if(is_original) {
            return ours(vm);
        }
        if let Some(vm) = self.read(recorded.clone()).await?.filter(has_uuid) {
            return ours(vm);
        }
        if let Some(vm) = self.namesake(datacenter).await?.filter(has_uuid) {
            return ours(vm);
        }
        match found {
            // A VM that is registered anew gets another reference.
            Some(vm) if recorded.is_none() || vm.name == self.name => ours(vm),
            Some(vm) => {
                let cause = format!(
                    "only {} ({}) has the BIOS UUID {uuid}, and it is a copy; it is left alone unless it is renamed to {}",
                    vm.moref, vm.name, self.name
                );
                let failure = Failure::new("find the VM", cause).with_reason(reason::NOT_FOUND_BY_BIOS_UUID);
                Ok(Finding::Stranger(failure))
            }
            None => Ok(Finding::Absent),
        }
    }

    /// The VM that has the object's name, in its folder.
    async fn namesake(&self, datacenter: &Datacenter) -> Result<Option<Vm>, Failure> {
        let folder = self.object.spec.clone.folder.as_deref().unwrap_or_default();
        let found = match self.session.folder(datacenter, folder).await {
            Ok(folder) => self.session.find_vm_by_name(&folder, self.name).await.step(STEP)?,
            // No folder, no VM in it. A clone says what is wrong with the folder.
            Err(vcenter::Error::NotFound { .. } | vcenter::Error::Ambiguous { .. }) => None,
            Err(error) => return Err(failure(STEP, &error)),
        };
        self.read(found).await
    }

    /// The VM that the object had when it was last found.
    pub(super) fn recorded_vm(&self) -> Option<MoRef> {
        let (kind, id) = self.pass.status().vm_ref.as_ref()?.split_once(':')?;
        Some(MoRef::new(kind, id))
    }

    pub(super) async fn read(&self, vm: Option<MoRef>) -> Result<Option<Vm>, Failure> {
        let Some(vm) = vm else { return Ok(None) };
        self.session.vm(&vm).await.step(format!("read {vm}"))
    }

    /// A move changes the object's UID, so the VM's bootstrap data may be the only proof left.
    async fn judge_namesake(&self, vm: Vm) -> Flow<Finding> {
        let clash = |why: &str| {
            let cause = format!(
                "{} has that name already, {why}; it is left alone, so rename one of the two",
                vm.moref
            );
            Failure::new(format!("create VM {}", self.name), cause)
        };
        if vm.bios_uuid.is_none() && has_intent(&**self.pass.object()) {
            return Err(Failure::new(
                STEP,
                format!("vCenter cannot read {} yet, which may be its clone", vm.moref),
            )
            .into());
        }
        let owners = self.pass.list(&self.reconciler.vms, "", |meta, other| {
            let names_it =
                |other: &VSphereVM| other.spec.bios_uuid.is_some() && other.spec.bios_uuid == vm.bios_uuid;
            meta.uid != self.object.metadata.uid
                && other.is_some_and(|other| meta.uid == vm.instance_uuid || names_it(other))
        })?;
        if !owners.is_empty() {
            return Ok(Finding::Stranger(clash("and belongs to another VSphereVM")));
        }
        match Bootstrap::read(self.pass).await {
            Ok(Some(bootstrap)) if bootstrap.is_in(&vm.extra_config) => ours(vm),
            Ok(_) => Ok(Finding::Stranger(clash("and does not hold this machine's bootstrap data"))),
            Err(failure) if failure.reason() == Some(bootstrap::UNUSABLE) && self.pass.is_deleting() => {
                Ok(Finding::Stranger(clash("and the bootstrap data that could prove it ours is gone")))
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// Waits for any clone that may be the one whose reply was lost. Its VM can appear minutes later.
    async fn await_unrecorded_clone(&mut self, datacenter: &Datacenter) -> Flow {
        const STEP: &str = "look for an earlier clone task";
        let template = match self.session.find_template(datacenter, &self.object.spec.clone.template).await {
            // It may have been renamed since.
            Err(vcenter::Error::NotFound { .. } | vcenter::Error::Ambiguous { .. }) => None,
            template => Some(template.step(STEP)?),
        };
        for clone in self.session.recent_clones(template.as_ref()).await.step(STEP)? {
            let may_be_ours =
                !clone.task.has_ended() && clone.target_name.as_ref().is_none_or(|name| name == self.name);
            if may_be_ours && !self.is_recorded_by_another(&clone.task.moref)? {
                return Err(self.wait_for(&clone.task));
            }
        }
        Ok(())
    }

    fn is_recorded_by_another(&self, task: &MoRef) -> Result<bool, Failure> {
        let records = |other: &VSphereVM| {
            other.spec.clone.server == self.object.spec.clone.server
                && other.status.as_ref().is_some_and(|status| status.task_ref.as_ref() == Some(&task.id))
        };
        let others = self.pass.list(&self.reconciler.vms, "", |meta, other| {
            meta.uid != self.object.metadata.uid && other.is_some_and(records)
        })?;
        Ok(!others.is_empty())
    }
}

fn ours(vm: Vm) -> Flow<Finding> {
    if vm.is_template {
        return Err(Failure::new(
            STEP,
            format!("{} is a template, and is left alone; convert it back to a VM", vm.moref),
        )
        .into());
    }
    Ok(Finding::Ours(Box::new(vm)))
}
