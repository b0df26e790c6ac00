//! A file cannot make `plan` send stored credentials to another server.

use anyhow::Result;
use keelson_e2e_vsphere::scenario;
use keelson_e2e_vsphere::vcsim::{PASSWORD, Settings, USERNAME};
use keelson_harness::preview::preview;
use serde_json::json;

use super::{edited, like};

#[tokio::test]
async fn only_a_secret_from_the_files_goes_to_a_server_that_only_the_files_name() -> Result<()> {
    scenario(async |vsphere| {
        let (own, other) =
            (vsphere.ready_cluster("own").await?, vsphere.add_vcenter(Settings::default()).await?);
        vsphere.write_credentials_file(USERNAME, PASSWORD)?;
        let shared = vsphere.cluster_without_identity("shared").create().await?;
        let template = vsphere
            .machine_template("nodes", json!({"thumbprint": vsphere.vcenter.thumbprint_sha256()}))
            .await?;
        vsphere.machine_deployment(&own, "md-0", &template).await?;
        let elsewhere = json!({"server": other.server(), "thumbprint": other.thumbprint_sha256()});
        let mut moved_template = like(&template, "moved", elsewhere.clone()).await?;
        moved_template["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] = json!("own");
        let moved_cluster = edited(&own.infra, json!({"spec": elsewhere})).await?;
        let trusted =
            edited(&vsphere.trusted_vcenters(), json!({"data": {"added": elsewhere.to_string()}})).await?;

        for (file, refusal) in [
            (vec![moved_cluster.clone()], "a preview sends a stored Secret to no new server"),
            (vec![moved_template], "a preview sends a stored Secret to no new server"),
            (
                vec![trusted, edited(&shared.infra, json!({"spec": elsewhere})).await?],
                "not a trusted vCenter",
            ),
        ] {
            let planned = preview(vsphere, &file, &[]).await?;
            assert!(planned.code == 2 && planned.plan.to_string().contains(refusal), "{planned:?}");
            assert!(other.calls().is_empty());
        }

        let planned =
            preview(vsphere, &[moved_cluster, vsphere.credentials("own", USERNAME, PASSWORD)], &[]).await?;
        assert!(!other.calls().is_empty() && planned.plan["summary"]["errors"] == 0, "{planned:?}");
        Ok(())
    })
    .await
}
