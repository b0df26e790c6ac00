//! From the Go provider v1.15, whose objects are stored as v1beta1, to this one.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_e2e_vsphere::vcsim::{Method, Vm, VmSeed};
use keelson_e2e_vsphere::{
    Scenario, V1BETA1, VSPHERE_CLUSTER, VSPHERE_MACHINE, VSPHERE_VM, Vsphere, as_in_v1_15,
};
use keelson_harness::capi::{CLUSTER_NAME_LABEL, Cluster, Machine};
use keelson_harness::inspection::{doctor, plan};
use keelson_harness::witness::{nudge, stop};
use keelson_harness::{Handle, Object, manifests, merge};
use serde_json::{Value, json};

use super::old;

const LONG_AGO: &str = "2024-07-18T00:00:00Z";

fn finalized(kind: &str) -> Value {
    json!({"apiVersion": V1BETA1, "metadata": {"finalizers": [format!("{kind}.infrastructure.cluster.x-k8s.io")]}})
}

/// With conditions of both styles.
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
    let machine =
        vsphere.machine(cluster, &vm.name).infra(finalized("vspheremachine")).spec(spec).create().await?;
    let owner = machine.infra.patch_status(ready()).await?;

    let bootstrap = json!({"apiVersion": "v1", "kind": "Secret", "namespace": vsphere.namespace, "name": machine.bootstrap.name()});
    let of_vm = json!({
        "providerID": null, "biosUUID": vm.bios_uuid, "bootstrapRef": bootstrap, "os": "Linux",
        "server": vsphere.vcenter.server(), "thumbprint": vsphere.vcenter.thumbprint_sha256(),
    });
    let mut manifest = vsphere.labelled(old(VSPHERE_VM, &vm.name, &owner["spec"]));
    merge(&mut manifest, finalized("vspherevm"));
    let metadata =
        json!({"labels": {CLUSTER_NAME_LABEL: cluster.name()}, "ownerReferences": [owner.as_owner()]});
    merge(&mut manifest, json!({"metadata": metadata, "spec": of_vm}));
    let object = vsphere.api.create(manifest).await?;
    object.patch_status(ready()).await.map(|_| (machine, object))
}

#[tokio::test]
async fn a_fleet_is_planned_before_our_crds_exist_and_is_migrated_with_no_call_that_changes_it() -> Result<()>
{
    (Scenario::default().private(as_in_v1_15()?).stopped().without_core())
        .run(async |vsphere| {
            let (vcenter, plane) = (&vsphere.vcenter, &vsphere.installation.plane);
            let cluster = vsphere.cluster("alpha").infra(finalized("vspherecluster")).create().await?;
            cluster.infra.patch_status(ready()).await?;
            cluster.mark_provisioned().await?;
            let vm = running_vm(vsphere, "worker").await?;
            let (machine, object) = machine_of_go(vsphere, &cluster, &vm).await?;
            let older = [&cluster.infra, &machine.infra, &object];
            let read = async || futures::future::try_join_all(older.map(Handle::get)).await;
            let before: Vec<Object> = read().await?;

            assert_eq!(plan(vsphere).await?, [""; 0]);
            let findings = doctor(vsphere).await?.findings();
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
                assert_eq!(after["status"]["conditions"], before["status"]["conditions"]);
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
