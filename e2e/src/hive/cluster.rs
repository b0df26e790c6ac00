//! An installed cluster: its ClusterDeployment and Secrets on the hub, its API server, and its VPC.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::aws::{Account, Key, REGION, Vpc};
use super::kinds::{MACHINE, MACHINE_AUTOSCALER, MACHINE_SET, POOL_LABEL};
use super::remote::Remote;
use super::{Generation, Hive, installer, put_secret};
use crate::harness::{Api, Handle, Object, merge};
use crate::lock;

/// A cluster that is yet to be created. By default it is installed and reachable, has a master Machine and
/// no set, and has a private subnet in each of three zones.
#[must_use]
pub struct ClusterDraft<'a> {
    hive: &'a Hive,
    name: String,
    changes: Vec<Value>,
    account: Account,
    zones: &'a [&'a str],
}

/// A cluster.
#[derive(Clone)]
pub struct Cluster {
    /// Its ClusterDeployment.
    pub deployment: Handle,
    /// Its infra ID, with which the names of its resources begin.
    pub infra: String,
    /// Its API server.
    pub remote: Arc<Remote>,
    /// Its network.
    pub vpc: Arc<Vpc>,
    /// The key that its AWS Secret has at first.
    pub key: Key,
    /// Its only master Machine.
    pub master: Handle,
    pub(super) hub: Api,
    pub(super) generation: Generation,
}

impl<'a> ClusterDraft<'a> {
    pub(super) fn new(hive: &'a Hive, name: &str) -> Self {
        let account = hive.aws.account.clone();
        Self { hive, name: name.to_owned(), changes: Vec::new(), account, zones: &["a", "b", "c"] }
    }

    /// Merges these changes into the ClusterDeployment, its status included.
    pub fn with(mut self, changes: Value) -> Self {
        self.changes.push(changes);
        self
    }

    /// Only these zones get a subnet with the installer's name. With none, there is no security group either.
    pub fn subnets_in(self, zones: &'a [&'a str]) -> Self {
        Self { zones, ..self }
    }

    /// Puts its network and its key in another account.
    pub fn in_account(self, account: &Account) -> Self {
        Self { account: account.clone(), ..self }
    }

    /// Creates it.
    pub async fn create(self) -> Result<Cluster> {
        let (hive, name) = (self.hive, &self.name);
        let infra = format!("{name}-x7k2p");
        let remote = Arc::new(Remote::start(&hive.remote_server).await?);
        lock(&hive.remotes).push((name.clone(), Arc::clone(&remote)));
        let cluster = Cluster {
            deployment: hive.api.object(hive.generation.cluster_deployment(), name),
            vpc: installer::network(&self.account, &infra, self.zones).await?.into(),
            key: hive.aws.key(&self.account),
            master: remote.api.create(installer::master(&infra)).await?,
            hub: hive.api.clone(),
            generation: hive.generation,
            infra,
            remote,
        };
        cluster.set_kubeconfig(&cluster.remote.kubeconfig()).await?;
        cluster.set_aws_secret(cluster.key.as_data()).await?;

        let mut manifest = cluster.manifest();
        for changes in self.changes {
            merge(&mut manifest, changes);
        }
        let status = manifest["status"].clone();
        merge(&mut manifest, json!({"status": null}));
        hive.api.create(manifest).await?.patch_status(status).await?;
        Ok(cluster)
    }
}

impl Cluster {
    /// The name of its ClusterDeployment.
    pub fn name(&self) -> &str {
        self.deployment.name()
    }

    /// The name of the Secret with its kubeconfig.
    pub fn kubeconfig_secret(&self) -> String {
        format!("{}-admin-kubeconfig", self.name())
    }

    /// Replaces its kubeconfig.
    pub async fn set_kubeconfig(&self, kubeconfig: &Value) -> Result<()> {
        put_secret(&self.hub, &self.kubeconfig_secret(), &json!({"kubeconfig": kubeconfig.to_string()})).await
    }

    /// Replaces all that its AWS Secret holds.
    pub async fn set_aws_secret(&self, data: Value) -> Result<()> {
        put_secret(&self.hub, &self.aws_secret(), &data).await
    }

    /// Sets one of the ClusterDeployment's conditions.
    pub async fn set_condition(&self, type_: &str, status: &str) -> Result<()> {
        self.deployment.set_conditions(&[json!({"type": type_, "status": status})]).await
    }

