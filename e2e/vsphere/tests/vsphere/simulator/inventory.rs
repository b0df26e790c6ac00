//! Tests of the administrator's client and of the simulated guests.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{COMPUTE_CLUSTER, FOLDER, Module, Ref, Settings, VmSeed, Xml};
use keelson_harness::eventually;

use super::client::{Client, spec};

#[tokio::test]
async fn a_guest_reports_an_address_once_guests_boot() -> Result<()> {
    let client = Client::start_with(Settings { boot_time: None, ..Settings::default() }).await?;
    let (vcenter, vm) = (&client.vcenter, client.cloned("node").await?);
    client.run(&Xml::call("PowerOnVM_Task", &vm)).await?;
    assert!(client.failure(&Xml::call("ShutdownGuest", &vm)).await.starts_with("ToolsUnavailable"));

    vcenter.configure(|settings| settings.boot_time = Settings::default().boot_time);

    let booted =
        eventually("it boots", async || vcenter.vm(&vm).await, |vm| !vm.addresses.is_empty()).await?;
    let net = client.property(&vm, "guest.net").await?;
    assert_eq!(net.texts("GuestNicInfo/ipAddress"), ["198.18.0.10"]);
    assert_eq!(net.text("GuestNicInfo/macAddress"), booted.nics()[0].text("macAddress"));
    assert_eq!(client.property(&vm, "guest.guestStateChangeSupported").await?.text, "true");
    vcenter.set_addresses(&vm, &[&["fe80::1", "192.0.2.7"]]).await?;
    assert_eq!(vcenter.vm(&vm).await?.addresses, ["fe80::1", "192.0.2.7"]);
    let options = client.property(&vm, "config.extraConfig").await?;
    assert!(!options.contains("SET."), "{options:?}");
    vcenter.ensure_sound()
}

