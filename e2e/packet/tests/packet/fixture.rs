//! Shows that the checks at the end of every scenario can fail.

use anyhow::Result;
use keelson_e2e_packet::{BOOTSTRAP_MARKER, Scenario, scenario};
use keelson_harness::eventually;
use serde_json::json;

fn assert_fails_with(outcome: Result<()>, complaint: &str) {
    let failure = outcome.err().map(|error| format!("{error:#}"));
    assert!(failure.as_ref().is_some_and(|failure| failure.contains(complaint)), "{failure:?}");
}

#[tokio::test]
async fn a_secret_in_an_object_fails_the_scenario() {
    let leak = json!({"metadata": {"annotations": {"note": BOOTSTRAP_MARKER}}});
    let stopped = Scenario::default().stopped();
    let outcome = stopped.run(async |packet| packet.cluster("alpha").infra(leak).create().await.map(drop));
    assert_fails_with(outcome.await, "the bootstrap data leaked into PacketCluster alpha");
}

#[tokio::test]
async fn a_secret_in_the_log_of_an_earlier_start_fails_the_scenario() {
    let outcome = scenario(async |packet| {
        packet.keep_secret("the first address", &packet.controller.address("health").await?.to_string());
        packet.controller.restart().await
    });
    assert_fails_with(outcome.await, "the first address leaked into the controller's output");
}

#[tokio::test]
async fn a_secret_in_a_metric_fails_the_scenario() {
    let outcome = scenario(async |packet| {
        packet.keep_secret("a series", "controller_runtime_active_workers");
        Ok(())
    });
    assert_fails_with(outcome.await, "a series leaked into the metrics");
}

#[tokio::test]
async fn a_forbidden_request_fails_the_scenario() {
    let outcome = Scenario::default().stopped().run(async |packet| {
        let kubeconfig = packet.controller.identity().kubeconfig().to_string_lossy();
        packet.kubectl(&["--kubeconfig", &kubeconfig, "delete", "secret", "any"]).await?;
        let writes = async || packet.controller.api_writes();
        eventually("the request is audited", writes, |writes| !writes.is_empty()).await.map(drop)
    });
    assert_fails_with(outcome.await, "forbidden to delete");
}
