use super::*;
use crate::vcenter::testing::{assert_outline, xml};

fn template() -> Template {
    let devices = xml(r#"<devices>
        <d xsi:type="ParaVirtualSCSIController"><key>1000</key><controllerKey>100</controllerKey>
          <unitNumber>3</unitNumber><scsiCtlrUnitNumber>1</scsiCtlrUnitNumber></d>
        <d xsi:type="VirtualDisk"><key>2000</key>
          <backing xsi:type="VirtualDiskFlatVer2BackingInfo"><fileName>f</fileName></backing>
          <controllerKey>1000</controllerKey><unitNumber>0</unitNumber>
          <capacityInKB>2097152</capacityInKB><capacityInBytes>2147483648</capacityInBytes></d>
        <d xsi:type="VirtualE1000"><key>4000</key></d></devices>"#);
    let snapshots = xml(r#"<snapshot><currentSnapshot type="Snapshot">s-2</currentSnapshot>
        <rootSnapshotList><snapshot type="Snapshot">s-1</snapshot><name>base</name>
          <childSnapshotList><snapshot type="Snapshot">s-2</snapshot><name>patched</name></childSnapshotList>
        </rootSnapshotList></snapshot>"#);
    Template { moref: MoRef::new("Vm", "t"), devices: devices.children, snapshots }
}

fn request() -> CloneRequest {
    CloneRequest {
        name: "a".into(),
        instance_uuid: "u".into(),
        folder: MoRef::new("Folder", "f"),
        pool: MoRef::new("Pool", "p"),
        datastore: MoRef::new("Datastore", "d"),
        cpus: 2,
        ..CloneRequest::default()
    }
}

fn data_disk(provisioning: Option<Provisioning>) -> DataDisk {
    DataDisk { name: "etcd".into(), size_gib: 1, provisioning }
}

#[test]
fn a_linked_clone_links_every_disk_and_resizes_none() {
    let plan = CloneRequest { disk_gib: 1, ..request() }.plan(&template()).unwrap();
    assert_outline(
        &plan.to_request(None),
        "CloneVM_Task(_this=Vm:t folder=Folder:f name=a spec(
           location(folder=Folder:f datastore=Datastore:d diskMoveType=createNewChildDiskBacking pool=Pool:p
             disk(diskId=2000 datastore=Datastore:d diskMoveType=createNewChildDiskBacking
               diskBackingInfo:VirtualDiskFlatVer2BackingInfo(fileName=f)))
           template=false
           config(instanceUuid=u flags(diskUuidEnabled=true) numCPUs=2 memoryMB=2048
             deviceChange(operation=remove device:VirtualE1000(key=4000)) vAppConfigRemoved=true)
           powerOn=false snapshot=Snapshot:s-2))",
    );
}

