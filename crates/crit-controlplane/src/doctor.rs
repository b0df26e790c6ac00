//! The `doctor` check that each workload cluster accepts its kubeconfig.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Secret};
use keelson_capi_types::Cluster;
use keelson_capi_types::contract::{self, WatchFilter};
use keelson_core::remote::Clients;
use keelson_core::{Attempt, Cache, DoctorCheck, DoctorRun, Failure, Pass};
use kube::api::ListParams;

use crate::api::CritControlPlane;
use crate::kubeconfig;

pub struct Workloads {
    pub filter: WatchFilter,
    pub clients: Arc<Clients>,
    pub clusters: Cache<Cluster>,
}

impl DoctorCheck for Workloads {
    type Object = CritControlPlane;

    async fn check(&self, pass: &Pass<CritControlPlane>, _: &DoctorRun) -> Result<(), Failure> {
        let meta = &pass.object().metadata;
        // A cluster that is not initialized has no API server to check.
        if self.filter.excludes(meta).is_some() || pass.status().initialized != Some(true) {
            return Ok(());
        }
        let cluster = pass.key().sibling(contract::cluster_name(meta).unwrap_or_default());
        let Some(cluster) = pass.get(&self.clusters, &cluster)? else { return Ok(()) };
        let key = kubeconfig::key(&cluster);
        let attempt = format!("reach the cluster with Secret {key}");
        let secret =
            pass.fetch::<Secret>(&key).await?.ok_or_else(|| Failure::new(&attempt, "it does not exist"))?;
        let nodes = self.clients.get(&secret).attempt(&attempt)?.all::<Node>();
        nodes.list(&ListParams::default().limit(1)).await.map(drop).attempt(attempt)
    }
}
