//! The VSphereVM that a machine gets: its name, its spec, and what a zone overrides.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{NETWORK, PORT_GROUP, RESOURCE_POOL, STANDALONE_POOL, Settings};
use keelson_e2e_vsphere::{Scenario, VSPHERE_VM, scenario};
use keelson_harness::{Object, merge};
use serde_json::json;

use super::{clone_request, devices, in_zone, running, until_not_ready, worker};

#[tokio::test]
async fn the_vsphere_vm_has_the_machines_spec_and_follows_its_changes() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let spec = json!({"numCPUs": 4, "powerOffMode": "trySoft", "guestSoftPowerOffTimeoutSeconds": 9});
        let draft = vsphere.machine(&cluster, "first").control_plane().spec(spec);
        let machine = draft.infra(json!({"metadata": {"name": "first-infra"}})).create().await?;

        let vm = running(vsphere, &machine).await?;

        let object = vsphere.vsphere_vm(&machine).get().await?;
        let mut expected = machine.infra.get().await?["spec"].clone();
        let additions = json!({
            "server": vsphere.vcenter.server(), "thumbprint": vsphere.vcenter.thumbprint_sha256(), "os": "Linux",
            "bootstrapRef": {"name": "first-bootstrap"}, "biosUUID": vm.bios_uuid, "providerID": null,
        });
        merge(&mut expected, additions);
        assert_eq!(object["spec"], expected);
        assert_eq!(object.owner("VSphereMachine"), Some("first-infra"));
        let labels = &object["metadata"]["labels"];
        assert_eq!(labels["cluster.x-k8s.io/cluster-name"], "alpha");
        assert_eq!(labels["cluster.x-k8s.io/control-plane"], "");

        let soft = json!({"powerOffMode": "soft", "guestSoftPowerOffTimeoutSeconds": null});
        let thumbprint = json!({"thumbprint": vsphere.vcenter.thumbprint_sha1()});
        machine.infra.patch(json!({"spec": soft})).await?;
        cluster.infra.patch(json!({"spec": thumbprint})).await?;
        merge(&mut expected, soft);
        merge(&mut expected, thumbprint);
        vsphere.vsphere_vm(&machine).until("has both changes", |vm| vm["spec"] == expected).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn vms_are_named_by_the_template_and_long_windows_names_are_shortened() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let named = |os, template| json!({"os": os, "naming": {"template": template}});
        let cases = [
            (
                "prod-workers-b4n9q",
                named("Linux", r#"{{ trunc 5 .machine.name | trimSuffix "-" }}-vm"#),
                "prod-vm",
            ),
            ("prod-win-workers-x7k2p", json!({"os": "Windows"}), "prod-win-x7k2p"),
            ("prod-win-workers-m3v8z", named("Windows", "w{{ trunc -5 .machine.name }}"), "wm3v8z"),
        ];
        let mut machines = Vec::new();
        for (name, spec, _) in &cases {
            machines.push(worker(vsphere, &cluster, name, spec.clone()).await?);
        }

        for (machine, (.., name)) in machines.iter().zip(&cases) {
            let infra = machine.infra.until_true("Ready").await?;
            assert_eq!(infra["status"]["addresses"][1], json!({"type": "InternalDNS", "address": name}));
        }
        for (vm, (.., name)) in vsphere.vcenter.vms().await?.iter().zip(&cases) {
            assert_eq!((&*vm.name, &vm.metadata()?["local-hostname"]), (*name, &json!(name)));
        }

        let same_name = worker(vsphere, &cluster, "prod-workers-c5p1r", cases[0].1.clone()).await?;
        until_not_ready(&same_name.infra, "belongs to VSphereMachine prod-workers-b4n9q").await?;
        same_name.delete().await?;
        machines[2].delete().await?;
        let left = vsphere.api.list(VSPHERE_VM).await?;
        assert_eq!(left.iter().map(Object::name).collect::<Vec<_>>(), ["prod-vm", "prod-win-x7k2p"]);
        assert!(!left.iter().any(Object::is_deleting));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_zone_overrides_the_placement_and_nothing_is_created_until_it_can_be_read() -> Result<()> {
    let scenario = Scenario::default().settings(Settings { datastores: 2, ..Settings::default() });
    scenario
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let folder = vsphere.vcenter.add_folder("/DC0/vm/east").await?;
            let own = json!({"networkName": NETWORK, "dhcp4": true, "nameservers": ["192.0.2.53"]});
            let placed = async |name| {
                let spec =
                    json!({"server": "no server", "datacenter": "none", "resourcePool": STANDALONE_POOL});
                let draft =
                    vsphere.machine(&cluster, name).spec(spec).spec(devices(std::slice::from_ref(&own)));
                draft.core(in_zone(vsphere, name)).create().await
            };
            let (east, west) = (placed("east").await?, placed("west").await?);

            until_not_ready(&east.infra, &format!("VSphereDeploymentZone {}", vsphere.unique("east")))
                .await?;
            vsphere.zone("east", json!({"placementConstraint": {"folder": "east"}})).await?;
            until_not_ready(&east.infra, &format!("VSphereFailureDomain {}", vsphere.unique("east"))).await?;
            assert_eq!(vsphere.api.list(VSPHERE_VM).await?, []);

            let configurations = json!([
                {"networkName": PORT_GROUP, "searchDomains": ["east.example"]},
                {"networkName": NETWORK, "dhcp6": true},
            ]);
            let topology = json!({"datastore": "LocalDS_1", "networkConfigurations": configurations});
            vsphere.failure_domain("east", json!({"topology": topology})).await?;
            vsphere.failure_domain("west", json!({"topology": {"networks": [PORT_GROUP]}})).await?;
            vsphere.zone("west", json!({})).await?;

            let vm = running(vsphere, &east).await?;
            assert_eq!((vm.folder, vm.pool), (folder, Some(vsphere.vcenter.find(RESOURCE_POOL).await?)));
            let datastore = clone_request(vsphere, &east).await?.reference("spec/location/datastore");
            assert_eq!(datastore, Some(vsphere.vcenter.find("/DC0/datastore/LocalDS_1").await?));
            running(vsphere, &west).await?;
            let mut first = own.clone();
            merge(&mut first, json!({"networkName": PORT_GROUP}));
            assert_eq!(vsphere.vsphere_vm(&west).get().await?["spec"]["network"]["devices"], json!([first]));
            merge(&mut first, configurations[0].clone());
            let east = vsphere.vsphere_vm(&east).get().await?;
            assert_eq!(east["spec"]["network"]["devices"], json!([first, configurations[1]]));
            Ok(())
        })
        .await
}
