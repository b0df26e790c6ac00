//! Linked and full clones, their disks, storage policies and encryption.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, STORAGE_POLICY, Settings, Vm, VmSeed, Xml};
use keelson_e2e_vsphere::{Scenario, scenario};
use keelson_harness::backup::{Backup, set_controller};
use keelson_harness::witness::until_passes;
use serde_json::json;

use super::{
    changed_devices, changes_to, clone_request, config, ensure_not_cloned, methods, nudge, running,
    until_not_ready, worker,
};

const LINKED: [&str; 3] = ["createNewChildDiskBacking"; 3];
const COPIED: &str = "moveAllDiskBackingsAndDisallowSharing";
const FULL: [&str; 3] = ["moveAllDiskBackingsAndConsolidate", COPIED, COPIED];

fn two_datastores() -> Scenario {
    Scenario::default().settings(Settings { datastores: 2, ..Settings::default() })
}

#[tokio::test]
async fn the_vm_and_each_of_its_disks_are_linked_or_copied_onto_the_chosen_datastore() -> Result<()> {
    two_datastores()
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let seed = |name| VmSeed { disks_gib: vec![20, 5], ..VmSeed::named(name) };
            vcenter.add_template(&seed("bare")).await?;
            let snapshots = vec!["old".into(), "new".into()];
            let template = vcenter.add_template(&VmSeed { snapshots, ..seed("layered") }).await?;
            let tree = vcenter.property(&template.id, "snapshot").await?;
            let (old, new) = (tree.text("rootSnapshotList/snapshot"), tree.text("currentSnapshot"));
            assert!(!old.is_empty() && old != new, "{tree:?}");
            let datastore = vcenter.find("/DC0/datastore/LocalDS_1").await?;
            let cases = [
                ("current", json!({}), new, "linkedClone", LINKED),
                ("named", json!({"cloneMode": "linkedClone", "snapshot": "old"}), old, "linkedClone", LINKED),
                ("by-path", json!({"snapshot": "old/new"}), new, "linkedClone", LINKED),
                ("snapshotless", json!({"template": "bare", "snapshot": "old"}), "", "fullClone", FULL),
                ("full", json!({"cloneMode": "fullClone"}), "", "fullClone", FULL),
            ];
            let mut machines = Vec::new();
            for (name, spec, ..) in &cases {
                let base = json!({"template": "layered", "datastore": "LocalDS_1"});
                machines.push(vsphere.machine(&cluster, name).spec(base).spec(spec.clone()).create().await?);
            }

            for (machine, (name, _, snapshot, mode, move_types)) in machines.iter().zip(cases) {
                let request = clone_request(vsphere, machine).await?;
                let places = [request.all("spec/location"), request.all("spec/location/disk")].concat();
                let each = |path| places.iter().map(|place| place.text(path)).collect::<Vec<_>>();
                assert_eq!(each("diskMoveType"), move_types, "{name}");
                assert_eq!(each("datastore"), [&datastore.id; 3], "{name}");
                assert_eq!(request.text("spec/snapshot"), snapshot, "{name}");
                let object = vsphere.vsphere_vm(machine).until_true("Ready").await?;
                assert_eq!(
                    [object.text("/status/cloneMode"), object.text("/status/snapshot")],
                    [mode, snapshot]
                );
            }
            let mistyped = json!({"template": "layered", "datastore": "LocalDS_1", "snapshot": "none"});
            ensure_not_cloned(
                vsphere,
                &cluster,
                &[(mistyped, r#"no snapshot "none"; it has "old", "old/new""#)],
            )
            .await
        })
        .await
}

