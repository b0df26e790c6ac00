//! The demo's table, which compares the objects in Kubernetes with the VMs in vCenter.

use anyhow::Result;
use keelson_harness::capi::Cluster;
use keelson_harness::demo::cells::{nothing, short, status};
use keelson_harness::demo::{Row, Tone};

use crate::vcsim::{Call, Method, Vm};
use crate::{VSPHERE_MACHINE, Vsphere};

/// The title and width of each column. Together they fit into 80 characters.
pub const COLUMNS: [(&str, usize); 4] =
    [("NAME", 15), ("IN KUBERNETES", 24), ("KNOWN AS", 8), ("AT VCENTER", 0)];

pub async fn rows(vsphere: &Vsphere, cluster: &Cluster, machines: &[&str]) -> Result<Vec<Row>> {
    let (infra_cluster, infra_machines) =
        (cluster.infra.find().await?, vsphere.api.list(VSPHERE_MACHINE).await?);
    let mut rows =
        vec![vec![(Tone::Plain, format!("cluster {}", cluster.name())), status(infra_cluster.as_ref())]];
    let (running, vms) = (vsphere.vcenter.running_tasks(), vsphere.vcenter.vms().await?);
    for &name in machines {
        let machine = infra_machines.iter().find(|machine| machine.name() == name);
        let known_as =
            machine.and_then(|machine| machine.text("/spec/providerID").strip_prefix("vsphere://"));
        let clones_it = |call: &Call| call.method == Method::CloneVm && call.xml.text("name") == name;
        let its_vms: Vec<_> = vms.iter().filter(|vm| vm.name == name).collect();
        rows.push(vec![
            (Tone::Plain, name.to_owned()),
            status(machine),
            known_as.map_or_else(nothing, |id| (Tone::Plain, short(id).to_owned())),
            at_vcenter(&its_vms, running.iter().any(clones_it)),
        ]);
    }
    Ok(rows)
}

fn at_vcenter(vms: &[&Vm], is_cloning: bool) -> (Tone, String) {
    match vms {
        [] if is_cloning => (Tone::Busy, "cloning".to_owned()),
        [] => nothing(),
        [vm] => {
            let (tone, state) = match vm.addresses.first() {
                _ if !vm.is_on() => (Tone::Busy, "off"),
                None => (Tone::Busy, "booting"),
                Some(address) => (Tone::Good, address.as_str()),
            };
            (tone, format!("{} {state}", short(&vm.bios_uuid)))
        }
        _ => (Tone::Bad, format!("{} VMs", vms.len())),
    }
}
