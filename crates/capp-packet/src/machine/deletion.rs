//! Destroys every device that provably belongs to the machine. This works even if the machine's owners are
//! gone.

use std::sync::Arc;

use keelson_capi_types::contract;
use keelson_core::cloud::failure;
use keelson_core::{Change, DestroyPermit, Destroyer, Error, Locator, Recorded, Result};
use kube::ResourceExt;

use super::lookup::DeviceLocator;
use super::network::POOL_ANNOTATION;
use super::record::RECORD;
use super::{Identity, Pass, provider_id};
use crate::api::PacketMachine;
use crate::metal::Device;

pub async fn delete(pass: &mut Pass, devices: &mut DeviceLocator) -> Result<()> {
    let object = Arc::clone(pass.object());
    if contract::is_being_moved(&object.metadata) {
        return pass.clear_intent().await;
    }
    let is_unknown = devices.identities.is_empty() && devices.recorded_ids(pass)?.is_empty();
    pass.destroy(devices).await?;

    if is_unknown {
        let note = "No device was searched for, because none is recorded and the owners that name the project are gone";
        pass.emit_warning("DeviceUnknown", note.into());
    }
    if let Err(unparsable) = provider_id::device_of(&object) {
        pass.emit_warning(
            "ProviderIDIgnored",
            format!("Only the record and the tags were used to find the device: {unparsable}"),
        );
    }
    if let Some(pool) = object.annotations().get(POOL_ANNOTATION) {
        let note =
            format!("Load balancer pool {pool} is left behind, as EMLB is not supported; delete it by hand");
        pass.emit_warning("LeftBehind", note);
    }
    Ok(())
}

impl Destroyer<PacketMachine> for DeviceLocator {
    type Accepted = ();

    /// An identity without a record or a provider ID means that an earlier controller may have sent a create.
    fn may_exist_unrecorded(&self, pass: &Pass) -> bool {
        matches!(RECORD.read(&pass.object().metadata), Ok(Recorded::Nothing))
            && Identity::recorded(pass.object()).is_some()
            && !matches!(provider_id::device_of(pass.object()), Ok(Some(_)))
    }

    fn describe_destroy(&self, device: &Device) -> Change {
        Change::destroy(
            "device",
            format!("{} ({})", device.hostname, device.id),
            "its machine is being deleted",
        )
        .named(&device.hostname)
        .with_id(&device.id)
    }

    async fn destroy(&self, permit: DestroyPermit<'_>, device: &Device) -> Result<()> {
        self.metal.delete_device(permit, &device.id).await.map_err(|error| {
            if error.is_api(422) && error.mentions(&["provisioning"]) {
                let reason =
                    format!("device {} cannot be deleted until it has finished provisioning", device.id);
                Error::polling(reason, self.poll_interval)
            } else {
                failure(format!("delete device {}", device.id), &error).into()
            }
        })
    }
}
