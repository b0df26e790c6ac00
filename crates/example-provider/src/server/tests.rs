use keelson_core::testing::Bench;
use keelson_core::{Cache, Key};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::steps::{Step, decide};
use super::*;
use crate::api::ServerSpec;
use crate::cloud::Instance;

/// The clock is paused, so sleeping this long takes no real time.
const A_WHILE: Duration = Duration::from_mins(1);

fn reconciler(cloud: &Cloud) -> ServerReconciler {
    ServerReconciler { cloud: cloud.clone(), settle_time: Duration::from_mins(5) }
}

/// Reconciles the Server `default/web` until it is idle.
async fn start(cloud: &Cloud, cpus: u32) -> (Bench, Cache<Server>) {
    let bench = Bench::default();
    let metadata = json!({"namespace": "default", "name": "web", "uid": "1"});
    bench.api.insert::<Server>(json!({"metadata": metadata, "spec": {"cpus": cpus, "running": true}}));
    let servers = bench.cache().await.unwrap();
    bench.run(reconciler(cloud), &servers);
    sleep(A_WHILE).await;
    (bench, servers)
}

fn stored(bench: &Bench) -> Option<Value> {
    bench.api.object::<Server>(&Key::new("default", "web"))
}

#[test]
fn a_running_instance_is_powered_off_for_a_resize() {
    let instance = Instance { id: "i-1".into(), owner: String::new(), cpus: 2, running: true };
    let steps = |cpus, running| decide(&ServerSpec { cpus, running }, &instance);
    assert_eq!(steps(2, true), []);
    assert_eq!(steps(4, true), [Step::PowerOff, Step::Resize(4), Step::PowerOn]);
    assert_eq!(steps(4, false), [Step::PowerOff, Step::Resize(4)]);
}

#[tokio::test(start_paused = true)]
async fn a_server_gets_one_instance_which_is_destroyed_with_it() {
    let cloud = Cloud::default();
    let (bench, servers) = start(&cloud, 2).await;
    let expected = Instance { id: "i-1".into(), owner: "default/web".into(), cpus: 2, running: true };
    assert_eq!(cloud.tagged("default/web"), [expected]);

    let mut server = stored(&bench).unwrap();
    server["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    bench.api.insert::<Server>(server);
    bench.reload(&servers).await.unwrap();
    sleep(A_WHILE).await;

    assert_eq!((stored(&bench), cloud.get("i-1")), (None, None));
}

#[tokio::test(start_paused = true)]
async fn a_plan_lists_every_step_of_a_resize_and_makes_none() {
    let cloud = Cloud::default();
    let (bench, _) = start(&cloud, 2).await;
    let mut server = stored(&bench).unwrap();
    server["spec"]["cpus"] = json!(4);
    bench.api.insert::<Server>(server);

    // The running controller's cache is not reloaded, so only the plan sees the edit.
    let plan = bench.plan(reconciler(&cloud), &bench.cache().await.unwrap()).await;

    let details: Vec<_> =
        plan[0]["changes"].as_array().unwrap().iter().map(|change| &change["detail"]).collect();
    assert_eq!(details, ["i-1: power off", "i-1: resize to 4 CPUs", "i-1: power on"]);
    assert_eq!(cloud.get("i-1").unwrap().cpus, 2);
}

#[tokio::test(start_paused = true)]
async fn a_refused_create_is_shown_on_the_server() {
    let (bench, _) = start(&Cloud::default(), 100).await;
    let server: Server = serde_json::from_value(stored(&bench).unwrap()).unwrap();
    let message = server.status.unwrap().conditions.get(READY).unwrap().message.clone();
    assert_eq!(message, "failed to create the instance: the cloud allows at most 64 CPUs");
}
