//! Applies a cluster template and creates its Machines, in place of Cluster API's controllers.

use anyhow::{Context, Result};
use keelson_harness::capi::{CLUSTER, CLUSTER_NAME_LABEL, Cluster, MachineDraft};
use keelson_harness::{Kind, Object, Scene, manifests};
use serde_json::{Value, json};

use crate::release;
use crate::values::Values;

pub const MACHINE_DEPLOYMENT: Kind = Kind::new("cluster.x-k8s.io/v1beta2", "MachineDeployment");
pub const KUBEADM_CONTROL_PLANE: Kind =
    Kind::new("controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlane");

/// The kinds of Cluster API that templates contain, apart from Cluster.
const FOREIGN: [Kind; 6] = [
    MACHINE_DEPLOYMENT,
    KUBEADM_CONTROL_PLANE,
    Kind::new("controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlaneTemplate"),
    Kind::new("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfigTemplate"),
    Kind::new("cluster.x-k8s.io/v1beta2", "ClusterClass"),
    Kind::new("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet"),
];

pub fn foreign_crds() -> Result<Vec<Value>> {
    FOREIGN.into_iter().map(|kind| manifests::foreign_crd("cluster-api", kind)).collect()
}

/// An edit of a scenario's manifests that adds the [`foreign_crds`].
pub fn with_foreign_crds() -> Result<impl FnOnce(&mut Vec<Value>)> {
    let crds = foreign_crds()?;
    Ok(move |manifests: &mut Vec<Value>| {
        manifests.retain(|manifest| !crds.contains(manifest));
        manifests.extend(crds);
    })
}

/// Applies a template, makes the Cluster the owner of its infrastructure object, and waits until that is
/// provisioned.
pub async fn create(
    scene: &Scene,
    label: &str,
    file: &str,
    values: &Values,
) -> Result<(Cluster, Vec<Object>)> {
    let mut objects = Vec::new();
    for object in values.fill(&release::version_of(label)?.join(file))? {
        objects.push(scene.api.apply(object).await?.get().await?);
    }
    let core = objects.iter().find(|object| object["kind"] == CLUSTER.kind).context("no Cluster")?;
    let infra = scene.api.handle(referenced(&objects, &core["spec"]["infrastructureRef"])?);
    infra.patch(json!({"metadata": {"ownerReferences": [core.as_owner()], "labels": {CLUSTER_NAME_LABEL: core.name()}}})).await?;
    let cluster = Cluster { core: scene.api.handle(core), infra };
    cluster.until_provisioned().await.map(|_| (cluster, objects))
}

fn referenced<'a>(objects: &'a [Object], reference: &Value) -> Result<&'a Object> {
    let found = objects
        .iter()
        .find(|object| object["kind"] == reference["kind"] && reference["name"] == object.name());
    found.with_context(|| format!("the template lacks {reference}"))
}

/// The files and commands of a kubeadm config, all of which end up in the bootstrap data.
pub fn bootstrap_data(config: &Value) -> String {
    format!("#cloud-config\n{}", texts(config).concat())
}

/// Every string in a value, each followed by a newline.
pub fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![format!("{text}\n")],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// Makes a Machine for the control plane and one for the workers, and waits until both are ready.
pub async fn provision(scene: &Scene, (cluster, objects): &(Cluster, Vec<Object>)) -> Result<()> {
    let plane = &referenced(objects, &cluster.core.get().await?["spec"]["controlPlaneRef"])?["spec"];
    let workers =
        objects.iter().find(|object| object["kind"] == MACHINE_DEPLOYMENT.kind).context("no workers")?;
    let worker = &workers["spec"]["template"]["spec"];
    let roles = [
        ("leader", &plane["machineTemplate"]["spec"], &plane["kubeadmConfigSpec"]),
        ("worker", worker, &referenced(objects, &worker["bootstrap"]["configRef"])?["spec"]),
    ];
    for (role, machine, config) in roles {
        let template = referenced(objects, &machine["infrastructureRef"])?;
        let kind =
            Kind::new(template.text("/apiVersion"), template.text("/kind").trim_end_matches("Template"));
        let name = format!("{}-{role}", cluster.name());
        let draft =
            MachineDraft::new(&scene.api, cluster, &name, kind, &template["spec"]["template"]["spec"]);
        let draft = if role == "leader" { draft.control_plane() } else { draft };
        draft.bootstrap_data(&bootstrap_data(config)).create().await?.infra.until_true("Ready").await?;
    }
    Ok(())
}
