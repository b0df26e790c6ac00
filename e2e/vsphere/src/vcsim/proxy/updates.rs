//! Implements `WaitForUpdatesEx`. The proxy polls vcsim and does the waiting itself, so that it can add its
//! own updates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::reading::task_paths;
use super::{Proxy, State};
use crate::vcsim::call::{Call, Method};
use crate::vcsim::fault::MethodFault;
use crate::vcsim::wire::{Reply, Request, VIM};
use crate::vcsim::xml::{Ref, Xml};

/// A session and one of its property collectors.
type Collector = (String, Ref);

#[derive(Default)]
pub(super) struct Watches {
    filters: BTreeMap<Ref, Filter>,
    /// The collectors with a new filter. vcsim reports a new filter's objects only when it is asked with an
    /// empty version.
    with_new_filters: BTreeSet<Collector>,
    cancelled: BTreeMap<Collector, Instant>,
}

struct Filter {
    collector: Collector,
    task_paths: Vec<String>,
    /// The tasks that it last reported as running.
    running: BTreeSet<Ref>,
}

impl Proxy {
    pub(super) async fn change_watch(&self, call: &Call, request: Request) -> Result<Reply> {
        let collector = (call.session().to_owned(), call.this());
        self.wire.send(request).await?.edit(VIM, |response| {
            let watches = &mut self.state().watches;
            match (call.method, response.reference("returnval")) {
                (Method::CreateFilter, Some(filter)) => {
                    let task_paths = call.xml.at("spec").map(task_paths).unwrap_or_default();
                    watches.with_new_filters.insert(collector.clone());
                    watches
                        .filters
                        .insert(filter, Filter { collector, task_paths, running: BTreeSet::new() });
                }
                (Method::CancelWaitForUpdates, _) => drop(watches.cancelled.insert(collector, call.at)),
                _ => drop(watches.filters.remove(&call.this())),
            }
        })
    }

    pub(super) async fn wait_for_updates(&self, call: &Call, request: Request) -> Result<Reply> {
        let collector = (call.session().to_owned(), call.this());
        let max_wait =
            call.xml.text("options/maxWaitSeconds").parse().map_or(Duration::MAX, Duration::from_secs);
        let version = call.xml.text("version");
        loop {
            let from_start = self.state().watches.with_new_filters.remove(&collector);
            // Even with a wait of zero, vcsim collects updates for a quarter of a second. That paces this
            // loop.
            let poll = Xml::call(&call.name, &call.this())
                .leaf("version", if from_start { "" } else { version })
                .with(Xml::new("options").leaf("maxWaitSeconds", 0));
            let reply = self.wire.send_without_lock(request.calling(&poll)).await?;
            if !reply.status.is_success() {
                return Ok(reply);
            }
            let response = reply.xml()?;
            let mut updates =
                response.at("returnval").cloned().unwrap_or(Xml::new("returnval").leaf("version", version));
            let _lock = self.task_lock.lock().await;
            let mut state = self.state();
            state.amend_updates(&collector, &mut updates);
            let response = Xml::new(&response.name);
            if version.is_empty() || updates.at("filterSet").is_some() {
                return Ok(Reply::soap(&response.with(updates), VIM));
            }
            if state.watches.cancelled.get(&collector).is_some_and(|when| *when > call.at) {
                return Ok(Reply::fault(&MethodFault::new(
                    "RequestCanceled",
                    "The task was canceled by a user.",
                )));
            }
            if call.at.elapsed() >= max_wait && !from_start {
                return Ok(Reply::soap(&response, VIM));
            }
        }
    }
}

impl State {
    fn amend_updates(&mut self, collector: &Collector, updates: &mut Xml) {
        for (id, filter) in self.watches.filters.iter().filter(|(_, filter)| filter.collector == *collector) {
            for task in filter.running.iter().filter(|task| !self.tasks[task].is_running()) {
                let update = Xml::new("objectSet").leaf("kind", "modify").link("obj", task);
                match updates.children.iter_mut().find(|set| set.reference("filter").as_ref() == Some(id)) {
                    Some(set) => set.children.push(update),
                    None => updates.children.push(Xml::new("filterSet").link("filter", id).with(update)),
                }
            }
        }
        self.remove_hidden(updates);
        for set in &mut updates.children {
            let Some(filter) = set.reference("filter") else { continue };
            set.children.iter_mut().for_each(|update| self.amend_update(&filter, update));
        }
        updates.children.retain(|set| set.name != "filterSet" || set.at("objectSet").is_some());
    }

    fn amend_update(&mut self, filter: &Ref, update: &mut Xml) {
        let (Some(task), Some(known)) = (update.reference("obj"), self.watches.filters.get(filter)) else {
            return;
        };
        let paths = known.task_paths.clone();
        let Some(properties) = self.task_properties(&task, &paths) else { return };
        let has_left = update.text("kind") == "leave";
        if !has_left {
            update.children.retain(|child| child.name != "changeSet");
            update.children.extend(properties.into_iter().map(|(path, value)| {
                Xml::new("changeSet").leaf("name", path).leaf("op", "assign").with_all(value)
            }));
        }
        if let Some(filter) = self.watches.filters.get_mut(filter) {
            filter.running.remove(&task);
            if !has_left && self.tasks[&task].is_running() {
                filter.running.insert(task);
            }
        }
    }
}
