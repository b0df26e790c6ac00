//! Computes the spec of a machine's VSphereVM from the machine, its cluster and its zone.

use std::time::Duration;

use keelson_capi_types::MachineSpec;
use keelson_core::Failure;
use uuid::fmt::Hyphenated;

use crate::api::{
    Addressing, BootstrapRef, CloneSpec, NetworkConfiguration, NetworkDevice, PowerOff, PowerOffMode,
    VSphereClusterSpec, VSphereMachineSpec, VSphereVMSpec,
};
use crate::placement::Placement;

const PROVIDER_ID_PREFIX: &str = "vsphere://";

pub fn spec(
    machine: &VSphereMachineSpec,
    core: &MachineSpec,
    cluster: &VSphereClusterSpec,
    placement: Option<&Placement>,
) -> Result<VSphereVMSpec, Failure> {
    let mut clone = machine.clone.clone();
    if let Some(placement) = placement {
        place(&mut clone, placement);
    }
    clone.server = clone.server.or_else(|| Some(cluster.server.clone()));
    clone.thumbprint = clone.thumbprint.or_else(|| cluster.thumbprint.clone());
    let secret = Some(&core.bootstrap.data_secret_name).filter(|name| !name.is_empty());
    Ok(VSphereVMSpec {
        clone,
        power_off: machine.power_off.clone(),
        bootstrap_ref: secret.map(|name| BootstrapRef { name: name.clone() }),
        // A machine that has had a VM never gets another, even if its VSphereVM was lost.
        bios_uuid: machine.provider_id.as_deref().map(bios_uuid).transpose()?,
    })
}

/// Copies the mutable fields to the spec of an existing VSphereVM.
pub fn update(stored: &mut VSphereVMSpec, wanted: VSphereVMSpec) {
    stored.clone.network.devices = wanted.clone.network.devices;
    stored.clone.thumbprint = wanted.clone.thumbprint;
    stored.power_off = wanted.power_off;
    stored.bootstrap_ref = wanted.bootstrap_ref.or(stored.bootstrap_ref.take());
}

/// How long a guest is given to shut down.
pub fn shutdown_timeout(power_off: &PowerOff) -> Duration {
    match power_off.mode() {
        PowerOffMode::Hard => Duration::ZERO,
        PowerOffMode::TrySoft => power_off.timeout(),
        PowerOffMode::Soft => Duration::MAX,
    }
}

pub fn provider_id(bios_uuid: &str) -> Result<String, Failure> {
    let malformed =
        || Failure::new("derive the provider ID", format!("the BIOS UUID {bios_uuid:?} is not a UUID"));
    bios_uuid
        .parse::<Hyphenated>()
        .map(|_| format!("{PROVIDER_ID_PREFIX}{bios_uuid}"))
        .map_err(|_| malformed())
}

fn bios_uuid(provider_id: &str) -> Result<String, Failure> {
    let uuid =
        provider_id.trim().strip_prefix(PROVIDER_ID_PREFIX).filter(|uuid| uuid.parse::<Hyphenated>().is_ok());
    uuid.map(String::from).ok_or_else(|| {
        Failure::new("read spec.providerID", format!("{provider_id:?} is not {PROVIDER_ID_PREFIX}UUID"))
            .permanent()
    })
}

/// Overrides the machine's server, location and networks with those of its zone.
fn place(clone: &mut CloneSpec, Placement { zone, domain }: &Placement) {
    let (zone, topology) = (&zone.spec, &domain.spec.topology);
    clone.server.clone_from(&zone.server);
    clone.datacenter = Some(topology.datacenter.clone());
    let overrides = [
        (&mut clone.folder, zone.folder()),
        (&mut clone.resource_pool, zone.resource_pool()),
        (&mut clone.datastore, topology.datastore.as_deref()),
    ];
    for (field, value) in overrides {
        *field = value.map(String::from).or(field.take());
    }

    let devices = &mut clone.network.devices;
    let count = devices.len().max(topology.networks.len()).max(topology.network_configurations.len());
    devices.resize_with(count, NetworkDevice::default);
    for (device, name) in devices.iter_mut().zip(&topology.networks) {
        device.network_name.clone_from(name);
    }
    for (device, configuration) in devices.iter_mut().zip(&topology.network_configurations) {
        configure(device, configuration.clone());
    }
}

