//! A device's part in serving the control-plane address.

use std::net::IpAddr;

use keelson_capi_types::contract;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, Error, Failure, Permit, Result};
use kube::ResourceExt;

use super::{Family, MachineReconciler, Pass, status};
use crate::api::VipManager;
use crate::elastic_ip;
use crate::metal::{Device, ElasticIp, Metal};

/// Where the Go controller keeps the load balancer pool of an EMLB control-plane machine.
pub const POOL_ANNOTATION: &str = "equinix.com/loadbalancerpoolID";

/// The cluster's elastic IP. A control plane must never boot without it, or with another.
pub async fn control_plane_address(metal: &Metal, family: &Family) -> Result<ElasticIp, Failure> {
    let (spec, cluster) = (&family.packet_cluster.spec, family.cluster.name_any());
    let tagged = elastic_ip::tagged(metal, spec.project(), &cluster).await?;
    // Whoever manages a cluster externally may give it a DNS name, or no endpoint.
    match spec.endpoint_host().filter(|host| host.parse::<IpAddr>().is_ok()) {
        Some(host) => elastic_ip::serving(tagged, host, &cluster),
        None => tagged.into_iter().next().ok_or_else(|| {
            Failure::new(
                "find the elastic IP",
                format!("no address in the project has the tag {}", elastic_ip::tag(&cluster)),
            )
        }),
    }
}

impl MachineReconciler {
    /// Under kube-vip every machine peers with the routers, workers too.
    pub(super) async fn ensure_bgp_session(
        &self,
        pass: &mut Pass,
        family: &Family,
        device: &Device,
    ) -> Result<()> {
        if family.packet_cluster.spec.vip_manager != VipManager::KubeVip {
            return Ok(());
        }
        let step = || format!("enable BGP on device {}", device.id);
        let ensured = async {
            if !self.metal.has_ipv4_bgp_session(&device.id).await.attempt(step())? {
                let change =
                    Change::create("BGP session", format!("for device {}", device.id), "kube-vip needs one");
                pass.change(change, async |permit| {
                    self.metal.create_ipv4_bgp_session(permit, &device.id).await
                })
                .await?
                .attempt(step())?;
            }
            Ok(())
        };
        ensured.await.map_err(|error| self.delayed(error))
    }

    /// Sees to it that the address reaches an active control-plane device, where that is our job.
    pub(super) async fn ensure_control_plane_address(
        &self,
        pass: &mut Pass,
        family: &Family,
        device: &Device,
    ) -> Result<()> {
        if !contract::is_control_plane(&family.machine) {
            return Ok(());
        }
        match family.packet_cluster.spec.vip_manager {
            VipManager::KubeVip => Ok(()),
            VipManager::Cpem => {
                self.assign_if_free(pass, family, device).await.map_err(|error| self.delayed(error))
            }
            VipManager::Emlb => {
                let has_joined = pass.object().annotations().contains_key(POOL_ANNOTATION)
                    || pass.status().ready == Some(true);
                let unsupported =
                    Failure::new("add the device to the load balancer", "vipManager EMLB is not supported");
                if has_joined { Ok(()) } else { Err(unsupported.permanent().into()) }
            }
        }
    }

    /// An address that is assigned is never moved: failover is the cloud provider's job.
    async fn assign_if_free(&self, pass: &mut Pass, family: &Family, device: &Device) -> Result<()> {
        let ElasticIp { address, is_assigned: false, .. } =
            control_plane_address(&self.metal, family).await?
        else {
            return Ok(());
        };
        let _assigning = self.assigning_address.lock(address).await;
        if control_plane_address(&self.metal, family).await?.is_assigned {
            return Ok(());
        }
        let change = Change::update(
            "elastic IP",
            format!("{address}: assign it to device {}", device.id),
            "no device has it",
        );
        let assign =
            async |permit: Permit<'_>| self.metal.assign_elastic_ip(permit, address, &device.id).await;
        pass.change(change, assign).await?.attempt(format!("assign elastic IP {address}"))?;
        // The device has one more address now. Without this, the next resync would change the status.
        let device = self.metal.device(&device.id).await.attempt(format!("read device {}", device.id))?;
        status::describe(pass.status_mut(), &device);
        Ok(())
    }

    fn delayed(&self, error: Error) -> Error {
        match error {
            Error::Failed(failure) => failure.not_before(self.intervals.network_retry).into(),
            other => other,
        }
    }
}
