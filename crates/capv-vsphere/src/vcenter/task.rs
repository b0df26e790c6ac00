//! Reads tasks, and waits for them.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::error::unless_gone;
use super::properties::{object_spec, property_spec, traversal};
use super::wire::soap::localized_fault;
use super::wire::xml::Element;
use super::{Error, Fault, MoRef, Result, Session};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskState {
    Queued,
    Running,
    /// The result of a clone is the new VM.
    Succeeded(Option<MoRef>),
    Failed(Fault),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub moref: MoRef,
    pub state: TaskState,
    /// Such as `VirtualMachine.clone`.
    pub description_id: String,
    /// The object that the task acts on. For a clone, that is the template.
    pub entity: Option<MoRef>,
    /// The account that started the task, as vCenter spells it.
    pub user: Option<String>,
    /// These times are from vCenter's clock.
    pub queued_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub(super) event_chain: Option<i32>,
}

/// A clone that may be the one whose reply was lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecentClone {
    pub task: Task,
    /// The name of the VM that a running task creates, if the task's events give it. `None` means that it
    /// could be any VM.
    pub target_name: Option<String>,
}

impl Task {
    pub fn has_ended(&self) -> bool {
        matches!(self.state, TaskState::Succeeded(_) | TaskState::Failed(_))
    }

    pub fn is_clone(&self) -> bool {
        self.description_id.starts_with("VirtualMachine.clone")
    }

    fn parse(moref: &MoRef, properties: &Element) -> Result<Self> {
        let info = properties.at("info").ok_or_else(|| Error::lacks("task"))?;
        let state = match info.text_at("state") {
            Some("queued") => TaskState::Queued,
            Some("running") => TaskState::Running,
            Some("success") => TaskState::Succeeded(info.ref_at("result")),
            Some("error") if info.at("error/fault").is_some_and(was_in_wanted_state) => {
                TaskState::Succeeded(None)
            }
            Some("error") => {
                TaskState::Failed(localized_fault(info.at("error").unwrap_or(&Element::default())))
            }
            _ => return Err(Error::lacks("task state")),
        };
        Ok(Self {
            moref: moref.clone(),
            state,
            description_id: info.get("descriptionId").unwrap_or_default(),
            entity: info.ref_at("entity"),
            user: info.get("reason/userName"),
            queued_at: info.get("queueTime"),
            started_at: info.get("startTime"),
            event_chain: info.get("eventChainId").filter(|&id| id > 0),
        })
    }
}

fn was_in_wanted_state(fault: &Element) -> bool {
    fault.class() == "InvalidPowerState"
        && fault.text_at("existingState").is_some_and(|state| fault.text_at("requestedState") == Some(state))
}

impl Session {
    /// `None` only if vCenter says that there is no such task.
    pub async fn task(&self, task: &MoRef) -> Result<Option<Task>> {
        let properties = unless_gone(self.properties(task, &["info"]).await)?;
        let task = properties.map(|properties| Task::parse(task, &properties)).transpose()?;
        if task.as_ref().is_some_and(|task| task.is_clone() && matches!(task.state, TaskState::Failed(_))) {
            self.forget_inventory();
        }
        Ok(task)
    }

    /// Returns the task as soon as it has ended, or in its current state after `at_most`. In that case the
    /// task stays followed.
    pub async fn await_task(&self, task: &MoRef, at_most: Duration) -> Result<Option<Task>> {
        let start = Instant::now();
        let mut was_notified = false;
        loop {
            let current = self.task(task).await?;
            let left = at_most.saturating_sub(start.elapsed());
            if left.is_zero() || current.as_ref().is_none_or(Task::has_ended) {
                return Ok(current);
            }
            let pause = left.min(self.connection.settings.poll_interval);
            if was_notified {
                // The collector reported the end, but the read does not show it yet. Asking the collector
                // again would be a busy loop.
                sleep(pause).await;
            } else {
                was_notified = timeout(pause, self.collector.until_unfollowed(task)).await.is_ok();
            }
        }
    }

    /// The clone tasks that are running or ended in about the last ten minutes. With a `template`, only its
    /// clones are returned.
    pub async fn recent_clones(&self, template: Option<&MoRef>) -> Result<Vec<RecentClone>> {
        let recent = |of: &MoRef| object_spec(of, [traversal(&of.kind, &of.kind, "recentTask", &[])]);
        let manager = self.service_object("taskManager").await?;
        let starts = template.into_iter().chain([&manager]).map(recent);
        let search = [property_spec("Task", &["info"])].into_iter().chain(starts).collect();
        let found = self.retrieve(search).await;
        let mut tasks = BTreeMap::new();
        for object in self.forgetting_if_gone(found)?.into_iter().filter(|object| object.moref.kind == "Task")
        {
            let Some(properties) = unless_gone(object.properties)? else { continue };
            let task = Task::parse(&object.moref, &properties)?;
            if task.is_clone() && (template.is_none() || task.entity.as_ref() == template) {
                tasks.insert(object.moref, task);
            }
        }
        let mut clones = Vec::new();
        for task in tasks.into_values() {
            let target_name = match task.event_chain {
                Some(chain) if !task.has_ended() => self.clone_target(chain).await?,
                _ => None,
            };
            clones.push(RecentClone { task, target_name });
        }
        Ok(clones)
    }

    async fn clone_target(&self, chain: i32) -> Result<Option<String>> {
        let request = Element::method("QueryEvents", &self.service_object("eventManager").await?)
            .with(Element::new("filter").field("eventChainId", chain));
        let events = match self.read(&request).await {
            Err(Error::Fault(_)) => return Ok(None),
            events => events?,
        };
        let mut events = events.children.iter().filter(|event| event.get("chainId") == Some(chain));
        Ok(events.find_map(|event| match event.class() {
            "VmBeingClonedEvent" | "VmBeingClonedNoFolderEvent" => event.get("destName"),
            "VmBeingDeployedEvent" => event.get("vm/name"),
            _ => None,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::xml;
    use super::*;

    #[test]
    fn a_power_fault_is_success_only_if_its_states_agree() {
        let state = |existing: &str| {
            let info = xml(&format!(
                r#"<p><info><state>error</state><error><fault xsi:type="InvalidPowerState">
                <requestedState>poweredOn</requestedState><existingState>{existing}</existingState>
                </fault><localizedMessage>Not now.</localizedMessage></error></info></p>"#
            ));
            Task::parse(&MoRef::task("1"), &info).unwrap().state
        };
        assert_eq!(state("poweredOn"), TaskState::Succeeded(None));
        let fault = Fault { kind: "InvalidPowerState".into(), text: "Not now.".into() };
        assert_eq!(state("suspended"), TaskState::Failed(fault));
    }
}
