//! The objects that scenarios start from. Where a method takes `changes`, they are merged into the spec.

use anyhow::Result;
use serde_json::{Value, json};

use super::Vsphere;
use super::kinds::{
    KUBEADM_CONTROL_PLANE, MACHINE_DEPLOYMENT, VSPHERE_CLUSTER, VSPHERE_CLUSTER_IDENTITY,
    VSPHERE_DEPLOYMENT_ZONE, VSPHERE_FAILURE_DOMAIN, VSPHERE_MACHINE, VSPHERE_MACHINE_TEMPLATE,
};
use crate::capi::{
    BOOTSTRAP_DATA, CLUSTER_NAME_LABEL, Cluster, ClusterDraft, MachineDraft, manifest, reference_to,
};
use crate::harness::{Handle, Kind, merge};
use crate::vcsim::{
    COMPUTE_CLUSTER, DATACENTER, DATASTORE, FOLDER, NETWORK, PASSWORD, RESOURCE_POOL, TEMPLATE, USERNAME,
    Vcenter,
};

const WATCH_FILTER_LABEL: &str = "cluster.x-k8s.io/watch-filter";

impl Vsphere {
    /// Gives a manifest the label without which this scenario's controller ignores it.
    pub fn labelled(&self, mut manifest: Value) -> Value {
        merge(&mut manifest, json!({"metadata": {"labels": {WATCH_FILTER_LABEL: self.namespace}}}));
        manifest
    }

    /// The name under which the fixture creates a cluster-scoped object.
    pub fn unique(&self, name: &str) -> String {
        format!("{}-{name}", self.namespace)
    }

