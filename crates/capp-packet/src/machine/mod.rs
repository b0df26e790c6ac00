//! The PacketMachine controller: one device for each machine, from its creation to its deletion.

mod creation;
mod deletion;
mod identity;
mod lookup;
mod network;
mod provider_id;
mod request;
mod reservations;
mod state;
mod status;
mod userdata;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use keelson_capi_types::contract::{self, WatchFilter};
use keelson_capi_types::{Cluster, CoreKinds, Machine, MachineOwners};
use keelson_core::{Admission, Cache, Failure, KeyedLock, Outcome, Reconciler, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;

pub use self::identity::Identity;
pub use self::state::Intervals;
use self::status::reason;
use crate::api::{PacketCluster, PacketMachine};
use crate::metal::Metal;

type Pass = keelson_core::Pass<PacketMachine>;

pub struct MachineReconciler {
    pub metal: Arc<Metal>,
    pub filter: WatchFilter,
    pub settle_time: Duration,
    pub intervals: Intervals,
    pub core: CoreKinds,
    pub packet_clusters: Cache<PacketCluster>,
    pub packet_machines: Cache<PacketMachine>,
    /// Control-plane machines that become active together must not all take the elastic IP.
    pub assigning_address: KeyedLock<IpAddr>,
}

/// The objects around a PacketMachine, of which any may be missing.
pub struct Relatives {
    machine: Option<Arc<Machine>>,
    cluster: Option<Arc<Cluster>>,
    packet_cluster: Option<Arc<PacketCluster>>,
}

/// The same, once all are there.
struct Family {
    machine: Arc<Machine>,
    cluster: Arc<Cluster>,
    packet_cluster: Arc<PacketCluster>,
}

impl Family {
    fn identity(&self) -> Identity {
        Identity::new(&self.packet_cluster, &self.cluster, self.machine.name_any())
    }
}

impl Reconciler for MachineReconciler {
    type Object = PacketMachine;
    type Scope = Relatives;

    const FINALIZER: Option<&'static str> = Some("packetmachine.infrastructure.cluster.x-k8s.io");

    fn settle_time(&self) -> Duration {
        self.settle_time
    }

    fn ignores(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Relatives>> {
        let object = Arc::clone(pass.object());
        let recorded = Identity::recorded(&object).map(|identity| identity.cluster);
        let owners = self.core.machine_owners(pass, &object.metadata, recorded.as_deref()).await?;
        if !pass.is_deleting() {
            if owners.machine.is_none() {
                return Ok(Admission::Waiting("no Machine owns it yet".into()));
            }
            if let Some(missing) = owners.missing_cluster() {
                status::wait_for_cluster(pass.status_mut(), &missing);
                return Ok(Admission::Waiting(missing));
            }
        }
        let (machine, cluster) = (owners.machine.as_deref(), owners.cluster.as_deref());
        if let Some(pause) =
            contract::note_pause(&mut pass.status_mut().conditions, &object.metadata, cluster, machine)
        {
            return Ok(Admission::Held(pause));
        }
        if !pass.is_deleting()
            && let Some(failure) = status::keep_failed(pass.status_mut())
        {
            return Ok(Admission::Held(format!("it has failed for good: {failure}")));
        }
        Ok(Admission::Active(self.relatives(pass, owners).await?))
    }

    async fn apply(&self, pass: &mut Pass, relatives: Relatives) -> Result<Outcome> {
        let Relatives {
            machine: Some(machine),
            cluster: Some(cluster),
            packet_cluster: Some(packet_cluster),
        } = relatives
        else {
            let missing = "the Cluster's infrastructureRef does not name a PacketCluster that exists";
            status::wait_for_cluster(pass.status_mut(), missing);
            return Ok(Outcome::waiting(missing));
        };
        let family = Family { machine, cluster, packet_cluster };
        if let Some(id) = provider_id::device_of(pass.object())? {
            let device = self.read_own_device(pass, &family, &id).await?;
            return self.follow(pass, &family, device).await;
        }
        if let Some((reason, message)) = hindrance(&family) {
            status::mark_unready(pass.status_mut(), reason, message);
            return Ok(Outcome::waiting(message));
        }
        match self.adopt(pass, &family).await? {
            Some(device) => self.follow(pass, &family, device).await,
            None => self.create(pass, &family).await,
        }
    }

    async fn cleanup(&self, pass: &mut Pass, relatives: Relatives) -> Result<Outcome> {
        self.delete(pass, &relatives).await
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let is_deleting = pass.is_deleting();
        status::summarise(pass.status_mut(), is_deleting, result);
    }
}

impl MachineReconciler {
    async fn relatives(&self, pass: &Pass, owners: MachineOwners) -> Result<Relatives> {
        let MachineOwners { machine, cluster } = owners;
        let reference =
            cluster.as_ref().and_then(|cluster| cluster.spec.infrastructure_ref.name_of::<PacketCluster>());
        let packet_cluster = match reference {
            Some(name) => pass.related(&self.packet_clusters, &pass.key().sibling(name)).await?,
            None => None,
        };
        Ok(Relatives { machine, cluster, packet_cluster })
    }
}

/// Why a machine without a device may not get one yet.
fn hindrance(family: &Family) -> Option<(&'static str, &'static str)> {
    let owners = [&family.machine.metadata, &family.cluster.metadata, &family.packet_cluster.metadata];
    if !family.cluster.status.initialization.infrastructure_provisioned {
        Some((reason::WAITING_FOR_CLUSTER, "waiting for the Cluster's infrastructure to be provisioned"))
    } else if family.machine.spec.bootstrap.data_secret_name.is_empty() {
        Some((reason::WAITING_FOR_BOOTSTRAP, "waiting for the Machine's bootstrap data"))
    } else if owners.iter().any(|owner| owner.deletion_timestamp.is_some()) {
        Some((
            reason::NOT_READY,
            "no device is created while the Machine, Cluster or PacketCluster is being deleted",
        ))
    } else {
        None
    }
}
