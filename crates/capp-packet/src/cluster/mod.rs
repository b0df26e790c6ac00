//! The PacketCluster controller: the control-plane address, and BGP for kube-vip.

mod address;
mod bgp;
mod deletion;
mod lookup;
mod record;
mod status;

use std::sync::Arc;
use std::time::Duration;

use keelson_capi_types::CoreKinds;
use keelson_capi_types::contract::{self, WatchFilter};
use keelson_core::{Admission, Cache, Defer, Failure, KeyedLock, Outcome, Reconciler, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;

pub use self::bgp::BgpSettings;
use crate::api::{PacketCluster, PacketMachine, VipManager};
use crate::metal::Metal;

type Pass = keelson_core::Pass<PacketCluster>;

const FINALIZER: &str = "packetcluster.infrastructure.cluster.x-k8s.io";
/// The annotation in which the Go controller stores the ID of an EMLB cluster's load balancer.
const LOAD_BALANCER_ANNOTATION: &str = "equinix.com/loadbalancerID";

pub struct ClusterReconciler {
    pub metal: Arc<Metal>,
    pub filter: WatchFilter,
    pub settle_time: Duration,
    pub bgp: BgpSettings,
    pub core: CoreKinds,
    pub packet_machines: Cache<PacketMachine>,
    /// Locked by cluster name, because clusters with the same name in different namespaces share an address
    /// tag.
    pub choosing_address: KeyedLock<String>,
}

impl Reconciler for ClusterReconciler {
    type Object = PacketCluster;
    /// The name of the Cluster. It is empty for an object that is being deleted and never had a Cluster.
    type Scope = String;

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn settle_time(&self) -> Duration {
        self.settle_time
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta).or_else(|| contract::externally_managed(meta))
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<String>> {
        let admission = self.core.admit_cluster(pass).await?;
        if let Admission::Active(cluster) = &admission {
            record::plan_mark(pass, cluster).await?;
        }
        Ok(admission)
    }

    async fn apply(&self, pass: &mut Pass, cluster: String) -> Result<Outcome> {
        // A copy that has the original's endpoint is refused when it claims that address.
        if pass.object().spec.endpoint_host().is_none() && self.core.uses_another(pass, &cluster).await? {
            let cause = format!("Cluster {cluster} uses another PacketCluster; delete this copy");
            return Err(Failure::new("reserve an elastic IP", cause).permanent().into());
        }
        match pass.object().spec.vip_manager {
            VipManager::Cpem => {}
            // The address does not depend on the BGP configuration, so `plan` lists both.
            VipManager::KubeVip => _ = self.ensure_bgp(pass).await.defer()?,
            VipManager::Emlb => return Err(refuse_load_balancer(pass).into()),
        }
        self.ensure_address(pass, &cluster).await?;
        Ok(Outcome::Done)
    }

    async fn cleanup(&self, pass: &mut Pass, cluster: String) -> Result<Outcome> {
        self.delete(pass, &cluster).await
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let is_deleting = pass.is_deleting();
        status::summarise(pass.status_mut(), is_deleting, result);
    }
}

/// Reports that EMLB is not supported. A cluster whose load balancer the Go controller created stays ready.
fn refuse_load_balancer(pass: &mut Pass) -> Failure {
    let object = pass.object();
    let exists =
        object.spec.endpoint_host().is_some() && object.annotations().contains_key(LOAD_BALANCER_ANNOTATION);
    let consequence = if exists || pass.status().ready == Some(true) {
        status::mark_ready(pass.status_mut());
        "the load balancer is left as it is, and no control-plane machine can be added"
    } else {
        "create the cluster with CPEM or KUBE_VIP"
    };
    Failure::new(
        "manage the control-plane address",
        format!("vipManager EMLB is not supported; {consequence}"),
    )
    .permanent()
}
