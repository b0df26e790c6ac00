//! Lets a PacketCluster go, after its machines.

use std::sync::Arc;

use keelson_capi_types::indexes::{by_cluster, by_owner};
use keelson_capi_types::{Machine, contract};
use keelson_core::{Change, Failure, Outcome, Permit, Result, has_intent, values};
use kube::ResourceExt;

use super::address::rival;
use super::{ClusterReconciler, LOAD_BALANCER_ANNOTATION, Pass};
use crate::api::{PacketCluster, VipManager};
use crate::elastic_ip;
use crate::step::MetalStep;

/// The user's leave to release the address. It is kept otherwise, since it cannot be had back.
const RELEASE_ANNOTATION: &str = "keelson/release-elastic-ip";

impl ClusterReconciler {
    pub(super) async fn delete(&self, pass: &mut Pass, cluster: &str) -> Result<Outcome> {
        let object = Arc::clone(pass.object());
        if contract::is_being_moved(&object.metadata) {
            return Ok(Outcome::Done);
        }
        if self.has_machines(pass, cluster)? {
            return Ok(Outcome::waiting(format!(
                "waiting for the PacketMachines of cluster {cluster} to be deleted"
            )));
        }
        if object.spec.vip_manager == VipManager::Emlb {
            if let Some(id) = object.annotations().get(LOAD_BALANCER_ANNOTATION) {
                pass.warn(
                    "LeftBehind",
                    format!("Load balancer {id} is left behind, as EMLB is not supported; delete it by hand"),
                );
            }
            return Ok(Outcome::Done);
        }
        if let Some(host) = self.address_in_use(pass, cluster).await? {
            if wants_release(&object)? {
                self.release(pass, cluster, &host).await?;
            } else {
                pass.ensure_settled()?;
                let note = format!(
                    "Elastic IP {host} stays reserved and billed; release it by hand if it is not needed"
                );
                pass.inform("ElasticIPKept", note);
            }
        }
        Ok(Outcome::Done)
    }

    fn has_machines(&self, pass: &Pass, cluster: &str) -> Result<bool> {
        let mut machines = pass.look_up(&self.packet_machines, by_cluster(), cluster, |_, _| true)?;
        // Core copies the label to a PacketMachine some time after it has made it the owner.
        for owner in pass.look_up(&self.core.machines, by_cluster(), cluster, |_, it| it.is_some())? {
            let index = by_owner::<Machine, _>();
            machines.extend(pass.look_up(&self.packet_machines, index, &owner.name_any(), |_, _| true)?);
        }
        Ok(!machines.is_empty())
    }

    /// The endpoint or, if the reply to the reservation was lost, the address that it made.
    async fn address_in_use(&self, pass: &Pass, cluster: &str) -> Result<Option<String>> {
        let object = pass.object();
        if object.spec.endpoint_host().is_some() || !has_intent(&**object) {
            return Ok(object.spec.endpoint_host().map(String::from));
        }
        let tagged = elastic_ip::tagged(&self.metal, object.spec.project(), cluster).await?;
        Ok(tagged.first().map(|ip| ip.address.to_string()))
    }

    /// Releases the address if it still bears the cluster's tag and no other cluster uses it.
    async fn release(&self, pass: &mut Pass, cluster: &str, host: &str) -> Result<()> {
        let tagged = elastic_ip::tagged(&self.metal, pass.object().spec.project(), cluster).await?;
        let Ok(ip) = elastic_ip::serving(tagged, host, cluster) else {
            pass.ensure_settled()?;
            pass.warn(
                "ElasticIPNotReleased",
                format!("Elastic IP {host} is gone or has lost its tag, so it is left alone"),
            );
            return Ok(());
        };
        if let Some(rival) = rival(pass, cluster, Some(&ip)).await? {
            pass.warn(
                "ElasticIPNotReleased",
                format!("Elastic IP {host} is kept, since PacketCluster {rival} uses it"),
            );
            return Ok(());
        }
        let release = async |permit: Permit<'_>| self.metal.release_elastic_ip(permit, &ip.id).await;
        pass.change(
            Change::destroy("elastic IP", host, "its cluster is being deleted, and asks for that"),
            release,
        )
        .await?
        .step(format!("release elastic IP {host}"))?;
        pass.settle_intent("withdraw the intent to create", |_| {}).await
    }
}

fn wants_release(object: &PacketCluster) -> Result<bool, Failure> {
    let Some(value) = object.annotations().get(RELEASE_ANNOTATION) else { return Ok(false) };
    values::boolean(value.trim())
        .map_err(|cause| Failure::new(format!("read the annotation {RELEASE_ANNOTATION}"), cause).permanent())
}