#[tokio::test]
async fn a_guest_can_ignore_a_shutdown() -> Result<()> {
    let client = Client::start().await?;
    let vm = client.cloned("node").await?;
    client.vcenter.power_on(&vm).await?;
    client.vcenter.set_tools(&vm, true, true).await?;

    for ignores in [true, false] {
        client.vcenter.configure(|settings| settings.guests_ignore_shutdown = ignores);
        client.call(&Xml::call("ShutdownGuest", &vm)).await?;
        assert_eq!(client.vcenter.vm(&vm).await?.is_on(), ignores);
    }

    client.vcenter.destroy(&vm).await?;
    assert!(client.vcenter.vms().await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn no_search_finds_a_hidden_vm() -> Result<()> {
    let client = Client::start().await?;
    let vm = client.vcenter.add_vm(&VmSeed::named("node")).await?;
    let folder = client.vcenter.find(FOLDER).await?;
    let by_uuid = client.on("searchIndex", "FindByUuid")?.leaf("uuid", &vm.bios_uuid).leaf("vmSearch", true);
    let by_path = client.on("searchIndex", "FindByInventoryPath")?.leaf("inventoryPath", "/DC0/vm/node");
    let sightings = async || {
        let walked = client.retrieve(spec("VirtualMachine", &["name"], &folder, Some("childEntity"))).await?;
        anyhow::Ok([
            client.call(&by_uuid).await?.contains(&vm.id.id),
            client.call(&by_path).await?.contains(&vm.id.id),
            client.property(&folder, "childEntity").await?.contains(&vm.id.id),
            walked.iter().any(|content| content.contains(&vm.id.id)),
            client.property(&vm.id, "name").await.is_ok(),
        ])
    };

    client.vcenter.hide(&vm.id);
    assert_eq!(sightings().await?, [false; 5]);
    client.vcenter.reveal(&vm.id);
    assert_eq!(sightings().await?, [true; 5]);
    Ok(())
}

#[tokio::test]
async fn a_seed_becomes_the_vm_that_it_describes() -> Result<()> {
    let client = Client::start().await?;
    let seed = VmSeed {
        instance_uuid: Some("5012aaaa-0000-0000-0000-000000000001".to_owned()),
        disks_gib: vec![1, 2],
        nics: 2,
        extra_config: [("note".to_owned(), "a < b & \"c\"".to_owned())].into(),
        ..VmSeed::named("unrelated")
    };

    let vm = client.vcenter.add_vm(&seed).await?;

    assert_eq!(Some(&vm.instance_uuid), seed.instance_uuid.as_ref());
    assert_eq!((vm.nics().len(), vm.devices_of("VirtualDisk").len()), (2, 2));
    assert_eq!(vm.extra_config["note"], seed.extra_config["note"]);
    client.vcenter.set_extra_config(&vm.id, "note", "later").await?;
    assert_eq!(client.vcenter.vm(&vm.id).await?.extra_config["note"], "later");
    let snapshots = client.property(&client.template().await?, "snapshot").await?;
    assert_eq!(snapshots.text("rootSnapshotList/name"), "base");
    Ok(())
}

#[tokio::test]
async fn tags_groups_and_modules_read_back() -> Result<()> {
    let client = Client::start().await?;
    let (vcenter, vm) = (&client.vcenter, client.cloned("node").await?);
    let cluster = vcenter.find(COMPUTE_CLUSTER).await?;

    let tag = vcenter.add_tag(&vcenter.add_category("zone").await?, "a").await?;
    vcenter.attach_tag(&tag, &cluster).await?;
    assert_eq!(vcenter.tags_of(&cluster).await?, [tag.as_str()]);
    vcenter.detach_tag(&tag, &cluster).await?;
    assert!(vcenter.tags_of(&cluster).await?.is_empty());

    vcenter.add_host_group(&cluster, "hosts", &vcenter.hosts(&cluster).await?).await?;
    vcenter.add_vm_group(&cluster, "vms", std::slice::from_ref(&vm)).await?;
    vcenter.add_affinity_rule(&cluster, "vms", "hosts", true).await?;
    let configuration = client.property(&cluster, "configurationEx").await?;
    assert_eq!((configuration.all("group/host").len(), configuration.text("rule/vmGroupName")), (3, "vms"));
    assert_eq!(vcenter.vm_group(&cluster, "vms").await?, std::slice::from_ref(&vm));

    let id = vcenter.add_module(&cluster).await?;
    let joining = format!("/rest/vcenter/cluster/modules/vm/{id}/members?action=add");
    vcenter.rest(reqwest::Method::POST, &joining, &serde_json::json!({"vms": [vm.id]})).await?;
    assert_eq!(
        vcenter.modules().await?,
        [Module { id: id.clone(), cluster: cluster.id, members: vec![vm.id] }]
    );
    vcenter.delete_module(&id).await?;
    assert_eq!(vcenter.modules().await?, []);
    Ok(())
}

#[tokio::test]
async fn storage_policies_and_keys_have_state() -> Result<()> {
    let client = Client::start_with(Settings { datastores: 2, ..Settings::default() }).await?;
    let (vcenter, vm) = (&client.vcenter, client.cloned("node").await?);
    let policy = Xml::new("vmProfile").typed("VirtualMachineDefinedProfileSpec").leaf("profileId", "gold");
    client.run(&Xml::call("ReconfigVM_Task", &vm).with(Xml::new("spec").with(policy))).await?;
    let entities =
        [vm.id.clone(), format!("{}:2000", vm.id)].map(|key| Xml::new("entities").leaf("key", key));
    let query =
        Xml::call("PbmQueryAssociatedProfiles", &Ref::new("PbmProfileProfileManager", "ProfileManager"));
    let associated = client.call(&query.with_all(entities)).await?.children;
    assert_eq!(
        associated.iter().map(|result| result.text("profileId/uniqueId")).collect::<Vec<_>>(),
        ["gold", ""]
    );

    let slow = vcenter.find("/DC0/datastore/LocalDS_1").await?;
    vcenter.set_incompatible_datastores(std::slice::from_ref(&slow));
    let check = Xml::call("PbmCheckRequirements", &Ref::new("PbmPlacementSolver", "placementSolver"));
    let results = client.call(&check).await?.children;
    let refused: Vec<_> =
        results.iter().filter(|it| it.at("error").is_some()).map(|it| it.text("hub/hubId")).collect();
    assert_eq!((results.len(), refused), (2, vec![slow.id.as_str()]));

    let generate = client.on("cryptoManager", "GenerateKey")?.with(Xml::new("keyProvider").leaf("id", "kms"));
    assert_eq!(client.call(&generate).await?.text("returnval/success"), "false");
    vcenter.add_key_provider("kms");
    assert_eq!(client.call(&generate).await?.texts("returnval/keyId/keyId"), vcenter.keys("kms"));
    Ok(())
}
