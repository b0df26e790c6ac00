//! What the API server accepts and refuses in a CritControlPlane, with no webhook and no controller.

use anyhow::Result;
use keelson_e2e_crit::PROVIDER;
use keelson_harness::{Handle, Scene, ensure_refused, eventually, manifests, merge};
use serde_json::{Value, json};

const GROUP: &str = "infrastructure.cluster.x-k8s.io";
const FIXED_SIZE: &str = "replicas cannot be changed unless etcdTopology is External";
const FIXED_TOPOLOGY: &str = "etcdTopology cannot be changed";
const NO_TEMPLATE: &str = "name a machine template";
const TWO_TEMPLATES: &str = "name different templates";

async fn scene() -> Result<Scene> {
    Scene::new(PROVIDER.shared().await?, None).await
}

/// A valid plane, with `changes` merged into its spec.
async fn create(scene: &Scene, changes: Value) -> Result<Handle> {
    let mut spec = json!({
        "replicas": 3,
        "version": "v1.18.10",
        "critConfigSpec": {"config": ""},
        "infrastructureTemplate": {"apiVersion": format!("{GROUP}/v1alpha3"), "kind": "ATemplate", "name": "a"},
    });
    merge(&mut spec, changes);
    let (api_version, kind) = ("controlplane.cluster.x-k8s.io/v1alpha2", "CritControlPlane");
    let metadata = json!({"generateName": "a-"});
    scene
        .api
        .create(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}))
        .await
}

async fn change(plane: &Handle, spec: Value) -> Result<()> {
    plane.patch(json!({"spec": spec})).await.map(drop)
}

/// The same reference that [`create`] sets, in its `machineTemplate` form, with `changes` merged into it.
fn machine_template(changes: Value) -> Value {
    let mut reference = json!({"apiGroup": GROUP, "kind": "ATemplate", "name": "a"});
    merge(&mut reference, changes);
    json!({"machineTemplate": {"spec": {"infrastructureRef": reference}}})
}

#[tokio::test]
async fn a_topology_can_be_set_once_even_on_a_plane_of_even_size() -> Result<()> {
    let scene = scene().await?;
    for (topology, other) in [("Colocated", "External"), ("External", "Colocated")] {
        let plane = create(&scene, json!({"replicas": 2})).await?;
        change(&plane, json!({"etcdTopology": topology})).await?;
        ensure_refused(change(&plane, json!({"etcdTopology": other})).await, FIXED_TOPOLOGY)?;
        ensure_refused(change(&plane, json!({"etcdTopology": null})).await, FIXED_TOPOLOGY)?;
        change(&plane, json!({"version": "v1.19.0"})).await?;
    }
    ensure_refused(create(&scene, json!({"etcdTopology": "Stacked"})).await, "Unsupported value")
}

#[tokio::test]
async fn only_a_plane_with_external_etcd_can_be_resized_by_an_edit_or_by_kubectl_scale() -> Result<()> {
    let scene = scene().await?;
    let scale = async |plane: &Handle| scene.kubectl(&["scale", "ccp", plane.name(), "--replicas=5"]).await;
    for topology in [None, Some("Colocated")] {
        let plane = create(&scene, json!({"etcdTopology": topology})).await?;
        ensure_refused(change(&plane, json!({"replicas": 1})).await, FIXED_SIZE)?;
        let complaint = scale(&plane).await?.stderr;
        assert!(complaint.contains(FIXED_SIZE), "{complaint}");
    }

    let mistaken = create(&scene, json!({"replicas": 2})).await?;
    change(&mistaken, json!({"replicas": 3})).await?;

    let plane = create(&scene, json!({})).await?;
    change(&plane, json!({"etcdTopology": "External", "replicas": 2})).await?;
    scale(&plane).await?.success()?;
    assert_eq!(plane.get().await?["spec"]["replicas"], 5);
    ensure_refused(change(&plane, json!({"replicas": -1})).await, "greater than or equal to 0")
}

#[tokio::test]
async fn a_minor_version_can_be_neither_skipped_nor_lowered_but_a_rollout_can_be_reverted() -> Result<()> {
    const SKIPPED: &str = "a minor version cannot be skipped";
    let scene = scene().await?;
    let plane = create(&scene, json!({"version": "v1.19.16"})).await?;
    let go_to = async |version| change(&plane, json!({"version": version})).await;
    ensure_refused(go_to("v1.21.0").await, SKIPPED)?;

    plane.patch_status(json!({"version": "v1.19.16", "readyReplicas": 3})).await?;
    go_to("1.20.0").await?;
    ensure_refused(go_to("v1.21.0").await, SKIPPED)?;
    go_to("v1.19.2").await?;
    ensure_refused(go_to("v1.18.10").await, "cannot be lowered")?;
    // The controller reports a mistyped version. A typo cannot be used to get around the rule.
    go_to("latest").await?;
    ensure_refused(go_to("v1.21.0").await, SKIPPED)?;

    plane.patch_status(json!({"readyReplicas": 0})).await?;
    go_to("v1.18.10").await
}

