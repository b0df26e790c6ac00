//! Tasks that take time, or fail. vcsim ends every task before it replies.
//!
//! For a task that must be slow or must fail, vcsim runs a placeholder task that changes nothing. The client
//! gets its reference, which works in views, filters and `recentTask`, and the proxy supplies its `info`. The
//! real request goes to vcsim later, or never.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;

use super::Proxy;
use crate::vcsim::call::{Call, Method};
use crate::vcsim::fault::{Calls, Injected, MethodFault};
use crate::vcsim::wire::{Reply, Request};
use crate::vcsim::xml::{Ref, Xml};

/// What happens to the tasks that a rule matches.
#[derive(Clone)]
pub enum TaskBehaviour {
    Held,
    Takes(Duration),
    Fails(MethodFault),
}

#[derive(Clone)]
pub struct Rule {
    matcher: Injected,
    behaviour: TaskBehaviour,
}

/// A task that a client started.
pub struct Task {
    pub call: Call,
    entity_name: String,
    username: String,
    started: Timestamp,
    /// The index of the rule that matched it.
    rule: Option<usize>,
    ended: Option<(Timestamp, Ending)>,
}

enum Ending {
    Success(Option<Xml>),
    Error(Xml),
}

/// The tasks that [`Vcenter::hold_tasks`](crate::vcsim::Vcenter::hold_tasks) keeps running.
pub struct HeldTasks {
    proxy: Arc<Proxy>,
    rule: usize,
    matcher: Injected,
}

impl HeldTasks {
    pub(in crate::vcsim) fn new(proxy: &Arc<Proxy>, calls: Calls) -> Self {
        let (rule, matcher) = proxy.add_rule(calls, TaskBehaviour::Held);
        Self { proxy: Arc::clone(proxy), rule, matcher }
    }

    /// Waits until `count` tasks have started, and returns all that are running.
    pub async fn wait_for_tasks(&self, count: usize) -> Result<Vec<Ref>> {
        self.matcher.wait_for_hits(count).await?;
        Ok(self.running())
    }

    /// Sends the held requests to vcsim, and ends each task with its real result. Later tasks are not held.
    pub async fn release(&self) -> Result<()> {
        self.end(None).await
    }

    /// Fails the held tasks without doing their work. Later tasks are not held.
    pub async fn fail(&self, fault: MethodFault) -> Result<()> {
        self.end(Some(&fault)).await
    }

    async fn end(&self, fault: Option<&MethodFault>) -> Result<()> {
        let _lock = self.proxy.task_lock.lock().await;
        self.matcher.clear();
        for task in self.running() {
            match fault {
                Some(fault) => self.proxy.end(&task, Ending::Error(fault.to_error())),
                None => self.proxy.do_work(&task).await?,
            }
        }
        Ok(())
    }

    fn running(&self) -> Vec<Ref> {
        let state = self.proxy.state();
        let running =
            state.tasks.iter().filter(|(_, task)| task.rule == Some(self.rule) && task.is_running());
        running.map(|(id, _)| id.clone()).collect()
    }
}

impl Task {
    pub fn is_running(&self) -> bool {
        self.ended.is_none()
    }

    pub(super) fn entity(&self) -> Ref {
        self.call.this()
    }

    /// Its `TaskInfo`, under the names that vCenter gives to tasks.
    pub(super) fn info(&self, id: &Ref) -> Xml {
        let description = match self.call.method {
            Method::CloneVm => "clone",
            Method::ReconfigVm => "reconfigure",
            Method::UpgradeVm => "upgradeVirtualHardware",
            Method::PowerOnVm => "powerOn",
            Method::PowerOffVm => "powerOff",
            Method::Destroy => "destroy",
            Method::ReconfigureComputeResource => "reconfigureEx",
            _ => self.call.name.trim_end_matches("_Task"),
        };
        let (state, detail) = match &self.ended {
            None => ("running", Some(Xml::new("progress").holding(40))),
            Some((_, Ending::Success(result))) => ("success", result.clone()),
            Some((_, Ending::Error(error))) => ("error", Some(error.clone())),
        };
        Xml::new("info")
            .leaf("key", &id.id)
            .link("task", id)
            .leaf("name", &self.call.name)
            .leaf("descriptionId", format!("{}.{description}", self.entity().kind))
            .link("entity", &self.entity())
            .leaf("entityName", &self.entity_name)
            .leaf("state", state)
            .leaf("cancelled", false)
            .leaf("cancelable", false)
            .with_all(detail)
            .with(Xml::new("reason").typed("TaskReasonUser").leaf("userName", &self.username))
            .leaf("queueTime", self.started)
            .leaf("startTime", self.started)
            .with_all(self.ended.iter().map(|(time, _)| Xml::new("completeTime").holding(time)))
            .leaf("eventChainId", 0)
    }
}

