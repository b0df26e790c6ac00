//! Tests the framework's guarantees, with a scripted reconciler and a paused clock.

mod cloud;
mod conflicts;
mod creating;
mod deleting;
mod gate;
mod others;
mod reporting;
mod timing;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use self::cloud::Cloud;
use super::*;
use crate::leadership::Leadership;
use crate::testing::{self, Widget, widget};
use crate::{Cache, Change, CreatePermit, DestroyPermit, Failure};

const FINALIZER: &str = "test/finalizer";
const SETTLE_TIME: u64 = 30;
const DEADLINE: u64 = 120;
const RESYNC: u64 = 600;

type Script = Box<dyn for<'a> Fn(&'a mut Pass<Widget>) -> BoxFuture<'a, Result<Outcome>> + Send + Sync>;

/// Runs one script as both `apply` and `cleanup`, and notes when it did.
struct Scripted {
    script: Script,
    started: Instant,
    runs: Arc<Mutex<Vec<(String, u64)>>>,
}

impl Reconciler for Scripted {
    type Object = Widget;
    type Scope = ();

    const FINALIZER: Option<&'static str> = Some(FINALIZER);

    fn settle_time(&self) -> Duration {
        Duration::from_secs(SETTLE_TIME)
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        meta.name.clone().filter(|name| name == "ignored")
    }

    async fn admit(&self, pass: &mut Pass<Widget>) -> Result<Admission<()>> {
        Ok(match pass.key().name.as_str() {
            "paused" => Admission::Held("paused".into()),
            "skipped" => Admission::Skipped("not now".into()),
            "unowned" => Admission::Waiting("no owner".into()),
            _ => Admission::Active(()),
        })
    }

    async fn apply(&self, pass: &mut Pass<Widget>, (): ()) -> Result<Outcome> {
        self.runs.lock().push((pass.key().name.to_string(), self.started.elapsed().as_secs()));
        (self.script)(pass).await
    }

    async fn cleanup(&self, pass: &mut Pass<Widget>, (): ()) -> Result<Outcome> {
        self.apply(pass, ()).await
    }

    fn summarise(&self, _: &mut Pass<Widget>, _: Result<&Outcome, &Failure>) {}
}

/// The shared bench, with a cache of Widgets and a log of the script's runs.
struct Bench {
    shared: testing::Bench,
    cache: Cache<Widget>,
    runs: Arc<Mutex<Vec<(String, u64)>>>,
}

impl Deref for Bench {
    type Target = testing::Bench;

    fn deref(&self) -> &testing::Bench {
        &self.shared
    }
}

fn path(name: &str) -> String {
    format!("/apis/test/v1/namespaces/default/widgets/{name}")
}

fn widget_with(name: &str, patch: &Value) -> Value {
    let mut object = widget(name);
    json_patch::merge(&mut object, patch);
    object
}

fn deleting() -> Value {
    json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [FINALIZER]}})
}

async fn after(seconds: u64) {
    // Sleep a little longer, so that whatever is due at that second has happened.
    sleep(Duration::from_secs(seconds) + Duration::from_millis(1)).await;
}

impl Bench {
    async fn with(objects: impl IntoIterator<Item = Value>) -> Self {
        let shared = testing::Bench::default();
        for object in objects {
            shared.api.insert::<Widget>(object);
        }
        Self { cache: shared.cache().await.unwrap(), shared, runs: Arc::default() }
    }

    fn reconciler(&self, script: Script) -> Scripted {
        Scripted { script, started: Instant::now(), runs: Arc::clone(&self.runs) }
    }

    async fn plan(&self, script: Script) -> Value {
        self.shared.plan(self.reconciler(script), &self.cache).await
    }

    fn run_as(&self, leadership: Leadership, script: Script) -> tokio::task::JoinHandle<()> {
        self.shared.run_as(leadership, self.reconciler(script), &self.cache)
    }

    fn run(
        &self,
        script: impl for<'a> Fn(&'a mut Pass<Widget>) -> BoxFuture<'a, Result<Outcome>> + Send + Sync + 'static,
    ) -> tokio::task::JoinHandle<()> {
        self.run_as(Leadership::uncontested(), Box::new(script))
    }

    fn run_on(&self, cloud: &Cloud) -> tokio::task::JoinHandle<()> {
        self.run_as(Leadership::uncontested(), cloud.script())
    }

    /// Changes an object on the server alone, as if the watch were frozen.
    fn edit_unseen(&self, name: &str, patch: &Value) -> Value {
        let mut object = self.stored(name);
        json_patch::merge(&mut object, patch);
        self.api.put(&path(name), object)
    }

    fn edit(&self, name: &str, patch: &Value) {
        self.cache.refresh(serde_json::from_value(self.edit_unseen(name, patch)).unwrap());
    }

    fn stored(&self, name: &str) -> Value {
        self.api.get(&path(name)).unwrap()
    }

    fn synced(&self, name: &str) -> Value {
        let conditions = self.stored(name)["status"]["conditions"].as_array().unwrap().clone();
        conditions.into_iter().find(|condition| condition["type"] == SYNCED).unwrap()
    }

    /// The seconds at which the script ran for an object.
    fn runs_of(&self, name: &str) -> Vec<u64> {
        self.runs.lock().iter().filter(|(object, _)| object == name).map(|(_, second)| *second).collect()
    }

    fn notes(&self) -> Vec<String> {
        self.api.all("/events/").iter().map(|event| event["note"].as_str().unwrap().to_owned()).collect()
    }
}
