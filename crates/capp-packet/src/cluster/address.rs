//! Chooses the cluster's control-plane address once, and from then on only checks it.

use std::net::IpAddr;
use std::sync::Arc;

use keelson_capi_types::{ApiEndpoint, contract};
use keelson_core::{Change, Failure, Key, Permit, Result, has_intent};

use super::{ClusterReconciler, Pass, status};
use crate::api::{PacketCluster, PacketClusterSpec, VipManager, set};
use crate::elastic_ip;
use crate::metal::{ElasticIp, Location};
use crate::step::failure;

const API_SERVER_PORT: i32 = 6443;

impl ClusterReconciler {
    pub(super) async fn ensure_address(&self, pass: &mut Pass, cluster: &str) -> Result<()> {
        let object = Arc::clone(pass.object());
        let host = match object.spec.endpoint_host() {
            Some(host) => host.to_owned(),
            None => self.choose_address(pass, cluster).await?.to_string(),
        };
        let tagged = elastic_ip::tagged(&self.metal, object.spec.project(), cluster).await?;
        if let Err(lost) = elastic_ip::serving(tagged, &host, cluster) {
            // An address that was just reserved may not be listed yet.
            pass.ensure_settled()?;
            status::mark_address_lost(pass.status_mut(), &lost);
            return Err(lost.into());
        }
        pass.settle_intent("record that the elastic IP is listed", |_| {}).await?;
        // Core waits for a port as well, and a Go client stores 0 for none.
        pass.save("record the control-plane port", |object| {
            if let Some(endpoint @ ApiEndpoint { port: 0, .. }) = &mut object.spec.control_plane_endpoint {
                endpoint.port = API_SERVER_PORT;
            }
        })
        .await?;
        status::mark_ready(pass.status_mut());
        Ok(())
    }

    /// Finds or reserves an address, and stores it as the endpoint.
    async fn choose_address(&self, pass: &mut Pass, cluster: &str) -> Result<IpAddr> {
        let _choosing = self.choosing_address.lock(cluster.into()).await;
        let object = Arc::clone(pass.object());
        let found = elastic_ip::tagged(&self.metal, object.spec.project(), cluster).await?.into_iter().next();
        if let Some(rival) = rival(pass, cluster, found.as_ref()).await? {
            let cause = format!(
                "PacketCluster {rival} has the address with the tag {}; give one of the clusters another name or project",
                elastic_ip::tag(cluster)
            );
            return Err(Failure::new("choose an elastic IP", cause).into());
        }
        let address = match found {
            Some(found) => found.address,
            None => self.reserve(pass, &object.spec, cluster).await?.address,
        };
        let endpoint = ApiEndpoint { host: address.to_string(), port: API_SERVER_PORT };
        pass.record("record the control-plane endpoint", |object| {
            object.spec.control_plane_endpoint = Some(endpoint.clone());
        })
        .await?;
        Ok(address)
    }

    async fn reserve(&self, pass: &mut Pass, spec: &PacketClusterSpec, cluster: &str) -> Result<ElasticIp> {
        const STEP: &str = "reserve an elastic IP";
        let facility = || set(spec.facility.as_ref()).map(|code| Location::Facility([code]));
        let location = (set(spec.metro.as_ref()).map(Location::Metro).or_else(facility))
            .ok_or_else(|| Failure::new(STEP, "neither spec.metro nor spec.facility is set").permanent())?;
        let tag = elastic_ip::tag(cluster);

        pass.declare_intent(|_| {}).await?;
        let change = Change::create(
            "elastic IP",
            format!("in {location}, tagged {tag}"),
            "the cluster has no address",
        );
        let reserve = async |permit: Permit<'_>| {
            self.metal.reserve_elastic_ip(permit, spec.project(), location, &tag).await
        };
        match pass.change(change, reserve).await? {
            Ok(reserved) => Ok(reserved),
            Err(error) if error.is_refusal() => {
                pass.settle_intent("withdraw the intent to create", |_| {}).await?;
                Err(failure(STEP, &error).into())
            }
            Err(error) => Err(failure(STEP, &error).not_before(self.settle_time).into()),
        }
    }
}

/// Another PacketCluster that uses `address`, or that has a prior claim to the cluster's tag.
///
/// The tag has no namespace, so two clusters of one name in one project would share an address.
pub(super) async fn rival(pass: &Pass, cluster: &str, address: Option<&ElasticIp>) -> Result<Option<Key>> {
    let ours = pass.object();
    let address = address.map(|ip| ip.address.to_string());
    let rivals = pass.fetch_all::<PacketCluster>("", |meta, other| {
        let is_namesake = contract::cluster_name(meta) == Some(cluster);
        let competes = |other: &PacketCluster| {
            let host = other.spec.endpoint_host();
            let has_claim =
                other.spec.vip_manager != VipManager::Emlb && (host.is_some() || has_intent(other));
            other.spec.project() == ours.spec.project()
                && (is_namesake && has_claim || host.is_some() && host == address.as_deref())
        };
        meta.uid != ours.metadata.uid && other.map_or(is_namesake, competes)
    });
    Ok(rivals.await?.first().map(|rival| Key::of(&rival.metadata)))
}
