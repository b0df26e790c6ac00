//! Decides whether a VM belongs to an object.
//!
//! The name, the BIOS UUID and the bootstrap data do not prove that. Each of them is copied along with the VM
//! or with the object.

use std::sync::Arc;

use keelson_core::{Claim, Failure, Index, Key, Ownership, Recorded, Result, has_intent};

use super::VmPass;
use super::lookup::vm_in_status;
use super::record::{RECORD, VmRecord};
use crate::api::VSphereVM;
use crate::conditions::reason;
use crate::vcenter::{MoRef, Vm};

const ATTEMPT: &str = "find the VM";
/// The extraConfig key that holds the record's clone ID.
pub const CLONE_ID_KEY: &str = "keelson.cloneID";
/// The extraConfig key that holds the namespace and name of the VSphereVM that the VM was cloned for.
pub const OWNER_KEY: &str = "keelson.owner";

/// Any claim to a VM rests on one of these two, so a search for rivals need not visit the whole fleet.
const BY_UID: Index<VSphereVM> =
    Index { name: "UID", term: |meta, _| Some(meta.uid.as_ref()?.to_ascii_lowercase()) };
const BY_BIOS_UUID: Index<VSphereVM> =
    Index { name: "BIOS UUID", term: |_, vm| Some(vm?.spec.bios_uuid.as_ref()?.to_ascii_lowercase()) };