/// Overrides only the fields that the failure domain's configuration sets.
fn configure(device: &mut NetworkDevice, configuration: NetworkConfiguration) {
    fn either<T>(first: Vec<T>, second: Vec<T>) -> Vec<T> {
        if first.is_empty() { second } else { first }
    }

    let (set, own) = (configuration.addressing, std::mem::take(&mut device.addressing));
    device.network_name = configuration.network_name;
    device.addressing = Addressing {
        dhcp4: set.dhcp4.or(own.dhcp4),
        dhcp6: set.dhcp6.or(own.dhcp6),
        dhcp4_overrides: set.dhcp4_overrides.or(own.dhcp4_overrides),
        dhcp6_overrides: set.dhcp6_overrides.or(own.dhcp6_overrides),
        addresses_from_pools: either(set.addresses_from_pools, own.addresses_from_pools),
        nameservers: either(set.nameservers, own.nameservers),
        search_domains: either(set.search_domains, own.search_domains),
    };
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const UUID: &str = "4212aaaa-0000-4000-8000-000000000001";

    fn vm(mut machine: Value, topology: Option<Value>) -> Result<Value, Failure> {
        machine["template"] = json!("ubuntu");
        machine["network"] =
            json!({"devices": [{"networkName": "own", "dhcp4": true, "nameservers": ["127.0.0.53"]}]});
        let placement = topology.map(|topology| {
            let tag = json!({"name": "t", "type": "Datacenter", "tagCategory": "c"});
            let zone =
                json!({"server": "zone", "failureDomain": "d", "placementConstraint": {"folder": "zone"}});
            let domain = json!({"region": tag, "zone": tag, "topology": topology});
            let object = |spec| json!({"metadata": {}, "spec": spec});
            Placement { zone: from_value(object(zone)).unwrap(), domain: from_value(object(domain)).unwrap() }
        });
        let cluster = from_value(json!({"server": "cluster", "thumbprint": "AA"})).unwrap();
        spec(&from_value(machine).unwrap(), &MachineSpec::default(), &cluster, placement.as_ref())
            .map(|spec| json!(spec))
    }

    #[test]
    fn the_server_and_the_thumbprint_default_to_the_clusters() {
        let vm = vm(json!({"thumbprint": "BB"}), None).unwrap();
        assert_eq!([&vm["server"], &vm["thumbprint"]], ["cluster", "BB"]);
    }

    #[test]
    fn a_zone_overrides_only_what_it_sets_and_can_add_devices() {
        let configurations =
            json!([{"networkName": "a", "dhcp4": false}, {"networkName": "b", "dhcp6": true}]);
        let topology = json!({"datacenter": "dc", "networkConfigurations": configurations});
        let vm = vm(json!({"server": "own", "folder": "own", "datastore": "own"}), Some(topology)).unwrap();
        assert_eq!(
            [&vm["server"], &vm["datacenter"], &vm["folder"], &vm["datastore"]],
            ["zone", "dc", "zone", "own"]
        );
        let devices = json!([{"networkName": "a", "dhcp4": false, "nameservers": ["127.0.0.53"]}, {"networkName": "b", "dhcp6": true}]);
        assert_eq!(vm["network"]["devices"], devices);
    }

    #[test]
    fn a_provider_id_ties_a_new_object_to_the_old_vm() {
        assert_eq!(vm(json!({"providerID": provider_id(UUID).unwrap()}), None).unwrap()["biosUUID"], UUID);
        assert!(vm(json!({"providerID": "vsphere://nonsense"}), None).is_err());
        assert!(provider_id("nonsense").is_err());
    }
}
