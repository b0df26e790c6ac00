//! The record of a VM. Both the VSphereVM and its machine have it.

use keelson_core::{Failure, Record, Recorded};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::vcenter::{CryptoKey, Disk, MoRef, Vm};

pub const RECORD: Record<VmRecord> = Record::new("keelson/vm");

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmRecord {
    /// An ID that is written into the clone's extraConfig. It is chosen before the VSphereVM exists, so every
    /// backup has it.
    #[serde(rename = "cloneID", skip_serializing_if = "Option::is_none")]
    pub clone_id: Option<String>,
    /// The instance UUID that the clone requested. Once the VM is found, it is the VM's actual one.
    #[serde(rename = "instanceUUID", skip_serializing_if = "Option::is_none")]
    pub instance_uuid: Option<String>,
    /// The VM's managed object ID, such as `vm-12`.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Every attempt at the clone uses the same key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encryption_key: Option<CryptoKey>,
    /// The files of the disks that the clone created, but that look like attached volumes. They are destroyed
    /// with the VM.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cloned_disks: Vec<String>,
}

impl VmRecord {
    /// The object's own record. A record that was copied from another object counts as empty.
    pub fn of(meta: &ObjectMeta) -> Result<Self, Failure> {
        Ok(RECORD.read(meta)?.own().unwrap_or_default())
    }

    pub fn edit(meta: &mut ObjectMeta, edit: impl FnOnce(&mut Self)) {
        let mut record = Self::of(meta).unwrap_or_default();
        edit(&mut record);
        RECORD.write(meta, &record);
    }

    /// Whether the clone ID was chosen before the object was restored or moved. A VM may then have been cloned
    /// without the object knowing. The ID is the UID of the machine, or else of the VSphereVM.
    pub fn has_inherited_clone_id(&self, meta: &ObjectMeta) -> bool {
        let owners = meta.owner_references.iter().flatten().map(|owner| &owner.uid);
        self.clone_id.as_ref().is_some_and(|id| meta.uid.iter().chain(owners).all(|uid| uid != id))
    }

    /// The disks of `vm` that its clone did not create.
    pub fn foreign_disks(&self, vm: &Vm) -> Vec<Disk> {
        let is_cloned = |disk: &Disk| self.cloned_disks.iter().any(|file| file == disk.file());
        vm.attached_disks().filter(|disk| !is_cloned(disk)).cloned().collect()
    }

    pub fn names(&self, vm: &MoRef) -> bool {
        self.reference.as_ref() == Some(&vm.id)
    }
}

/// Returns a failure if the object is a copy of another object of this `kind`. A copy must not use the VM
/// that its spec names.
///
/// That applies even if the original is not here, because it may have been moved to another management
/// cluster.
pub fn refuse_copy(meta: &ObjectMeta, kind: &str) -> Result<Option<Failure>, Failure> {
    let Recorded::Copied { from, .. } = RECORD.read(meta)? else { return Ok(None) };
    let cause = format!(
        "this is a copy of {kind} {from}, whose VM is left alone; if that object is permanently gone, \
         name this one as the holder in the annotation {}",
        RECORD.annotation()
    );
    Ok(Some(Failure::new("use the VM that the spec names", cause).permanent()))
}
