//! The controller does nothing while provider-metal's own Infrastructure controller runs.

use anyhow::Result;
use keelson_e2e_metal::Scenario;
use keelson_harness::go_provider::deployment;
use keelson_harness::inspection::plan;
use serde_json::json;

use crate::until_next_pass;

const EXTENSION: (&str, &str) = ("app.kubernetes.io/name", "gardener-extension-provider-metal");

/// This needs a private seed, because the Go controller's Deployment blocks every shoot on the seed.
#[tokio::test]
async fn nothing_is_written_until_the_go_controller_is_off_and_its_pods_are_replaced() -> Result<()> {
    (Scenario::default().private(|_| {}))
        .run(async |gardener| {
            let on = deployment("go", EXTENSION, &["--disable-controllers="]);
            let extension = gardener.api.within("default").create(on.clone()).await?;
            let shoot = gardener.shoot().create().await?;

            until_next_pass(gardener, &shoot).await?;

            assert_eq!(gardener.metal.writes(), []);
            let held = shoot.until_event("says why", |event| event.reason == "OtherController").await?;
            assert!(held.is_warning && held.note.contains("Deployment default/go"), "{held:?}");
            assert_eq!(plan(gardener).await?.len(), 3);

            extension
                .patch_status(json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1}))
                .await?;
            extension
                .patch(deployment("go", EXTENSION, &["--disable-controllers=infrastructure_controller"]))
                .await?;
            until_next_pass(gardener, &shoot).await?;
            assert!(gardener.controller.api_writes()?.iter().all(|call| call.resource == "events"));

            extension.patch_status(json!({"observedGeneration": 2})).await?;
            shoot.until_ready().await?;

            extension.patch(on).await?;
            let writes = gardener.metal.writes();
            shoot.delete().await?;
            until_next_pass(gardener, &shoot).await?;
            assert_eq!(gardener.metal.writes(), writes);
            extension.delete().await?;
            shoot.until_gone().await
        })
        .await
}
