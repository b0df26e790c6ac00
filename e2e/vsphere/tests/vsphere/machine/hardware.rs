//! CPUs, memory, NICs, PCI devices and the hardware version. vcsim ignores most, so the requests are checked.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Method, NETWORK, PORT_GROUP, Settings, VmSeed, Xml};
use keelson_e2e_vsphere::{Scenario, scenario};
use serde_json::json;

use super::{
    changed_devices, changes_to, clone_request, config, devices, ensure_not_cloned, methods, nudge, running,
    until_not_ready, worker,
};

#[tokio::test]
async fn the_clone_has_the_machines_size_and_settings_or_the_defaults() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let resources = json!({
            "requests": {"cpu": "1500500k", "memory": "1G"},
            "limits": {"cpu": "3G", "memory": "4Gi"},
            "shares": {"cpu": 10, "memory": 20},
        });
        let spec = json!({
            "numCPUs": 8, "numCoresPerSocket": 4, "memoryMiB": 16384, "resources": resources, "nestedHV": true,
            "migrateEncryption": "required", "ftEncryptionMode": "ftEncryptionDisabled",
            "customVMXKeys": {"note": "<a> & \"b\""},
        });
        let large = worker(vsphere, &cluster, "large", spec).await?;
        let plain = worker(vsphere, &cluster, "plain", json!({})).await?;

        let requests = [clone_request(vsphere, &large).await?, clone_request(vsphere, &plain).await?];
        for (path, expected) in [
            ("numCPUs", ["8", "2"]),
            ("numCoresPerSocket", ["4", ""]),
            ("memoryMB", ["16384", "2048"]),
            ("cpuAllocation/reservation", ["1501", ""]),
            ("cpuAllocation/limit", ["3000", ""]),
            ("cpuAllocation/shares/shares", ["10", ""]),
            ("cpuAllocation/shares/level", ["custom", ""]),
            ("memoryAllocation/reservation", ["954", ""]),
            ("memoryAllocation/limit", ["4096", ""]),
            ("memoryAllocation/shares/shares", ["20", ""]),
            ("nestedHVEnabled", ["true", ""]),
            ("migrateEncryption", ["required", ""]),
            ("ftEncryptionMode", ["ftEncryptionDisabled", ""]),
            ("flags/diskUuidEnabled", ["true", "true"]),
            ("vAppConfigRemoved", ["true", "true"]),
            ("memoryReservationLockedToMax", ["", ""]),
        ] {
            assert_eq!(requests.each_ref().map(|request| config(request).text(path)), expected, "{path}");
        }
        assert_eq!(["spec/powerOn", "spec/template"].map(|path| requests[1].text(path)), ["false"; 2]);
        assert_eq!(running(vsphere, &large).await?.extra_config["note"], "<a> & \"b\"");
        let negative = json!({"resources": {"limits": {"memory": "-1Gi"}}});
        ensure_not_cloned(vsphere, &cluster, &[(negative, "spec.resources")]).await
    })
    .await
}

