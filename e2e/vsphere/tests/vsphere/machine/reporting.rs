//! What a machine reports of its VM.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, NETWORK, PORT_GROUP, Settings, Vm, Xml};
use keelson_e2e_vsphere::{Scenario, scenario};
use keelson_harness::Object;
use keelson_harness::capi::is_provisioned;
use serde_json::json;

use super::{PROVISIONED, changes_to, devices, methods, nudge, running, until_not_ready, worker};

#[tokio::test]
async fn a_machine_follows_its_vm_to_the_first_usable_address_and_publishes_them_all() -> Result<()> {
    let scenario = Scenario::default().settings(Settings { boot_time: None, ..Settings::default() });
    scenario
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let [clone, start] =
                [Method::CloneVm, Method::PowerOnVm].map(|to| vcenter.hold_tasks(Calls::to(to)));
            let spec =
                devices(&[NETWORK, PORT_GROUP].map(|name| json!({"networkName": name, "dhcp4": true})));
            let machine = worker(vsphere, &cluster, "worker", spec).await?;
            for (task, reason) in [(clone, "WaitingForClone"), (start, "PoweringOn")] {
                task.wait_for_tasks(1).await?;
                machine.infra.until_reason(PROVISIONED, reason).await?;
                task.release().await?;
            }
            let (vm, object) = (vsphere.vm_of(&machine).await?, vsphere.vsphere_vm(&machine));

            let useless = ["127.0.0.1", "fe80::1", "0.0.0.0", "nonsense", "::ffff:127.0.0.1"];
            vcenter.set_addresses(&vm.id, &[&useless]).await?;
            let seen = |vm: &Object| vm["status"]["network"][0]["connected"] == true;
            assert_eq!(
                object.until("has heard from the guest", seen).await?["status"].get("addresses"),
                None
            );
            let waiting = machine.infra.until_reason(PROVISIONED, "WaitingForIPAllocation").await?;
            assert!(!is_provisioned(&waiting) && waiting.text("/spec/providerID").is_empty(), "{waiting:?}");

            // The last is longer than the schema allows.
            let second = ["2001:db8::7", "2001:0db8:0000:0000:0000:0000:192.0.2.100"];
            vcenter.set_addresses(&vm.id, &[&["fe80::1", "192.0.2.7"], &second]).await?;
            let (infra, object) = (machine.infra.until_true("Ready").await?, object.get().await?);
            let addresses = ["192.0.2.7", "2001:db8::7", "2001:db8::c000:264"];
            let mut published = addresses.map(|ip| json!({"type": "ExternalIP", "address": ip})).to_vec();
            published.push(json!({"type": "InternalDNS", "address": "worker"}));
            assert_eq!(infra["status"]["addresses"], json!(published));
            assert_eq!(infra.text("/spec/providerID"), format!("vsphere://{}", vm.bios_uuid));
            assert_eq!(infra["status"]["network"], object["status"]["network"]);
            let nics: Vec<_> =
                infra.items("/status/network").map(|nic| json!([nic["macAddr"], nic["ipAddrs"]])).collect();
            let mac = |index: usize| vm.nics()[index].text("macAddress");
            assert_eq!(nics, [json!([mac(0), addresses[..1]]), json!([mac(1), addresses[1..]])]);

            let host = vcenter.property(&vm.id, "runtime.host").await?.reference("").unwrap_or_default();
            let host = vcenter.property(&host, "name").await?.text;
            assert_eq!(
                [object.text("/status/host"), object.text("/status/vmRef")],
                [&host, &vm.id.to_string()]
            );
            let labelled =
                |core: &Object| core["metadata"]["labels"]["node.cluster.x-k8s.io/esxi-host"] == host;
            machine.core.until("names its host", labelled).await.map(drop)
        })
        .await
}

#[tokio::test]
async fn a_stopped_vm_is_started_again_and_a_suspended_one_is_reported() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let machine = worker(vsphere, &cluster, "worker", json!({})).await?;
        let (vm, object) = (running(vsphere, &machine).await?, vsphere.vsphere_vm(&machine));
        let changes = changes_to(vsphere, &vm).len();

        vsphere.vcenter.suspend(&vm.id).await?;
        nudge(&object).await?;
        assert!(is_provisioned(&until_not_ready(&machine.infra, "suspended").await?));
        assert_eq!(object.get().await?["status"]["ready"], true);
        assert_eq!(changes_to(vsphere, &vm).len(), changes);

        vsphere.vcenter.power_off(&vm.id).await?;
        assert!(running(vsphere, &machine).await?.is_on());
        assert_eq!(methods(&changes_to(vsphere, &vm)[changes..]), [Method::PowerOnVm]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_failure_that_the_go_controller_recorded_stops_both_objects_but_not_their_deletion() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let machine = worker(vsphere, &cluster, "worker", json!({})).await?;
        running(vsphere, &machine).await?;
        let failure = json!({"failureReason": "UpdateError", "failureMessage": "the VM was removed"});

        vsphere.vsphere_vm(&machine).patch_status(json!({"deprecated": {"v1beta1": failure}})).await?;

        until_not_ready(&vsphere.vsphere_vm(&machine), "failed permanently").await?;
        let infra = until_not_ready(&machine.infra, "the VM was removed").await?;
        for field in ["failureReason", "failureMessage"] {
            assert_eq!(infra["status"]["deprecated"]["v1beta1"][field], failure[field]);
        }
        machine.delete().await?;
        assert_eq!(vsphere.vcenter.vms().await?.len(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_disconnected_vm_is_reported_and_is_not_powered_on() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let machine = worker(vsphere, &cluster, "worker", json!({})).await?;
        let vm = running(vsphere, &machine).await?;
        let set_state = async |state: &str| {
            let state = Xml::new("value").typed("VirtualMachineConnectionState").holding(state);
            vcenter.set_property(&vm.id, "runtime.connectionState", state).await
        };
        vsphere.controller.kill().await?;
        vcenter.power_off(&vm.id).await?;
        set_state("orphaned").await?;

        vsphere.controller.start().await?;

        until_not_ready(&machine.infra, "it is orphaned").await?;
        set_state("disconnected").await?;
        until_not_ready(&machine.infra, "its host is disconnected").await?;
        assert_eq!(vcenter.calls_to(Method::PowerOnVm).len(), 1);
        set_state("connected").await?;
        vsphere.until_vm(&machine, "is on", Vm::is_on).await.map(drop)
    })
    .await
}
