//! Reads a MachinePool and its ClusterDeployment, and repeats the checks of Hive's admission webhook.

use keelson_core::remote::Route;
use keelson_core::{Failure, Key};
use kube::ResourceExt;

use super::record::PoolRecord;
use crate::api::is_annotation_true;

use crate::api::v1::{ClusterDeployment, MachinePool, OVERRIDE_PLATFORM};
use crate::reason::{REMOTE_UNAVAILABLE, invalid};
use crate::sets::{Cluster, Generation, Pool, Size};

const RESERVED_NAMES: [&str; 3] = ["", "master", "w"];

/// Checks that the object is named `<cluster>-<pool>`. That rule keeps two pools of one ClusterDeployment
/// from claiming the same sets.
pub(super) fn check_name(pool: &MachinePool) -> Result<(), Failure> {
    let name = &pool.spec.name;
    if RESERVED_NAMES.contains(&name.as_str()) {
        return Err(invalid(name, "spec.name must not be empty, master or w"));
    }
    let expected = format!("{}-{name}", pool.spec.cluster_deployment_ref.name);
    if pool.name_any() != expected {
        let cause = format!(
            "the object must be named {expected}, after spec.clusterDeploymentRef.name and spec.name"
        );
        return Err(invalid(name, cause));
    }
    Ok(())
}

/// Checks the spec against the record. The object's name is not enough, because `a-b-c` fits both cluster `a`
/// with pool `b-c` and cluster `a-b` with pool `c`.
pub(super) fn check_unchanged(pool: &MachinePool, record: &PoolRecord) -> Result<(), Failure> {
    if pool.spec.name == record.pool {
        return Ok(());
    }
    let cause = format!(
        "it has the sets of pool {} of {}; restore spec.name and spec.clusterDeploymentRef",
        record.pool, record.cluster_deployment
    );
    Err(invalid(&pool.spec.name, cause))
}

pub(super) fn pool(object: &MachinePool) -> Result<Pool, Failure> {
    let spec = &object.spec;
    let size = match (spec.autoscaling, spec.replicas) {
        (Some(_), Some(_)) => Err("it sets both replicas and autoscaling; remove one".into()),
        (Some(range), None) => Size::between(range.min_replicas, range.max_replicas),
        (None, replicas) => Size::fixed(replicas),
    };
    let size = size.map_err(|cause| invalid(&spec.name, cause))?;
    Ok(Pool {
        name: spec.name.clone(),
        size,
        has_no_size: spec.autoscaling.is_none() && spec.replicas.is_none(),
        node_labels: spec.labels.clone(),
        machine_labels: spec.machine_labels.clone(),
        taints: spec.taints.clone(),
        keeps_existing_sets_only: false,
        overrides_platform: is_annotation_true(object, OVERRIDE_PLATFORM),
    })
}

pub(super) fn cluster(deployment: &ClusterDeployment) -> Cluster {
    Cluster {
        generation: Generation::V1,
        deployment: Key::of(&deployment.metadata).to_string(),
        infra_id: deployment.infra_id().into(),
    }
}

/// The name of the kubeconfig Secret, and the overrides of the cluster's address.
pub(super) fn access(deployment: &ClusterDeployment) -> Result<(&str, Route), Failure> {
    let config = &deployment.spec.control_plane_config;
    let is_overridden = deployment.condition("ActiveAPIURLOverride") == Some(true);
    let server = Some(config.api_url_override.trim()).filter(|url| is_overridden && !url.is_empty());
    let address = Some(config.api_server_ip_override.trim()).filter(|address| !address.is_empty());
    let address = address.map(str::parse).transpose().map_err(|_| {
        Failure::new("reach the cluster", "the ClusterDeployment's apiServerIPOverride is not an IP address")
            .with_reason(REMOTE_UNAVAILABLE)
            .permanent()
    })?;
    let secret = deployment
        .spec
        .cluster_metadata
        .as_ref()
        .map_or("", |metadata| &metadata.admin_kubeconfig_secret_ref.name);
    Ok((
        secret,
        Route { data_key: "kubeconfig", server: server.map(String::from), address, ..Route::default() },
    ))
}
