//! `clusterctl move` reads each object as v1beta2 and creates a copy, and Cluster API clones templates in
//! the same way. So v1beta2 must accept on create whatever worked as v1beta1.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use keelson_e2e_vsphere::{
    V1BETA1, VSPHERE_CLUSTER, VSPHERE_CLUSTER_IDENTITY, VSPHERE_CLUSTER_TEMPLATE, VSPHERE_DEPLOYMENT_ZONE,
    VSPHERE_FAILURE_DOMAIN, VSPHERE_MACHINE, VSPHERE_MACHINE_TEMPLATE, VSPHERE_VM, Vsphere,
};
use keelson_harness::{Handle, Kind, merge};
use serde_json::{Value, json};

use super::{bare_machine, old, with_webhook};

const OBJECTS_PER_KIND: usize = 20;
const MAX_ATTEMPTS_PER_KIND: usize = 400;
const LONG_ADDRESS: &str = "2001:0db8:1111:2222:3333:4444:5555:0010/64";

/// The ends of the paths of the fields that the Go provider cannot work without. Any other field may be
/// absent, empty or zero.
const ESSENTIAL: [&str; 22] = [
    "VSphereCluster.server",
    "VSphereClusterIdentity.secretName",
    "VSphereDeploymentZone.failureDomain",
    "VSphereMachine.template",
    "VSphereMachineTemplate.template.spec.template",
    "VSphereVM.template",
    "Template.template.spec",
    "addressesFromPools.apiGroup",
    "addressesFromPools.kind",
    "addressesFromPools.name",
    "bootstrapRef.name",
    "clusterModules.targetObjectName",
    "dataDisks.sizeGiB",
    "GroupName",
    "identityRef.name",
    "networkConfigurations.networkName",
    "region.name",
    "routes.via",
    "tagCategory",
    "topology.computeCluster",
    "topology.datacenter",
    "zone.name",
];

fn is_essential(path: &str) -> bool {
    ESSENTIAL.iter().any(|end| path.ends_with(end))
}

/// A random value for the field at `path`. It is often one of the values that v1beta1 uses for "not set".
fn random_value(rng: &mut Rng, path: &str, schema: &Value) -> Value {
    if schema["type"] == "array" {
        return (0..rng.usize(0..3)).map(|_| random_value(rng, path, &schema["items"])).collect();
    }
    let choices = match (path.rsplit('.').next().unwrap_or_default(), schema["type"].as_str()) {
        ("pciDevices", _) => json!([
            {"vGPUProfile": "grid", "customLabel": ""},
            {"vGPUProfile": "", "deviceId": 0, "vendorId": 1},
        ]),
        ("ipAddrs" | "to", _) => json!(["192.0.2.7/24", LONG_ADDRESS]),
        ("cloneMode", _) => json!(["", "FullClone", "linkedClone"]),
        ("guestSoftPowerOffTimeout", _) => json!(["0s", "1.5s", "5m"]),
        ("hardwareVersion", _) => json!(["", "vmx-19"]),
        _ if schema["enum"].is_array() => schema["enum"].clone(),
        _ if schema["properties"].is_object() => return random_object(rng, path, schema),
        (_, Some("object")) => json!([{}, {"key": ""}]),
        (_, Some("boolean")) => json!([false, true]),
        (_, Some("integer")) if is_essential(path) => json!([1]),
        (_, Some("integer")) => json!([0, 1, 4]),
        (_, Some(_)) if is_essential(path) => json!(["a", "b"]),
        (_, Some(_)) => json!(["", "a"]),
        // A quantity.
        (_, None) => json!([0, "0", "2G"]),
    };
    rng.choice(choices.as_array().into_iter().flatten().collect::<Vec<_>>()).cloned().unwrap_or_default()
}

fn random_object(rng: &mut Rng, path: &str, schema: &Value) -> Value {
    let mut object = json!({});
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        let is_required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        if is_required || is_essential(&path) || rng.bool() {
            object[name] = random_value(rng, &path, field);
        }
    }
    object
}

async fn create(vsphere: &Vsphere, manifest: Value) -> Result<Handle> {
    let cluster_scoped = [VSPHERE_CLUSTER_IDENTITY, VSPHERE_DEPLOYMENT_ZONE, VSPHERE_FAILURE_DOMAIN];
    let is_cluster_scoped = cluster_scoped.iter().any(|kind| manifest["kind"] == kind.kind);
    let api = if is_cluster_scoped { &vsphere.cluster_scope } else { &vsphere.api };
    api.create(manifest).await
}