impl Proxy {
    pub fn add_rule(&self, calls: Calls, behaviour: TaskBehaviour) -> (usize, Injected) {
        let matcher = Injected::new(calls.hold_reply());
        let mut state = self.state();
        state.rules.push(Rule { matcher: matcher.clone(), behaviour });
        (state.rules.len() - 1, matcher)
    }

    pub(super) async fn start_task(self: &Arc<Self>, call: &Call, request: Request) -> Result<Reply> {
        let _lock = self.task_lock.lock().await;
        let username =
            self.state().sessions.iter().find(|it| it.id == call.session()).map(|it| it.username.clone());
        let (Some(username), Ok(entity_name)) = (username, self.admin.property(&call.this(), "name").await)
        else {
            // There is no session or no such object, and vcsim will say which.
            return self.wire.send(request).await;
        };
        let refusal = self.refusal(call, None).await?;
        let rule = match refusal {
            Some(_) => None,
            None => {
                self.state().rules.iter().cloned().enumerate().find(|(_, rule)| rule.matcher.claims(call))
            }
        };
        let is_ordinary = refusal.is_none() && rule.is_none();
        let sent = match (is_ordinary, call.method) {
            (false, _) => request.calling(&placeholder(&call.this())),
            (true, Method::UpgradeVm) => request.calling(&real_work(call)),
            (true, _) => request.clone(),
        };
        let reply = self.wire.send(sent).await?;
        if !reply.status.is_success() {
            return Ok(reply);
        }
        let response = reply.xml()?;
        let id = response.reference("returnval").context("vcsim named no task")?;
        let task = Task {
            call: call.clone(),
            entity_name: entity_name.text,
            username,
            started: Timestamp::now(),
            rule: rule.as_ref().map(|(position, _)| *position),
            ended: None,
        };
        self.state().tasks.insert(id.clone(), task);
        match (refusal, rule) {
            (Some(fault), _) => self.end(&id, Ending::Error(fault.to_error())),
            (None, Some((_, rule))) => self.follow(&rule, id),
            (None, None) => self.record_result(&id, call, &self.finish(call, &response).await?),
        }
        reply.edit(request.namespace(), |response| response.name = format!("{}Response", call.name))
    }

    fn follow(self: &Arc<Self>, rule: &Rule, id: Ref) {
        match rule.behaviour.clone() {
            TaskBehaviour::Held => {}
            TaskBehaviour::Fails(fault) => self.end(&id, Ending::Error(fault.to_error())),
            TaskBehaviour::Takes(time) => {
                let proxy = Arc::clone(self);
                tokio::spawn(async move {
                    tokio::time::sleep(time).await;
                    let _lock = proxy.task_lock.lock().await;
                    if let Err(error) = proxy.do_work(&id).await {
                        proxy.record_error("a slow task", &error);
                    }
                });
            }
        }
        rule.matcher.count_hit();
    }

    /// Sends a task's real request. It uses the administrator's session, because a task can outlive its
    /// client's session.
    async fn do_work(&self, id: &Ref) -> Result<()> {
        let call = self.state().tasks.get(id).context("the task is unknown")?.call.clone();
        let refusal = if self.admin.property(&call.this(), "name").await.is_ok() {
            self.refusal(&call, Some(id)).await?
        } else {
            let fault = MethodFault::new("ManagedObjectNotFound", "The object has already been deleted");
            Some(fault.with(Xml::new("obj").naming(&call.this())))
        };
        if let Some(fault) = refusal {
            self.end(id, Ending::Error(fault.to_error()));
        } else {
            let response = self.admin.invoke(&real_work(&call)).await?;
            self.state().hidden.extend(response.reference("returnval"));
            self.record_result(id, &call, &self.finish(&call, &response).await?);
        }
        Ok(())
    }

