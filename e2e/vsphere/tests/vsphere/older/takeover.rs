//! From the Go provider v1.15, whose objects are stored as v1beta1, to this one.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_e2e_vsphere::vcsim::{Method, RESOURCE_POOL, TEMPLATE, Vm, VmSeed};
use keelson_e2e_vsphere::{
    Scenario, V1BETA1, VSPHERE_CLUSTER, VSPHERE_MACHINE, VSPHERE_MACHINE_TEMPLATE, VSPHERE_VM, Vsphere,
    as_in_v1_15,
};
use keelson_harness::capi::{CLUSTER_NAME_LABEL, Cluster, Machine};
use keelson_harness::inspection::{Diagnosis, doctor, plan};
use keelson_harness::witness::{nudge, stop};
use keelson_harness::{Handle, Kind, Object, leash, manifests, merge};
use serde_json::{Value, json};

use super::{bare_machine, old};

const LONG_AGO: &str = "2024-07-18T00:00:00Z";

fn with_finalizer(kind: &str) -> Value {
    json!({"apiVersion": V1BETA1, "metadata": {"finalizers": [format!("{kind}.infrastructure.cluster.x-k8s.io")]}})
}

/// A ready status, with conditions in both forms.
fn ready() -> Value {
    let condition = json!({"type": "Ready", "status": "True", "lastTransitionTime": LONG_AGO});
    let mut newer = condition.clone();
    merge(&mut newer, json!({"reason": "Ready", "message": "", "observedGeneration": 1}));
    json!({"ready": true, "conditions": [condition], "v1beta2": {"conditions": [newer]}})
}

async fn running_vm(vsphere: &Vsphere, name: &str) -> Result<Vm> {
    let vm = vsphere.vcenter.add_vm(&VmSeed { nics: 1, ..VmSeed::named(name) }).await?;
    let metadata = [
        &format!("\ninstance-id: \"{name}\"\nlocal-hostname: \"{name}\""),
        "wait-on-network:\n  ipv4: true\n  ipv6: false\nnetwork:\n  version: 2\n  ethernets:\n    id0:",
        &format!("      match:\n        macaddress: \"{}\"", vm.nics()[0].text("macAddress")),
        "      set-name: \"eth0\"\n      wakeonlan: true\n      dhcp4: true\n      dhcp6: false\n      accept-ra: false",
    ];
    vsphere
        .vcenter
        .set_extra_config(&vm.id, "guestinfo.metadata", &BASE64_STANDARD.encode(metadata.join("\n")))
        .await?;
    vsphere.vcenter.power_on(&vm.id).await?;
    vsphere.vcenter.set_addresses(&vm.id, &[&["192.0.2.7"]]).await.map(|()| vm)
}

/// Returns the machine and its VSphereVM.
async fn machine_of_go(vsphere: &Vsphere, cluster: &Cluster, vm: &Vm) -> Result<(Machine, Handle)> {
    let spec = json!({
        "providerID": format!("vsphere://{}", vm.bios_uuid), "powerOffMode": "trySoft",
        "guestSoftPowerOffTimeout": "2m0s", "storagePolicyName": "",
    });
    let machine = vsphere
        .machine(cluster, &vm.name)
        .infra(with_finalizer("vspheremachine"))
        .spec(spec)
        .create()
        .await?;
    let owner = machine.infra.patch_status(ready()).await?;

    let bootstrap = json!({"apiVersion": "v1", "kind": "Secret", "namespace": vsphere.namespace, "name": machine.bootstrap.name()});
    let of_vm = json!({
        "providerID": null, "biosUUID": vm.bios_uuid, "bootstrapRef": bootstrap, "os": "Linux",
        "server": vsphere.vcenter.server(), "thumbprint": vsphere.vcenter.thumbprint_sha256(),
    });
    let mut manifest = vsphere.labelled(old(VSPHERE_VM, &vm.name, &owner["spec"]));
    merge(&mut manifest, with_finalizer("vspherevm"));
    let metadata =
        json!({"labels": {CLUSTER_NAME_LABEL: cluster.name()}, "ownerReferences": [owner.as_owner()]});
    merge(&mut manifest, json!({"metadata": metadata, "spec": of_vm}));
    let object = vsphere.api.create(manifest).await?;
    object.patch_status(ready()).await.map(|_| (machine, object))
}

/// A CRD that has been upgraded from v0.7 still lists its old versions as stored. The API server refuses our
/// CRDs, which lack those versions, until `doctor --fix` has migrated the objects.
async fn drop_stored_versions_of_v0_7(vsphere: &Vsphere) -> Result<()> {
    let crd = vsphere.cluster_scope.object(Kind::CRD, "vspherevms.infrastructure.cluster.x-k8s.io");
    let mut manifest = crd.get().await?.as_restored();
    let current = manifest["spec"]["versions"][0].clone();
    let versions = ["v1alpha3", "v1alpha4", "v1beta1"].map(|name| {
        let mut version = current.clone();
        merge(&mut version, json!({"name": name, "served": name == "v1beta1", "storage": name == "v1beta1"}));
        version
    });
    manifest["spec"]["versions"] = json!(versions);
    vsphere.installation.plane.apply(&[manifest]).await?;
    crd.patch_status(json!({"storedVersions": ["v1alpha3", "v1alpha4", "v1beta1"]})).await?;

    let (admin, files) = (vsphere.controller.replica(), leash::directory("backup")?);
    admin.set_env("KUBECONFIG", &vsphere.installation.plane.kubeconfig().to_string_lossy());
    let backup = files.path().join("backup.yaml");
    let fixed = admin.run(&["doctor", "--fix", "-o", "json", "--backup", &backup.to_string_lossy()]).await?;

    assert_eq!(Diagnosis::of(&fixed)?.repairs().len(), 1, "{fixed:?}");
    assert_eq!(crd.get().await?["status"]["storedVersions"], json!(["v1beta1"]));
    Ok(())
}

