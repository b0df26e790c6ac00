//! The guests of the VMs that clients power on.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Proxy;
use crate::vcsim::call::Call;
use crate::vcsim::fault::MethodFault;
use crate::vcsim::wire::{Reply, Request, VIM};
use crate::vcsim::xml::{Ref, Xml};

/// This range is reserved for tests (RFC 2544), and nothing dials it. The controller would not publish a
/// loopback address.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 10);

/// Starts Tools in each guest, and gives it an address unless it has one.
pub async fn boot_guests(proxy: Arc<Proxy>) {
    let mut address = FIRST_ADDRESS;
    loop {
        tokio::time::sleep(Duration::from_millis(25)).await;
        while let Some(vm) = proxy.next_to_boot() {
            // The lock keeps clients from destroying the VM now, but a scenario may already have destroyed
            // it.
            let _lock = proxy.task_lock.lock().await;
            let Ok(vm) = proxy.admin.vm(&vm).await else { continue };
            if vm.is_on() && vm.addresses.is_empty() {
                if let Err(error) = proxy.admin.boot(&vm, &address.to_string()).await
                    && proxy.admin.vm(&vm.id).await.is_ok()
                {
                    proxy.record_error("booting a guest", &error);
                }
                address = Ipv4Addr::from_bits(address.to_bits() + 1);
            }
        }
    }
}

impl Proxy {
    fn next_to_boot(&self) -> Option<Ref> {
        let mut state = self.state();
        let boot_time = state.settings.boot_time?;
        let vm = state.booting.iter().find(|(_, since)| since.elapsed() >= boot_time)?.0.clone();
        state.booting.remove(&vm);
        Some(vm)
    }

    pub(super) async fn shut_down_guest(&self, call: &Call, request: Request) -> Result<Reply> {
        let vm = call.this();
        let is_known = self.state().sessions.iter().any(|session| session.id == call.session());
        if is_known && self.admin.vm(&vm).await.is_ok_and(|vm| vm.is_on()) {
            if self.admin.property(&vm, "guest.toolsRunningStatus").await?.text != "guestToolsRunning" {
                let message =
                    "Cannot complete operation because VMware Tools is not running in this virtual machine.";
                return Ok(Reply::fault(&MethodFault::new("ToolsUnavailable", message)));
            }
            if self.state().settings.guests_ignore_shutdown {
                return Ok(Reply::soap(&Xml::new("ShutdownGuestResponse"), VIM));
            }
        }
        self.wire.send(request).await
    }
}