impl VmPass<'_> {
    /// Decides who owns `vm`. `cloned` is the result of the object's clone task, if that is known.
    pub(super) async fn ownership_of(&self, vm: &Vm, cloned: Option<&MoRef>) -> Result<Ownership> {
        let record = VmRecord::of(&self.pass.object().metadata)?;
        if vm.bios_uuid.is_none() {
            return self.ownership_of_unreadable(vm, &record, cloned);
        }
        let claim = match self.claim_by_record(vm, &record, cloned) {
            None if self.is_claimed_by_spec(vm, &record).await? => Some(Claim::Spec),
            claim => claim,
        };
        if let Some(other) = self.other_claimant(vm, claim)? {
            let cause = format!("{} belongs to VSphereVM {other}, and is left alone", vm.moref);
            let failure = Failure::new(format!("use VM {}", vm.name), cause);
            return Ok(Ownership::Foreign(failure.with_reason(reason::NOT_PROVISIONED)));
        }
        if claim.is_none() {
            return Ok(Ownership::Foreign(self.why_foreign(vm, &record)));
        }
        if vm.is_template {
            let cause = format!("{} is a template, and is left alone; convert it back to a VM", vm.moref);
            return Err(Failure::new(ATTEMPT, cause).into());
        }
        Ok(Ownership::Ours)
    }

    /// Handles a VM whose configuration cannot be read. That happens early in its clone, and during a storage
    /// outage.
    fn ownership_of_unreadable(
        &self,
        vm: &Vm,
        record: &VmRecord,
        cloned: Option<&MoRef>,
    ) -> Result<Ownership> {
        if record.names(&vm.moref) || vm_in_status(self.pass).as_ref() == Some(&vm.moref) {
            let cause = format!(
                "{} still exists, but vCenter cannot read it; restore its storage, or remove it by hand",
                vm.moref
            );
            return Err(Failure::new(ATTEMPT, cause).with_reason(reason::NOT_FOUND_BY_BIOS_UUID).into());
        }
        if cloned == Some(&vm.moref) || has_intent(&**self.pass.object()) || self.bios_uuid().is_some() {
            let cause = format!("vCenter cannot read {} yet, and it may be this object's VM", vm.moref);
            return Err(Failure::new(ATTEMPT, cause).into());
        }
        Ok(Ownership::Foreign(self.why_foreign(vm, record)))
    }

    fn claim_by_record(&self, vm: &Vm, record: &VmRecord, cloned: Option<&MoRef>) -> Option<Claim> {
        if vm.has_instance_uuid(self.object.metadata.uid.as_deref()) {
            return Some(Claim::Marks);
        }
        // A reference alone is not enough, because a vCenter that is restored from a backup reuses
        // references.
        let is_recorded = if self.bios_uuid().is_some() {
            record.names(&vm.moref) && vm.has_bios_uuid(self.bios_uuid())
        } else {
            let is_marked =
                record.clone_id.is_some() && vm.extra_config.get(CLONE_ID_KEY) == record.clone_id.as_ref();
            vm.name == self.name && (is_marked || record.names(&vm.moref) || cloned == Some(&vm.moref))
        };
        (is_recorded || vm.has_instance_uuid(record.instance_uuid.as_deref())).then_some(Claim::Record)
    }

    /// Whether the spec proves ownership. This applies to an object that has no record yet, such as a moved
    /// object of the Go controller.
    async fn is_claimed_by_spec(&self, vm: &Vm, record: &VmRecord) -> Result<bool> {
        if record.reference.is_some() || !vm.has_bios_uuid(self.bios_uuid()) || self.other_owner(vm).is_some()
        {
            return Ok(false);
        }
        Ok(vm_in_status(self.pass).as_ref() == Some(&vm.moref)
            || vm.name == self.name && self.vm_with_same_name().await?.as_ref() == Some(&vm.moref))
    }

    /// The VSphereVM that the VM was cloned for, unless it is this one. It may belong to another shard.
    fn other_owner<'v>(&self, vm: &'v Vm) -> Option<&'v String> {
        vm.extra_config.get(OWNER_KEY).filter(|owner| **owner != self.pass.key().to_string())
    }

    /// Another VSphereVM whose claim to the VM prevents this one from using it.
    fn other_claimant(&self, vm: &Vm, own: Option<Claim>) -> Result<Option<Key>> {
        if own == Some(Claim::Marks) {
            return Ok(None);
        }
        let others = self.others_naming(vm.instance_uuid.as_deref(), vm.bios_uuid.as_deref())?;
        let claims = (others.iter()).filter_map(|other| Some((claim_of(other, vm)?, &other.metadata)));
        Ok(own.unwrap_or(Claim::Spec).other_claimant(claims))
    }

    /// Whether another object could dispute the recorded VM. None can if the VM has this object's UID.
    pub(super) fn may_have_rival(&self) -> Result<bool> {
        let instance_uuid = VmRecord::of(&self.object.metadata)?.instance_uuid;
        Ok(instance_uuid != self.object.metadata.uid
            && !self.others_naming(instance_uuid.as_deref(), self.bios_uuid())?.is_empty())
    }

    /// The other VSphereVMs whose UID is this instance UUID, or whose spec has this BIOS UUID.
    fn others_naming(
        &self,
        instance_uuid: Option<&str>,
        bios_uuid: Option<&str>,
    ) -> Result<Vec<Arc<VSphereVM>>> {
        let mut others = Vec::new();
        for (index, uuid) in [(BY_UID, instance_uuid), (BY_BIOS_UUID, bios_uuid)] {
            let Some(uuid) = uuid.map(str::to_ascii_lowercase) else { continue };
            others.extend(self.pass.list_indexed_unwatched(
                &self.reconciler.vms,
                index,
                &uuid,
                |meta, _| meta.uid != self.object.metadata.uid,
            )?);
        }
        Ok(others)
    }

    fn why_foreign(&self, vm: &Vm, record: &VmRecord) -> Failure {
        let (moref, name) = (&vm.moref, &vm.name);
        let Some(uuid) = self.bios_uuid() else {
            let cause = format!(
                "{moref} has that name already, and was not cloned for this object; it is left alone, \
                 so rename one of the two"
            );
            return Failure::new(format!("create VM {}", self.name), cause);
        };
        let only = format!("only {moref} ({name}) has the BIOS UUID {uuid}, and");
        let cause = if !vm.has_bios_uuid(Some(uuid)) {
            format!("no VM has the BIOS UUID {uuid}; {moref} is another VM, {name}, and is left alone")
        } else if let Some(owner) = self.other_owner(vm) {
            format!("{only} it was cloned for VSphereVM {owner}; it is left alone")
        } else if record.reference.is_some() {
            format!(
                "{only} it is a copy, with another instance UUID; it is left alone unless it is put in the \
                 VM's place and the annotation {} is removed",
                RECORD.annotation()
            )
        } else {
            format!(
                "{only} it may be a copy; it is left alone unless it is named {} in spec.folder",
                self.name
            )
        };
        Failure::new(ATTEMPT, cause).with_reason(reason::NOT_FOUND_BY_BIOS_UUID)
    }
}

/// The strength of another VSphereVM's claim to the VM.
fn claim_of(object: &VSphereVM, vm: &Vm) -> Option<Claim> {
    let meta = &object.metadata;
    if vm.has_instance_uuid(meta.uid.as_deref()) {
        return Some(Claim::Marks);
    }
    if !vm.has_bios_uuid(object.spec.bios_uuid.as_deref()) {
        return None;
    }
    match RECORD.read(meta) {
        Ok(Recorded::Copied { .. }) => None,
        Ok(Recorded::Own(record)) if record.reference.is_some() => {
            vm.has_instance_uuid(record.instance_uuid.as_deref()).then_some(Claim::Record)
        }
        _ => (meta.name.as_ref() == Some(&vm.name)).then_some(Claim::Spec),
    }
}