#[tokio::test]
async fn the_templates_nics_are_replaced_by_one_for_each_device_on_any_kind_of_network() -> Result<()> {
    const MAC: &str = "00:50:56:00:00:01";
    let settings = Settings { opaque_networks: 1, nsx_port_groups: 1, ..Settings::default() };
    let scenario = Scenario::default().settings(settings);
    scenario
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            vcenter.add_template(&VmSeed { nics: 2, ..VmSeed::named("wired") }).await?;
            let read = async |name: &str, path| {
                vcenter.property(&vcenter.find(&format!("/DC0/network/{name}")).await?, path).await
            };
            let logical_switch = read("DC0_NSXPG0", "config.logicalSwitchUuid").await?.text;
            let mut wanted = [NETWORK, PORT_GROUP, "DC0_NSX0", &logical_switch]
                .map(|name| json!({"networkName": name, "dhcp4": true}));
            wanted[1]["macAddr"] = MAC.into();
            let draft = vsphere.machine(&cluster, "worker").spec(json!({"template": "wired"}));

            let request = clone_request(vsphere, &draft.spec(devices(&wanted)).create().await?).await?;

            assert_eq!(changed_devices(config(&request), "remove", "VirtualVmxnet3").len(), 2);
            let nics = changed_devices(config(&request), "add", "VirtualVmxnet3");
            let each = |path| nics.iter().map(|nic| nic.text(path)).collect::<Vec<_>>();
            assert_eq!(each("addressType"), ["", "manual", "", ""]);
            assert_eq!(each("macAddress"), ["", MAC, "", ""]);
            assert_eq!(each("connectable/startConnected"), ["true"; 4]);
            assert_eq!(each("backing/deviceName"), [NETWORK, "", "", ""]);
            let keys = [read(PORT_GROUP, "key").await?.text, read("DC0_NSXPG0", "key").await?.text];
            assert_eq!(each("backing/port/portgroupKey"), ["", &keys[0], "", &keys[1]]);
            let switch = read("DVS0", "uuid").await?.text;
            assert_eq!(each("backing/port/switchUuid"), ["", &switch, "", &switch]);
            let opaque = read("DC0_NSX0", "summary").await?;
            assert_eq!(each("backing/opaqueNetworkId"), ["", "", opaque.text("opaqueNetworkId"), ""]);
            assert_eq!(nics[2].text("backing/opaqueNetworkType"), "nsx.LogicalSwitch");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn hardware_is_upgraded_before_the_first_start_and_never_downgraded() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let at =
            async |name, version| worker(vsphere, &cluster, name, json!({"hardwareVersion": version})).await;
        let (newer, older, odd) =
            (at("newer", "vmx-19").await?, at("older", "vmx-9").await?, at("odd", "19").await?);

        let (newer, older) = (running(vsphere, &newer).await?, running(vsphere, &older).await?);

        assert_eq!([&newer.hardware_version, &older.hardware_version], ["vmx-19", "vmx-13"]);
        assert_eq!(
            methods(&changes_to(vsphere, &newer)),
            [Method::UpgradeVm, Method::ReconfigVm, Method::PowerOnVm]
        );
        until_not_ready(&odd.infra, "spec.hardwareVersion").await?;
        assert_eq!(vsphere.vcenter.calls_to(Method::UpgradeVm).len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn pci_devices_are_counted_and_added_only_while_the_vm_is_off() -> Result<()> {
    const PCI: &str = "VirtualPCIPassthrough";
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let (gpu, card) = (
            json!({"vGPUProfile": "grid"}),
            json!({"vendorId": 4318, "deviceId": 7864, "customLabel": "fast"}),
        );
        let machine = worker(vsphere, &cluster, "worker", json!({"pciDevices": [gpu, gpu, card]})).await?;

        let (vm, object) = (running(vsphere, &machine).await?, vsphere.vsphere_vm(&machine));

        assert_eq!(
            config(&clone_request(vsphere, &machine).await?).text("memoryReservationLockedToMax"),
            "true"
        );
        let added = vm.devices_of(PCI);
        assert_eq!(
            added.iter().map(|device| device.text("backing/vgpu")).collect::<Vec<_>>(),
            ["grid", "grid", ""]
        );
        let ids = ["backing/allowedDevice/vendorId", "backing/allowedDevice/deviceId", "backing/customLabel"];
        assert_eq!(ids.map(|path| added[2].text(path)), ["4318", "7864", "fast"]);

        let removal =
            Xml::new("deviceChange").leaf("operation", "remove").with(added[0].clone().named("device"));
        vsphere
            .vcenter
            .run_task(&Xml::call("ReconfigVM_Task", &vm.id).with(Xml::new("spec").with(removal)))
            .await?;
        nudge(&object).await?;
        assert!(!object.until_reason("PCIDevicesDetached", "NotFound").await?.is("Synced"));
        assert_eq!(vsphere.vm_of(&machine).await?.devices_of(PCI).len(), 2);

        vsphere.vcenter.power_off(&vm.id).await?;
        assert_eq!(object.until_true("Synced").await?.condition("PCIDevicesDetached").status, "");
        assert_eq!(vsphere.vm_of(&machine).await?.devices_of(PCI).len(), 3);
        Ok(())
    })
    .await
}