    /// The manifest of a Secret with credentials.
    pub fn credentials(&self, name: &str, username: &str, password: &str) -> Value {
        let data = json!({"username": username, "password": password});
        self.labelled(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}),
        )
    }

    /// A cluster on the vCenter, with credentials in a new Secret of the same name.
    pub fn cluster(&self, name: &str) -> ClusterDraft {
        self.cluster_without_identity(name)
            .spec(json!({"identityRef": {"kind": "Secret", "name": name}}))
            .along_with(self.credentials(name, USERNAME, PASSWORD))
    }

    /// Like [`Self::cluster`], on [another vCenter](Self::add_vcenter).
    pub fn cluster_on(&self, vcenter: &Vcenter, name: &str) -> ClusterDraft {
        self.cluster(name)
            .spec(json!({"server": vcenter.server(), "thumbprint": vcenter.thumbprint_sha256()}))
    }

    /// A cluster that uses an [identity](Self::identity).
    pub fn cluster_with_identity(&self, name: &str, identity: &Handle) -> ClusterDraft {
        let reference = json!({"kind": VSPHERE_CLUSTER_IDENTITY.kind, "name": identity.name()});
        self.cluster_without_identity(name).spec(json!({"identityRef": reference}))
    }

    /// A cluster that relies on the [credentials file](Self::write_credentials_file).
    pub fn cluster_without_identity(&self, name: &str) -> ClusterDraft {
        let spec = json!({
            "server": self.vcenter.server(),
            "thumbprint": self.vcenter.thumbprint_sha256(),
            "controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443},
        });
        ClusterDraft::new(&self.api, name, VSPHERE_CLUSTER, &spec).label(WATCH_FILTER_LABEL, &self.namespace)
    }

    /// Creates a [default](Self::cluster) cluster, and waits until machines may go ahead.
    pub async fn ready_cluster(&self, name: &str) -> Result<Cluster> {
        let cluster = self.cluster(name).create().await?;
        cluster.until_provisioned().await?;
        Ok(cluster)
    }

    /// A worker with [`BOOTSTRAP_DATA`] and one NIC on DHCP, on its cluster's vCenter.
    pub fn machine(&self, cluster: &Cluster, name: &str) -> MachineDraft {
        MachineDraft::new(&self.api, cluster, name, VSPHERE_MACHINE, &machine_spec())
            .label(WATCH_FILTER_LABEL, &self.namespace)
            .bootstrap_data(BOOTSTRAP_DATA)
    }

    /// Creates a VSphereClusterIdentity that every namespace may use, and its Secret, which is called `name`.
    pub async fn identity(&self, name: &str, changes: Value) -> Result<Handle> {
        self.api.create(self.credentials(name, USERNAME, PASSWORD)).await?;
        let spec = json!({"secretName": name, "allowedNamespaces": {"selector": {"matchLabels": {}}}});
        self.create_unique(VSPHERE_CLUSTER_IDENTITY, name, spec, changes).await
    }

    /// Creates a failure domain whose region is the datacenter and whose zone is the compute cluster. Their
    /// tags are `region-<name>` and `zone-<name>`, each in a category of the same name, and are attached.
    pub async fn failure_domain(&self, name: &str, changes: Value) -> Result<Handle> {
        let mut spec = json!({"topology": {"datacenter": DATACENTER, "computeCluster": COMPUTE_CLUSTER}});
        for (level, kind, path) in
            [("region", "Datacenter", DATACENTER), ("zone", "ComputeCluster", COMPUTE_CLUSTER)]
        {
            let name = format!("{level}-{name}");
            let tag = self.vcenter.add_tag(&self.vcenter.add_category(&name).await?, &name).await?;
            self.vcenter.attach_tag(&tag, &self.vcenter.find(path).await?).await?;
            spec[level] = json!({"name": name, "tagCategory": name, "type": kind});
        }
        self.create_unique(VSPHERE_FAILURE_DOMAIN, name, spec, changes).await
    }

    /// Creates a zone on the vCenter, in the [failure domain](Self::failure_domain) of the same name.
    pub async fn zone(&self, name: &str, changes: Value) -> Result<Handle> {
        let spec = json!({
            "server": self.vcenter.server(),
            "failureDomain": self.unique(name),
            "placementConstraint": {"resourcePool": RESOURCE_POOL, "folder": FOLDER},
        });
        self.create_unique(VSPHERE_DEPLOYMENT_ZONE, name, spec, changes).await
    }

    /// A `failureDomainSelector` for this scenario's zones.
    pub fn zone_selector(&self) -> Value {
        json!({"matchLabels": {WATCH_FILTER_LABEL: self.namespace}})
    }

    /// Creates a VSphereMachineTemplate for machines like the [default](Self::machine) one, on the vCenter.
    pub async fn machine_template(&self, name: &str, changes: Value) -> Result<Handle> {
        let mut spec = machine_spec();
        spec["server"] = self.vcenter.server().into();
        merge(&mut spec, changes);
        let template = manifest(VSPHERE_MACHINE_TEMPLATE, name, &json!({"template": {"spec": spec}}));
        self.api.create(self.labelled(template)).await
    }

    /// Creates a MachineDeployment. Nothing makes its Machines.
    pub async fn machine_deployment(
        &self,
        cluster: &Cluster,
        name: &str,
        template: &Handle,
    ) -> Result<Handle> {
        let machine = json!({
            "clusterName": cluster.name(),
            "bootstrap": {"dataSecretName": name},
            "infrastructureRef": reference_to(&template.get().await?.0),
        });
        let selector = json!({"matchLabels": {CLUSTER_NAME_LABEL: cluster.name()}});
        let spec =
            json!({"clusterName": cluster.name(), "selector": selector, "template": {"spec": machine}});
        self.create_in(cluster, manifest(MACHINE_DEPLOYMENT, name, &spec)).await
    }

    /// Creates a KubeadmControlPlane. Nothing makes its Machines.
    pub async fn control_plane(&self, cluster: &Cluster, name: &str, template: &Handle) -> Result<Handle> {
        let machine = json!({"infrastructureRef": reference_to(&template.get().await?.0)});
        let spec = json!({"version": "v1.34.3", "machineTemplate": {"spec": machine}});
        self.create_in(cluster, manifest(KUBEADM_CONTROL_PLANE, name, &spec)).await
    }

    /// Has a [control plane](Self::control_plane) control a machine.
    pub async fn in_control_plane(&self, machine: MachineDraft, plane: &Handle) -> Result<MachineDraft> {
        let owners = json!({"metadata": {"ownerReferences": [plane.get().await?.as_controller()]}});
        Ok(machine.control_plane().label("cluster.x-k8s.io/control-plane-name", plane.name()).core(owners))
    }

    /// Labels a machine as one of a [MachineDeployment](Self::machine_deployment). No MachineSet is between them.
    pub fn in_deployment(&self, machine: MachineDraft, deployment: &Handle) -> MachineDraft {
        machine.label("cluster.x-k8s.io/deployment-name", deployment.name())
    }

    async fn create_unique(
        &self,
        kind: Kind<'_>,
        name: &str,
        mut spec: Value,
        changes: Value,
    ) -> Result<Handle> {
        merge(&mut spec, changes);
        self.cluster_scope.create(self.labelled(manifest(kind, &self.unique(name), &spec))).await
    }

    async fn create_in(&self, cluster: &Cluster, mut manifest: Value) -> Result<Handle> {
        let owner = cluster.core.get().await?.as_owner();
        let metadata = json!({"labels": {CLUSTER_NAME_LABEL: cluster.name()}, "ownerReferences": [owner]});
        merge(&mut manifest["metadata"], metadata);
        self.api.create(self.labelled(manifest)).await
    }
}

fn machine_spec() -> Value {
    json!({
        "template": TEMPLATE,
        "datacenter": DATACENTER,
        "datastore": DATASTORE,
        "folder": FOLDER,
        "resourcePool": RESOURCE_POOL,
        "network": {"devices": [{"networkName": NETWORK, "dhcp4": true}]},
    })
}
