//! The `platform` of a ClusterDeployment and of a pool.

mod aws;
mod azure;
mod gcp;
mod ibmcloud;
mod nutanix;
mod openstack;
mod vsphere;

use serde::{Deserialize, Serialize};

pub use self::aws::{AssumeRole, AwsCluster, AwsPool, RootVolume};
pub use self::azure::{AzureCluster, AzureMetadata, AzurePool};
pub use self::gcp::GcpPool;
pub use self::ibmcloud::IbmPool;
pub use self::nutanix::{NutanixCluster, NutanixDomain, NutanixPool};
pub use self::openstack::{OpenStackCluster, OpenStackPool};
pub use self::vsphere::{VsphereCluster, VsphereDomain, VsphereInfrastructure, VspherePool};
use super::Reference;

/// The keys of the platforms on which Hive has machine pools.
pub const NAMES: [&str; 7] = ["aws", "azure", "gcp", "ibmcloud", "nutanix", "openstack", "vsphere"];

/// Only one platform is set. Each is boxed, so that a cached object does not pay for all seven.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct ClusterPlatform {
    pub aws: Option<Box<AwsCluster>>,
    pub azure: Option<Box<AzureCluster>>,
    pub gcp: Option<Box<RegionalCluster>>,
    pub ibmcloud: Option<Box<RegionalCluster>>,
    pub nutanix: Option<Box<NutanixCluster>>,
    pub openstack: Option<OpenStackCluster>,
    pub vsphere: Option<Box<VsphereCluster>>,
}

impl ClusterPlatform {
    /// The platform's key, or `None` for a platform without machine pools, such as bare metal.
    pub fn name(&self) -> Option<&'static str> {
        let Self { aws, azure, gcp, ibmcloud, nutanix, openstack, vsphere } = self;
        let public = [aws.is_some(), azure.is_some(), gcp.is_some(), ibmcloud.is_some()];
        names(public, [nutanix.is_some(), openstack.is_some(), vsphere.is_some()]).next()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct PoolPlatform {
    pub aws: Option<Box<AwsPool>>,
    pub azure: Option<Box<AzurePool>>,
    pub gcp: Option<Box<GcpPool>>,
    pub ibmcloud: Option<Box<IbmPool>>,
    pub nutanix: Option<Box<NutanixPool>>,
    pub openstack: Option<Box<OpenStackPool>>,
    pub vsphere: Option<Box<VspherePool>>,
}

impl PoolPlatform {
    /// The keys of the platforms that are set. A valid pool has exactly one.
    pub fn names(&self) -> Vec<&'static str> {
        let Self { aws, azure, gcp, ibmcloud, nutanix, openstack, vsphere } = self;
        let public = [aws.is_some(), azure.is_some(), gcp.is_some(), ibmcloud.is_some()];
        names(public, [nutanix.is_some(), openstack.is_some(), vsphere.is_some()]).collect()
    }
}

fn names(public: [bool; 4], on_premises: [bool; 3]) -> impl Iterator<Item = &'static str> {
    let is_set = public.into_iter().chain(on_premises);
    NAMES.into_iter().zip(is_set).filter_map(|(name, is_set)| is_set.then_some(name))
}

/// The settings of a cluster on GCP or IBM Cloud.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RegionalCluster {
    pub region: String,
    pub credentials_secret_ref: Reference,
}
