//! Emits an event for what somebody else has done to a VM that was ready.
//!
//! The VM is compared with the status, so a change is reported once, even if the controller was down.

use keelson_cloud::excerpt;
use tracing::debug;

use super::VmPass;
use crate::conditions::{PROVISIONED, reason};
use crate::vcenter::{Attribution, MoRef, VmAction};

const MAX_USER_LENGTH: usize = 200;

impl VmPass<'_> {
    /// Returns the event's text, or `None` if the VM was not known to be running.
    pub(super) async fn report_stop(&mut self, vm: &MoRef, action: VmAction) -> Option<String> {
        if !self.pass.status().conditions.is_true(PROVISIONED) {
            return None;
        }
        let (reason, what) = match action {
            VmAction::Suspend => ("VMSuspended", "suspended"),
            _ => ("VMPoweredOff", "powered off"),
        };
        let text = format!("VM {} was {what}{}", self.name, self.by_whom(vm, action).await);
        self.pass.emit_warning(reason, text.clone());
        Some(text)
    }

    /// Call it only after a read and a search have both missed the VM.
    pub(super) async fn report_removal(&mut self, vm: &MoRef) {
        let status = self.pass.status();
        let is_known =
            status.conditions.get(PROVISIONED).is_some_and(|it| it.reason == reason::NOT_FOUND_BY_BIOS_UUID);
        if status.ready == Some(true) && !is_known {
            let by_whom = self.by_whom(vm, VmAction::Remove).await;
            // Without an event, the VM may only be hidden.
            let what =
                if by_whom.is_empty() { "has disappeared from vCenter" } else { "was removed from vCenter" };
            self.pass.emit_warning("VMRemoved", format!("VM {} {what}{by_whom}", self.name));
        }
    }

    pub(super) async fn report_migration(&mut self, vm: &MoRef, host: &str) {
        if let Some(before) = self.pass.status().host.clone().filter(|before| before != host) {
            let by_whom = self.by_whom(vm, VmAction::Migrate).await;
            let text = format!("VM {} was moved from host {before} to {host}{by_whom}", self.name);
            self.pass.emit_event("VMMigrated", text);
        }
    }

    pub(super) fn report_addresses(&mut self, addresses: &[String]) {
        let before = &self.pass.status().addresses;
        // A guest with several addresses reports them one by one as it boots, which is no news.
        if !addresses.is_empty() && before.iter().any(|address| !addresses.contains(address)) {
            let (before, now) = (before.join(", "), addresses.join(", "));
            let text = format!("The addresses of VM {} changed from {before} to {now}", self.name);
            self.pass.emit_event("AddressesChanged", text);
        }
    }

    /// Such as ` by ann at 2026-01-01T08:00:00Z`, or as much of that as vCenter's events tell.
    async fn by_whom(&self, vm: &MoRef, action: VmAction) -> String {
        let found = self.session.attribute(vm, action).await;
        let found = found.inspect_err(|error| debug!(%error, "cannot read vCenter's events"));
        let Ok(Some(Attribution { user, time })) = found else { return String::new() };
        let user = user.map(|user| format!(" by {}", excerpt(&user, MAX_USER_LENGTH)));
        format!("{} at {time:.0}", user.unwrap_or_default())
    }
}
