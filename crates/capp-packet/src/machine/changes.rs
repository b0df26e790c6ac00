//! Describes the changes that bring up a device, both when they are made and when `plan` foresees them.

use keelson_capi_types::contract;
use keelson_core::Change;
use kube::ResourceExt;

use super::{AllRelated, request, reservations};
use crate::api::{PacketMachine, VipManager, non_blank_field};
use crate::metal::{ElasticIp, Location, NewDevice};

pub fn creation(device: &NewDevice) -> Change {
    let NewDevice { hostname, plan, operating_system, location, .. } = device;
    let reservation = device.hardware_reservation_id.as_ref();
    let hardware = reservation.map_or("on demand".into(), |id| format!("on reservation {id}"));
    let detail = format!("{hostname} ({plan}, {operating_system}) in {location}, {hardware}");
    let change = (Change::create("device", detail, "the machine has none").named(hostname))
        .with_field("plan", (), plan)
        .with_field("operating_system", (), operating_system)
        .with_field("tags", (), &device.tags);
    let change = located(change, location);
    match reservation {
        Some(id) => change.with_field("hardware_reservation_id", (), id),
        None => change,
    }
}

/// Adds the field for the location of a new resource.
pub fn located(change: Change, location: &Location) -> Change {
    match location {
        Location::Metro(code) => change.with_field("metro", (), code),
        Location::Facility([code]) => change.with_field("facility", (), code),
    }
}

/// `device` is the device's ID, or its name if it does not exist yet.
pub fn bgp_session(device: &str) -> Change {
    Change::create("BGP session", format!("for device {device}"), "kube-vip needs one").with_field(
        "device",
        (),
        device,
    )
}

/// `ip` is `None` if the address is not known yet.
pub fn assignment(ip: Option<&ElasticIp>, device: &str, why: &str) -> Change {
    let address = ip.map_or("of the cluster".into(), |ip| ip.address.to_string());
    let change = Change::update("elastic IP", format!("{address}: assign it to device {device}"), why)
        .with_field("device", (), device);
    match ip {
        Some(ip) => change.named(address).with_id(&ip.id),
        None => change,
    }
}

/// What follows the creation of the device `name`.
pub fn after_creation(related: &AllRelated, name: &str, ip: Option<&ElasticIp>) -> Option<Change> {
    let may_get_address = contract::is_control_plane(&related.machine) && ip.is_none_or(|ip| !ip.is_assigned);
    match related.packet_cluster.spec.vip_manager {
        VipManager::KubeVip => Some(bgp_session(name)),
        VipManager::Cpem if may_get_address => {
            Some(assignment(ip, name, "if no other control-plane device has it by then"))
        }
        VipManager::Cpem | VipManager::Emlb => None,
    }
}

/// The changes for a machine that exists only in the files of `plan -f`, once its Cluster and its bootstrap
/// data are ready. Such a machine always waits at first, since Cluster API has not seen it.
pub fn once_ready(machine: &PacketMachine, related: &AllRelated) -> Vec<Change> {
    let (name, spec) = (machine.name_any(), &machine.spec);
    let is_control_plane = contract::is_control_plane(&related.machine);
    let device = request::location(spec, &related.packet_cluster.spec)
        .filter(|_| machine.metadata.resource_version.is_none())
        .and_then(|location| {
            request::build(&name, spec, location, &related.identity(), is_control_plane).ok()
        });
    let Some(mut device) = device else { return Vec::new() };
    let wanted = non_blank_field(spec.hardware_reservation_id.as_ref()).map(reservations::parse);
    device.hardware_reservation_id = wanted.into_iter().flatten().next().map(String::from);
    [creation(&device)].into_iter().chain(after_creation(related, &name, None)).collect()
}
