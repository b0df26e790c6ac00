//! Asks vCenter's event log who did something to a VM.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::wire::xml::Element;
use super::{MoRef, Result, Session};

/// An older event is not taken for the cause of a change that has just been noticed.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(30);
const STARTS: &[&str] = &["VmPoweredOnEvent", "DrsVmPoweredOnEvent"];

/// What was done to a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmAction {
    PowerOff,
    Suspend,
    Migrate,
    Remove,
}

/// Who did it, and when by vCenter's clock.
#[derive(Debug, PartialEq, Eq)]
pub struct Attribution {
    /// It is `None` if vCenter or the guest acted by itself.
    pub user: Option<String>,
    pub time: Timestamp,
}

impl VmAction {
    /// The events that record it. A guest that is asked to shut down powers the VM off by itself, so only the
    /// first of those two events names a user.
    fn events(self) -> &'static [&'static str] {
        match self {
            Self::PowerOff => &["VmGuestShutdownEvent", "VmPoweredOffEvent"],
            Self::Suspend => &["VmSuspendedEvent"],
            Self::Migrate => &["VmMigratedEvent", "DrsVmMigratedEvent", "VmRelocatedEvent"],
            Self::Remove => &["VmRemovedEvent"],
        }
    }
}

impl Session {
    /// Returns `None` if vCenter has no recent event for the action.
    pub async fn attribute(&self, vm: &MoRef, action: VmAction) -> Result<Option<Attribution>> {
        // A filter cannot name a VM that is gone, so the removals of all VMs are read.
        let exists = action != VmAction::Remove;
        let entity = Element::new("entity").reference("entity", vm).field("recursion", "self");
        let filter = Element::new("filter")
            .with_all(exists.then_some(entity))
            .with(Element::new("time").fields("beginTime", Timestamp::now().checked_sub(MAX_AGE).ok()))
            .fields("eventTypeId", action.events())
            .fields("eventTypeId", if exists { STARTS } else { &[] });
        let request =
            Element::method("QueryEvents", &self.service_object("eventManager").await?).with(filter);
        Ok(attribution(&self.read(&request).await?.children, vm, action))
    }
}

fn attribution(events: &[Element], vm: &MoRef, action: VmAction) -> Option<Attribution> {
    let mut events: Vec<_> =
        events.iter().filter(|event| event.ref_at("vm/vm").as_ref() == Some(vm)).collect();
    events.sort_by_key(|event| event.get::<i64>("key"));
    // An event from before the VM's last start belongs to an earlier change.
    let mut newest_first =
        events.into_iter().rev().take_while(|event| action.events().contains(&event.class()));
    let last = newest_first.next()?;
    let request = newest_first.next().filter(|_| action == VmAction::PowerOff);
    let user = last.get("userName").or_else(|| request?.get("userName"));
    Some(Attribution { user, time: last.get("createdTime")? })
}

#[cfg(test)]
mod tests {
    use super::super::testing::xml;
    use super::*;

    fn who_stopped_it(events: &[(&str, &str, &str)]) -> Option<String> {
        let event = |(key, (class, vm, user)): (usize, &(&str, &str, &str))| {
            xml(&format!(
                r#"<e xsi:type="{class}"><key>{key}</key><createdTime>2026-01-01T00:00:00Z</createdTime>
                <userName>{user}</userName><vm><vm type="VirtualMachine">{vm}</vm></vm></e>"#
            ))
        };
        let events: Vec<_> = events.iter().enumerate().rev().map(event).collect();
        attribution(&events, &MoRef::new("VirtualMachine", "vm-1"), VmAction::PowerOff)?.user
    }

    #[test]
    fn only_the_vms_own_events_since_its_last_start_name_a_user() {
        let (off, on) = (("VmPoweredOffEvent", "vm-1", "ann"), ("VmPoweredOnEvent", "vm-1", "bob"));
        let (asked, by_guest) = (("VmGuestShutdownEvent", "vm-1", "cat"), ("VmPoweredOffEvent", "vm-1", ""));
        assert_eq!(who_stopped_it(&[on, off, ("VmPoweredOffEvent", "vm-2", "dan")]).unwrap(), "ann");
        assert_eq!(who_stopped_it(&[off, on, asked, by_guest]).unwrap(), "cat");
        assert_eq!(who_stopped_it(&[off, on, by_guest]), None);
        assert_eq!(who_stopped_it(&[off, on]), None);
    }
}