/// v1.15 gives a VM one socket if its template has no `numCoresPerSocket`, and this provider does not.
async fn ensure_socket_change_is_reported(vsphere: &Vsphere) -> Result<()> {
    for (name, cores) in [("unset", 0), ("explicit", 3)] {
        let mut spec = bare_machine();
        merge(&mut spec, json!({"numCPUs": 6, "numCoresPerSocket": cores}));
        merge(&mut spec, json!({"template": TEMPLATE, "resourcePool": RESOURCE_POOL}));
        let template = old(VSPHERE_MACHINE_TEMPLATE, name, &json!({"template": {"spec": spec}}));
        vsphere.api.create(vsphere.labelled(template)).await?;
    }

    let report = vsphere.controller.run(&["doctor"]).await?.stdout;

    let is_reported = |name| {
        report.contains(&format!("[unsupported] VSphereMachineTemplate {}/{name}:", vsphere.namespace))
    };
    assert_eq!(["unset", "explicit"].map(is_reported), [true, false], "{report}");
    assert!(report.contains("numCoresPerSocket: 6"), "{report}");
    Ok(())
}

#[tokio::test]
async fn a_fleet_is_planned_before_our_crds_exist_and_is_migrated_with_no_call_that_changes_it() -> Result<()>
{
    (Scenario::default().private(as_in_v1_15()?).stopped().without_core())
        .run(async |vsphere| {
            let (vcenter, plane) = (&vsphere.vcenter, &vsphere.installation.plane);
            let cluster = vsphere.cluster("alpha").infra(with_finalizer("vspherecluster")).create().await?;
            cluster.infra.patch_status(ready()).await?;
            cluster.mark_provisioned().await?;
            let vm = running_vm(vsphere, "worker").await?;
            let (machine, object) = machine_of_go(vsphere, &cluster, &vm).await?;
            let older = [&cluster.infra, &machine.infra, &object];
            let read = async || futures::future::try_join_all(older.map(Handle::get)).await;
            let before: Vec<Object> = read().await?;

            assert_eq!(plan(vsphere).await?, [""; 0]);
            drop_stored_versions_of_v0_7(vsphere).await?;
            ensure_socket_change_is_reported(vsphere).await?;
            let mut findings = doctor(vsphere).await?.findings();
            findings.retain(|finding| !finding.contains("VSphereMachineTemplate"));
            assert!(
                findings.len() == 16 && findings.iter().all(|it| it.contains(": CRD vsphere")),
                "{findings:?}"
            );

            plane.apply(&manifests::deployed(plane, "capv-vsphere").await?).await?;
            let refused = vsphere.controller.run(&[]).await?;
            assert!(
                refused.code == 1 && refused.stderr.contains("may still be stored as v1beta1"),
                "{refused:?}"
            );

            vsphere.take_over().await?;

            let newer = [(VSPHERE_CLUSTER, "alpha"), (VSPHERE_MACHINE, "worker"), (VSPHERE_VM, "worker")];
            let newer = newer.map(|(kind, name)| vsphere.api.object(kind, name));
            nudge(vsphere, &newer.each_ref()).await?;
            for (before, after) in before.iter().zip(read().await?) {
                assert_eq!((&after["spec"], &after["status"]["ready"]), (&before["spec"], &json!(true)));
                let conditions: Vec<_> = after.items("/status/conditions").collect();
                assert_eq!(conditions[0], &before["status"]["conditions"][0]);
                assert!(
                    conditions.len() > 1 && conditions.iter().all(|it| it["status"] == "True"),
                    "{after:?}"
                );
            }
            assert_eq!((vcenter.changes().len(), doctor(vsphere).await?.findings()), (0, vec![]));

            // With no webhook left, only what has been migrated can be read.
            stop(vsphere).await?;
            vcenter.power_off(&vm.id).await?;
            assert!(newer[2].get().await?.is("Ready"));
            assert_eq!(plan(vsphere).await?, ["update VM worker: power it on"]);
            vsphere.controller.set_flag("--webhook-cert-dir", "/nowhere").start().await?;
            vsphere.until_vm(&machine, "is on", Vm::is_on).await?;
            nudge(vsphere, &newer.each_ref()).await?;
            assert_eq!(
                vcenter.changes().iter().map(|call| call.method).collect::<Vec<_>>(),
                [Method::PowerOnVm]
            );
            Ok(())
        })
        .await
}
