//! One property collector that watches one list view. Both end with their login. A single call adds or
//! removes any number of objects.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Followed, MIN_PAUSE};
use crate::vcenter::login::{Connection, Login};
use crate::vcenter::properties::{property_spec, traversal};
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{Error, MoRef, Result, digest};

const LONG_POLL: Duration = Duration::from_secs(60);
const TASK: &str = "Task";
const WATCHED: [(&str, &[&str]); 2] = [(TASK, &["info.state"]), ("VirtualMachine", digest::WATCHED)];
/// vCenter marks a larger set of updates as truncated, and sends the rest in reply to the next poll.
const MAX_UPDATES: usize = 200;
/// How many objects one call adds or removes.
const MAX_LIST_CHANGES: usize = 1000;

pub(super) struct View<'a> {
    connection: &'a Connection,
    login: &'a Login,
    followed: &'a Followed,
    /// The objects that the collector has reported and that have not left the view. It will not report their
    /// current state again.
    reported: Mutex<HashSet<MoRef>>,
}

impl<'a> View<'a> {
    pub fn new(connection: &'a Connection, login: &'a Login, followed: &'a Followed) -> Self {
        Self { connection, login, followed, reported: Mutex::default() }
    }

    async fn call(&self, request: &Element) -> Result<Element> {
        self.connection.call_in_background(self.login, request, self.connection.settings.timeout).await
    }

    async fn create(&self, method: &str, factory: &str) -> Result<MoRef> {
        let request = Element::method(method, &self.login.content.object(factory)?);
        self.call(&request).await?.require_ref("returnval")
    }

    /// Destroys a server-side object, and returns `error`. If that call fails, vCenter destroys the object
    /// when the login ends.
    async fn destroy_after(&self, error: Error, method: &str, object: &MoRef) -> Result<Infallible> {
        if error != Error::NotAuthenticated {
            self.call(&Element::method(method, object)).await.ok();
        }
        Err(error)
    }

    pub async fn watch(&self) -> Result<Infallible> {
        let list = self.create("CreateListView", "viewManager").await?;
        let Err(error) = self.collect(&list).await;
        self.destroy_after(error, "DestroyView", &list).await
    }

    async fn collect(&self, list: &MoRef) -> Result<Infallible> {
        let collector = self.create("CreatePropertyCollector", "propertyCollector").await?;
        let (is_in_use, in_use_receiver) = watch::channel(false);
        let Err(error) = tokio::select! {
            ended = self.sync_list(list, &is_in_use) => ended,
            ended = self.receive(&collector, list, in_use_receiver) => ended,
            // A long poll under a replaced login may hang without ever reporting a change.
            () = self.login.ended() => Err(Error::NotAuthenticated),
        };
        self.destroy_after(error, "DestroyPropertyCollector", &collector).await
    }

    /// Keeps the list view equal to the set of followed objects. The collector reports the state of each
    /// object that enters it.
    async fn sync_list(&self, list: &MoRef, is_in_use: &watch::Sender<bool>) -> Result<Infallible> {
        let mut listed = HashSet::new();
        {
            let mut objects = self.followed.objects.lock();
            objects.pending = objects.wanted().cloned().collect();
        }
        loop {
            let pending = self.take_pending();
            if pending.is_empty() {
                self.followed.changed.notified().await;
                continue;
            }
            let (mut add, mut remove) = (Vec::new(), Vec::new());
            for (object, is_wanted) in pending {
                if !is_wanted {
                    remove.extend(listed.take(&object));
                    continue;
                }
                let was_reported = self.reported.lock().contains(&object);
                if was_reported {
                    self.catch_up(&object);
                }
                if listed.insert(object.clone()) || !was_reported {
                    add.push(object);
                }
            }
            self.modify(list, add, remove).await?;
            is_in_use.send_replace(!listed.is_empty());
            // Let changes gather. A start would otherwise make one call for each VM.
            sleep(MIN_PAUSE).await;
        }
    }

