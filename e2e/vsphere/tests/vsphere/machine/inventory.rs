//! The ways to name what is in vCenter's inventory.

use anyhow::{Context, Result};
use keelson_e2e_vsphere::vcsim::{
    COMPUTE_CLUSTER, NETWORK, RESOURCE_POOL, Ref, STANDALONE_POOL, Settings, VmSeed, Xml,
};
use keelson_e2e_vsphere::{Scenario, Vsphere, scenario};
use serde_json::json;

use super::{clone_request, config, devices, ensure_not_cloned, running, until_not_ready, worker};

#[tokio::test]
async fn paths_names_patterns_and_ids_all_lead_to_the_same_place() -> Result<()> {
    let scenario =
        Scenario::default().settings(Settings { datacenters: 2, datastores: 2, ..Settings::default() });
    scenario
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            vcenter.add_folder("/DC0/vm/k8s").await?;
            let folder = vcenter.add_folder("/DC0/vm/k8s/nodes").await?;
            let seed = VmSeed { folder: "/DC0/vm/k8s".into(), ..VmSeed::named("ubuntu <24> & co") };
            let template = vcenter.add_template(&seed).await?;
            let (datacenter, pool) = (vcenter.find("/DC0").await?, vcenter.find(RESOURCE_POOL).await?);
            let datastore = vcenter.find("/DC0/datastore/LocalDS_1").await?;
            let network = vcenter.find("/DC0/network/VM Network").await?;
            let objects = [&datacenter, &template.id, &folder, &pool, &datastore, &network];
            let forms = [
                [
                    "/DC0",
                    "/DC0/vm/k8s/ubuntu <24> & co",
                    "/DC0/vm/k8s/nodes/",
                    RESOURCE_POOL,
                    "/DC0/datastore/LocalDS_1",
                    "/DC0/network/VM Network",
                ]
                .map(String::from),
                [
                    "./DC0",
                    "k8s/ubuntu <24> & co",
                    "vm/k8s/nodes",
                    "DC0_C0/Resources",
                    "./LocalDS_1",
                    "network/VM Network",
                ]
                .map(String::from),
                ["DC0", &template.name, "nodes", "host/DC0_C0/Resources", "LocalDS_1", NETWORK]
                    .map(String::from),
                ["*0", "ubuntu*", "/*/vm/*/nodes", "*_C0/Resources", "*_1", "VM*"].map(String::from),
                ["DC0", &template.instance_uuid, "nodes", RESOURCE_POOL, "LocalDS_1", NETWORK]
                    .map(String::from),
                objects.map(|object| object.id.clone()),
                objects.map(ToString::to_string),
            ];
            let mut machines = Vec::new();
            for (index, [datacenter, template, folder, pool, datastore, network]) in forms.iter().enumerate()
            {
                let spec = json!({
                    "datacenter": datacenter, "template": template, "folder": folder, "resourcePool": pool,
                    "datastore": datastore, "network": {"devices": [{"networkName": network, "dhcp4": true}]},
                });
                machines.push(worker(vsphere, &cluster, &format!("form-{index}"), spec).await?);
            }

            for machine in &machines {
                let request = clone_request(vsphere, machine).await?;
                let paths = ["_this", "folder", "spec/location/pool", "spec/location/datastore"];
                let expected = [&template.id, &folder, &pool, &datastore].map(|object| Some(object.clone()));
                assert_eq!(paths.map(|path| request.reference(path)), expected, "{}", machine.name());
                assert_eq!(config(&request).texts("deviceChange/device/backing/deviceName"), [NETWORK]);
            }

            let cases = [
                (json!({"datacenter": null}), "more than one datacenter"),
                (json!({"datastore": null}), "more than one datastore"),
                (json!({"resourcePool": null}), "more than one resource pool"),
                (json!({"template": "*t*"}), "more than one template"),
                (json!({"folder": "/DC0/vm/node-template"}), "found no folder"),
                (
                    devices(&[json!({"networkName": "nowhere", "dhcp4": true})]),
                    "found no network \"nowhere\"",
                ),
            ];
            ensure_not_cloned(vsphere, &cluster, &cases).await
        })
        .await
}

