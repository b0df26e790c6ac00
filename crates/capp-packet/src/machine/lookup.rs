//! Finds a machine's device, and proves when there is none.

use keelson_core::{Failure, Result};
use kube::ResourceExt;

use super::provider_id::BY_DEVICE;
use super::status::{self, Fatal, reason};
use super::{Family, Identity, MachineReconciler, Pass, provider_id};
use crate::metal::{self, Device, Id};
use crate::step::{MetalStep, failure};

/// The result of reading one device.
pub enum Reading {
    Present(Device),
    /// It is certain that the device does not exist. The error is the API's word for that.
    Gone(metal::Error),
}

impl MachineReconciler {
    /// Reads a device that would be in `project`.
    ///
    /// The API answers 403 both for a device that failed to provision and, in bursts, for healthy
    /// ones. So a 403 counts as gone only if the project's whole list lacks the device too.
    pub(super) async fn read(&self, id: &Id, project: Option<&str>) -> Result<Reading, Failure> {
        let step = || format!("read device {id}");
        let error = match self.metal.device(id).await {
            Ok(device) => return Ok(Reading::Present(device)),
            Err(error) => error,
        };
        let is_gone = match project {
            Some(project) if error.is_api(403) => {
                !self.metal.project_has_device(project, id).await.step(step())?
            }
            None if error.is_api(403) => {
                let fix = "its project is unknown, so that cannot be checked; if the device is gone, clear spec.providerID";
                return Err(Failure::new(step(), format!("{error}; {fix}")));
            }
            _ => error.is_api(404),
        };
        if is_gone { Ok(Reading::Gone(error)) } else { Err(failure(step(), &error)) }
    }

    /// Reads the device that `spec.providerID` names. If it is gone, the machine fails for good.
    pub(super) async fn read_own_device(&self, pass: &mut Pass, family: &Family, id: &Id) -> Result<Device> {
        let identity = Identity::recorded(pass.object()).unwrap_or_else(|| family.identity());
        let error = match self.read(id, Some(&identity.project)).await? {
            Reading::Present(device) => {
                note_device(pass, &identity, &device).await?;
                return Ok(device);
            }
            Reading::Gone(error) => error,
        };
        // A device that was just created may not be visible everywhere yet.
        pass.ensure_settled()?;
        let fatal = if error.is_api(404) {
            Fatal::update(reason::NOT_FOUND, failure(format!("find device {id}"), &error))
        } else {
            Fatal::provisioning(id, error)
        };
        Err(status::fail(pass.status_mut(), fatal).into())
    }

    /// The devices that bear one of these identities on a fresh read, oldest first, each with its
    /// identity. Those that are being wiped are left out.
    pub(super) async fn search<'a>(
        &self,
        identities: &'a [Identity],
    ) -> Result<Vec<(Device, &'a Identity)>, Failure> {
        let mut found: Vec<(Device, &Identity)> = Vec::new();
        for identity in identities {
            let is_ours = |device: &Device| identity.marks(device) && !device.is_leaving();
            for listed in self.list_candidates(identity).await?.into_iter().filter(is_ours) {
                // Lists lag behind deletions and edits of tags too.
                if !found.iter().any(|(device, _)| device.id == listed.id)
                    && let Reading::Present(device) = self.read(&listed.id, Some(&identity.project)).await?
                    && is_ours(&device)
                {
                    found.push((device, identity));
                }
            }
        }
        found.sort_by_key(|(device, _)| {
            (device.created_at().is_none(), device.created_at(), device.id.clone())
        });
        Ok(found)
    }

    async fn list_candidates(&self, identity: &Identity) -> Result<Vec<Device>, Failure> {
        let mut candidates = Vec::new();
        for tag in identity.search_tags() {
            match self.metal.devices_tagged(&identity.project, &tag).await {
                Ok(devices) => candidates.extend(devices),
                // A project that does not exist has no devices, and a create in it is refused.
                Err(error) if error.is_api(404) => {}
                Err(error) => return Err(failure("search for the machine's device", &error)),
            }
        }
        Ok(candidates)
    }

    /// Takes over a device that an earlier attempt, or an earlier controller, created for the machine.
    pub(super) async fn adopt(&self, pass: &mut Pass, family: &Family) -> Result<Option<Device>> {
        let identities = Identity::all(pass.object(), Some(family.identity()));
        let mut found = self.search(&identities).await?.into_iter();
        let Some((device, identity)) = found.next() else { return Ok(None) };
        if let Some(other) = self.claimant(pass, &device.id)? {
            let cause = format!("it has this machine's tags, but PacketMachine {other} still names it");
            return Err(Failure::new(format!("adopt device {}", device.id), cause).into());
        }
        let duplicates: Vec<_> = found.map(|(duplicate, _)| duplicate.id.to_string()).collect();
        if !duplicates.is_empty() {
            let note = format!(
                "Using the oldest device with this machine's tags, {}; the others ({}) are destroyed with the machine",
                device.id,
                duplicates.join(", ")
            );
            pass.warn("DuplicateDevices", note);
        }
        pass.save(&format!("adopt device {}", device.id), |object| {
            object.spec.provider_id = Some(provider_id::of(&device.id));
            identity.record(object);
        })
        .await?;
        note_device(pass, identity, &device).await?;
        Ok(Some(device))
    }

    /// Another PacketMachine whose provider ID names the device. Two of them have the same tags when a
    /// Machine is replaced by one of the same name before the old device is gone.
    pub(super) fn claimant(&self, pass: &Pass, device: &Id) -> Result<Option<String>, Failure> {
        let claimants = pass.look_up(&self.packet_machines, BY_DEVICE, device.as_str(), |meta, _| {
            meta.name != pass.object().metadata.name
        })?;
        Ok(claimants.first().map(|claimant| claimant.name_any()))
    }
}

/// Records the identity of a device that has been seen, and withdraws the intent to create it.
///
/// While a new device is still being set up the intent is left to run out, since until then a list
/// that lacks the device proves nothing.
async fn note_device(pass: &mut Pass, identity: &Identity, device: &Device) -> Result<()> {
    if device.is_pending() && pass.ensure_settled().is_err() {
        return Ok(());
    }
    pass.settle_intent("record the device's identity", |object| identity.record(object)).await
}