    /// Returns some of the pending objects, and whether each belongs in the list view.
    fn take_pending(&self) -> Vec<(MoRef, bool)> {
        let mut objects = self.followed.objects.lock();
        let taken: Vec<_> = objects.pending.extract_if(|_| true).take(MAX_LIST_CHANGES).collect();
        taken.into_iter().map(|object| (object.clone(), objects.is_wanted(&object))).collect()
    }

    /// Handles an object that is followed again. Its updates were ignored meanwhile, and are not repeated.
    fn catch_up(&self, object: &MoRef) {
        if object.kind == TASK {
            // A task is unfollowed only when it ends.
            self.followed.end(object);
        } else {
            self.followed.update(object, |_| true);
        }
    }

    async fn modify(&self, list: &MoRef, mut add: Vec<MoRef>, mut remove: Vec<MoRef>) -> Result<()> {
        while !add.is_empty() || !remove.is_empty() {
            let request =
                Element::method("ModifyListView", list).references("add", &add).references("remove", &remove);
            match self.call(&request).await {
                // One object that is gone must not keep the others out of the view.
                Err(Error::Gone(gone)) if add.contains(&gone) || remove.contains(&gone) => {
                    add.retain(|object| *object != gone);
                    remove.retain(|object| *object != gone);
                    self.followed.end(&gone);
                }
                response => {
                    for unresolved in response?.all("returnval").filter_map(Element::as_ref_to) {
                        self.followed.end(&unresolved);
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    async fn receive(
        &self,
        collector: &MoRef,
        list: &MoRef,
        mut is_in_use: watch::Receiver<bool>,
    ) -> Result<Infallible> {
        for (kind, paths) in WATCHED {
            self.call(&create_filter(collector, list, property_spec(kind, paths))).await?;
        }
        let mut version = String::new();
        loop {
            is_in_use.wait_for(|&is_in_use| is_in_use).await.ok();
            let options = Element::new("options")
                .field("maxWaitSeconds", LONG_POLL.as_secs())
                .field("maxObjectUpdates", MAX_UPDATES);
            let request =
                Element::method("WaitForUpdatesEx", collector).field("version", &version).with(options);
            let timeout = LONG_POLL.saturating_add(self.connection.settings.timeout);
            let response = self.connection.call_in_background(self.login, &request, timeout).await?;
            version = response.get("returnval/version").unwrap_or(version);
            let filters = response.items("returnval").iter();
            let updates: Vec<_> = filters.flat_map(|filter| filter.all("objectSet")).collect();
            for update in &updates {
                self.handle_update(update);
            }
            if updates.is_empty() {
                // Avoid a busy loop if the server answers a long poll at once.
                sleep(MIN_PAUSE).await;
            }
        }
    }

    fn handle_update(&self, update: &Element) {
        let Some(object) = update.ref_at("obj") else { return };
        if update.text_at("kind") == Some("leave") {
            self.reported.lock().remove(&object);
            return self.followed.end(&object);
        }
        self.reported.lock().insert(object.clone());
        if object.kind == TASK {
            let is_final = |change: &Element| matches!(change.text_at("val"), Some("success" | "error"));
            if update.all("changeSet").any(is_final) {
                self.followed.end(&object);
            }
            return;
        }
        self.followed.update(&object, |known| {
            let mut has_changed = update.at("missingSet").is_some();
            for change in update.all("changeSet") {
                has_changed |= known.digest.set(change.text_at("name").unwrap_or_default(), change.at("val"));
            }
            has_changed
        });
    }
}

fn create_filter(collector: &MoRef, list: &MoRef, properties: Element) -> Element {
    let members = Element::new("objectSet").reference("obj", list).field("skip", true).with(traversal(
        "members",
        "ListView",
        "view",
        &[],
    ));
    Element::method("CreateFilter", collector)
        .with(Element::new("spec").with(properties).with(members))
        .field("partialUpdates", false)
}
