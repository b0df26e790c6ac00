//! A shoot on its seed, and what gardenlet does to it.

use std::ops::Deref;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::Gardener;
use super::draft::nested;
use super::kinds::{CLUSTER, INFRASTRUCTURE, OPERATION};
use super::trail::Trail;
use crate::harness::{Api, Handle, Kind, Object, merge};
use crate::metal_stack::Firewall;
use crate::metal_stack::catalog::PARTITION;

const TIMESTAMP: &str = "gardener.cloud/timestamp";

/// A shoot's objects. It dereferences to its Infrastructure.
pub struct Shoot {
    /// The Cluster.
    pub cluster: Handle,
    /// The Secret with the credentials for metal-api.
    pub credentials: Handle,
    /// The Secret with the firewall controller's certificate, which the controller makes.
    pub certificate: Handle,
    infra: Handle,
    api: Api,
    copies_node_cidr: bool,
}

impl Shoot {
    /// The shoot in this namespace whose Infrastructure has this name.
    pub fn at(gardener: &Gardener, namespace: &str, name: &str) -> Self {
        let api = gardener.api.within(namespace);
        Self {
            cluster: api.cluster_scope().object(CLUSTER, namespace),
            credentials: api.object(Kind::SECRET, "cloudprovider"),
            certificate: api.object(Kind::SECRET, "firewall-controller"),
            infra: api.object(INFRASTRUCTURE, name),
            api,
            copies_node_cidr: gardener.copies_node_cidr,
        }
    }

    /// Asks for `reconcile`, `migrate` or `restore`, without waiting.
    pub async fn ask_for(&self, operation: &str) -> Result<()> {
        self.patch(annotated(operation)).await.map(drop)
    }

    /// Asks for a reconcile, and waits until it is ready.
    pub async fn reconcile(&self) -> Result<Object> {
        self.ask_for("reconcile").await?;
        self.until_ready().await
    }

    /// Changes the `firewall` of the `InfrastructureConfig` and asks for a reconcile, without waiting.
    pub async fn reconfigure(&self, firewall: Value) -> Result<()> {
        let mut changes = nested(&["spec", "providerConfig", "firewall"], firewall);
        merge(&mut changes, annotated("reconcile"));
        self.patch(changes).await.map(drop)
    }

    /// Changes the Shoot within the Cluster.
    pub async fn change_shoot(&self, changes: Value) -> Result<()> {
        self.cluster.patch(nested(&["spec", "shoot"], changes)).await.map(drop)
    }

    /// Waits until it [is ready](is_ready). Then gardenlet gives a shoot without a node CIDR the one that
    /// was reported, unless the scenario runs without core.
    pub async fn until_ready(&self) -> Result<Object> {
        let infra = self.until("is ready for gardenlet", is_ready).await?;
        if self.copies_node_cidr
            && self.cluster.get().await?.text("/spec/shoot/spec/networking/nodes").is_empty()
        {
            self.change_shoot(json!({"spec": {"networking": {"nodes": infra["status"]["nodesCIDR"]}}}))
                .await?;
        }
        Ok(infra)
    }

    /// Waits until the latest request has ended in an error that mentions `cause`, in any case, and has
    /// exactly these codes. Returns its description.
    pub async fn until_error(&self, cause: &str, codes: &[&str]) -> Result<String> {
        let has_failed = |infra: &Object| {
            operation(infra).ends_with("Error")
                && infra.annotation(OPERATION) != Some("reconcile")
                && infra["status"]["observedGeneration"] == infra["metadata"]["generation"]
                && infra.text("/status/lastError/description").to_lowercase().contains(&cause.to_lowercase())
                && infra.items("/status/lastError/codes").eq(codes)
        };
        let infra = self.until(&format!("has an error about {cause:?} with {codes:?}"), has_failed).await?;
        Ok(infra.text("/status/lastError/description").to_owned())
    }

    /// Deletes the Infrastructure, and waits until it has gone.
    pub async fn destroy(&self) -> Result<()> {
        self.delete().await?;
        self.until_gone().await
    }

    /// Follows the Infrastructure from its present version on.
    pub async fn trail(&self) -> Result<Trail> {
        Trail::start(&self.api).await
    }
}

impl Deref for Shoot {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.infra
    }
}

/// gardenlet's rule for when the operation that it asked for has succeeded.
pub fn is_ready(infra: &Object) -> bool {
    let second = |time: &str| time.parse().ok().map(Timestamp::as_second);
    infra["status"]["lastError"].is_null()
        && infra["status"]["observedGeneration"] == infra["metadata"]["generation"]
        && infra.annotation(OPERATION).is_none()
        && infra.text("/status/lastOperation/state") == "Succeeded"
        && second(infra.text("/status/lastOperation/lastUpdateTime"))
            >= infra.annotation(TIMESTAMP).and_then(second)
}

/// The type and the state of the last operation, such as `Create Succeeded`.
pub fn operation(infra: &Object) -> String {
    let words = [infra.text("/status/lastOperation/type"), infra.text("/status/lastOperation/state")];
    words.join(" ").trim().to_owned()
}

/// How a status names a firewall.
pub fn machine_id(firewall: &Firewall) -> String {
    format!("metal:///{PARTITION}/{}", firewall.id)
}

pub(super) fn annotated(operation: &str) -> Value {
    json!({"metadata": {"annotations": {OPERATION: operation, TIMESTAMP: Timestamp::now().to_string()}}})
}
