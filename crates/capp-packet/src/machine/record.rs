//! The annotation in which a PacketMachine records its device.

use keelson_core::{Failure, Record};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::metal::Id;

/// The device record. It is always written together with the [`Identity`](super::Identity), so a copied
/// record shows that the identity was copied too.
pub const RECORD: Record<DeviceRecord> = Record::new("keelson/device");

#[derive(Deserialize, Serialize)]
pub struct DeviceRecord {
    /// `None` while the device has been requested but its ID is not known yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Id>,
}

/// The device ID in the machine's own record. A copied record is ignored.
pub fn recorded_device(meta: &ObjectMeta) -> Result<Option<Id>, Failure> {
    Ok(RECORD.read(meta)?.own().and_then(|record| record.id))
}
