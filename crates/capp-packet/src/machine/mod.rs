//! The PacketMachine controller: one device for each machine, from its creation to its deletion.

pub mod changes;
mod claims;
mod creation;
mod deletion;
mod identity;
mod lookup;
mod network;
mod provider_id;
mod record;
mod related;
pub mod request;
mod reservations;
pub mod ssh_keys;
mod state;
mod status;
mod userdata;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use keelson_capi_types::contract::WatchFilter;
use keelson_capi_types::{CoreKinds, MachineAddress};
use keelson_core::{Admission, Cache, Ensured, Failure, KeyedLock, Locator, Outcome, Reconciler, Result};
use kube::api::ObjectMeta;

pub use self::identity::Identity;
use self::lookup::DeviceLocator;
use self::related::{AllRelated, NO_PACKET_CLUSTER, Related};
pub use self::state::Intervals;
use self::status::reason;
use crate::api::{PacketCluster, PacketMachine};
use crate::metal::{Device, ElasticIp, Metal};

type Pass = keelson_core::Pass<PacketMachine>;

pub struct MachineReconciler {
    pub metal: Arc<Metal>,
    pub filter: WatchFilter,
    pub settle_time: Duration,
    pub intervals: Intervals,
    pub core: CoreKinds,
    pub packet_clusters: Cache<PacketCluster>,
    pub packet_machines: Cache<PacketMachine>,
    /// Locked by address, so that control-plane machines that become active together do not all assign the
    /// elastic IP.
    pub assigning_address: KeyedLock<IpAddr>,
}

impl Reconciler for MachineReconciler {
    type Object = PacketMachine;
    type Scope = Related;

    const FINALIZER: Option<&'static str> = Some("packetmachine.infrastructure.cluster.x-k8s.io");

    fn settle_time(&self) -> Duration {
        self.settle_time
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Related>> {
        let object = Arc::clone(pass.object());
        let recorded = Identity::recorded(&object).map(|identity| identity.cluster);
        let owners = self.core.machine_owners(pass, &object.metadata, recorded.as_deref()).await?;
        if let Some(stop) = owners.reason_to_stop(pass, "no Machine owns it yet", status::wait_for_cluster)? {
            return Ok(stop);
        }
        let related = Related::gather(pass, owners, &self.packet_clusters).await?;
        // The Go controller records a create only in the status, which this pass will overwrite.
        if recorded.is_none()
            && status::shows_create_by_go(pass.status())
            && let Some(identity) = related.identity(&object)
        {
            pass.save("record the device's project and tags", |object| identity.record(object)).await?;
        }
        if !pass.is_deleting()
            && let Some(failure) = status::keep_failed(pass.status_mut())
        {
            return Ok(Admission::Held(format!("it has failed permanently: {failure}")));
        }
        Ok(Admission::Active(related))
    }

    async fn apply(&self, pass: &mut Pass, scope: Related) -> Result<Outcome> {
        let related = scope
            .require_all()
            .inspect_err(|_| status::wait_for_cluster(pass.status_mut(), NO_PACKET_CLUSTER))?;
        let named = provider_id::device_of(pass.object())?;
        let mut devices = DeviceLocator::new(self, pass, scope);
        if devices.recorded_ids(pass)?.is_empty()
            && let Some((reason, message)) = related.unmet_precondition()
        {
            status::mark_unready(pass.status_mut(), reason, message);
            let machine = Arc::clone(pass.object());
            pass.foresee(|| changes::once_ready(&machine, &related));
            return Ok(Outcome::waiting(message));
        }
        match pass.ensure(&mut devices).await? {
            Ensured::Found { resource: device, .. } if named.as_ref().is_some_and(|id| *id != device.id) => {
                let own = provider_id::of(&device.id);
                let cause = format!("it does not name this machine's device; set it back to {own}");
                Err(Failure::new("use spec.providerID", cause).into())
            }
            Ensured::Found { resource: device, duplicates } => {
                warn_of_duplicates(pass, &device, &duplicates);
                self.reconcile_device(pass, &related, device).await
            }
            Ensured::Created(device) => {
                self.report_new_device(pass, &related, &device, devices.elastic_ip).await
            }
            Ensured::Gone => Err(match devices.gone_failure {
                Some(gone_failure) => status::fail(pass.status_mut(), gone_failure).into(),
                None => Failure::new("find the device", "it is gone").into(),
            }),
        }
    }

    async fn cleanup(&self, pass: &mut Pass, related: Related) -> Result<Outcome> {
        let mut devices = DeviceLocator::new(self, pass, related);
        deletion::delete(pass, &mut devices).await?;
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let is_deleting = pass.is_deleting();
        status::summarise(pass.status_mut(), is_deleting, result);
    }
}

impl MachineReconciler {
    /// Updates the status for a device that has just been created, and sets up its BGP session.
    async fn report_new_device(
        &self,
        pass: &mut Pass,
        related: &AllRelated,
        device: &Device,
        elastic_ip: Option<ElasticIp>,
    ) -> Result<Outcome> {
        let status = pass.status_mut();
        status::copy_from_device(status, device);
        if let Some(free) = elastic_ip.filter(|ip| !ip.is_assigned) {
            status.addresses.insert(0, MachineAddress::external_ip(free.address.to_string()));
        }
        let message = format!("device {} is being provisioned", device.id);
        status::mark_unready(status, reason::PROVISION_STARTED, &message);
        self.ensure_bgp_session(pass, related, device).await?;
        Ok(Outcome::polling(message, self.intervals.provisioning))
    }
}

fn warn_of_duplicates(pass: &mut Pass, device: &Device, duplicates: &[Device]) {
    let others: Vec<_> = duplicates.iter().map(|duplicate| duplicate.id.as_str()).collect();
    if !others.is_empty() {
        let note = format!(
            "Using device {}; the others with this machine's tags ({}) are destroyed with the machine",
            device.id,
            others.join(", ")
        );
        pass.emit_warning("DuplicateDevices", note);
    }
}