#[test]
fn a_full_clone_with_every_option_is_in_schema_order() {
    let nic = |network, mac: Option<&str>| NewNic { network, mac: mac.map(Into::into) };
    let request = CloneRequest {
        mode: CloneMode::Full,
        cpus: 4,
        cores_per_socket: Some(0),
        memory_mib: 4096,
        cpu_allocation: Allocation { reservation: Some(1), limit: Some(2), shares: Some(3) },
        memory_allocation: Allocation { limit: Some(4), ..Allocation::default() },
        extra_config: [("k".into(), "v".into())].into(),
        disk_gib: 3,
        data_disks: vec![data_disk(Some(Provisioning::EagerlyZeroed))],
        nics: vec![
            nic(Network::Standard { name: "n".into() }, Some("m")),
            nic(Network::Distributed { switch_uuid: "s".into(), port_group_key: "g".into() }, None),
            nic(Network::Opaque { id: "i".into(), kind: "nsx".into() }, Some("")),
        ],
        has_pci_devices: true,
        nested_hv: Some(true),
        migrate_encryption: Some("required".into()),
        ft_encryption_mode: Some("ftEncryptionRequired".into()),
        crypto_profile: Some(PolicyId("c".into())),
        ..request()
    };
    let key = CryptoKey { id: "key".into(), provider: "kms".into() };
    assert_outline(
        request.plan(&template()).unwrap().to_request(Some(&key)).at("spec").unwrap(),
        "spec(
           location(folder=Folder:f datastore=Datastore:d diskMoveType=moveAllDiskBackingsAndConsolidate
             pool=Pool:p disk(diskId=2000 datastore=Datastore:d
               diskMoveType=moveAllDiskBackingsAndDisallowSharing
               diskBackingInfo:VirtualDiskFlatVer2BackingInfo(fileName=f)))
           template=false
           config(instanceUuid=u flags(diskUuidEnabled=true) numCPUs=4 numCoresPerSocket=0 memoryMB=4096
             deviceChange(operation=edit device:VirtualDisk(key=2000
               backing:VirtualDiskFlatVer2BackingInfo(fileName=f)
               controllerKey=1000 unitNumber=0 capacityInKB=3145728 capacityInBytes=3221225472))
             deviceChange(operation=add fileOperation=create device:VirtualDisk(key=-100
               backing:VirtualDiskFlatVer2BackingInfo(fileName= diskMode=persistent thinProvisioned=false
                 eagerlyScrub=true)
               controllerKey=1000 unitNumber=2 capacityInKB=1048576))
             deviceChange(operation=remove device:VirtualE1000(key=4000))
             deviceChange(operation=add device:VirtualVmxnet3(key=-101
               backing:VirtualEthernetCardNetworkBackingInfo(deviceName=n)
               connectable(startConnected=true allowGuestControl=true connected=true)
               addressType=manual macAddress=m))
             deviceChange(operation=add device:VirtualVmxnet3(key=-102
               backing:VirtualEthernetCardDistributedVirtualPortBackingInfo(port(switchUuid=s portgroupKey=g))
               connectable(startConnected=true allowGuestControl=true connected=true)))
             deviceChange(operation=add device:VirtualVmxnet3(key=-103
               backing:VirtualEthernetCardOpaqueNetworkBackingInfo(opaqueNetworkId=i opaqueNetworkType=nsx)
               connectable(startConnected=true allowGuestControl=true connected=true)))
             cpuAllocation(reservation=1 limit=2 shares(shares=3 level=custom)) memoryAllocation(limit=4)
             extraConfig:OptionValue(key=k value:xsd:string=v)
             vAppConfigRemoved=true memoryReservationLockedToMax=true nestedHVEnabled=true
             vmProfile:VirtualMachineDefinedProfileSpec(profileId=c)
             crypto:CryptoSpecEncrypt(cryptoKeyId(keyId=key providerId(id=kms)))
             migrateEncryption=required ftEncryptionMode=ftEncryptionRequired)
           powerOn=false)",
    );
}

#[test]
fn a_snapshot_has_a_name_a_path_and_an_id_and_only_a_template_with_none_is_cloned_in_full() {
    let chosen = |name: &str, template: &Template| {
        let plan = CloneRequest { snapshot: Some(name.into()), ..request() }.plan(template).unwrap();
        (plan.mode, plan.snapshot.map(|snapshot| snapshot.id))
    };
    assert_eq!(chosen("base", &template()), (CloneMode::Linked, Some("s-1".into())));
    for name in ["patched", "base/patched", "s-2", ""] {
        assert_eq!(chosen(name, &template()), (CloneMode::Linked, Some("s-2".into())), "{name}");
        assert_eq!(chosen(name, &Template::default()), (CloneMode::Full, None), "{name}");
    }
    let unknown = CloneRequest { snapshot: Some("patched/base".into()), ..request() }.plan(&template());
    assert!(unknown.err().unwrap().to_string().ends_with(r#"it has "base", "base/patched""#));
}

#[test]
fn an_invalid_request_is_refused_before_any_call() {
    let refusal = |request: CloneRequest| request.plan(&template()).err().unwrap().to_string();
    assert_eq!(
        refusal(CloneRequest { mode: CloneMode::Full, disk_gib: 1, ..request() }),
        "disk 1 of the template has 2048 MiB, and cannot shrink to 1 GiB"
    );
    assert!(
        refusal(CloneRequest { data_disks: vec![data_disk(None); 29], ..request() }).contains("no free unit")
    );
    assert!(refusal(CloneRequest { memory_mib: -1, ..request() }).contains("negative"));
    assert!(refusal(CloneRequest { name: "a\0".into(), ..request() }).contains("control character"));
}
