//! Follows an object's VM, so that a change requeues the object and a resync need not read the VM.

use keelson_core::Result;

use super::VmPass;
use crate::vcenter::{MoRef, Vm};

impl VmPass<'_> {
    /// Keeps the VM followed until the object's next pass has ended. Call it before the VM is read.
    pub(super) fn follow_vm(&self, vm: &MoRef) {
        self.pass.wake_on(self.session.notifier(), vm);
        self.pass.keep_alive(|| self.session.follow_vm(vm));
    }

    /// Requeues the object as soon as the followed VM differs from this read.
    pub(super) fn remember(&self, vm: &Vm) {
        self.session.remember_vm(vm, &self.object.spec.clone.tag_ids);
    }

    /// Whether this is a resync, and reads that are shared with other objects show that nothing has changed
    /// since the last pass, which left nothing to do.
    ///
    /// That is all that those reads may decide. After any doubt or error, the pass goes on to read the VM itself.
    pub(super) async fn is_settled(&self, vm: &MoRef) -> Result<bool> {
        let Some(since) = self.pass.resync_since() else { return Ok(false) };
        if !self.modules_to_join().is_empty()
            || self.may_have_rival()?
            || !self.session.is_vm_unchanged(vm, since).await
        {
            return Ok(false);
        }
        Ok(match self.vm_group().await {
            Ok(None) => true,
            Ok(Some(group)) => self.was_in_group(vm, &group, since).await,
            Err(_) => false,
        })
    }
}
