//! The bootstrap data and the metadata that the guest receives.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_e2e_vsphere::vcsim::{NETWORK, PORT_GROUP, Vm};
use keelson_e2e_vsphere::{BOOTSTRAP_DATA, BOOTSTRAP_MARKER, scenario};
use serde_json::json;

use super::{PROVISIONED, devices, running, until_not_ready, worker};

#[tokio::test]
async fn bootstrap_data_is_encoded_once_under_the_key_of_its_format() -> Result<()> {
    const KEYS: [&str; 2] = ["guestinfo.userdata", "guestinfo.ignition.config.data"];
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let ignition = json!({"ignition": {"version": "3.4.0"}, "token": BOOTSTRAP_MARKER}).to_string();
        let encoded =
            vsphere.machine(&cluster, "encoded").bootstrap_data(&BASE64_STANDARD.encode(BOOTSTRAP_DATA));
        let encoded = encoded.create().await?;
        let flatcar = vsphere.machine(&cluster, "flatcar").bootstrap_data("").create().await?;

        until_not_ready(&flatcar.infra, "has no key `value`").await?;
        flatcar.bootstrap.patch(json!({"stringData": {"format": "ignition", "value": ignition}})).await?;

        for (machine, key, data) in [(encoded, KEYS[0], BOOTSTRAP_DATA), (flatcar, KEYS[1], &ignition)] {
            let vm = running(vsphere, &machine).await?;
            assert_eq!(vm.decoded(key)?, data);
            assert_eq!(vm.extra_config[&format!("{key}.encoding")], "base64");
            assert_eq!(KEYS.iter().filter(|key| vm.extra_config.contains_key(**key)).count(), 1);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_clone_waits_for_a_static_address_and_the_metadata_follows_the_devices() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let route = json!({"to": "198.51.100.0/24", "via": "192.0.2.1", "metric": 5});
        let awkward = "a\"b\nruncmd: [x] # c";
        let mut wanted = [
            json!({
                "networkName": NETWORK, "deviceName": "lan", "mtu": 9000, "gateway4": "192.0.2.1", "routes": [route],
                "nameservers": ["192.0.2.53"], "searchDomains": [awkward],
            }),
            json!({"networkName": PORT_GROUP, "dhcp6": true, "dhcp6Overrides": {"hostname": awkward, "useRoutes": "false"}}),
            json!({"networkName": NETWORK, "skipIPAllocation": true}),
        ];
        let machine = worker(vsphere, &cluster, "007", json!({"network": {"devices": wanted, "routes": [route]}})).await?;
        machine.infra.until_reason(PROVISIONED, "WaitingForStaticIPAllocation").await?;
        assert!(vsphere.vcenter.changes().is_empty());

        wanted[0]["ipAddrs"] = json!(["192.0.2.7/24"]);
        machine.infra.patch(json!({"spec": devices(&wanted)})).await?;

        let vm = running(vsphere, &machine).await?;
        let nic = |index: usize| json!({"macaddress": vm.nics()[index].text("macAddress")});
        let ethernets = json!({
            "id0": {
                "match": nic(0), "set-name": "lan", "wakeonlan": true, "dhcp4": false, "dhcp6": false, "accept-ra": false,
                "addresses": ["192.0.2.7/24"], "gateway4": "192.0.2.1", "mtu": 9000, "routes": [route, route],
                "nameservers": {"addresses": ["192.0.2.53"], "search": [awkward]},
            },
            "id1": {
                "match": nic(1), "set-name": "eth1", "wakeonlan": true, "dhcp4": false, "dhcp6": true, "accept-ra": true,
                "dhcp6-overrides": {"hostname": awkward, "use-routes": "false"}, "routes": [route],
            },
            "id2": {
                "match": nic(2), "set-name": "eth2", "wakeonlan": true, "dhcp4": false, "dhcp6": false, "accept-ra": false,
                "routes": [route],
            },
        });
        let mut expected = json!({
            "instance-id": "007", "local-hostname": "007", "wait-on-network": {"ipv4": false, "ipv6": true},
            "network": {"version": 2, "ethernets": ethernets},
        });
        assert_eq!(vm.metadata()?, expected);
        assert_eq!(vm.extra_config["guestinfo.metadata.encoding"], "base64");

        wanted[0]["mtu"] = 1400.into();
        machine.infra.patch(json!({"spec": devices(&wanted)})).await?;
        expected["network"]["ethernets"]["id0"]["mtu"] = 1400.into();
        let is_updated = |vm: &Vm| vm.metadata().is_ok_and(|metadata| metadata == expected);
        vsphere.until_vm(&machine, "has the new MTU", is_updated).await.map(drop)
    })
    .await
}
