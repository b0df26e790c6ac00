//! What the API server accepts, fills in and refuses, with no webhook and no controller.

use anyhow::Result;
use keelson_e2e_vsphere::{
    PROVIDER, VSPHERE_CLUSTER_TEMPLATE, VSPHERE_DEPLOYMENT_ZONE, VSPHERE_FAILURE_DOMAIN, VSPHERE_MACHINE,
    VSPHERE_MACHINE_TEMPLATE, VSPHERE_VM,
};
use keelson_harness::{Api, Handle, Kind, Scene, ensure_refused, eventually, manifests, merge};
use serde_json::{Value, json};

const TEMPLATE_IS_IMMUTABLE: &str = "spec.template.spec is immutable";

async fn scene() -> Result<Scene> {
    Scene::new(PROVIDER.shared().await?, None).await
}

/// A client for cluster-scoped kinds.
async fn cluster_scope() -> Result<Api> {
    PROVIDER.shared().await?.plane.api()
}

/// A valid object, with `changes` merged into its spec or, for a template, the spec inside.
fn manifest(kind: Kind, changes: &Value) -> Value {
    let tag = json!({"name": "a", "tagCategory": "b", "type": "Datacenter"});
    let mut spec = match kind {
        VSPHERE_CLUSTER_TEMPLATE => json!({"server": "127.0.0.1:1"}),
        VSPHERE_DEPLOYMENT_ZONE => json!({"failureDomain": "absent"}),
        VSPHERE_FAILURE_DOMAIN => json!({"region": tag, "zone": tag, "topology": {"datacenter": "DC0"}}),
        _ => json!({"template": "ubuntu", "network": {"devices": [{"networkName": "a"}]}}),
    };
    merge(&mut spec, changes.clone());
    if kind.kind.ends_with("Template") {
        spec = json!({"template": {"spec": spec}});
    }
    json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"generateName": "a-"}, "spec": spec})
}

async fn create(api: &Api, kind: Kind<'_>, changes: Value) -> Result<Handle> {
    api.create(manifest(kind, &changes)).await
}

async fn change(object: &Handle, spec: Value) -> Result<()> {
    object.patch(json!({"spec": spec})).await.map(drop)
}

fn addresses(addresses: &[&str]) -> Value {
    json!({"network": {"devices": [{"networkName": "a"}, {"networkName": "b", "ipAddrs": addresses}]}})
}

#[tokio::test]
async fn defaults_reach_machines_vms_and_zones_but_not_templates() -> Result<()> {
    let (api, cluster_scope) = (scene().await?.api, cluster_scope().await?);
    for (api, kind, field, default, other) in [
        (&api, VSPHERE_MACHINE, "datacenter", json!("*"), json!("DC0")),
        (&api, VSPHERE_VM, "os", json!("Linux"), json!("Windows")),
        (&cluster_scope, VSPHERE_DEPLOYMENT_ZONE, "controlPlane", json!(true), json!(false)),
    ] {
        assert_eq!(create(api, kind, json!({})).await?.get().await?["spec"][field], default);
        assert_eq!(create(api, kind, json!({field: other})).await?.get().await?["spec"][field], other);
    }
    let template = manifest(VSPHERE_MACHINE_TEMPLATE, &json!({}));
    assert_eq!(api.create(template.clone()).await?.get().await?["spec"], template["spec"]);
    Ok(())
}