#[tokio::test]
async fn disks_grow_only_in_a_full_clone_and_data_disks_take_the_free_units() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let seed = VmSeed {
            disks_gib: vec![20, 5, 5, 5, 5],
            snapshots: vec!["base".into()],
            ..VmSeed::named("disks")
        };
        vsphere.vcenter.add_template(&seed).await?;
        let data_disks = json!([
            {"name": "a", "sizeGiB": 1, "provisioningMode": "Thin"},
            {"name": "b", "sizeGiB": 2, "provisioningMode": "Thick"},
            {"name": "c", "sizeGiB": 3, "provisioningMode": "EagerlyZeroed"},
            {"name": "d", "sizeGiB": 4},
        ]);
        let describe = |disk: &&Xml| {
            let paths = ["unitNumber", "capacityInKB", "backing/thinProvisioned", "backing/eagerlyScrub"];
            paths.map(|path| disk.text(path)).join(" ").trim_end().to_owned()
        };

        for (name, grown) in
            [("full", &["0 31457280 true false", "2 8388608 true false"][..]), ("linked", &[])]
        {
            let spec = json!({
                "template": "disks", "cloneMode": format!("{name}Clone"),
                "diskGiB": 30, "additionalDisksGiB": [0, 8], "dataDisks": data_disks,
            });
            let machine = worker(vsphere, &cluster, name, spec).await?;
            let request = clone_request(vsphere, &machine).await?;
            let [edited, added] =
                ["edit", "add"].map(|how| changed_devices(config(&request), how, "VirtualDisk"));
            assert_eq!(edited.iter().map(describe).collect::<Vec<_>>(), grown);
            // Unit 7 is the controller's own.
            let expected = ["5 1048576 true", "6 2097152 false", "8 3145728 false true", "9 4194304"];
            assert_eq!(added.iter().map(describe).collect::<Vec<_>>(), expected);
            assert!(added.iter().all(|disk| disk.text("backing/diskMode") == "persistent"));
            assert_eq!(running(vsphere, &machine).await?.devices_of("VirtualDisk").len(), 9);
        }

        let too_many: Vec<_> =
            (0..29).map(|index| json!({"name": format!("d{index}"), "sizeGiB": 1})).collect();
        let cases = [
            (json!({"cloneMode": "fullClone", "diskGiB": 10}), "cannot shrink to 10 GiB"),
            (json!({"dataDisks": too_many}), "no free unit"),
        ];
        ensure_not_cloned(vsphere, &cluster, &cases).await
    })
    .await
}

#[tokio::test]
async fn a_policy_picks_the_datastore_and_is_applied_between_the_clone_and_the_first_start() -> Result<()> {
    two_datastores()
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let unsuited = vcenter.find("/DC0/datastore/LocalDS_0").await?;
            let suited = vcenter.find("/DC0/datastore/LocalDS_1").await?;
            vcenter.set_incompatible_datastores(std::slice::from_ref(&unsuited));
            // The first reconfiguration writes the metadata.
            let policy_task = vcenter.hold_tasks(Calls::to(Method::ReconfigVm).skip(1));
            let anywhere = json!({"storagePolicyName": STORAGE_POLICY, "datastore": null});
            let draft = vsphere.machine(&cluster, "worker").spec(anywhere.clone());
            let machine = draft.spec(json!({"dataDisks": [{"name": "data", "sizeGiB": 1}]})).create().await?;

            until_not_ready(&machine.infra, "VirtualMachine.reconfigure").await?;
            policy_task.wait_for_tasks(1).await?;
            until_passes(vsphere, &[&vsphere.vsphere_vm(&machine)], 2).await?;
            assert!(vcenter.calls_to(Method::PowerOnVm).is_empty() && vcenter.storage_policies().is_empty());
            policy_task.release().await?;

            let vm = running(vsphere, &machine).await?;
            let request = clone_request(vsphere, &machine).await?;
            assert_eq!(request.reference("spec/location/datastore"), Some(suited.clone()));
            for path in [
                "location/profile",
                "location/disk/profile",
                "config/vmProfile",
                "config/deviceChange/profile",
            ] {
                assert_eq!(request.at(&format!("spec/{path}")), None);
            }
            let policies = vcenter.storage_policies();
            assert_eq!(policies.len(), 3, "the VM and its two disks: {policies:?}");
            assert!(policies.values().all(|policy| *policy == policies[&vm.id.id]));

            // A CSI volume, whose policy is its own.
            let backing =
                Xml::new("backing").typed("VirtualDiskFlatVer2BackingInfo").leaf("diskMode", "persistent");
            let volume = Xml::new("device").typed("VirtualDisk").leaf("key", -1).with(backing);
            let volume = volume.leaf("controllerKey", 1000).leaf("unitNumber", 5).leaf("capacityInKB", 1024);
            let attach = Xml::new("deviceChange")
                .leaf("operation", "add")
                .leaf("fileOperation", "create")
                .with(volume);
            vcenter
                .run_task(&Xml::call("ReconfigVM_Task", &vm.id).with(Xml::new("spec").with(attach)))
                .await?;
            vcenter.power_off(&vm.id).await?;
            nudge(&vsphere.vsphere_vm(&machine)).await?;
            vsphere.until_vm(&machine, "is on again", Vm::is_on).await?;
            let expected = [Method::ReconfigVm, Method::ReconfigVm, Method::PowerOnVm, Method::PowerOnVm];
            assert_eq!(methods(&changes_to(vsphere, &vm)), expected);

            vcenter.set_incompatible_datastores(&[unsuited, suited]);
            let cases = [
                (json!({"storagePolicyName": STORAGE_POLICY}), "\"LocalDS_0\" does not suit"),
                (json!({"storagePolicyName": "gold"}), "found no storage policy \"gold\""),
                (anywhere, "no usable datastore"),
            ];
            ensure_not_cloned(vsphere, &cluster, &cases).await
        })
        .await
}

