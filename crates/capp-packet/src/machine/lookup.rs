//! Finds a machine's devices, and proves when there is none.

use std::sync::Arc;
use std::time::Duration;

use keelson_core::cloud::{CloudAttempt, failure};
use keelson_core::{Cache, Destroyer, Failure, Locator, Observation, Ownership, Result};

use super::status::{Fatal, reason};
use super::{Identity, MachineReconciler, Pass, Relatives, claims, provider_id};
use crate::api::PacketMachine;
use crate::metal::{self, Device, ElasticIp, Id, Metal};

/// The devices of one machine, for one pass.
pub struct Devices {
    pub metal: Arc<Metal>,
    pub relatives: Relatives,
    /// Every identity that a device of the machine may bear, the recorded one first.
    pub identities: Vec<Identity>,
    pub poll_interval: Duration,
    /// The cluster's address, once it has been looked up for a new control-plane device.
    pub elastic_ip: Option<ElasticIp>,
    /// Why the first device that was read is gone, if it is.
    pub loss: Option<Fatal>,
    machines: Cache<PacketMachine>,
    is_deleting: bool,
}

/// The result of reading one device.
enum Reading {
    Present(Box<Device>),
    /// It is certain that the device does not exist. The error is the API's word for that.
    Gone(metal::Error),
}

impl Devices {
    pub fn new(reconciler: &MachineReconciler, pass: &Pass, relatives: Relatives) -> Self {
        let mut identities: Vec<_> =
            Identity::recorded(pass.object()).into_iter().chain(relatives.identity(pass.object())).collect();
        identities.dedup();
        Self {
            metal: Arc::clone(&reconciler.metal),
            relatives,
            identities,
            poll_interval: reconciler.intervals.provisioning,
            elastic_ip: None,
            loss: None,
            machines: reconciler.packet_machines.clone(),
            is_deleting: pass.is_deleting(),
        }
    }

    /// Reads a device that would be in the project of `identity`.
    ///
    /// The API answers 403 both for a device that has left the project and, in bursts, for healthy
    /// ones. So a 403 counts as gone only if the project's whole list agrees.
    async fn reading(&self, id: &Id, identity: Option<&Identity>) -> Result<Reading, Failure> {
        let step = || format!("read device {id}");
        let error = match self.metal.device(id).await {
            Ok(device) => return Ok(Reading::Present(device.into())),
            Err(error) => error,
        };
        let is_gone = match identity {
            Some(identity) if error.is_api(403) => {
                let listed = self.metal.devices(&identity.project).await.attempt(step())?;
                !listed.iter().any(|device| device.id == *id && !device.is_leaving())
            }
            None if error.is_api(403) => {
                let fix = "its project is unknown, so that cannot be checked; if the device is gone, clear spec.providerID";
                return Err(Failure::new(step(), format!("{error}; {fix}")));
            }
            _ => error.is_api(404),
        };
        if is_gone { Ok(Reading::Gone(error)) } else { Err(failure(step(), &error)) }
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
}

impl Locator<PacketMachine> for Devices {
    type Resource = Device;

    fn id(device: &Device) -> String {
        device.id.to_string()
    }

    fn recorded_ids(&self, pass: &Pass) -> Result<Vec<String>> {
        // A provider ID that names no device holds up no deletion.
        let named = provider_id::device_of(pass.object()).ok().flatten();
        let ids = named.into_iter().chain(claims::recorded(&pass.object().metadata)?);
        Ok(ids.map(|id| id.to_string()).collect())
    }

    async fn read(&mut self, _: &mut Pass, id: &str) -> Result<Option<Device>> {
        let id: Id = id.parse().map_err(|error| Failure::new(format!("read device {id}"), error))?;
        let loss = match self.reading(&id, self.identities.first()).await? {
            // A deletion does not wait for the wipe.
            Reading::Present(device) if self.is_deleting && device.is_leaving() => return Ok(None),
            Reading::Present(device) => return Ok(Some(*device)),
            Reading::Gone(error) if error.is_api(404) => {
                Fatal::update(reason::NOT_FOUND, failure(format!("find device {id}"), &error))
            }
            Reading::Gone(error) => Fatal::provisioning(&id, error),
        };
        self.loss.get_or_insert(loss);
        Ok(None)
    }

    /// Oldest first, and without those that are being wiped.
    async fn search(&mut self, pass: &mut Pass) -> Result<Vec<Device>> {
        // A provider ID is never rewritten, so no other device could take the place of the one that it names.
        if !self.is_deleting && provider_id::device_of(pass.object())?.is_some() {
            return Ok(Vec::new());
        }
        let mut found: Vec<Device> = Vec::new();
        for identity in &self.identities {
            let is_match = |device: &Device| identity.marks(device) && !device.is_leaving();
            for listed in self.list_candidates(identity).await? {
                // Lists lag behind deletions and edits of tags too.
                if is_match(&listed)
                    && !found.iter().any(|device| device.id == listed.id)
                    && let Reading::Present(device) = self.reading(&listed.id, Some(identity)).await?
                    && is_match(&device)
                {
                    found.push(*device);
                }
            }
        }

        found.sort_by_key(|device| (device.created_at().is_none(), device.created_at(), device.id.clone()));
        Ok(found)
    }

    async fn check_ownership(&mut self, pass: &mut Pass, device: &Device) -> Result<Ownership> {
        Ok(claims::prove(pass, &self.machines, &self.identities, device)?)
    }

    fn needs_second_search(&self, pass: &Pass, seen: &Observation<Device>) -> bool {
        seen.ours.is_empty() && seen.foreign.is_empty() && self.is_deleting && self.may_exist_unrecorded(pass)
    }

    fn record(&self, ours: &[Device], machine: &mut PacketMachine) {
        let Some(device) = ours.first() else { return };
        if !self.is_deleting && matches!(provider_id::device_of(machine), Ok(None)) {
            machine.spec.provider_id = Some(provider_id::of(&device.id));
        }
        let identity = self.identities.iter().find(|identity| identity.fits(device));
        claims::record(machine, identity, Some(&device.id));
    }

    /// While a new device is being set up the intent is left to run out, since until then a list that
    /// lacks the device proves nothing.
    fn fulfils_intent(&self, device: &Device, _: &str) -> bool {
        self.is_deleting || !device.is_pending()
    }
}
