//! Rewrites property reads. It supplies the proxy's task states and each entity's `recentTask`, and removes
//! hidden objects and empty options.

use anyhow::Result;

use super::{Proxy, State};
use crate::vcsim::call::Call;
use crate::vcsim::wire::{Reply, Request, VIM};
use crate::vcsim::xml::{Ref, Xml};

impl Proxy {
    pub(super) async fn retrieve(&self, call: &Call, request: Request) -> Result<Reply> {
        let mut asked = call.xml.clone();
        asked.children.iter_mut().for_each(|spec| self.state().follow_recent_tasks(spec));
        let request = if asked == call.xml { request } else { request.calling(&asked) };
        let reply = self.wire.send(request).await?;
        let paths: Vec<_> = call.xml.all("specSet").into_iter().flat_map(task_paths).collect();
        // Wait for any task that is starting, so that every placeholder task in this reply is already
        // recorded.
        let _lock = if paths.is_empty() { None } else { Some(self.task_lock.lock().await) };
        reply.edit(VIM, |response| {
            let state = self.state();
            state.remove_hidden(response);
            response.visit(&mut |content| {
                // Without a session, every property is missing.
                if let Some(object) = content.reference("obj").filter(|_| content.at("missingSet").is_none())
                {
                    state.amend(&object, content, &paths);
                    remove_empty_options(content);
                }
            });
        })
    }
}

impl State {
    /// Removes hidden objects, and the lists' references to them.
    pub(super) fn remove_hidden(&self, reply: &mut Xml) {
        let is_hidden = |object: Option<Ref>| object.is_some_and(|object| self.hidden.contains(&object));
        reply.visit(&mut |parent| {
            parent.children.retain(|child| match child.name.as_str() {
                "ManagedObjectReference" | "returnval" | "objects" | "objectSet" => {
                    !is_hidden(child.reference("")) && !is_hidden(child.reference("obj"))
                }
                _ => true,
            });
        });
    }

    /// The values of these properties of a task that a client started. An unset property is `None`.
    pub(super) fn task_properties<'a>(
        &self,
        id: &Ref,
        paths: &'a [String],
    ) -> Option<Vec<(&'a str, Option<Xml>)>> {
        let task = Xml::default().with(self.tasks.get(id)?.info(id));
        let value = |path: &str| {
            let found = task.at(&path.replace('.', "/"))?.clone();
            let xsi_type = match found.name.as_str() {
                _ if !found.xsi_type.is_empty() => found.xsi_type.clone(),
                "info" => "TaskInfo".into(),
                "state" => "TaskInfoState".into(),
                "error" => "LocalizedMethodFault".into(),
                "task" | "entity" => "ManagedObjectReference".into(),
                "progress" | "eventChainId" => "xsd:int".into(),
                "cancelled" | "cancelable" => "xsd:boolean".into(),
                "queueTime" | "startTime" | "completeTime" => "xsd:dateTime".into(),
                _ => "xsd:string".into(),
            };
            Some(found.named("val").typed(&xsi_type))
        };
        Some(paths.iter().map(|path| (path.as_str(), value(path))).collect())
    }

    fn amend(&self, object: &Ref, content: &mut Xml, task_paths: &[String]) {
        if let Some(properties) = self.task_properties(object, task_paths) {
            content.children.retain(|child| child.name != "propSet");
            content.children.extend(
                properties
                    .into_iter()
                    .filter_map(|(path, value)| Some(Xml::new("propSet").leaf("name", path).with(value?))),
            );
        } else if object.kind != "TaskManager" {
            let recent = content.children.iter_mut().find(|entry| entry.text("name") == "recentTask");
            if let Some(list) = recent.and_then(|entry| entry.child_mut("val")) {
                list.children =
                    self.tasks_of(object).map(|id| Xml::new("ManagedObjectReference").naming(id)).collect();
            }
        }
    }

    /// vcsim leaves an entity's `recentTask` empty. So if a search traverses it, the entity's tasks are added
    /// to the search directly.
    fn follow_recent_tasks(&self, spec: &mut Xml) {
        let starts = spec
            .all("objectSet")
            .into_iter()
            .filter(|start| start.texts("selectSet/path").contains(&"recentTask"));
        let entities: Vec<_> = starts.filter_map(|start| start.reference("obj")).collect();
        let tasks = entities.iter().flat_map(|entity| self.tasks_of(entity));
        spec.children.extend(tasks.map(|id| Xml::new("objectSet").link("obj", id)));
    }

    fn tasks_of(&self, entity: &Ref) -> impl Iterator<Item = &Ref> {
        self.tasks.iter().filter(move |(_, task)| task.entity() == *entity).map(|(id, _)| id)
    }
}

/// vCenter removes a key of `extraConfig` that is set to the empty string. vcsim appends that value to its list.
fn remove_empty_options(content: &mut Xml) {
    let entry = content.children.iter_mut().find(|entry| entry.text("name") == "config.extraConfig");
    let Some(options) = entry.and_then(|entry| entry.child_mut("val")) else { return };
    for option in std::mem::take(&mut options.children) {
        if option.text("value").is_empty() {
            options.children.retain(|earlier| earlier.text("key") != option.text("key"));
        } else {
            options.children.push(option);
        }
    }
}

/// The properties of tasks that a `PropertyFilterSpec` asks for.
pub(super) fn task_paths(spec: &Xml) -> Vec<String> {
    let of_tasks = spec.all("propSet").into_iter().filter(|wanted| wanted.text("type") == "Task");
    let paths = of_tasks
        .flat_map(|wanted| if wanted.text("all") == "true" { vec!["info"] } else { wanted.texts("pathSet") });
    paths.map(str::to_owned).collect()
}
