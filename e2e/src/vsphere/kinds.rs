//! The kinds that scenarios work with.

use crate::harness::Kind;

const API_VERSION: &str = "infrastructure.cluster.x-k8s.io/v1beta2";

/// VSphereCluster.
pub const VSPHERE_CLUSTER: Kind = Kind::new(API_VERSION, "VSphereCluster");
/// VSphereClusterTemplate.
pub const VSPHERE_CLUSTER_TEMPLATE: Kind = Kind::new(API_VERSION, "VSphereClusterTemplate");
/// VSphereMachine.
pub const VSPHERE_MACHINE: Kind = Kind::new(API_VERSION, "VSphereMachine");
/// VSphereMachineTemplate.
pub const VSPHERE_MACHINE_TEMPLATE: Kind = Kind::new(API_VERSION, "VSphereMachineTemplate");
/// VSphereVM.
pub const VSPHERE_VM: Kind = Kind::new(API_VERSION, "VSphereVM");
/// VSphereClusterIdentity, which is cluster-scoped.
pub const VSPHERE_CLUSTER_IDENTITY: Kind = Kind::new(API_VERSION, "VSphereClusterIdentity");
/// VSphereDeploymentZone, which is cluster-scoped.
pub const VSPHERE_DEPLOYMENT_ZONE: Kind = Kind::new(API_VERSION, "VSphereDeploymentZone");
/// VSphereFailureDomain, which is cluster-scoped.
pub const VSPHERE_FAILURE_DOMAIN: Kind = Kind::new(API_VERSION, "VSphereFailureDomain");
/// Core's MachineDeployment.
pub const MACHINE_DEPLOYMENT: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "MachineDeployment");
/// KubeadmControlPlane.
pub const KUBEADM_CONTROL_PLANE: Kind =
    Kind::new("controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlane");
/// IPAddressClaim.
pub const IP_ADDRESS_CLAIM: Kind = Kind::new("ipam.cluster.x-k8s.io/v1beta2", "IPAddressClaim");
/// IPAddress.
pub const IP_ADDRESS: Kind = Kind::new("ipam.cluster.x-k8s.io/v1beta2", "IPAddress");
/// ConfigMap.
pub const CONFIG_MAP: Kind = Kind::new("v1", "ConfigMap");
