//! Checks in batches that followed VMs are unchanged, so that a resync need not read each one.
//!
//! A batch does not rely on the subscription. It therefore also finds a change whose notification was lost.

use std::collections::HashMap;

use tokio::time::Instant;
use tracing::debug;

use super::followed::KnownVm;
use crate::vcenter::properties::{object_spec, property_spec, visible};
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{Error, MoRef, Result, Session, digest};

/// A larger batch would save few calls, and its whole reply is held in memory.
const BATCH_SIZE: usize = 200;

impl Session {
    /// Whether a read that began after `since` shows the VM as a pass last [saw](Self::remember_vm) it, with
    /// all its tags. False says nothing about the VM, except that it must be read.
    pub async fn is_vm_unchanged(&self, vm: &MoRef, since: Instant) -> bool {
        if let Some(verdict) = self.verdict(vm, since) {
            return verdict;
        }
        let _lock = self.collector.batch_lock.lock().await;
        // The batch that held the lock may have included this VM.
        if self.verdict(vm, since).is_none() {
            self.check_batch(vm).await;
        }
        self.verdict(vm, since).unwrap_or(false)
    }

    /// Returns `None` if the VM has not been checked since that time.
    fn verdict(&self, vm: &MoRef, since: Instant) -> Option<bool> {
        match self.collector.followed.objects.lock().known_vm(vm) {
            Some(known) if !known.is_outdated => (known.checked_at > since).then_some(true),
            _ => Some(false),
        }
    }

    /// Checks `first`, and the VMs that have gone unchecked for longest, since their resyncs are due next.
    async fn check_batch(&self, first: &MoRef) {
        let (followed, started) = (&self.collector.followed, Instant::now());
        let (batch, tagged): (Vec<_>, Vec<_>) = {
            let objects = followed.objects.lock();
            let mut vms: Vec<_> = objects.known_vms().filter(|(_, known)| !known.is_outdated).collect();
            vms.sort_unstable_by_key(|(moref, known)| (*moref != first, known.checked_at));
            vms.truncate(BATCH_SIZE);
            let tagged = vms.iter().filter(|(_, known)| !known.tags.is_empty());
            let moref = |(moref, _): &(&MoRef, &KnownVm)| (*moref).clone();
            (vms.iter().map(moref).collect(), tagged.map(moref).collect())
        };
        let read = async { Ok::<_, Error>((self.read_digests(&batch).await?, self.tags_on(&tagged).await?)) };
        let read = read
            .await
            .inspect_err(|error| debug!(%error, "a batch failed, so each of its VMs is read by itself"));
        for vm in &batch {
            followed.update(vm, |known| {
                known.checked_at = started;
                let Ok((states, tags)) = &read else {
                    // Nothing is known to have changed, so the VM waits for its own resync.
                    known.is_outdated = true;
                    return false;
                };
                let is_attached = |tag| tags.get(&vm.id).is_some_and(|attached| attached.contains(tag));
                states.get(vm).is_none_or(|state| known.digest.set_all(state))
                    || !known.tags.iter().all(is_attached)
            });
        }
    }

    /// Leaves out the VMs that are gone or hidden.
    async fn read_digests(&self, vms: &[MoRef]) -> Result<HashMap<MoRef, Element>> {
        let mut search = vec![property_spec("VirtualMachine", &digest::PROPERTIES)];
        search.extend(vms.iter().map(|vm| object_spec(vm, [])));
        // Without this, one VM that is gone would fail the whole call.
        search.push(Element::new("reportMissingObjectsInResults").with_text("true"));
        Ok(visible(self.retrieve(search).await?)?.into_iter().collect())
    }
}