    /// Sets or removes the annotation `hive.openshift.io/<name>` of the ClusterDeployment.
    pub async fn annotate(&self, name: &str, value: Option<&str>) -> Result<()> {
        let annotations = json!({format!("hive.openshift.io/{name}"): value});
        self.deployment.patch(json!({"metadata": {"annotations": annotations}})).await.map(drop)
    }

    /// The name that a pool's set gets in the zone of this letter.
    pub fn set_name(&self, pool: &str, zone: &str) -> String {
        format!("{}-{pool}-{REGION}{zone}", self.infra)
    }

    /// Every set of the remote, by name.
    pub async fn sets(&self) -> Result<Vec<Object>> {
        self.remote.api.list(MACHINE_SET).await
    }

    /// A set of one replica as the installer makes it, with no label of Hive's, in the zone of this letter.
    pub fn set_manifest(&self, name: &str, role: &str, zone: &str) -> Value {
        installer::set(&self.infra, role, name, &format!("{REGION}{zone}"))
    }

    /// Creates [such a set](Self::set_manifest), with these changes.
    pub async fn add_set(&self, name: &str, role: &str, zone: &str, changes: Value) -> Result<Handle> {
        let mut manifest = self.set_manifest(name, role, zone);
        merge(&mut manifest, changes);
        self.remote.api.create(manifest).await
    }

    /// As [`Self::add_set`], with the labels by which Hive marks the set as this pool's.
    pub async fn add_pools_set(
        &self,
        name: &str,
        pool: &str,
        zone: &str,
        mut changes: Value,
    ) -> Result<Handle> {
        let labels = json!({POOL_LABEL: pool, "hive.openshift.io/managed": "true"});
        merge(&mut changes["metadata"], json!({"labels": labels}));
        self.add_set(name, pool, zone, changes).await
    }

    /// Creates a MachineAutoscaler for the set of this name.
    pub async fn add_autoscaler(
        &self,
        name: &str,
        labels: Value,
        bounds: RangeInclusive<i64>,
    ) -> Result<Handle> {
        let target = json!({"apiVersion": MACHINE_SET.api_version, "kind": MACHINE_SET.kind, "name": name});
        let manifest = json!({
            "apiVersion": MACHINE_AUTOSCALER.api_version,
            "kind": MACHINE_AUTOSCALER.kind,
            "metadata": {"name": name, "labels": labels},
            "spec": {"minReplicas": bounds.start(), "maxReplicas": bounds.end(), "scaleTargetRef": target},
        });
        self.remote.api.create(manifest).await
    }

    /// Creates a Machine that the set selects, with this status.
    pub async fn add_machine(&self, set: &Object, name: &str, status: Value) -> Result<Handle> {
        let mut manifest = installer::machine(&self.infra, "worker", name);
        manifest["metadata"]["labels"] = set["spec"]["template"]["metadata"]["labels"].clone();
        self.remote.api.create(manifest).await?.patch_status(status).await?;
        Ok(self.remote.api.object(MACHINE, name))
    }

    fn aws_secret(&self) -> String {
        format!("{}-aws-creds", self.name())
    }

    fn manifest(&self) -> Value {
        let (kubeconfig, credentials) =
            (json!({"name": self.kubeconfig_secret()}), json!({"name": self.aws_secret()}));
        let kind = self.generation.cluster_deployment();
        let mut manifest = json!({
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": {"name": self.name()},
            "spec": {
                "clusterName": self.name(),
                "baseDomain": "keelson.example",
                "installed": true,
                "platform": {"aws": {"region": REGION}},
            },
        });
        let particulars = match self.generation {
            Generation::V1 => json!({
                "spec": {
                    "platform": {"aws": {"credentialsSecretRef": credentials}},
                    "clusterMetadata": {
                        "clusterID": "3f0c1c52-8d1e-4b7a-9c55-0e6a2d7b4f10",
                        "infraID": self.infra,
                        "adminKubeconfigSecretRef": kubeconfig,
                    },
                },
                "status": {"conditions": [{"type": "Unreachable", "status": "False"}]},
            }),
            Generation::V1alpha1 => json!({
                "spec": {"platformSecrets": {"aws": {"credentials": credentials}}},
                "status": {"infraID": self.infra, "adminKubeconfigSecret": kubeconfig},
            }),
        };
        merge(&mut manifest, particulars);
        manifest
    }
}
