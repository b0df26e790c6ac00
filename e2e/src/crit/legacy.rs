//! A running plane, as the Go controller left it.

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::document::{CONFIG_PATH, with_defaults};
use super::kinds::CRIT_CONFIG;
use super::plane::{Plane, PlaneDraft};
use super::{CONTROL_PLANE_LABEL, Crit, has_node};
use crate::capi::{CLUSTER_NAME_LABEL, MACHINE, reference_to};
use crate::harness::{Kind, Object, merge};

/// Stands for a hash of Go's type layout, which nothing else can compute.
pub const GO_HASH: &str = "2864434397";

impl PlaneDraft<'_> {
    /// Creates the plane with all that the Go controller would have made for it: Opaque Secrets, Machines
    /// with its labels, and CritConfigs filled with crit's defaults. Waits until the hosts have booted.
    /// The controller must be stopped.
    pub async fn create_as_go_did(self) -> Result<Plane> {
        let crit = self.crit;
        ensure!(!crit.controller.is_running()?, "the controller would race with the Go one");
        let finalizers = json!({"metadata": {"finalizers": ["crit.controlplane.cluster.x-k8s.io"]}});
        let plane = self.patch(finalizers).create().await?;
        let (object, cluster) = (plane.get().await?, plane.cluster.core.get().await?);
        plane.template.patch(json!({"metadata": {"ownerReferences": [cluster.as_owner()]}})).await?;
        for secret in plane.cluster.provide_credentials().await? {
            secret.patch(json!({"metadata": {"ownerReferences": [object.as_controller()]}})).await?;
        }

        let replicas =
            usize::try_from(object["spec"]["replicas"].as_u64().context("the plane has no replicas")?)?;
        let suitable =
            cluster.items("/status/failureDomains").filter(|domain| domain["controlPlane"] == true);
        let domains: Vec<_> = suitable.map(|domain| domain["name"].as_str()).collect();
        for index in 0..replicas {
            crit.add_machine_as_go_did(&plane, domains.iter().cycle().nth(index).copied().flatten()).await?;
        }
        plane.until_machines("every host has booted", |machines| machines.iter().all(has_node)).await?;

        let selector =
            format!("{CLUSTER_NAME_LABEL}={},{CONTROL_PLANE_LABEL}={}", cluster.name(), plane.name());
        let counts = json!({"replicas": replicas, "updatedReplicas": replicas, "readyReplicas": replicas});
        let mut status = json!({"selector": selector, "initialized": true, "ready": true});
        merge(&mut status, counts);
        plane.patch_status(status).await?;
        plane.cluster.mark_initialized().await?;
        Ok(plane)
    }
}

impl Crit {
    /// Adds one Machine from the plane's present spec as the Go controller would, and returns it.
    pub async fn add_machine_as_go_did(&self, plane: &Plane, failure_domain: Option<&str>) -> Result<Object> {
        let (object, template) = (plane.get().await?, plane.template.get().await?);
        let labels = json!({
            CLUSTER_NAME_LABEL: plane.cluster.name(),
            CONTROL_PLANE_LABEL: plane.name(),
            "crit.controlplane.cluster.x-k8s.io/hash": GO_HASH,
        });
        let create = async |kind: Kind<'_>, prefix: &str, owner: Value, spec: Value| {
            let metadata =
                json!({"generateName": format!("{prefix}-"), "labels": labels, "ownerReferences": [owner]});
            let manifest = json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": spec});
            self.api.create(manifest).await?.get().await
        };

        let spec = template["spec"]["template"]["spec"].clone();
        let infra = create(self.infrastructure().machine, template.name(), object.as_owner(), spec).await?;

        let filled = filled_config(&object, plane)?;
        let mut spec = object["spec"]["critConfigSpec"].clone();
        spec["config"] = filled.as_str().into();
        let config = create(CRIT_CONFIG, plane.name(), object.as_owner(), spec).await?;
        self.api.create(data_secret(&config, plane.cluster.name(), &filled)?).await?;
        self.api
            .handle(&config)
            .patch_status(json!({"ready": true, "dataSecretName": config.name()}))
            .await?;

        let mut spec = json!({
            "clusterName": plane.cluster.name(),
            "version": object["spec"]["version"],
            "bootstrap": {"configRef": reference_to(&config), "dataSecretName": config.name()},
            "infrastructureRef": reference_to(&infra),
        });
        merge(&mut spec, json!({"failureDomain": failure_domain}));
        create(MACHINE, plane.name(), object.as_controller(), spec).await
    }
}

fn filled_config(object: &Object, plane: &Plane) -> Result<String> {
    let address = plane.cluster.workload.address();
    let mut config = json!({
        "controlPlaneEndpoint": {"host": address.ip(), "port": address.port()},
        "node": {"kubernetesVersion": object["spec"]["version"]},
    });
    merge(&mut config, serde_saphyr::from_str(object.text("/spec/critConfigSpec/config"))?);
    let mut names = config["kubeAPIServer"]["extraSans"].as_array().cloned().unwrap_or_default();
    if !names.contains(&json!(address.ip())) {
        names.push(json!(address.ip()));
    }
    merge(&mut config, json!({"kubeAPIServer": {"extraSans": names}}));
    Ok(serde_saphyr::to_string(&with_defaults(config))?)
}

/// Of the Go controller's data, only what a played host reads.
fn data_secret(config: &Object, cluster: &str, filled: &str) -> Result<Value> {
    let cloud_config = serde_saphyr::to_string(&json!({
        "write_files": [{"path": CONFIG_PATH, "encoding": "base64", "content": BASE64_STANDARD.encode(filled)}],
        "runcmd": [format!("crit up --config {CONFIG_PATH}")],
    }))?;
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": config.name(),
            "labels": {CLUSTER_NAME_LABEL: cluster},
            "ownerReferences": [config.as_controller()],
        },
        "stringData": {"value": format!("## template: jinja\n#cloud-config\n{cloud_config}")},
    }))
}
