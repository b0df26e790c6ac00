//! Deletes a PacketCluster once its machines are gone, and releases the address that Keelson reserved for it.

use std::sync::Arc;

use keelson_capi_types::indexes::{by_cluster, by_owner};
use keelson_capi_types::{Machine, contract};
use keelson_core::cloud::{CloudAttempt, failure};
use keelson_core::{Change, DestroyPermit, Destroyer, Failure, Key, Outcome, Result, has_intent};
use kube::ResourceExt;

use super::lookup::{AddressLocator, copied_from, is_endpoint};
use super::record::{self, AddressRecord, release_override};
use super::{ClusterReconciler, LOAD_BALANCER_ANNOTATION, Pass, status};
use crate::api::{PacketCluster, VipManager};
use crate::machine::Identity;
use crate::metal::{Device, ElasticIp};

impl ClusterReconciler {
    pub(super) async fn delete(&self, pass: &mut Pass, cluster: &str) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        if contract::is_being_moved(&object.metadata) {
            pass.clear_intent().await?;
            return Ok(Outcome::Done);
        }
        if self.has_machines(pass, cluster)? && !self.core.uses_another(pass, cluster).await? {
            return Ok(Outcome::waiting(format!(
                "waiting for the PacketMachines of cluster {cluster} to be deleted"
            )));
        }
        if object.spec.vip_manager == VipManager::Emlb {
            if let Some(id) = object.annotations().get(LOAD_BALANCER_ANNOTATION) {
                pass.emit_warning(
                    "LeftBehind",
                    format!("Load balancer {id} is left behind, as EMLB is not supported; delete it by hand"),
                );
            }
            return Ok(Outcome::Done);
        }
        let (recorded, host) = (AddressRecord::of(&object), object.spec.endpoint_host());
        let may_have_requested = recorded.mark.is_some() || record::is_from_early_backup(&object);
        if host.is_none() && recorded.id.is_none() && !may_have_requested && !has_intent(&*object) {
            return Ok(Outcome::Done);
        }
        let mut addresses = AddressLocator::new(self, pass, cluster).await?;
        let may_have_reserved =
            recorded.reserved || may_have_requested || addresses.was_chosen_by_early_keelson;
        if release_override(&object)?.unwrap_or(may_have_reserved) {
            pass.destroy(&mut addresses).await?;
        } else {
            pass.clear_intent().await?;
            let address =
                host.map_or("Any elastic IP of the cluster".into(), |host| format!("Elastic IP {host}"));
            let note = format!("{address} stays reserved and billed; release it by hand if it is not needed");
            pass.emit_event("ElasticIPKept", note);
        }
        Ok(Outcome::Done)
    }

    fn has_machines(&self, pass: &Pass, cluster: &str) -> Result<bool> {
        let mut machines = pass.list_indexed(&self.packet_machines, by_cluster(), cluster, |_, _| true)?;
        // Cluster API sets the owner of a PacketMachine before it copies the cluster label, so check owners
        // too.
        for owner in pass.list_indexed(&self.core.machines, by_cluster(), cluster, |_, it| it.is_some())? {
            let index = by_owner::<Machine, _>();
            machines.extend(pass.list_indexed(&self.packet_machines, index, &owner.name_any(), |_, _| true)?);
        }
        Ok(!machines.is_empty())
    }
}

impl AddressLocator {
    /// Returns the reason why the address must be kept, if there is one. A release cannot be undone.
    pub async fn reason_to_keep(&mut self, pass: &mut Pass, ip: &ElasticIp) -> Result<Option<String>> {
        let object = &*Arc::clone(pass.object());
        let is_reserved = self.is_reserved_for(object, ip);
        let is_requested = object.spec.endpoint_host().is_none() && has_intent(object);
        let is_in_use = is_endpoint(object, ip) || AddressRecord::of(object).names(ip) || is_requested;
        if let Some(original) = copied_from(object, ip) {
            return Ok(Some(format!("this is a copy of PacketCluster {original}, which has it")));
        }
        if !self.is_tagged(ip) {
            return Ok(Some("it does not have the cluster's tag".into()));
        }
        if !(is_reserved || is_in_use && release_override(object)? == Some(true)) {
            return Ok(Some(
                "nothing shows that Keelson reserved it, so it stays reserved and billed".into(),
            ));
        }
        let users = pass.fetch_all::<PacketCluster>("", |meta, other| {
            Key::of(meta) != *pass.key()
                && other.is_some_and(|other| {
                    let yields_address = meta.deletion_timestamp.is_some() && is_reserved
                        || other.status.as_ref().is_some_and(status::never_had_its_address);
                    other.spec.project() == self.project && is_endpoint(other, ip) && !yields_address
                })
        });
        if let Some(user) = users.await?.first() {
            return Ok(Some(format!("PacketCluster {} uses it", Key::of(&user.metadata))));
        }
        let (devices, namespace) = (self.devices_using(ip).await?, pass.key().namespace.clone());
        let Some(device) = devices.first() else { return Ok(None) };
        // `plan` has only listed the destruction of the cluster's devices, so Equinix Metal still shows them.
        let are_ours =
            devices.iter().all(|device| Identity::is_in_cluster(device, &namespace, &self.cluster));
        if are_ours && self.foreseen_releases.insert(ip.address) {
            pass.foresee(|| [release(ip, "its cluster is being deleted, and no device will use it")]);
        }
        Ok(Some(format!("device {} ({}) uses it", device.hostname, device.id)))
    }

    /// Finds the devices that use the address. This cluster's machines are gone, so such a device belongs to
    /// a cluster that this process cannot see.
    ///
    /// With kube-vip the address is assigned to no device, so control-plane tags also count as use.
    async fn devices_using(&self, ip: &ElasticIp) -> Result<Vec<Device>, Failure> {
        const ATTEMPT: &str = "find out whether a device uses the elastic IP";
        let uses_it = |device: &Device| {
            let has_it = device.ip_addresses.iter().any(|held| held.address.parse() == Ok(ip.address));
            !device.is_deleted() && (has_it || Identity::is_in_control_plane(device, &self.cluster))
        };
        let mut users = Vec::new();
        for listed in self.metal.devices(&self.project).await.attempt(ATTEMPT)? {
            if !uses_it(&listed) {
                continue;
            }
            // A list can still show a deleted device, so confirm with a read.
            match self.metal.device(&listed.id).await {
                Ok(device) if uses_it(&device) => users.push(device),
                Err(error) if !error.is_api(404) => return Err(failure(ATTEMPT, &error)),
                _ => {}
            }
        }
        Ok(users)
    }
}

fn release(ip: &ElasticIp, why: &str) -> Change {
    Change::destroy("elastic IP", ip.address.to_string(), why).named(ip.address).with_id(&ip.id)
}

impl Destroyer<PacketCluster> for AddressLocator {
    type Accepted = ();

    fn may_exist_unrecorded(&self, pass: &Pass) -> bool {
        let object = pass.object();
        object.spec.endpoint_host().is_some() && record::is_absent(object)
            || record::is_from_early_backup(object)
    }

    fn describe_destroy(&self, ip: &ElasticIp) -> Change {
        release(ip, "its cluster is being deleted")
    }

    async fn destroy(&self, permit: DestroyPermit<'_>, ip: &ElasticIp) -> Result<()> {
        let released = self.metal.release_elastic_ip(permit, &ip.id).await;
        Ok(released.attempt(format!("release elastic IP {}", ip.address))?)
    }
}
