//! Edits of a CritConfig whose data has been written.

use anyhow::Result;
use keelson_e2e_crit::scenario;
use serde_json::json;

#[tokio::test]
async fn a_late_edit_is_reported_until_it_is_set_back_and_leaves_the_data_alone() -> Result<()> {
    scenario(async |crit| {
        let cluster = crit.cluster("alpha").create().await?;
        cluster.provide_credentials().await?;
        let host = crit.worker(&cluster, "host").control_plane().create().await?;
        let data = host.until_data().await?;

        host.config.patch(json!({"spec": {"preCritCommands": ["true"]}})).await?;

        assert!(host.config.until_reason("SpecApplied", "SetOnlyAtCreation").await?.is("Ready"));
        assert_eq!(host.until_data().await?.0, data.0);
        host.config.patch(json!({"spec": {"preCritCommands": null}})).await?;
        host.config.until_reason("SpecApplied", "").await.map(drop)
    })
    .await
}