/// Reads a v1beta1 object as v1beta2, and creates a copy of the result.
async fn ensure_movable(vsphere: &Vsphere, kind: Kind<'static>, original: &Handle) -> Result<()> {
    let original = original.get().await?;
    let api = vsphere.api.within(original.text("/metadata/namespace"));
    let mut copy = api.object(kind, original.name()).get().await?.0;
    copy["metadata"] = json!({"generateName": "copy-", "annotations": copy["metadata"]["annotations"]});
    create(vsphere, copy).await.with_context(|| format!("move {}", original.0)).map(drop)
}

/// Specs that the Go provider v1.15 accepts and uses.
fn known_specs() -> Vec<(Kind<'static>, Value)> {
    let machine = |changes| {
        let mut spec = bare_machine();
        merge(&mut spec, changes);
        spec
    };
    let template = |spec| json!({"template": {"spec": spec}});
    let on = |device| machine(json!({"network": {"devices": [device]}}));
    let card = json!({"vGPUProfile": "", "deviceId": 1, "vendorId": 2});
    vec![
        (VSPHERE_CLUSTER_TEMPLATE, template(json!({}))),
        (VSPHERE_CLUSTER_TEMPLATE, template(json!({"failureDomainSelector": {}}))),
        (VSPHERE_MACHINE_TEMPLATE, template(on(json!({"networkName": "", "dhcp4": true})))),
        (VSPHERE_MACHINE, on(json!({"networkName": "a", "ipAddrs": [LONG_ADDRESS]}))),
        (VSPHERE_MACHINE, machine(json!({"dataDisks": [{"name": "", "sizeGiB": 1}]}))),
        (VSPHERE_MACHINE, machine(json!({"pciDevices": [card]}))),
    ]
}

async fn ensure_random_objects_are_movable(vsphere: &Vsphere, kind: Kind<'static>) -> Result<()> {
    let crds = vsphere.cluster_scope.list(Kind::CRD).await?;
    let crd = crds.iter().find(|crd| crd.text("/spec/names/kind") == kind.kind).context("no CRD")?;
    let version = crd.items("/spec/versions").find(|it| it["name"] == "v1beta1").context("no v1beta1")?;
    let schema = &version["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for attempt in 0..MAX_ATTEMPTS_PER_KIND {
        let spec = random_value(&mut rng, kind.kind, schema);
        // The generator does not know the CEL rules, so v1beta1 refuses some of its objects.
        match create(vsphere, old(kind, &format!("random-{attempt}"), &spec)).await {
            Ok(object) => ensure_movable(vsphere, kind, &object).await?,
            Err(error) if format!("{error:#}").contains("is invalid") => continue,
            Err(error) => return Err(error),
        }
        accepted += 1;
        if accepted == OBJECTS_PER_KIND {
            break;
        }
    }
    ensure!(accepted == OBJECTS_PER_KIND, "v1beta1 accepted only {accepted} of kind {}", kind.kind);
    Ok(())
}

#[tokio::test]
async fn every_usable_v1beta1_object_can_be_created_again_as_v1beta2() -> Result<()> {
    with_webhook(async |vsphere| {
        for (index, (kind, spec)) in known_specs().into_iter().enumerate() {
            let object = create(vsphere, old(kind, &format!("known-{index}"), &spec)).await?;
            ensure_movable(vsphere, kind, &object).await?;
        }

        // A manifest that was exported as v1alpha4 has this annotation, with v1beta1's fields in it.
        let spec = json!({"server": "a", "controlPlaneEndpoint": {"host": "", "port": 0}});
        let mut exported = old(VSPHERE_CLUSTER, "exported", &spec);
        let data = json!({"apiVersion": V1BETA1, "spec": spec}).to_string();
        exported["metadata"]["annotations"] = json!({"cluster.x-k8s.io/conversion-data": data});
        ensure_movable(vsphere, VSPHERE_CLUSTER, &create(vsphere, exported).await?).await?;

        for kind in [
            VSPHERE_CLUSTER,
            VSPHERE_CLUSTER_IDENTITY,
            VSPHERE_CLUSTER_TEMPLATE,
            VSPHERE_DEPLOYMENT_ZONE,
            VSPHERE_FAILURE_DOMAIN,
            VSPHERE_MACHINE,
            VSPHERE_MACHINE_TEMPLATE,
            VSPHERE_VM,
        ] {
            ensure_random_objects_are_movable(vsphere, kind).await?;
        }
        Ok(())
    })
    .await
}