#[tokio::test]
async fn a_stopped_vm_whose_object_was_restored_is_started_with_its_volumes_policies_unchanged() -> Result<()>
{
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let machine =
            worker(vsphere, &cluster, "worker", json!({"storagePolicyName": STORAGE_POLICY})).await?;
        let (vm, policies) = (running(vsphere, &machine).await?, vcenter.storage_policies());
        vsphere.controller.kill().await?;
        vcenter.add_disk(&vm.id, 1, "[LocalDS_0] kubevols/data.vmdk", "persistent", None).await?;
        vcenter.power_off(&vm.id).await?;

        Backup::of(&[&machine.infra, &vsphere.vsphere_vm(&machine)]).await?.restore(&vsphere.api).await?;
        set_controller(&machine.infra, &machine.core).await?;
        vsphere.controller.start().await?;

        vsphere.until_vm(&machine, "is on again", Vm::is_on).await?;
        assert_eq!(vcenter.storage_policies(), policies);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_encrypted_clone_has_its_policy_and_a_new_key() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        vsphere.vcenter.add_key_provider("kms");
        let spec = json!({"cryptoKeyID": "kms", "cryptoProfile": "VM Encryption Policy"});
        let machine = worker(vsphere, &cluster, "worker", spec).await?;

        let vm = running(vsphere, &machine).await?;

        let request = clone_request(vsphere, &machine).await?;
        assert_eq!(config(&request).at("crypto").map(|crypto| &*crypto.xsi_type), Some("CryptoSpecEncrypt"));
        assert_eq!(config(&request).texts("crypto/cryptoKeyId/keyId"), vsphere.vcenter.keys("kms"));
        assert_eq!(config(&request).text("crypto/cryptoKeyId/providerId/id"), "kms");
        assert_eq!(vsphere.vcenter.calls_to(Method::PbmQueryProfile)[0].header("soapaction"), "urn:pbm/6.5");
        // vSphere's fixed ID for that built-in policy.
        assert_eq!(vsphere.vcenter.storage_policies()[&vm.id.id], "4d5f673c-536f-11e6-beb8-9e71128cae77");
        ensure_not_cloned(
            vsphere,
            &cluster,
            &[(json!({"cryptoKeyID": "none"}), "Key provider none not found")],
        )
        .await
    })
    .await
}
