//! Generates a pool's MachineSets on each of Hive's platforms.
//!
//! Each platform is one module that implements [`interface::Platform`]. [`generate()`] does what is the same on
//! all of them: it spreads the replicas, names new sets, and compares existing sets with the pool.

mod accounts;
pub mod aws;
mod azure;
mod clouds;
mod fields;
mod gcp;
mod generate;
mod ibmcloud;
mod interface;
mod matching;
mod nutanix;
mod openstack;
mod preflight;
#[cfg(test)]
pub mod tests;
mod view;
mod vsphere;
mod zones;

use std::sync::Arc;

use keelson_core::{Failure, Pass};

pub use self::accounts::{Accounts, Credentials};
use self::aws::Aws;
use self::azure::Azure;
pub use self::clouds::{Clouds, Lookups};
use self::gcp::Gcp;
pub use self::generate::{Generated, describe_outdated, generate};
use self::ibmcloud::IbmCloud;
use self::nutanix::Nutanix;
use self::openstack::OpenStack;
pub use self::preflight::check_in_cloud;
pub use self::view::View;
use self::vsphere::Vsphere;
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::reason::UNSUPPORTED_PLATFORM;

/// Checks that a pool is for its cluster's platform, and for no other.
pub fn check_pool_platform(pool: &MachinePool, cluster_platform: &str) -> Result<(), Failure> {
    let names = pool.spec.platform.names();
    if names == [cluster_platform] {
        Ok(())
    } else if names.contains(&cluster_platform) {
        Err(wrong_platform(&format!("it sets {}; keep only {cluster_platform}", names.join(" and "))))
    } else {
        Err(wrong_platform(&format!(
            "its cluster is on {cluster_platform}, and it has no platform.{cluster_platform}"
        )))
    }
}

fn wrong_platform(cause: &str) -> Failure {
    Failure::new("use the pool's platform", cause).with_reason(UNSUPPORTED_PLATFORM).permanent()
}

/// Generates the sets of a MachinePool, on the platform of its cluster.
pub async fn generate_for_pool(
    deployment: &ClusterDeployment,
    view: View<'_>,
    lookups: &mut Lookups<'_, MachinePool>,
) -> Result<Generated, Failure> {
    let object = lookups.pass.object().clone();
    let (clusters, pools) = (&deployment.spec.platform, &object.spec.platform);
    if let (Some(cluster), Some(pool)) = (&clusters.aws, &pools.aws) {
        let settings = aws::Settings::of_machine_pool(view, cluster, pool, &object)?;
        Box::pin(generate(&mut Aws::new(view, &settings), view, lookups)).await
    } else if let (Some(cluster), Some(pool)) = (&clusters.azure, &pools.azure) {
        let mut azure = Azure::new(view, cluster, deployment.azure_resource_group(), pool)?;
        Box::pin(generate(&mut azure, view, lookups)).await
    } else if let (Some(cluster), Some(pool)) = (&clusters.gcp, &pools.gcp) {
        let mut gcp = Gcp::new(view, cluster, pool, &object)?;
        let generated = Box::pin(generate(&mut gcp, view, lookups)).await?;
        Ok(Generated { new_lease: gcp.new_lease, has_leased_name: gcp.has_leased_name, ..generated })
    } else if let (Some(cluster), Some(pool)) = (&clusters.ibmcloud, &pools.ibmcloud) {
        Box::pin(generate(&mut IbmCloud::new(view, cluster, pool), view, lookups)).await
    } else if let (Some(cluster), Some(pool)) = (&clusters.nutanix, &pools.nutanix) {
        Box::pin(generate(&mut Nutanix::new(view, cluster, pool)?, view, lookups)).await
    } else if let (Some(_), Some(pool)) = (&clusters.openstack, &pools.openstack) {
        Box::pin(generate(&mut OpenStack::new(view, pool)?, view, lookups)).await
    } else if let (Some(cluster), Some(pool)) = (&clusters.vsphere, &pools.vsphere) {
        Box::pin(generate(&mut Vsphere::new(view, cluster, pool)?, view, lookups)).await
    } else {
        Err(wrong_platform("it is not its cluster's platform"))
    }
}

/// Makes the cloud call that a cluster's pools depend on, for `doctor`. Three platforms need none.
pub async fn check_credentials(
    pass: &Pass<ClusterDeployment>,
    clouds: &Clouds,
    pools: &[Arc<MachinePool>],
) -> Result<(), Failure> {
    let platform = &pass.object().spec.platform;
    if let Some(cluster) = &platform.aws {
        clouds.aws.check_credentials(pass, Credentials::of(cluster), &cluster.region).await
    } else if let Some(cluster) = &platform.azure {
        azure::list_sizes(pass, clouds, cluster).await.map(drop)
    } else if let Some(cluster) = &platform.gcp {
        let mut pools = pools.iter().filter_map(|pool| pool.spec.platform.gcp.as_deref());
        gcp::check_credentials(pass, clouds, cluster, pools.any(|pool| pool.zones.is_empty())).await
    } else if let Some(cluster) = &platform.ibmcloud {
        ibmcloud::check_credentials(pass, clouds, cluster).await
    } else {
        Ok(())
    }
}
