//! Destroys every device that is provably the machine's, whichever of its owners are left.

use std::sync::Arc;

use keelson_capi_types::{Machine, contract};
use keelson_core::{Change, Failure, Outcome, Result};
use kube::ResourceExt;

use super::lookup::Reading;
use super::network::POOL_ANNOTATION;
use super::provider_id::{BY_DEVICE, ORDERED};
use super::{Identity, MachineReconciler, Pass, Relatives, provider_id};
use crate::metal::{Device, Id};
use crate::step::failure;

impl MachineReconciler {
    pub(super) async fn delete(&self, pass: &mut Pass, relatives: &Relatives) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        if contract::is_being_moved(&object.metadata) {
            return Ok(Outcome::Done);
        }
        let named = provider_id::device_of(&object)?;
        let owner = contract::owner_name::<Machine>(&object.metadata);
        let current = (relatives.packet_cluster.as_ref().zip(relatives.cluster.as_ref()).zip(owner))
            .map(|((packet_cluster, cluster), owner)| Identity::new(packet_cluster, cluster, owner.into()));
        let identities = Identity::all(&object, current);
        if named.is_none() && identities.is_empty() {
            let note =
                "No device was searched for: none is recorded, and the owners that name the project are gone";
            pass.warn("DeviceUnknown", note.into());
        }

        let mut devices = Vec::new();
        if let Some(id) = &named
            && let Reading::Present(device) =
                self.read(id, identities.first().map(|identity| &*identity.project)).await?
        {
            devices.push(device);
        }
        // A failed search keeps the finalizer, but does not keep the named device running.
        let others = self.others_with_our_tags(pass, &identities, named.as_ref()).await;
        devices.extend(others.iter().flatten().cloned());
        let outcome = self.destroy(pass, &devices).await?;
        others?;

        if outcome == Outcome::Done {
            if !devices.is_empty() {
                pass.settle_intent("withdraw the intent to create", |_| {}).await?;
            }
            if let Some(pool) = object.annotations().get(POOL_ANNOTATION) {
                let note = format!(
                    "Load balancer pool {pool} is left behind, as EMLB is not supported; delete it by hand"
                );
                pass.warn("LeftBehind", note);
            }
        }
        Ok(outcome)
    }

    async fn others_with_our_tags(
        &self,
        pass: &Pass,
        identities: &[Identity],
        named: Option<&Id>,
    ) -> Result<Vec<Device>, Failure> {
        let mut others = Vec::new();
        for (device, _) in self.search(identities).await? {
            if Some(&device.id) != named
                && self.claimant(pass, &device.id)?.is_none()
                && !self.is_awaited(pass, &device)?
            {
                others.push(device);
            }
        }
        Ok(others)
    }

    /// Whether the device may be the one that a successor with the same tags has ordered and not yet
    /// recorded. That object will adopt it, or destroy it in turn.
    fn is_awaited(&self, pass: &Pass, device: &Device) -> Result<bool, Failure> {
        let awaiting = pass.look_up(&self.packet_machines, BY_DEVICE, ORDERED, |meta, other| {
            meta.deletion_timestamp.is_none()
                && other.and_then(Identity::recorded).is_some_and(|identity| identity.marks(device))
        })?;
        Ok(!awaiting.is_empty())
    }

    /// Does not wait for the devices to be wiped.
    async fn destroy(&self, pass: &mut Pass, devices: &[Device]) -> Result<Outcome> {
        let doomed: Vec<_> = devices.iter().filter(|device| !device.is_leaving()).collect();
        let mut outcome = Outcome::Done;
        for device in doomed {
            let change = Change::destroy(
                "device",
                format!("{} ({})", device.hostname, device.id),
                "its machine is being deleted",
            );
            let result = match pass
                .change(change, async |permit| self.metal.delete_device(permit, &device.id).await)
                .await
            {
                Err(keelson_core::Error::Planned) => continue,
                sent => sent?,
            };
            match result {
                Ok(()) => {}
                Err(error) if error.is_api(422) && error.mentions(&["provisioning"]) => {
                    let reason =
                        format!("device {} cannot be deleted until it has finished provisioning", device.id);
                    outcome = Outcome::polling(reason, self.intervals.provisioning);
                }
                Err(error) => return Err(failure(format!("delete device {}", device.id), &error).into()),
            }
        }
        Ok(outcome)
    }
}
