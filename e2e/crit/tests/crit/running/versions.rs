//! Which version changes are allowed, and when kube-proxy is upgraded.

use anyhow::Result;
use keelson_e2e_crit::{CONTROL_PLANE_CONFIG, NEXT_VERSION, VERSION, scenario};
use keelson_harness::api_fault::{Outcome, calls};
use keelson_harness::{Object, ensure_refused};
use serde_json::json;

use super::{draft, kube_proxy, kube_proxy_tag, run, until_held};

#[tokio::test]
async fn a_skipped_lowered_or_contradicted_version_rolls_nothing_and_a_new_one_only_warns() -> Result<()> {
    scenario(async |crit| {
        let (plane, _) = run(draft(crit).await?.external_etcd().replicas(1).version(NEXT_VERSION)).await?;
        assert!(plane.get().await?.is("VersionSupported"));
        let pinned = format!("{CONTROL_PLANE_CONFIG}node:\n  kubernetesVersion: {NEXT_VERSION}\n");

        ensure_refused(plane.set_version("v1.21.0").await, "cannot be skipped")?;
        ensure_refused(plane.set_version(VERSION).await, "cannot be lowered")?;
        for (version, config, complaint) in [
            ("v2.20.0", CONTROL_PLANE_CONFIG, "from v1.19.16 to v2.20.0"),
            ("v1.20.0", &pinned, "contradicts spec.version"),
        ] {
            plane.patch(json!({"spec": {"version": version, "critConfigSpec": {"config": config}}})).await?;

            let says_so = |plane: &Object| plane.condition("Synced").message.contains(complaint);
            let refused = plane.until(&format!("says {complaint:?}"), says_so).await?;
            assert!(refused.is("Available") && refused["status"]["failureMessage"].is_null(), "{refused:?}");
            assert_eq!(until_held(crit, &plane, "Blocked", complaint).await?, "+");
        }

        plane.patch(json!({"spec": {"critConfigSpec": {"config": CONTROL_PLANE_CONFIG}}})).await?;
        plane.until_converged().await?;
        let warning = plane.get().await?.condition("VersionSupported");
        assert_eq!((&*warning.status, &*warning.reason), ("False", "NeedsPatchedCrit"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn kube_proxy_is_moved_only_at_the_end_of_a_rollout_and_only_if_it_is_managed() -> Result<()> {
    scenario(async |crit| {
        const UP_TO_DATE: &str = "KubeProxyUpToDate";
        let (plane, _) = run(draft(crit).await?.external_etcd().replicas(1)).await?;
        let (workload, daemon_set) = (&plane.cluster.workload, kube_proxy(&plane).await?);
        let skip = async |value| {
            let annotations = json!({"controlplane.cluster.x-k8s.io/skip-kube-proxy": value});
            plane.patch(json!({"metadata": {"annotations": annotations}})).await
        };

        skip(Some("")).await?;
        plane.set_version("v1.18.20").await?;
        plane.until_converged().await?;
        assert_eq!(plane.get().await?.condition(UP_TO_DATE).reason, "NotManaged");

        skip(None).await?;
        let skew = plane.until_reason(UP_TO_DATE, "VersionSkew").await?.condition(UP_TO_DATE);
        assert!(skew.message.contains(VERSION) && skew.message.contains("v1.18.20"), "{skew:?}");

        crit.hosts.hold_deletions();
        plane.set_version(NEXT_VERSION).await?;
        until_held(crit, &plane, "WaitingForDeletion", "").await?;
        assert_eq!(workload.writes()?, []);
        // An outage at this point does not fail the pass. It only delays the upgrade.
        let outage = workload.inject(calls("get", "daemonsets").instead(Outcome::Status(503)))?;
        crit.hosts.release_deletions();
        assert!(plane.until_reason(UP_TO_DATE, "Unreadable").await?.is("Synced"));
        outage.clear();
        plane.until_reason(UP_TO_DATE, "UpToDate").await?;
        assert_eq!(kube_proxy_tag(&plane).await?, NEXT_VERSION);
        assert!(daemon_set.get().await?["spec"]["template"]["spec"]["containers"][0]["command"].is_array());

        let containers = json!([{"name": "kube-proxy", "image": "registry.example/kube-proxy:theirs"}]);
        daemon_set.patch(json!({"spec": {"template": {"spec": {"containers": containers}}}})).await?;
        plane.until_reason(UP_TO_DATE, "VersionSkew").await?;
        daemon_set.delete().await?;
        plane.until_reason(UP_TO_DATE, "NotManaged").await?;
        assert_eq!(workload.writes()?.len(), 1);
        Ok(())
    })
    .await
}