#[tokio::test]
async fn an_omitted_name_means_the_only_object_and_a_missing_object_is_awaited() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        // That leaves one root pool in the datacenter's host folder.
        let (spare, host) = (vcenter.add_folder("/DC0/host/spare").await?, vcenter.find("/DC0/host/DC0_H0").await?);
        vcenter.move_into(&spare, &host).await?;
        let spec = json!({"template": "late", "datacenter": null, "folder": null, "datastore": null, "resourcePool": null});
        let machine = worker(vsphere, &cluster, "worker", spec).await?;
        until_not_ready(&machine.infra, "found no template \"late\"").await?;

        vcenter.add_template(&VmSeed::named("late")).await?;

        let vm = running(vsphere, &machine).await?;
        assert_eq!((vm.folder, vm.pool), (vcenter.find("/DC0/vm").await?, Some(vcenter.find(RESOURCE_POOL).await?)));
        let datastore = clone_request(vsphere, &machine).await?.reference("spec/location/datastore");
        assert_eq!(datastore, Some(vcenter.find("/DC0/datastore/LocalDS_0").await?));
        Ok(())
    })
    .await
}

/// Creates a switch in a datacenter, and returns its port group `NSX-nodes`. vcsim allows duplicate names
/// only for port groups that start with `NSX-`.
async fn add_switch(vsphere: &Vsphere, datacenter: &str, name: &str) -> Result<Ref> {
    let vcenter = &vsphere.vcenter;
    let create = Xml::call("CreateDVS_Task", &vcenter.find(&format!("/{datacenter}/network")).await?)
        .with(Xml::new("spec").with(Xml::new("configSpec").typed("VMwareDVSConfigSpec").leaf("name", name)));
    let switch = vcenter.run_task(&create).await?.reference("result").context("no switch came back")?;
    let spec = Xml::new("spec").leaf("name", "NSX-nodes").leaf("type", "earlyBinding");
    vcenter.run_task(&Xml::call("AddDVPortgroup_Task", &switch).with(spec)).await?;
    let groups = vcenter.property(&switch, "portgroup").await?.children;
    groups.last().and_then(|group| group.reference("")).context("no port group came back")
}

#[tokio::test]
async fn a_switch_tells_port_groups_of_one_name_apart_and_without_it_both_are_listed() -> Result<()> {
    (Scenario::default().settings(Settings { datacenters: 2, ..Settings::default() }))
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let compute = add_switch(vsphere, "DC0", "compute").await?;
            let storage = add_switch(vsphere, "DC0", "storage").await?;
            let remote = add_switch(vsphere, "DC1", "remote").await?;
            let on = |name: &str| devices(&[json!({"networkName": name, "dhcp4": true})]);
            let spellings = [
                ("/DC0/network/compute/NSX-nodes", &compute),
                ("compute/NSX-nodes", &compute),
                ("./storage/NSX-*", &storage),
                (&storage.id, &storage),
                ("/DC1/network/NSX-nodes", &remote),
                ("/DC1/network/remote/NSX-nodes", &remote),
                (&remote.id, &remote),
            ];
            for (index, (name, group)) in spellings.into_iter().enumerate() {
                let request = clone_request(
                    vsphere,
                    &worker(vsphere, &cluster, &format!("on-{index}"), on(name)).await?,
                )
                .await?;
                assert_eq!(
                    config(&request).texts("deviceChange/device/backing/port/portgroupKey"),
                    [&group.id],
                    "{name}"
                );
            }

            let (first, second) = (format!("nodes ({})", compute.id), format!("nodes ({})", storage.id));
            let refused = [
                ("/DC0/network/NSX-nodes", &*first),
                ("NSX-nodes", &second),
                ("compute/none", "found no network"),
            ];
            ensure_not_cloned(vsphere, &cluster, &refused.map(|(name, why)| (on(name), why))).await
        })
        .await
}

#[tokio::test]
async fn the_path_of_a_cluster_or_host_is_its_root_pool_and_an_id_may_be_another_datacenters() -> Result<()> {
    (Scenario::default().settings(Settings { datacenters: 2, ..Settings::default() }))
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let (own, lone) = (vcenter.find(RESOURCE_POOL).await?, vcenter.find(STANDALONE_POOL).await?);
            let remote = vcenter.find("/DC1/host/DC1_C0/Resources").await?;
            let spellings = [
                (COMPUTE_CLUSTER, &own),
                ("./DC0_C0", &own),
                ("/DC0/host/DC0_H0", &lone),
                (&remote.id, &remote),
                (&remote.to_string(), &remote),
            ];
            for (index, (name, pool)) in spellings.into_iter().enumerate() {
                let machine =
                    worker(vsphere, &cluster, &format!("in-{index}"), json!({"resourcePool": name})).await?;
                assert_eq!(
                    clone_request(vsphere, &machine).await?.text("spec/location/pool"),
                    pool.id,
                    "{name}"
                );
            }
            ensure_not_cloned(
                vsphere,
                &cluster,
                &[(json!({"resourcePool": "resgroup-9999"}), "found no resource pool")],
            )
            .await
        })
        .await
}
