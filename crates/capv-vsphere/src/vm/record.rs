//! What a VSphereVM, and its machine, record of their VM.

use keelson_core::{Failure, Record, Recorded};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::vcenter::{CryptoKey, MoRef};

pub const RECORD: Record<VmRecord> = Record::new("keelson/vm");

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmRecord {
    /// What the clone is marked with. It is chosen before the VSphereVM exists, so every backup has it.
    #[serde(rename = "cloneID", skip_serializing_if = "Option::is_none")]
    pub clone_id: Option<String>,
    /// The one that the clone asked for, and then the one that the VM has.
    #[serde(rename = "instanceUUID", skip_serializing_if = "Option::is_none")]
    pub instance_uuid: Option<String>,
    /// Such as `vm-12`.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Every attempt at the clone uses the same key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encryption_key: Option<CryptoKey>,
    /// The files of the disks that the clone made, but that look as if they had been attached later.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cloned_disks: Vec<String>,
}

impl VmRecord {
    /// The object's own record. One that came with a copy counts as empty.
    pub fn of(meta: &ObjectMeta) -> Result<Self, Failure> {
        Ok(RECORD.read(meta)?.own().unwrap_or_default())
    }

    pub fn edit(meta: &mut ObjectMeta, edit: impl FnOnce(&mut Self)) {
        let mut record = Self::of(meta).unwrap_or_default();
        edit(&mut record);
        RECORD.write(meta, &record);
    }

    pub fn names(&self, vm: &MoRef) -> bool {
        self.reference.as_ref() == Some(&vm.id)
    }
}

/// Why an object whose spec names a VM may not have it, if the object is a copy of another of this `kind`.
///
/// That holds even if the other is not here, since it may have been moved to another management cluster.
pub fn refuse_copy(meta: &ObjectMeta, kind: &str) -> Result<Option<Failure>, Failure> {
    let Recorded::Copied { from, .. } = RECORD.read(meta)? else { return Ok(None) };
    let cause = format!(
        "this is a copy of {kind} {from}, whose VM is left alone; if that object is gone for good, \
         name this one as the holder in the annotation {}",
        RECORD.annotation()
    );
    Ok(Some(Failure::new("use the VM that the spec names", cause).permanent()))
}
