//! The network that a guest ends up with, by the real cloud-init and netplan.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_e2e_vsphere::vcsim::{Calls, Method, NETWORK, Vm, Xml};
use keelson_e2e_vsphere::{Vsphere, scenario};
use keelson_harness::guest::network_units;
use keelson_harness::witness::nudge;
use serde_json::{Value, json};

use super::{changes_to, devices, ensure_not_cloned, running, until_not_ready, worker};

fn device(mut fields: Value) -> Value {
    fields["networkName"] = NETWORK.into();
    fields
}

fn route() -> Value {
    json!({"to": "198.51.100.0/24", "via": "192.0.2.1", "metric": 5})
}

async fn units_of(vm: &Vm) -> Result<Vec<String>> {
    network_units(&vm.decoded("guestinfo.metadata")?).await
}

#[tokio::test]
async fn each_shape_of_network_yields_the_addresses_and_routes_that_were_asked_for() -> Result<()> {
    const ROUTE: &str = "Destination=198.51.100.0/24\nGateway=192.0.2.1\nMetric=5";
    scenario(async |vsphere| {
        let (cluster, pool) = (vsphere.ready_cluster("alpha").await?, vsphere.ip_pool("nodes"));
        let fixed = device(json!({
            "ipAddrs": ["192.0.2.7/24", "2001:db8::7/64"], "gateway4": "192.0.2.1", "gateway6": "2001:db8::1",
            "mtu": 1400, "nameservers": ["192.0.2.53"], "searchDomains": ["acme.example"], "routes": [route()],
        }));
        let dual = device(json!({
            "dhcp4": true, "dhcp6": true,
            "dhcp4Overrides": {"useDNS": false, "routeMetric": 7}, "dhcp6Overrides": {"useRoutes": "false"},
        }));
        let dhcp = device(json!({"dhcp4": true}));
        let shapes: [(&str, Value, &[&[&str]]); 5] = [
            (
                "static",
                devices(&[fixed]),
                &[&[
                    "Address=192.0.2.7/24", "Address=2001:db8::7/64", "Gateway=192.0.2.1", "Gateway=2001:db8::1",
                    "MTUBytes=1400", "DNS=192.0.2.53", "Domains=acme.example", ROUTE,
                ]],
            ),
            ("routes", json!({"network": {"devices": [dhcp, dhcp], "routes": [route()]}}), &[&["DHCP=ipv4", ROUTE], &[ROUTE]]),
            ("dual", devices(&[dual]), &[&["DHCP=yes", "UseDNS=false", "RouteMetric=7", "UseRoutes=false"]]),
            ("blank", devices(&[device(json!({"dhcp4": true, "dhcp4Overrides": {"useRoutes": "", "useDomains": ""}}))]), &[&["DHCP=ipv4"]]),
            ("pool", devices(&[device(json!({"addressesFromPools": [pool.reference()]}))]), &[&["Address=192.0.2.6/24", "Gateway=192.0.2.1"]]),
        ];
        let mut machines = Vec::new();
        for (name, spec, _) in &shapes {
            machines.push(worker(vsphere, &cluster, name, spec.clone()).await?);
        }
        pool.bind("pool-0-0", json!({"address": "192.0.2.6", "prefix": 24, "gateway": "192.0.2.1"})).await?;

        for (machine, (name, _, expected)) in machines.iter().zip(shapes) {
            let units = units_of(&running(vsphere, machine).await?).await?;
            assert_eq!(units.len(), expected.len(), "{name}");
            for (unit, lines) in units.iter().zip(expected) {
                assert!(lines.iter().all(|line| unit.contains(&format!("\n{line}\n"))), "{name}: {unit}");
            }
        }
        let unequal = json!({"dhcp4": true, "dhcp6": true, "dhcp4Overrides": {"useDNS": true}, "dhcp6Overrides": {"useDNS": false}});
        let mistyped = json!({"dhcp4": true, "dhcp4Overrides": {"useRoutes": "route"}});
        let refused = [(unequal, "differ in useDNS"), (mistyped, r#"useRoutes is "route""#)];
        ensure_not_cloned(vsphere, &cluster, &refused.map(|(fields, why)| (devices(&[device(fields)]), why))).await
    })
    .await
}

#[tokio::test]
async fn a_device_that_is_added_after_the_clone_does_not_spoil_the_file() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let machine = worker(vsphere, &cluster, "worker", json!({})).await?;
        running(vsphere, &machine).await?;

        let changed = device(json!({"dhcp4": true, "mtu": 1400}));
        machine.infra.patch(json!({"spec": devices(&[changed.clone(), changed])})).await?;

        let is_rewritten = |vm: &Vm| vm.decoded("guestinfo.metadata").is_ok_and(|text| text.contains("1400"));
        assert_eq!(
            units_of(&vsphere.until_vm(&machine, "has the new MTU", is_rewritten).await?).await?.len(),
            1
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn routes_at_the_top_of_a_running_vms_metadata_are_moved_only_once_it_is_off() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let machine = worker(vsphere, &cluster, "worker", json!({"network": {"routes": [route()]}})).await?;
        let vm = running(vsphere, &machine).await?;
        let mut older = vm.metadata()?;
        older["network"]["routes"] = older["network"]["ethernets"]["id0"]["routes"].take();
        vcenter
            .set_extra_config(&vm.id, "guestinfo.metadata", &BASE64_STANDARD.encode(older.to_string()))
            .await?;

        nudge(vsphere, &[&vsphere.vsphere_vm(&machine)]).await?;
        assert_eq!(vsphere.vm_of(&machine).await?.metadata()?, older);

        vcenter.power_off(&vm.id).await?;
        vsphere.controller.restart().await?;
        assert_eq!(vsphere.until_vm(&machine, "is on", Vm::is_on).await?.metadata()?, vm.metadata()?);
        Ok(())
    })
    .await
}

async fn set_devices(vsphere: &Vsphere, vm: &Vm, devices: Vec<Xml>) -> Result<()> {
    let devices = Xml::new("value").typed("ArrayOfVirtualDevice").with_all(devices);
    vsphere.vcenter.set_property(&vm.id, "config.hardware.device", devices).await
}

#[tokio::test]
async fn a_vm_is_not_started_until_each_nic_has_a_mac_address() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let clone = vsphere.vcenter.hold_tasks(Calls::to(Method::CloneVm));
        let machine = worker(vsphere, &cluster, "worker", json!({})).await?;
        clone.wait_for_tasks(1).await?;
        vsphere.controller.kill().await?;
        clone.release().await?;
        let vm = vsphere.vm_of(&machine).await?;
        let mut unassigned = vm.devices.clone();
        for device in &mut unassigned {
            device.children.retain(|field| field.name != "macAddress");
        }
        set_devices(vsphere, &vm, unassigned).await?;

        vsphere.controller.start().await?;

        until_not_ready(&vsphere.vsphere_vm(&machine), "MAC address").await?;
        assert!(changes_to(vsphere, &vm).is_empty());
        set_devices(vsphere, &vm, vm.devices.clone()).await?;
        let unit = units_of(&running(vsphere, &machine).await?).await?.remove(0);
        assert!(unit.contains(vm.nics()[0].text("macAddress")), "{unit}");
        Ok(())
    })
    .await
}