#[tokio::test]
async fn static_addresses_need_a_prefix_length() -> Result<()> {
    let api = scene().await?.api;
    for kind in [VSPHERE_MACHINE, VSPHERE_VM] {
        let object = create(&api, kind, addresses(&["192.0.2.10/24", "2001:db8::a/64"])).await?;
        for bad in ["192.0.2.10", "192.0.2.10/33", "2001:db8::a", "host/24"] {
            let spec = addresses(&["192.0.2.11/24", bad]);
            ensure_refused(create(&api, kind, spec.clone()).await, "needs a prefix length")?;
            ensure_refused(change(&object, spec).await, "needs a prefix length")?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_power_off_timeout_is_positive_and_needs_try_soft() -> Result<()> {
    let api = scene().await?.api;
    let spec = |mode: Option<&str>, seconds: i32| json!({"powerOffMode": mode, "guestSoftPowerOffTimeoutSeconds": seconds});
    for kind in [VSPHERE_MACHINE, VSPHERE_VM, VSPHERE_MACHINE_TEMPLATE] {
        for mode in [None, Some("hard"), Some("soft")] {
            ensure_refused(create(&api, kind, spec(mode, 60)).await, "needs powerOffMode to be trySoft")?;
        }
        ensure_refused(create(&api, kind, spec(Some("trySoft"), 0)).await, "greater than or equal to 1")?;
        let object = create(&api, kind, spec(Some("trySoft"), 60)).await?;
        if kind != VSPHERE_MACHINE_TEMPLATE {
            ensure_refused(change(&object, json!({"powerOffMode": "hard"})).await, "to be trySoft")?;
            change(&object, json!({"powerOffMode": "hard", "guestSoftPowerOffTimeoutSeconds": null})).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_pci_device_has_a_profile_or_both_ids() -> Result<()> {
    let api = scene().await?.api;
    for kind in [VSPHERE_MACHINE, VSPHERE_MACHINE_TEMPLATE] {
        let good = json!([{"vGPUProfile": "grid"}, {"deviceId": 0, "vendorId": 2, "customLabel": "a"}]);
        create(&api, kind, json!({"pciDevices": good})).await?;
        for bad in [
            json!({}),
            json!({"deviceId": 1}),
            json!({"vendorId": 2}),
            json!({"vGPUProfile": "grid", "vendorId": 2}),
            json!({"vGPUProfile": "grid", "deviceId": 1, "vendorId": 2}),
        ] {
            ensure_refused(create(&api, kind, json!({"pciDevices": [bad]})).await, "either vGPUProfile")?;
        }
    }
    Ok(())
}

fn named_vm(name: &str, os: &str) -> Value {
    let mut vm = manifest(VSPHERE_VM, &json!({"os": os}));
    vm["metadata"] = json!({"name": name});
    vm
}

#[tokio::test]
async fn only_a_windows_vm_needs_a_short_name() -> Result<()> {
    let api = scene().await?.api;
    ensure_refused(api.create(named_vm(&"a".repeat(16), "Windows")).await, "at most 15 characters")?;
    api.create(named_vm(&"a".repeat(15), "Windows")).await?;
    api.create(named_vm(&"a".repeat(16), "Linux")).await.map(drop)
}

/// Two values for each field that neither a machine nor a VM may change.
fn fixed_fields() -> Vec<(&'static str, [Value; 2])> {
    let texts = "template snapshot server datacenter folder datastore storagePolicyName resourcePool os \
        hardwareVersion cryptoKeyID cryptoProfile";
    let numbers = ["numCPUs", "numCoresPerSocket", "memoryMiB", "diskGiB"];
    let disks = ["a", "b"].map(|name| json!({"name": name, "sizeGiB": 1}));
    let mut fields = vec![
        ("cloneMode", [json!("fullClone"), json!("linkedClone")]),
        ("ftEncryptionMode", [json!("ftEncryptionDisabled"), json!("ftEncryptionRequired")]),
        ("migrateEncryption", [json!("disabled"), json!("required")]),
        ("nestedHV", [json!(false), json!(true)]),
        ("additionalDisksGiB", [json!([1]), json!([1, 2])]),
        ("dataDisks", [json!(disks), json!([disks[1], disks[0]])]),
        ("customVMXKeys", ["a", "b"].map(|value| json!({"key": value}))),
        ("tagIDs", [json!(["a"]), json!(["b"])]),
        ("pciDevices", ["a", "b"].map(|profile| json!([{"vGPUProfile": profile}]))),
        ("resources", [json!(1), json!("2G")].map(|cpu| json!({"limits": {"cpu": cpu}}))),
    ];
    fields.extend(texts.split(' ').map(|field| (field, [json!("a"), json!("b")])));
    fields.extend(numbers.map(|field| (field, [json!(2), json!(4)])));
    fields
}

#[tokio::test]
async fn the_fields_of_a_clone_cannot_be_changed_added_or_removed() -> Result<()> {
    let api = scene().await?.api;
    let everything: Value = fixed_fields().into_iter().map(|(field, [first, _])| (field, first)).collect();
    for kind in [VSPHERE_MACHINE, VSPHERE_VM] {
        let (bare, full) =
            (create(&api, kind, json!({})).await?, create(&api, kind, everything.clone()).await?);
        for (field, [first, second]) in fixed_fields() {
            let message = format!("{field} is immutable");
            ensure_refused(change(&bare, json!({field: first})).await, &message)?;
            ensure_refused(change(&full, json!({field: second})).await, &message)?;
            let message = if field == "template" { "Required" } else { &message };
            ensure_refused(change(&full, json!({field: null})).await, message)?;
        }
        let routes = json!({"network": {"routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1", "metric": 1}]}});
        ensure_refused(change(&bare, routes).await, "network.routes is immutable")?;

        for object in [&bare, &full] {
            change(object, addresses(&["192.0.2.10/24"])).await?;
            change(object, json!({"powerOffMode": "trySoft", "guestSoftPowerOffTimeoutSeconds": 9})).await?;
        }
        change(&bare, json!({"tagIDs": [], "dataDisks": [], "customVMXKeys": {}, "network": {"routes": []}}))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_machine_takes_a_provider_id_but_no_new_thumbprint_or_naming() -> Result<()> {
    let machine = create(&scene().await?.api, VSPHERE_MACHINE, json!({})).await?;
    ensure_refused(change(&machine, json!({"thumbprint": "AB"})).await, "thumbprint is immutable")?;
    ensure_refused(change(&machine, json!({"naming": {"template": "a"}})).await, "naming is immutable")?;
    change(&machine, json!({"providerID": "vsphere://1"})).await?;
    change(&machine, json!({"providerID": "vsphere://2"})).await
}

#[tokio::test]
async fn a_vm_takes_new_thumbprints_and_bootstrap_data_but_only_one_bios_uuid() -> Result<()> {
    let vm = create(&scene().await?.api, VSPHERE_VM, json!({})).await?;
    for value in ["a", "b"] {
        // A copy of a machine's spec has no os, which must count as the default.
        change(
            &vm,
            json!({"thumbprint": value, "bootstrapRef": {"name": value}, "biosUUID": "1", "os": null}),
        )
        .await?;
    }
    for uuid in [json!("2"), Value::Null] {
        ensure_refused(change(&vm, json!({"biosUUID": uuid})).await, "biosUUID is immutable")?;
    }
    Ok(())
}

#[tokio::test]
async fn a_machine_template_holds_only_what_its_machines_can_share() -> Result<()> {
    let api = scene().await?.api;
    let hardware = |version: &str| json!({"hardwareVersion": version});
    let naming = |template: &str| json!({"naming": {"template": template}});
    for good in [
        addresses(&[]),
        hardware("vmx-1"),
        hardware("vmx-99"),
        naming("vm-{{ .machine.name }}.site-1"),
        naming(
            r#"{{ if le (len .machine.name) 20 }}{{ .machine.name }}{{else}}{{ trimSuffix "-" (trunc 14 .machine.name) }}{{end}}"#,
        ),
        naming("vm-\n  {{- .machine.name -}}\n"),
    ] {
        create(&api, VSPHERE_MACHINE_TEMPLATE, good).await?;
    }
    for (bad, message) in [
        (json!({"providerID": "vsphere://1"}), "cannot have a providerID"),
        (addresses(&["192.0.2.10/24"]), "cannot have ipAddrs"),
        (hardware("vmx-0"), "vmx-1 to vmx-99"),
        (hardware("vmx-100"), "vmx-1 to vmx-99"),
        (hardware("19"), "vmx-1 to vmx-99"),
        (naming("{{ .machine.name"), "must yield a valid name"),
        (naming("VM-{{ .machine.name }}"), "must yield a valid name"),
        (naming("{{ .machine.name }}_{{ .machine.name }}"), "must yield a valid name"),
        (naming("{{ .machine.name }}\n"), "must yield a valid name"),
    ] {
        ensure_refused(create(&api, VSPHERE_MACHINE_TEMPLATE, bad).await, message)?;
    }
    Ok(())
}

#[tokio::test]
async fn only_a_topology_dry_run_may_change_a_template_and_only_a_machine_template() -> Result<()> {
    let scene = scene().await?;
    let edit = json!({"spec": {"template": {"spec": {"server": "other"}}}});
    let mut annotated = json!({"metadata": {"annotations": {"topology.cluster.x-k8s.io/dry-run": ""}}});
    merge(&mut annotated, edit.clone());
    let refused = |message: &String| message.contains(TEMPLATE_IS_IMMUTABLE);
    for kind in [VSPHERE_MACHINE_TEMPLATE, VSPHERE_CLUSTER_TEMPLATE] {
        let template = create(&scene.api, kind, json!({})).await?;
        let dry_run = async |patch: &Value| {
            let patch = format!("--patch={patch}");
            let arguments = ["patch", kind.kind, template.name(), "--type=merge", "--dry-run=server", &patch];
            scene.kubectl(&arguments).await.map(|output| output.stderr)
        };
        // The API server loads a new policy in the background.
        eventually("a plain dry run is refused", async || dry_run(&edit).await, refused).await?;

        for patch in [&edit, &annotated, &json!({"spec": null})] {
            ensure_refused(template.patch(patch.clone()).await, TEMPLATE_IS_IMMUTABLE)?;
        }
        let topology = dry_run(&annotated).await?;
        assert!(
            if kind == VSPHERE_MACHINE_TEMPLATE { topology.is_empty() } else { refused(&topology) },
            "{topology}"
        );
        let labels = json!({"labels": {"a": "b"}});
        template.patch(json!({"metadata": labels, "spec": {"template": {"metadata": labels}}})).await?;

        let mut empty = manifest(kind, &json!({}));
        merge(&mut empty, json!({"spec": null}));
        let empty = scene.api.create(empty).await?;
        empty.patch(json!({"metadata": labels})).await?;
        ensure_refused(
            change(&empty, manifest(kind, &json!({}))["spec"].take()).await,
            TEMPLATE_IS_IMMUTABLE,
        )?;
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_domain_has_the_topology_that_its_types_need() -> Result<()> {
    let api = cluster_scope().await?;
    let hosts = json!({"vmGroupName": "vms", "hostGroupName": "hosts"});
    let (host_group, compute) = (json!({"type": "HostGroup"}), json!({"type": "ComputeCluster"}));
    let configurations = json!([{"networkName": "a"}]);
    for good in [
        json!({"region": compute, "zone": host_group, "topology": {"computeCluster": "c", "hosts": hosts}}),
        json!({"zone": compute, "topology": {"computeCluster": "c", "networks": ["a"]}}),
        json!({"topology": {"networks": [], "networkConfigurations": configurations}}),
    ] {
        create(&api, VSPHERE_FAILURE_DOMAIN, good).await?;
    }
    for (bad, message) in [
        (json!({"region": host_group}), "a region cannot be a HostGroup"),
        (json!({"zone": host_group}), "needs topology.hosts"),
        (json!({"region": compute}), "need topology.computeCluster"),
        (json!({"zone": compute}), "need topology.computeCluster"),
        (json!({"topology": {"hosts": hosts}}), "need topology.computeCluster"),
        (json!({"topology": {"networks": ["a"], "networkConfigurations": configurations}}), "not both"),
        (json!({"topology": {"networkConfigurations": [{"dhcp4": true}]}}), "networkName: Required"),
    ] {
        ensure_refused(create(&api, VSPHERE_FAILURE_DOMAIN, bad).await, message)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_domain_cannot_be_changed() -> Result<()> {
    let networks = |names: [&str; 2]| json!({"topology": {"networkConfigurations": names.map(|name| json!({"networkName": name}))}});
    let domain = create(&cluster_scope().await?, VSPHERE_FAILURE_DOMAIN, networks(["a", "b"])).await?;
    for (edit, field) in [
        (json!({"region": {"name": "other"}}), "region.name"),
        (json!({"zone": {"tagCategory": "other"}}), "zone.tagCategory"),
        (json!({"topology": {"datastore": "other"}}), "topology.datastore"),
        (networks(["b", "a"]), "topology.networkConfigurations"),
    ] {
        ensure_refused(change(&domain, edit).await, &format!("{field} is immutable"))?;
    }
    change(&domain, json!({"topology": {"networks": []}})).await
}

fn remove_rules(manifest: &mut Value) {
    match manifest {
        Value::Object(fields) => {
            fields.remove("x-kubernetes-validations");
            fields.values_mut().for_each(remove_rules);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_rules),
        _ => {}
    }
}

#[tokio::test]
async fn objects_stored_before_the_rules_still_go_through_their_whole_life() -> Result<()> {
    let installation = PROVIDER.private(|manifests| manifests.iter_mut().for_each(remove_rules)).await?;
    let scene = Scene::new(installation, None).await?;
    let (plane, cluster_scope) = (&scene.installation.plane, scene.installation.plane.api()?);
    let mut bad = addresses(&["192.0.2.10"]);
    merge(&mut bad, json!({"guestSoftPowerOffTimeoutSeconds": 5, "pciDevices": [{}], "os": "Windows"}));
    let mut stored = Vec::new();
    for (api, kind, spec, written_back) in [
        (&scene.api, VSPHERE_MACHINE, &bad, json!({"providerID": "vsphere://1"})),
        (&scene.api, VSPHERE_VM, &bad, json!({"biosUUID": "1"})),
        (
            &scene.api,
            VSPHERE_MACHINE_TEMPLATE,
            &bad,
            json!({"template": {"metadata": {"labels": {"a": "b"}}}}),
        ),
        (&cluster_scope, VSPHERE_FAILURE_DOMAIN, &json!({"region": {"type": "HostGroup"}}), json!({})),
    ] {
        let mut manifest = manifest(kind, spec);
        manifest["metadata"] = json!({"generateName": "a-name-too-long-for-windows-"});
        stored.push((api, api.create(manifest.clone()).await?, manifest, written_back));
    }

    plane.apply(&manifests::deployed(plane, "capv-vsphere").await?).await?;

    for (api, object, manifest, written_back) in stored {
        let again = async || Ok(ensure_refused(api.create(manifest.clone()).await, "is invalid"));
        eventually("the rules are in force", again, Result::is_ok).await??;
        object.patch(json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
        change(&object, written_back).await?;
        if manifest["kind"] != VSPHERE_FAILURE_DOMAIN.kind {
            let paused = json!({"type": "Paused", "status": "False", "reason": "NotPaused", "message": "",
                "lastTransitionTime": "2026-01-02T03:04:05Z"});
            object.patch_status(json!({"conditions": [paused]})).await?;
        }
        object.delete().await?;
        object.patch(json!({"metadata": {"finalizers": null}})).await?;
        object.until_gone().await?;
    }
    Ok(())
}