    /// Waits for vcsim's task, and returns its `info`.
    async fn finish(&self, call: &Call, response: &Xml) -> Result<Xml> {
        let info = self.admin.ended_task(response).await?;
        if let (Method::CloneVm, Some(clone)) = (call.method, info.reference("result")) {
            self.admin.separate_disks(&clone).await?;
        }
        Ok(info)
    }

    /// The fault with which a real vCenter would fail a task that vcsim accepts. `own` is the task itself, if
    /// it has started.
    async fn refusal(&self, call: &Call, own: Option<&Ref>) -> Result<Option<MethodFault>> {
        let allows_duplicates = self.state().settings.allow_duplicate_names;
        match call.method {
            Method::CloneVm if !allows_duplicates => {
                let (folder, name) =
                    (call.xml.reference("folder").unwrap_or_default(), call.xml.text("name"));
                let is_reserved = self.state().tasks.iter().any(|(id, task)| {
                    let same = |path| task.call.xml.text(path) == call.xml.text(path);
                    Some(id) != own && task.is_running() && same("folder") && same("name")
                });
                let Ok(existing) = self.admin.child_named(&folder, name).await else {
                    let fault = MethodFault::new("ManagedObjectNotFound", "The folder has been deleted");
                    return Ok(Some(fault.with(Xml::new("obj").naming(&folder))));
                };
                Ok(existing.or(is_reserved.then_some(folder)).map(|holder| {
                    let fault =
                        MethodFault::new("DuplicateName", &format!("The name '{name}' already exists."));
                    fault.field("name", name).with(Xml::new("object").naming(&holder))
                }))
            }
            Method::UpgradeVm => {
                let vm = self.admin.vm(&call.this()).await?;
                let number = |version: &str| version.trim_start_matches("vmx-").parse::<u32>().ok();
                Ok(if vm.is_on() {
                    let fault = MethodFault::new("InvalidPowerState", "The virtual machine is powered on.");
                    Some(fault.field("requestedState", "poweredOff").field("existingState", &vm.power))
                } else {
                    let is_upgrade = number(call.xml.text("version")) > number(&vm.hardware_version);
                    (!is_upgrade)
                        .then(|| MethodFault::new("AlreadyUpgraded", "The virtual machine is up to date."))
                })
            }
            _ => Ok(None),
        }
    }

    /// Ends a task with the result in vcsim's `info`, and updates the state that only the proxy keeps.
    fn record_result(&self, id: &Ref, call: &Call, info: &Xml) {
        if let Some(error) = info.at("error") {
            return self.end(id, Ending::Error(error.clone()));
        }
        let mut state = self.state();
        match (call.method, call.xml.at("spec")) {
            (Method::CloneVm, _) => {
                state.vms_cloned += 1;
                if let (Some(vm), Some(config)) = (info.reference("result"), call.xml.at("spec/config")) {
                    state.storage.apply(&vm, config);
                }
            }
            (Method::ReconfigVm, Some(spec)) => state.storage.apply(&call.this(), spec),
            (Method::PowerOnVm, _) => drop(state.booting.insert(call.this(), Instant::now())),
            _ => {}
        }
        drop(state);
        self.end(id, Ending::Success(info.at("result").cloned()));
    }

    fn end(&self, id: &Ref, ending: Ending) {
        if let Some(task) = self.state().tasks.get_mut(id) {
            task.ended = Some((Timestamp::now(), ending));
        }
    }
}

fn placeholder(entity: &Ref) -> Xml {
    match entity.kind.as_str() {
        "VirtualMachine" => Xml::call("ReconfigVM_Task", entity).with(Xml::new("spec")),
        _ => Xml::call("ReconfigureComputeResource_Task", entity)
            .with(Xml::new("spec").typed("ClusterConfigSpecEx"))
            .leaf("modify", true),
    }
}

/// vcsim's upgrade ignores the version that is asked for, but its reconfiguration takes one.
fn real_work(call: &Call) -> Xml {
    match call.method {
        Method::UpgradeVm => Xml::call("ReconfigVM_Task", &call.this())
            .with(Xml::new("spec").leaf("version", call.xml.text("version"))),
        _ => call.xml.clone(),
    }
}
