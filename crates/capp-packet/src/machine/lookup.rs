//! Finds a machine's devices, or proves that it has none.

use std::sync::Arc;
use std::time::Duration;

use keelson_core::cloud::{CloudAttempt, failure};
use keelson_core::{Cache, Destroyer, Failure, Locator, Observation, Ownership, Result};

use super::record::recorded_device;
use super::status::{TerminalFailure, reason};
use super::{Identity, MachineReconciler, Pass, Related, claims, provider_id};
use crate::api::PacketMachine;
use crate::metal::{self, Device, ElasticIp, Id, Metal};

/// Locates the devices of one machine during one pass.
pub struct DeviceLocator {
    pub metal: Arc<Metal>,
    pub related: Related,
    /// Every identity whose tags a device of the machine may have. The recorded identity comes first.
    pub identities: Vec<Identity>,
    pub poll_interval: Duration,
    /// The cluster's address, once it has been looked up for a new control-plane device.
    pub elastic_ip: Option<ElasticIp>,
    /// The failure to report for the first recorded device that was found to be gone.
    pub gone_failure: Option<TerminalFailure>,
    machines: Cache<PacketMachine>,
    is_deleting: bool,
}

/// The result of reading one device.
enum ReadResult {
    Present(Box<Device>),
    /// The device certainly does not exist. The error is the API's reply that showed this.
    Gone(metal::Error),
}

impl DeviceLocator {
    pub fn new(reconciler: &MachineReconciler, pass: &Pass, related: Related) -> Self {
        let mut identities: Vec<_> =
            Identity::recorded(pass.object()).into_iter().chain(related.identity(pass.object())).collect();
        identities.dedup();
        Self {
            metal: Arc::clone(&reconciler.metal),
            related,
            identities,
            poll_interval: reconciler.intervals.provisioning,
            elastic_ip: None,
            gone_failure: None,
            machines: reconciler.packet_machines.clone(),
            is_deleting: pass.is_deleting(),
        }
    }

    /// Reads a device that is expected in the project of `identity`.
    ///
    /// The API answers 403 for a device that has left the project. At times it also answers 403 for healthy
    /// devices. So a 403 means "gone" only if the project's complete list lacks the device too.
    async fn read_device(&self, id: &Id, identity: Option<&Identity>) -> Result<ReadResult, Failure> {
        let attempt = || format!("read device {id}");
        let error = match self.metal.device(id).await {
            Ok(device) => return Ok(ReadResult::Present(device.into())),
            Err(error) => error,
        };
        let is_gone = match identity {
            Some(identity) if error.is_api(403) => {
                let listed = self.metal.devices(&identity.project).await.attempt(attempt())?;
                !listed.iter().any(|device| device.id == *id && !device.is_deleted())
            }
            None if error.is_api(403) => {
                let fix = "its project is unknown, so that cannot be checked; if the device is gone, clear spec.providerID";
                return Err(Failure::new(attempt(), format!("{error}; {fix}")));
            }
            _ => error.is_api(404),
        };
        if is_gone { Ok(ReadResult::Gone(error)) } else { Err(failure(attempt(), &error)) }
    }

    async fn list_candidates(&self, identity: &Identity) -> Result<Vec<Device>, Failure> {
        let mut candidates = Vec::new();
        for tag in identity.search_tags() {
            match self.metal.devices_tagged(&identity.project, &tag).await {
                Ok(devices) => candidates.extend(devices),
                // A project that does not exist has no devices. A create in that project will be refused.
                Err(error) if error.is_api(404) => {}
                Err(error) => return Err(failure("search for the machine's device", &error)),
            }
        }
        Ok(candidates)
    }
}

impl Locator<PacketMachine> for DeviceLocator {
    type Resource = Device;

    fn id(device: &Device) -> String {
        device.id.to_string()
    }

    fn recorded_ids(&self, pass: &Pass) -> Result<Vec<String>> {
        // A malformed provider ID must not block a deletion.
        let named = provider_id::device_of(pass.object()).ok().flatten();
        let ids = named.into_iter().chain(recorded_device(&pass.object().metadata)?);
        Ok(ids.map(|id| id.to_string()).collect())
    }

    async fn read(&mut self, _: &mut Pass, id: &str) -> Result<Option<Device>> {
        let id: Id = id.parse().map_err(|error| Failure::new(format!("read device {id}"), error))?;
        let gone_failure = match self.read_device(&id, self.identities.first()).await? {
            // A deletion does not wait until the device has been wiped.
            ReadResult::Present(device) if self.is_deleting && device.is_deleted() => return Ok(None),
            ReadResult::Present(device) => return Ok(Some(*device)),
            ReadResult::Gone(error) if error.is_api(404) => {
                TerminalFailure::update(reason::NOT_FOUND, failure(format!("find device {id}"), &error))
            }
            ReadResult::Gone(error) => TerminalFailure::provisioning(&id, error),
        };
        self.gone_failure.get_or_insert(gone_failure);
        Ok(None)
    }

    /// Returns the oldest device first, and leaves out devices that are being wiped.
    async fn search(&mut self, pass: &mut Pass) -> Result<Vec<Device>> {
        // A provider ID is never rewritten. Once it is set, no search result could replace the device that it
        // names.
        if !self.is_deleting && provider_id::device_of(pass.object())?.is_some() {
            return Ok(Vec::new());
        }
        let mut found: Vec<Device> = Vec::new();
        for identity in &self.identities {
            let is_match = |device: &Device| identity.matches_tags(device) && !device.is_deleted();
            for listed in self.list_candidates(identity).await? {
                // A list can show deleted devices and outdated tags, so confirm each match with a read.
                if is_match(&listed)
                    && !found.iter().any(|device| device.id == listed.id)
                    && let ReadResult::Present(device) = self.read_device(&listed.id, Some(identity)).await?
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
        Ok(claims::check_ownership(pass, &self.machines, &self.identities, device)?)
    }

    fn needs_second_search(&self, pass: &Pass, seen: &Observation<Device>) -> bool {
        seen.ours.is_empty() && seen.foreign.is_empty() && self.is_deleting && self.may_exist_unrecorded(pass)
    }

    fn record(&self, ours: &[Device], machine: &mut PacketMachine) {
        let Some(device) = ours.first() else { return };
        if !self.is_deleting && matches!(provider_id::device_of(machine), Ok(None)) {
            machine.spec.provider_id = Some(provider_id::of(&device.id));
        }
        let identity = self.identities.iter().find(|identity| identity.is_compatible_with(device));
        claims::record(machine, identity, Some(&device.id));
    }

    /// The intent stays pending while a new device is provisioning. During that time, a list that lacks the
    /// device proves nothing.
    fn fulfils_intent(&self, device: &Device, _: &str) -> bool {
        self.is_deleting || !device.is_pending()
    }
}
