//! Reports the network devices of the spec that differ from the VM's NICs, which only the clone sets.

use keelson_capi_types::contract;
use keelson_core::Result;
use keelson_core::cloud::CloudAttempt;

use super::VmPass;
use crate::vcenter::Vm;

impl VmPass<'_> {
    pub(super) async fn report_unapplied_devices(&mut self, vm: &Vm) -> Result<()> {
        let (devices, mut differences) = (&self.object.spec.clone.network.devices, Vec::new());
        if !devices.is_empty() && devices.len() != vm.macs.len() {
            differences.push(format!(
                "the spec has {} devices, but the VM has {} NICs",
                devices.len(),
                vm.macs.len()
            ));
        }
        for (index, (device, (mac, network))) in
            devices.iter().zip(vm.macs.iter().zip(&vm.networks)).enumerate()
        {
            if device.mac_addr.as_ref().is_some_and(|wanted| !wanted.eq_ignore_ascii_case(mac)) {
                differences.push(format!("the NIC of network.devices[{index}] keeps the MAC address {mac}"));
            }
            let name = &device.network_name;
            let wanted = async { self.session.network(&self.datacenter().await?, name).await };
            match wanted.await {
                Err(error) if error.is_unresolved_name() => {
                    differences.push(format!("network.devices[{index}] names no single network"));
                }
                wanted => {
                    let wanted = wanted.attempt(format!("find the network {name}"))?;
                    if network.as_ref().is_some_and(|network| !network.is(&wanted)) {
                        differences
                            .push(format!("the NIC of network.devices[{index}] is not moved to {name}"));
                    }
                }
            }
        }
        contract::note_unapplied(&mut self.pass.status_mut().conditions, &differences);
        Ok(())
    }
}
