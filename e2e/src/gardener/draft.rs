//! What gardenlet puts on a seed for a new shoot.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::kinds::{CLUSTER, INFRASTRUCTURE, PROVIDER_VERSION};
use super::pki::Layout;
use super::shoot::{Shoot, annotated};
use super::{Gardener, SHOOT, UID};
use crate::harness::merge;
use crate::metal_stack::TOKEN;
use crate::metal_stack::catalog::{IMAGE, INTERNET, OTHER_PARTITION, PARTITION, PROJECT, SIZE};

/// The shoot's DNS domain, which resolves nowhere.
pub const DOMAIN: &str = "alpha.shoots.invalid";
/// The shoot's SSH key.
pub const SSH_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEtlZWxzb24gdGVzdCBrZXkgb2Ygbm9ib2R5J3Mh";

/// A shoot that is not yet created. Changes to it are JSON merge patches.
#[derive(Clone)]
#[must_use]
pub struct ShootDraft<'a> {
    gardener: &'a Gardener,
    namespace: String,
    cluster: Value,
    infra: Value,
    credentials: Value,
    layout: Option<Layout>,
    status: Option<Value>,
}

impl<'a> ShootDraft<'a> {
    pub(super) fn new(gardener: &'a Gardener, namespace: &str) -> Self {
        let core = "core.gardener.cloud/v1beta1";
        let control_planes = json!({
            // It sorts first, and a request to it would be a violation.
            "another": {"endpoint": format!("{}/another", gardener.metal.url()), "partitions": {OTHER_PARTITION: {}}},
            "frankfurt": {"endpoint": gardener.metal.url(), "partitions": {PARTITION: {"firewallTypes": [SIZE]}}},
        });
        let cluster = json!({
            "apiVersion": CLUSTER.api_version,
            "kind": CLUSTER.kind,
            "metadata": {"name": namespace},
            "spec": {
                "cloudProfile": {"apiVersion": core, "kind": "CloudProfile", "spec": {"providerConfig": {
                    "apiVersion": PROVIDER_VERSION,
                    "kind": "CloudProfileConfig",
                    "metalControlPlanes": control_planes,
                }}},
                "shoot": {
                    "apiVersion": core,
                    "kind": "Shoot",
                    "metadata": {"name": SHOOT, "namespace": "garden-acme", "uid": UID},
                    "spec": {"dns": {"domain": DOMAIN}, "networking": {"type": "calico"}},
                    "status": {"technicalID": namespace, "lastOperation": {"type": "Create", "state": "Processing"}},
                },
            },
        });
        let mut infra = json!({
            "apiVersion": INFRASTRUCTURE.api_version,
            "kind": INFRASTRUCTURE.kind,
            "metadata": {"name": SHOOT},
            "spec": {
                "type": "metal",
                "region": "fra",
                "secretRef": {"name": "cloudprovider", "namespace": namespace},
                "sshPublicKey": BASE64_STANDARD.encode(SSH_KEY),
                "providerConfig": {
                    "apiVersion": PROVIDER_VERSION,
                    "kind": "InfrastructureConfig",
                    "partitionID": PARTITION,
                    "projectID": PROJECT,
                    "firewall": {"size": SIZE, "image": IMAGE, "networks": [INTERNET]},
                },
            },
        });
        merge(&mut infra, annotated("reconcile"));
        let credentials = json!({"metalAPIKey": TOKEN});
        let (namespace, layout) = (namespace.to_owned(), Some(Layout::SecretsManager));
        Self { gardener, namespace, cluster, infra, credentials, layout, status: None }
    }

    /// Changes the Infrastructure.
    pub fn infra(mut self, changes: Value) -> Self {
        merge(&mut self.infra, changes);
        self
    }

    /// Changes the `InfrastructureConfig`.
    pub fn config(self, changes: Value) -> Self {
        self.infra(nested(&["spec", "providerConfig"], changes))
    }

