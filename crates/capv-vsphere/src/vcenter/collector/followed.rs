//! The tasks and VMs that one session follows, and what is known of each VM. This outlives any one
//! subscription.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use keelson_core::Notifier;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::vcenter::digest::Digest;
use crate::vcenter::{MoRef, Vm};

#[derive(Default)]
pub(super) struct Followed {
    pub objects: Mutex<Objects>,
    /// Signals that an object has become pending.
    pub changed: Notify,
    pub notifier: Notifier<MoRef>,
}

#[derive(Default)]
pub(super) struct Objects {
    /// Each channel closes when its task is unfollowed.
    pub tasks: HashMap<MoRef, watch::Sender<()>>,
    pub vms: HashMap<MoRef, FollowedVm>,
    /// The objects that may have to be added to the list view, or removed from it.
    pub pending: HashSet<MoRef>,
}

#[derive(Default)]
pub(super) struct FollowedVm {
    holders: usize,
    /// It is `None` until a pass has read the VM, and after vCenter has reported it as gone.
    pub known: Option<KnownVm>,
}

pub(super) struct KnownVm {
    pub digest: Digest,
    /// The IDs of the tags that the VM must have.
    pub tags: Vec<String>,
    /// Whether the VM may differ from what a pass last read.
    pub is_outdated: bool,
    /// When the VM was last read, by itself or in a batch.
    pub checked_at: Instant,
}

impl Objects {
    pub fn known_vms(&self) -> impl Iterator<Item = (&MoRef, &KnownVm)> {
        self.vms.iter().filter_map(|(moref, vm)| Some((moref, vm.known.as_ref()?)))
    }

    pub fn known_vm(&mut self, vm: &MoRef) -> Option<&mut KnownVm> {
        self.vms.get_mut(vm)?.known.as_mut()
    }

    /// Everything that belongs in the list view.
    pub fn wanted(&self) -> impl Iterator<Item = &MoRef> {
        self.tasks.keys().chain(self.known_vms().map(|(moref, _)| moref))
    }

    pub fn is_wanted(&self, object: &MoRef) -> bool {
        self.tasks.contains_key(object) || self.vms.get(object).is_some_and(|vm| vm.known.is_some())
    }
}

impl Followed {
    fn mark_pending(&self, objects: &mut Objects, object: &MoRef) {
        objects.pending.insert(object.clone());
        self.changed.notify_one();
    }

    pub fn add_task(&self, task: &MoRef) -> watch::Receiver<()> {
        let mut objects = self.objects.lock();
        if !objects.tasks.contains_key(task) {
            self.mark_pending(&mut objects, task);
        }
        objects.tasks.entry(task.clone()).or_default().subscribe()
    }

    pub fn hold(&self, vm: &MoRef) {
        self.objects.lock().vms.entry(vm.clone()).or_default().holders += 1;
    }

    pub fn release(&self, vm: &MoRef) {
        let mut objects = self.objects.lock();
        let Entry::Occupied(mut entry) = objects.vms.entry(vm.clone()) else { return };
        entry.get_mut().holders -= 1;
        if entry.get().holders == 0 && entry.remove().known.is_some() {
            self.mark_pending(&mut objects, vm);
        }
    }

    pub fn remember(&self, vm: &Vm, tags: &[String]) {
        let mut objects = self.objects.lock();
        let Some(followed) = objects.vms.get_mut(&vm.moref) else { return };
        let known = KnownVm {
            digest: vm.digest.clone(),
            tags: tags.into(),
            is_outdated: false,
            checked_at: Instant::now(),
        };
        if followed.known.replace(known).is_none() {
            self.mark_pending(&mut objects, &vm.moref);
        }
    }

    /// Lets `apply` update what is known of a VM. If it returns true, the VM's subscribers are notified.
    pub fn update(&self, vm: &MoRef, apply: impl FnOnce(&mut KnownVm) -> bool) {
        let mut objects = self.objects.lock();
        let Some(known) = objects.known_vm(vm) else { return };
        if apply(known) {
            known.is_outdated = true;
            drop(objects);
            self.notifier.notify(vm);
        }
    }

    /// Takes a task that has ended, or an object that seems to be gone, out of the list view, and notifies its
    /// subscribers. Only their own reads decide whether it is gone.
    pub fn end(&self, object: &MoRef) {
        let mut objects = self.objects.lock();
        let was_wanted = objects.tasks.remove(object).is_some()
            || objects.vms.get_mut(object).is_some_and(|vm| vm.known.take().is_some());
        if was_wanted {
            self.mark_pending(&mut objects, object);
            drop(objects);
            self.notifier.notify(object);
        }
    }

    pub fn end_all(&self) {
        let wanted: Vec<_> = self.objects.lock().wanted().cloned().collect();
        for object in &wanted {
            self.end(object);
        }
    }
}
