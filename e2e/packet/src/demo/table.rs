//! The demo's table, which compares the objects in Kubernetes with the devices in Metal.

use anyhow::Result;
use keelson_harness::capi::Cluster;
use keelson_harness::demo::cells::{nothing, short, status};
use keelson_harness::demo::{Row, Tone};

use crate::metal::Device;
use crate::{PACKET_MACHINE, Packet};

/// The column titles and widths. The table fits in 80 characters.
pub(super) const COLUMNS: [(&str, usize); 4] =
    [("NAME", 15), ("IN KUBERNETES", 24), ("KNOWN AS", 8), ("AT METAL", 0)];

pub(super) async fn rows(packet: &Packet, cluster: &Cluster, machines: &[&str]) -> Result<Vec<Row>> {
    let (infra_cluster, infra_machines) =
        (cluster.infra.find().await?, packet.api.list(PACKET_MACHINE).await?);
    let addresses: Vec<_> = packet.ips().into_iter().filter_map(|ip| ip.address).collect();
    let mut rows = vec![vec![
        (Tone::Plain, format!("cluster {}", cluster.name())),
        status(infra_cluster.as_ref()),
        (Tone::Plain, String::new()),
        if addresses.is_empty() { nothing() } else { (Tone::Good, addresses.join(", ")) },
    ]];
    let devices = packet.devices();
    for &name in machines {
        let machine = infra_machines.iter().find(|machine| machine.name() == name);
        let known_as =
            machine.and_then(|machine| machine.text("/spec/providerID").strip_prefix("equinixmetal://"));
        rows.push(vec![
            (Tone::Plain, name.to_owned()),
            status(machine),
            known_as.map_or_else(nothing, |id| (Tone::Plain, short(id).to_owned())),
            at_metal(&devices.iter().filter(|device| device.hostname == name).collect::<Vec<_>>()),
        ]);
    }
    Ok(rows)
}

/// The cell for the devices that have one host name. More than one device is a duplicate.
pub fn at_metal(devices: &[&Device]) -> (Tone, String) {
    let tone = match devices {
        [] => return nothing(),
        [device] if device.state == "active" => Tone::Good,
        [_] => Tone::Busy,
        _ => Tone::Bad,
    };
    let described: Vec<_> =
        devices.iter().map(|device| format!("{} {}", short(&device.id), device.state)).collect();
    (tone, described.join(", "))
}