    /// Changes the `firewall` of the `InfrastructureConfig`.
    pub fn firewall(self, changes: Value) -> Self {
        self.config(nested(&["firewall"], changes))
    }

    /// Asks for these egress IPs in the internet.
    pub fn egress(self, ips: &[&str]) -> Self {
        self.firewall(json!({"egressRules": [{"networkID": INTERNET, "ips": ips}]}))
    }

    /// Changes the Shoot within the Cluster.
    pub fn shoot(mut self, changes: Value) -> Self {
        merge(&mut self.cluster["spec"]["shoot"], changes);
        self
    }

    /// Changes the CloudProfile within the Cluster.
    pub fn profile(mut self, changes: Value) -> Self {
        merge(&mut self.cluster["spec"]["cloudProfile"], changes);
        self
    }

    /// Replaces the `stringData` of the Secret `cloudprovider`.
    pub fn credentials(self, credentials: Value) -> Self {
        Self { credentials, ..self }
    }

    /// Chooses how the CAs are stored, or leaves them out.
    pub fn authorities(self, layout: Option<Layout>) -> Self {
        Self { layout, ..self }
    }

    /// Gives the Infrastructure a status. Unless it waits for its state, stop the controller first.
    pub fn status(self, status: Value) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Sets the operation that the Infrastructure is created with, in place of `reconcile`.
    pub fn asking_for(self, operation: &str) -> Self {
        self.infra(annotated(operation))
    }

    /// Creates the Cluster and the Secrets, or replaces them, and then creates the Infrastructure.
    pub async fn create(self) -> Result<Shoot> {
        let shoot = self.surround().await?;
        self.gardener.api.within(&self.namespace).create(self.infra).await?;
        if let Some(status) = self.status {
            shoot.patch_status(status).await?;
        }
        Ok(shoot)
    }

    /// Creates it, and waits until it is ready.
    pub async fn ready(self) -> Result<Shoot> {
        let shoot = self.create().await?;
        shoot.until_ready().await?;
        Ok(shoot)
    }

    /// Makes an existing shoot look like this draft, and asks for a reconcile.
    pub async fn replace(self) -> Result<Shoot> {
        let shoot = self.surround().await?;
        let mut changes = annotated("reconcile");
        changes["spec"] = replacing(&shoot.get().await?["spec"], &self.infra["spec"]);
        shoot.patch(changes).await?;
        Ok(shoot)
    }

    async fn surround(&self) -> Result<Shoot> {
        let (api, seed) = (self.gardener.api.within(&self.namespace), self.gardener.api.cluster_scope());
        let name = self.infra["metadata"]["name"].as_str().unwrap_or(SHOOT);
        let shoot = Shoot::at(self.gardener, &self.namespace, name);
        if let Some(old) = shoot.cluster.find().await? {
            shoot.cluster.patch(json!({"spec": replacing(&old["spec"], &self.cluster["spec"])})).await?;
        } else {
            seed.create(self.cluster.clone()).await?;
            for secret in self.layout.map(Layout::secrets).transpose()?.into_iter().flatten() {
                api.apply(secret).await?;
            }
        }
        let values = self.credentials.as_object().into_iter().flatten();
        let data: Value = values
            .map(|(key, text)| (key, BASE64_STANDARD.encode(text.as_str().unwrap_or_default())))
            .collect();
        let metadata = json!({"name": shoot.credentials.name()});
        api.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})).await?;
        Ok(shoot)
    }
}

/// A value at the end of a path of fields.
pub(super) fn nested(path: &[&str], value: Value) -> Value {
    path.iter().rfold(value, |inner, field| Value::from_iter([(*field, inner)]))
}

/// The merge patch that turns `old` into `new`.
fn replacing(old: &Value, new: &Value) -> Value {
    let (Some(old_fields), Some(new_fields)) = (old.as_object(), new.as_object()) else { return new.clone() };
    old_fields.keys().chain(new_fields.keys()).map(|key| (key, replacing(&old[key], &new[key]))).collect()
}
