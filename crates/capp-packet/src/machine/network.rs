//! Makes the control-plane address reach a device, through a BGP session or an address assignment.

use std::net::IpAddr;

use keelson_capi_types::contract;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Error, Failure, Permit, Result};
use kube::ResourceExt;

use super::{AllRelated, MachineReconciler, Pass, changes, status};
use crate::api::VipManager;
use crate::elastic_ip;
use crate::metal::{Device, ElasticIp, Metal};

/// The annotation in which the Go controller stores the load balancer pool of an EMLB control-plane machine.
pub const POOL_ANNOTATION: &str = "equinix.com/loadbalancerpoolID";

/// Looks up the cluster's elastic IP. A control-plane machine must never boot without it, or with a different
/// address.
pub async fn control_plane_address(metal: &Metal, related: &AllRelated) -> Result<ElasticIp, Failure> {
    let (spec, cluster) = (&related.packet_cluster.spec, related.cluster.name_any());
    let tagged = elastic_ip::tagged(metal, spec.project(), &cluster).await?;
    // An externally managed cluster may have a DNS name as its endpoint, or no endpoint.
    match spec.endpoint_host().filter(|host| host.parse::<IpAddr>().is_ok()) {
        Some(host) => elastic_ip::matching_endpoint(tagged, host, &cluster),
        None => tagged.into_iter().next().ok_or_else(|| {
            Failure::new(
                "find the elastic IP",
                format!("no address in the project has the tag {}", elastic_ip::tag(&cluster)),
            )
        }),
    }
}

impl MachineReconciler {
    /// With kube-vip, every machine needs a BGP session with the routers. That includes workers.
    pub(super) async fn ensure_bgp_session(
        &self,
        pass: &mut Pass,
        related: &AllRelated,
        device: &Device,
    ) -> Result<()> {
        if related.packet_cluster.spec.vip_manager != VipManager::KubeVip {
            return Ok(());
        }
        let attempt = || format!("enable BGP on device {}", device.id);
        let ensured = async {
            if !self.metal.has_ipv4_bgp_session(&device.id).await.attempt(attempt())? {
                let change = changes::bgp_session(device.id.as_str());
                pass.change(change, async |permit| {
                    self.metal.create_ipv4_bgp_session(permit, &device.id).await
                })
                .await?
                .attempt(attempt())?;
            }
            Ok(())
        };
        ensured.await.map_err(|error| self.with_network_retry_delay(error))
    }

    /// Makes the cluster's address reach an active control-plane device, if the VIP manager leaves that to
    /// this controller.
    pub(super) async fn ensure_control_plane_address(
        &self,
        pass: &mut Pass,
        related: &AllRelated,
        device: &Device,
    ) -> Result<()> {
        if !contract::is_control_plane(&related.machine) {
            return Ok(());
        }
        match related.packet_cluster.spec.vip_manager {
            VipManager::KubeVip => Ok(()),
            VipManager::Cpem => self
                .assign_if_free(pass, related, device)
                .await
                .map_err(|error| self.with_network_retry_delay(error)),
            VipManager::Emlb => {
                let has_joined = pass.object().annotations().contains_key(POOL_ANNOTATION)
                    || pass.status().ready == Some(true);
                let unsupported =
                    Failure::new("add the device to the load balancer", "vipManager EMLB is not supported");
                if has_joined { Ok(()) } else { Err(unsupported.permanent().into()) }
            }
        }
    }

    /// An assigned address is never moved, because failover is the cloud provider's job.
    async fn assign_if_free(&self, pass: &mut Pass, related: &AllRelated, device: &Device) -> Result<()> {
        let ip = control_plane_address(&self.metal, related).await?;
        let ElasticIp { address, is_assigned: false, .. } = ip else { return Ok(()) };
        let _assigning = self.assigning_address.lock(address).await;
        if control_plane_address(&self.metal, related).await?.is_assigned {
            return Ok(());
        }
        let change = changes::assignment(Some(&ip), device.id.as_str(), "no device has it");
        let assign =
            async |permit: Permit<'_>| self.metal.assign_elastic_ip(permit, address, &device.id).await;
        pass.change(change, assign).await?.attempt(format!("assign elastic IP {address}"))?;
        // The device now has one more address. Report it now, or the next resync would have to write the
        // status.
        let device = self.metal.device(&device.id).await.attempt(format!("read device {}", device.id))?;
        status::copy_from_device(pass.status_mut(), &device);
        Ok(())
    }

    fn with_network_retry_delay(&self, error: Error) -> Error {
        match error {
            Error::Failed(failure) => failure.not_before(self.intervals.network_retry).into(),
            other => other,
        }
    }
}
