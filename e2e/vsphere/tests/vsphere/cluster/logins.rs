//! How logins are shared and ended, and how a cluster reports that it cannot log in.

use anyhow::Result;
use futures::future::try_join_all;
use keelson_e2e_vsphere::vcsim::{Calls, Method, Outcome, PASSWORD, Presence, Settings, USERNAME, Vcenter};
use keelson_e2e_vsphere::{Scenario, scenario};
use keelson_harness::capi::is_provisioned;
use keelson_harness::witness::{stop, until_passes};
use keelson_harness::{Kind, eventually};
use serde_json::json;

use super::{annotated, resyncing, until_false};

const NEW_PASSWORD: &str = "rotated-password-83c1f07b";

async fn until_sessions(vcenter: &Vcenter, count: usize) -> Result<()> {
    let what = format!("vCenter has {count} sessions");
    eventually(&what, async || Ok(vcenter.sessions().len()), |open| *open == count).await.map(drop)
}

#[tokio::test]
async fn workers_share_one_login_which_ends_with_the_process() -> Result<()> {
    scenario(async |vsphere| {
        let vcenter = &vsphere.vcenter;
        let slow = vcenter.inject(Calls::to(Method::Login).hold_reply());
        let clusters = try_join_all((0..8).map(|n| vsphere.cluster(&format!("c{n}")).create())).await?;
        // A pass logs in right after it adopts the Secret.
        for cluster in &clusters {
            let secret = vsphere.api.object(Kind::SECRET, cluster.name());
            secret.until("is adopted", |secret| !secret.finalizers().is_empty()).await?;
        }

        slow.clear();

        try_join_all(clusters.iter().map(|cluster| cluster.infra.until_true("Ready"))).await?;
        assert_eq!(vcenter.calls_to(Method::Login).len(), 1);
        assert!(!vcenter.calls().iter().any(|call| call.name == "SessionIsActive"));
        stop(vsphere).await?;
        assert_eq!(vcenter.sessions(), []);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_login_outlives_the_clusters_for_long() -> Result<()> {
    let brief = resyncing().flag("--login-idle-time", "1s").flag("--feature-gates", "NodeAntiAffinity=true");
    brief
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let template = vsphere.machine_template("nodes", json!({})).await?;
            vsphere.machine_deployment(&cluster, "workers", &template).await?;
            // One for SOAP and one for REST.
            until_sessions(&vsphere.vcenter, 2).await?;

            cluster.delete().await?;

            until_sessions(&vsphere.vcenter, 0).await
        })
        .await
}

#[tokio::test]
async fn a_wrong_password_is_reported_and_not_retried_until_it_is_corrected() -> Result<()> {
    let patient = Scenario::default().flag("--login-retry-interval", "1h");
    patient
        .run(async |vsphere| {
            let (cluster, vcenter) = (vsphere.ready_cluster("alpha").await?, &vsphere.vcenter);
            let secret = vsphere.api.object(Kind::SECRET, "alpha");
            let store = async |password| secret.patch(json!({"stringData": {"password": password}})).await;
            vsphere.keep_secret("the wrong password", "mistyped-password-40e9");

            store("mistyped-password-40e9").await?;

            let refused = until_false(&cluster.infra, "Ready", "incorrect user name or password").await?;
            assert_eq!(refused.condition("VCenterAvailable").reason, "VCenterUnreachable");
            assert!(is_provisioned(&refused));
            until_passes(vsphere, &[&cluster.infra], 2).await?;
            assert_eq!(vcenter.calls_to(Method::Login).len(), 2);

            vcenter.set_password(USERNAME, NEW_PASSWORD);
            store(NEW_PASSWORD).await?;

            assert!(cluster.infra.until_true("Ready").await?.is("Synced"));
            until_sessions(vcenter, 1).await
        })
        .await
}

#[tokio::test]
async fn a_wrong_thumbprint_or_server_is_shown_and_gets_no_password() -> Result<()> {
    scenario(async |vsphere| {
        let vcenter = &vsphere.vcenter;
        let good = vsphere.ready_cluster("good").await?;
        let cluster = vsphere.cluster("alpha").spec(json!({"thumbprint": "00".repeat(32)})).create().await?;

        let refused = until_false(&cluster.infra, "VCenterAvailable", &vcenter.thumbprint_sha256()).await?;
        assert!(!is_provisioned(&refused) && !refused.is("Ready"));
        assert_eq!(vcenter.calls_to(Method::Login).len(), 1);
        let server = format!("https://admin:in-the-url-71b2@{}", vcenter.server());
        good.infra.patch(json!({"spec": {"server": server}})).await?;
        until_false(&good.infra, "Ready", "credentials belong in a Secret").await?;
        assert!(!vsphere.controller.logs()?.contains("in-the-url-71b2"));

        cluster.infra.patch(json!({"spec": {"thumbprint": vcenter.thumbprint_sha1()}})).await?;
        cluster.until_provisioned().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn an_outage_shows_on_a_provisioned_cluster_but_leaves_it_ready() -> Result<()> {
    let resyncing = resyncing();
    resyncing
        .run(async |vsphere| {
            let (old, vcenter) = (vsphere.ready_cluster("old").await?, &vsphere.vcenter);
            let ready = old.infra.until_true("Ready").await?.condition("Ready");

            let overload = vcenter.inject(Calls::all().instead(Outcome::Http(503)));
            let shown = until_false(&old.infra, "VCenterAvailable", "503").await?;
            assert_eq!((shown.condition("Ready"), shown.is("Synced")), (ready.clone(), false));
            vcenter.set_presence(Presence::Refusing).await?;
            overload.clear();
            let new = vsphere.cluster("new").create().await?;
            assert!(!is_provisioned(&until_false(&new.infra, "Ready", "cannot reach vCenter").await?));
            let shown = until_false(&old.infra, "VCenterAvailable", "cannot reach vCenter").await?;
            assert_eq!(shown.condition("Ready"), ready);

            vcenter.terminate_sessions().await?;
            vcenter.set_presence(Presence::Up).await?;

            new.until_provisioned().await?;
            assert!(old.infra.until_true("VCenterAvailable").await?.is("Synced"));
            until_sessions(vcenter, 1).await
        })
        .await
}

#[tokio::test]
async fn expired_logins_are_replaced_within_the_same_pass() -> Result<()> {
    let with_modules = Scenario::default().flag("--feature-gates", "NodeAntiAffinity=true");
    with_modules
        .run(async |vsphere| {
            let (cluster, vcenter) = (vsphere.ready_cluster("alpha").await?, &vsphere.vcenter);
            let template = vsphere.machine_template("nodes", json!({})).await?;
            template.until_true("Synced").await?;
            vsphere.machine_deployment(&cluster, "workers", &template).await?;
            cluster.infra.until_true("ClusterModulesReady").await?;

            vcenter.terminate_sessions().await?;
            cluster.infra.patch(annotated("example.com/touched")).await?;

            until_sessions(vcenter, 2).await?;
            stop(vsphere).await?;
            let logins = [Method::Login, Method::RestLogin].map(|login| vcenter.calls_to(login).len());
            assert_eq!((logins, vcenter.sessions()), ([2, 2], vec![]));
            assert!(!vsphere.controller.logs()?.contains("the pass failed"));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_silent_vcenter_times_out_and_blocks_no_cluster_on_another() -> Result<()> {
    let one_worker = Scenario::default().flag("--vspherecluster-concurrency", "1");
    one_worker
        .flag("--vcenter-timeout", "1h")
        .flag("--reconcile-timeout", "1h")
        .run(async |vsphere| {
            let silent = vsphere.add_vcenter(Settings::default()).await?;
            let hang = silent.inject(Calls::all().instead(Outcome::Hang));
            let stuck = vsphere.cluster_on(&silent, "stuck").create().await?;
            hang.wait_for_hits(1).await?;

            vsphere.ready_cluster("alpha").await?;

            vsphere.controller.set_flag("--vcenter-timeout", "1s").restart().await?;
            until_false(&stuck.infra, "VCenterAvailable", "timed out").await.map(drop)
        })
        .await
}

#[tokio::test]
async fn the_credentials_file_may_appear_and_change_without_a_restart() -> Result<()> {
    let resyncing = resyncing();
    resyncing
        .run(async |vsphere| {
            let cluster = vsphere.cluster_without_identity("alpha").create().await?;
            until_false(&cluster.infra, "VCenterAvailable", "give the VSphereCluster an identityRef").await?;
            std::fs::write(vsphere.credentials_file(), format!("password: [{PASSWORD}"))?;
            until_false(&cluster.infra, "VCenterAvailable", "it must be YAML").await?;

            vsphere.write_credentials_file(USERNAME, PASSWORD)?;
            cluster.until_provisioned().await?;

            vsphere.vcenter.set_password(USERNAME, NEW_PASSWORD);
            vsphere.vcenter.terminate_sessions().await?;
            until_false(&cluster.infra, "Ready", "refused the login").await?;
            vsphere.write_credentials_file(USERNAME, NEW_PASSWORD)?;
            cluster.infra.until_true("Ready").await.map(drop)
        })
        .await
}
