//! `replicas` changes.

use anyhow::Result;
use keelson_e2e_crit::{CloudConfig, scenario, spread};
use serde_json::json;

use super::{EVEN_SPREAD, draft, run, until_held, until_new_machine};

#[tokio::test]
async fn with_external_etcd_a_plane_scales_by_one_healthy_machine_at_a_time_and_never_to_zero() -> Result<()>
{
    scenario(async |crit| {
        let (plane, _) = run(draft(crit).await?.external_etcd().replicas(1)).await?;
        let scale = async |replicas| crit.kubectl(&["scale", "ccp", plane.name(), replicas]).await?.success();
        crit.hosts.hold_boots();

        scale("--replicas=3").await?;

        let added = until_new_machine(&plane, 2, &[]).await?;
        assert_eq!(until_held(crit, &plane, "WaitingForHealth", &added).await?, "++");
        assert!(plane.get().await?.is("ScalingUp"));
        crit.hosts.release_boots();
        assert_eq!(spread(&plane.until_converged().await?), EVEN_SPREAD);

        scale("--replicas=0").await?;
        assert_eq!(until_held(crit, &plane, "InvalidReplicas", "0").await?, "+++");
        let refused = plane.get().await?.condition("ScalingDown");
        assert_eq!((&*refused.status, &*refused.reason), ("False", "InvalidReplicas"));

        crit.hosts.hold_deletions();
        scale("--replicas=1").await?;
        assert_eq!(until_held(crit, &plane, "WaitingForDeletion", "").await?, "+++-");
        assert!(plane.get().await?.is("ScalingDown"));
        crit.hosts.release_deletions();
        plane.until_converged().await?;
        assert_eq!(crit.history().await?.order(), "+++-x-x");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn once_replicas_is_corrected_hosts_get_that_size_or_are_not_made() -> Result<()> {
    scenario(async |crit| {
        let with_script = |size: &str| {
            let script = format!("size={size}\ne2d run --required-cluster-size $size\n");
            json!({"critConfigSpec": {"files": [{"path": "/opt/cluster/start-e2d", "content": script}]}})
        };
        let plane = draft(crit).await?.replicas(2).spec(with_script("\"2\"")).create().await?;
        until_held(crit, &plane, "InvalidReplicas", "not 2").await?;

        plane.patch(json!({"spec": {"replicas": 3}})).await?;

        assert_eq!(until_held(crit, &plane, "EtcdSizeMismatch", "of 2, but the size is 3").await?, "");
        plane.patch(json!({"spec": with_script("$(cat /var/lib/crit/e2d-size)")})).await?;
        for machine in plane.until_converged().await? {
            let data = CloudConfig::of(&crit.data_of(&machine).get().await?)?;
            assert_eq!(data.file("/var/lib/crit/e2d-size")?, "3");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn e2d_keeps_its_size_even_if_the_plane_is_restored_with_other_replicas() -> Result<()> {
    scenario(async |crit| {
        let (plane, _) = run(draft(crit).await?).await?;
        for (replicas, condition) in [(5, "ScalingUp"), (1, "ScalingDown")] {
            // The API server refuses to change `replicas` in an update, but cannot do so in a create.
            let mut edited = plane.get().await?.as_restored();
            edited["spec"]["replicas"] = replicas.into();
            crit.kubectl(&["delete", "ccp", plane.name(), "--cascade=orphan"]).await?.success()?;

            crit.api.create(edited).await?;

            let refused = plane.until_reason(condition, "SizeIsFixed").await?.condition(condition);
            assert!(refused.status == "False" && refused.message.contains("stays 3"), "{refused:?}");
            assert_eq!(crit.history().await?.order(), "+++");
        }
        Ok(())
    })
    .await
}
