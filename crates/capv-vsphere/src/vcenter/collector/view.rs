//! One property collector on one list view, neither of which can outlast its login. A single call
//! puts any number of objects on the list or takes them off.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Followed, MIN_PAUSE};
use crate::vcenter::login::{Link, Login};
use crate::vcenter::properties::{step, wanted};
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{Error, MoRef, Result};

const LONG_POLL: Duration = Duration::from_secs(60);
const TASK: &str = "Task";
const WATCHED: [(&str, &[&str]); 2] =
    [(TASK, &["info.state"]), ("VirtualMachine", &["runtime.powerState", "guest.net"])];

pub(super) struct View<'a> {
    link: &'a Link,
    login: &'a Login,
    followed: &'a Followed,
    /// What the collector has reported and not seen leave. It will not report their present state again.
    reported: Mutex<HashSet<MoRef>>,
}

impl<'a> View<'a> {
    pub fn new(link: &'a Link, login: &'a Login, followed: &'a Followed) -> Self {
        Self { link, login, followed, reported: Mutex::default() }
    }

    async fn call(&self, request: &Element) -> Result<Element> {
        self.link.call_aside(self.login, request, self.link.settings.timeout).await
    }

    async fn create(&self, method: &str, maker: &str) -> Result<MoRef> {
        let request = Element::method(method, &self.login.content.object(maker)?);
        self.call(&request).await?.require_ref("returnval")
    }

    /// If this fails too, the object ends with the login.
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
        let (is_in_use, use_seen) = watch::channel(false);
        let Err(error) = tokio::select! {
            ended = self.keep_list(list, &is_in_use) => ended,
            ended = self.receive(&collector, list, use_seen) => ended,
            // A long poll under the old login may hang on, and hear nothing.
            () = self.login.ended() => Err(Error::NotAuthenticated),
        };
        self.destroy_after(error, "DestroyPropertyCollector", &collector).await
    }

    /// Keeps the followed objects on the list. The collector reports the state of each that enters it.
    async fn keep_list(&self, list: &MoRef, is_in_use: &watch::Sender<bool>) -> Result<Infallible> {
        let mut spells: HashMap<MoRef, watch::Receiver<()>> = HashMap::new();
        loop {
            let ended = spells.extract_if(|_, spell| spell.has_changed().is_err());
            let mut remove: HashSet<_> = ended.map(|(object, _)| object).collect();
            let begun: Vec<_> = (self.followed.objects.lock().iter())
                .filter(|(object, _)| !spells.contains_key(object))
                .map(|(object, spell)| (object.clone(), spell.subscribe()))
                .collect();
            let mut add = Vec::new();
            for (object, spell) in begun {
                if self.reported.lock().contains(&object) {
                    // Only its end has a task unfollowed.
                    self.followed.announce(&object, object.kind == TASK);
                }
                if !remove.remove(&object) {
                    add.push(object.clone());
                }
                spells.insert(object, spell);
            }
            if !add.is_empty() || !remove.is_empty() {
                self.modify(list, &add, &remove).await?;
            }
            is_in_use.send_replace(!spells.is_empty());
            self.followed.changed.notified().await;
        }
    }

    async fn modify(&self, list: &MoRef, add: &[MoRef], remove: &HashSet<MoRef>) -> Result<()> {
        let request =
            Element::method("ModifyListView", list).references("add", add).references("remove", remove);
        let response = self.call(&request).await.inspect_err(|error| {
            // It must not fail the next list as well.
            if let Error::Gone(gone) = error {
                self.followed.announce(gone, true);
            }
        })?;
        for unresolved in response.all("returnval").filter_map(Element::as_ref_to) {
            self.followed.announce(&unresolved, true);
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
            self.call(&create_filter(collector, list, wanted(kind, paths))).await?;
        }
        let mut version = String::new();
        loop {
            is_in_use.wait_for(|&is_in_use| is_in_use).await.ok();
            let request = Element::method("WaitForUpdatesEx", collector)
                .field("version", &version)
                .with(Element::new("options").field("maxWaitSeconds", LONG_POLL.as_secs()));
            let timeout = LONG_POLL.saturating_add(self.link.settings.timeout);
            let response = self.link.call_aside(self.login, &request, timeout).await?;
            version = response.get("returnval/version").unwrap_or(version);
            let filters = response.items("returnval").iter();
            let updates: Vec<_> = filters.flat_map(|filter| filter.all("objectSet")).collect();
            for update in &updates {
                self.take_in(update);
            }
            if updates.is_empty() {
                // A server that does not wait must not make this loop spin.
                sleep(MIN_PAUSE).await;
            }
        }
    }

    fn take_in(&self, update: &Element) {
        let Some(object) = update.ref_at("obj") else { return };
        if update.text_at("kind") == Some("leave") {
            self.reported.lock().remove(&object);
            return self.followed.announce(&object, true);
        }
        self.reported.lock().insert(object.clone());
        let is_final = |change: &Element| matches!(change.text_at("val"), Some("success" | "error"));
        if object.kind != TASK || update.all("changeSet").any(is_final) {
            self.followed.announce(&object, object.kind == TASK);
        }
    }
}

fn create_filter(collector: &MoRef, list: &MoRef, properties: Element) -> Element {
    let members = Element::new("objectSet").reference("obj", list).field("skip", true).with(step(
        "members",
        "ListView",
        "view",
        &[],
    ));
    Element::method("CreateFilter", collector)
        .with(Element::new("spec").with(properties).with(members))
        .field("partialUpdates", false)
}