#[tokio::test]
async fn the_scale_subresource_shows_the_count_and_the_selector() -> Result<()> {
    let scene = scene().await?;
    let plane = create(&scene, json!({})).await?;
    plane.patch_status(json!({"replicas": 2, "selector": "a=b"})).await?;

    let output = "--output=jsonpath={.spec.replicas} {.status.replicas} {.status.selector}";
    let shown = scene.kubectl(&["get", "ccp", plane.name(), "--subresource=scale", output]).await?;

    assert_eq!(shown.success()?.stdout, "3 2 a=b");
    Ok(())
}

#[tokio::test]
async fn a_plane_names_its_template_in_either_form() -> Result<()> {
    let scene = scene().await?;
    let plane = create(&scene, json!({})).await?;
    for unset in [json!(null), json!({"name": null}), json!({"name": ""})] {
        let mut spec = json!({"infrastructureTemplate": unset, "machineTemplate": {"spec": {}}});
        ensure_refused(create(&scene, spec.clone()).await, NO_TEMPLATE)?;
        ensure_refused(change(&plane, spec.clone()).await, NO_TEMPLATE)?;
        merge(&mut spec, machine_template(json!({"name": "b"})));
        create(&scene, spec).await?;
    }
    Ok(())
}

#[tokio::test]
async fn two_references_must_agree_in_group_kind_and_name() -> Result<()> {
    let scene = scene().await?;
    let plane = create(&scene, machine_template(json!({}))).await?;
    for difference in
        [json!({"apiGroup": "infrastructure"}), json!({"kind": "BTemplate"}), json!({"name": "b"})]
    {
        let spec = machine_template(difference);
        ensure_refused(create(&scene, spec.clone()).await, TWO_TEMPLATES)?;
        ensure_refused(change(&plane, spec).await, TWO_TEMPLATES)?;
    }
    for lack in [json!({"kind": null}), json!({"apiVersion": null})] {
        ensure_refused(change(&plane, json!({"infrastructureTemplate": lack})).await, TWO_TEMPLATES)?;
    }
    change(&plane, json!({"infrastructureTemplate": {"apiVersion": format!("{GROUP}/v1beta2")}})).await?;
    change(&plane, json!({"infrastructureTemplate": null})).await
}

#[tokio::test]
async fn the_fields_of_the_v1beta2_contract_are_stored() -> Result<()> {
    let scene = scene().await?;
    let template = json!({
        "metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}},
        "spec": {
            "deletion":
                {"nodeDrainTimeoutSeconds": 0, "nodeVolumeDetachTimeoutSeconds": 1, "nodeDeletionTimeoutSeconds": 2},
            "readinessGates": [{"conditionType": "Broken", "polarity": "Negative"}],
            "taints": [{"key": "a", "value": "b", "effect": "NoSchedule", "propagation": "Always"}],
        },
    });
    let rollout = json!({"after": "2030-01-01T00:00:00Z"});
    let status = json!({
        "initialization": {"controlPlaneInitialized": true}, "availableReplicas": 1, "upToDateReplicas": 2,
        "version": "v1.18.10", "versions": [{"version": "v1.18.10", "replicas": 3}], "observedGeneration": 1,
    });

    let plane = create(&scene, json!({"machineTemplate": template, "rollout": rollout})).await?;
    let stored = plane.patch_status(status.clone()).await?;

    assert_eq!([&stored["spec"]["machineTemplate"], &stored["spec"]["rollout"]], [&template, &rollout]);
    assert_eq!(stored["status"], status);
    Ok(())
}

#[tokio::test]
async fn a_plane_stored_before_the_rules_still_takes_other_updates() -> Result<()> {
    let without_rules = |manifests: &mut Vec<Value>| {
        let planes = manifests.iter_mut().filter(|crd| crd["spec"]["names"]["kind"] == "CritControlPlane");
        let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
        for spec in planes.filter_map(|crd| crd.pointer_mut(path)) {
            merge(spec, json!({"x-kubernetes-validations": null}));
        }
    };
    let scene = Scene::new(PROVIDER.private(without_rules).await?, None).await?;
    let plane = create(&scene, json!({"replicas": 4, "infrastructureTemplate": {"name": null}})).await?;
    let server = &scene.installation.plane;
    server.apply(&manifests::deployed(server, "crit-controlplane").await?).await?;
    let sound = create(&scene, json!({"replicas": 3})).await?;
    let resize = ["scale", "ccp", sound.name(), "--replicas=5", "--dry-run=server"];
    let complaint = async || Ok(scene.kubectl(&resize).await?.stderr);
    eventually("the rules are in force", complaint, |error| error.contains(FIXED_SIZE)).await?;

    plane.patch(json!({"metadata": {"labels": {"a": "b"}}})).await?;
    plane.patch_status(json!({"replicas": 4})).await?;
    change(&plane, json!({"version": "v1.19.0", "etcdTopology": "Colocated"})).await?;

    change(&plane, json!({"infrastructureTemplate": {"name": "a"}})).await?;
    ensure_refused(change(&plane, json!({"infrastructureTemplate": null})).await, NO_TEMPLATE)
}
