//! The certificate Secrets and the kubeconfig.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_e2e_crit::{Cluster, Pair, Scenario, scenario};
use keelson_harness::Object;
use keelson_harness::witness::until_passes;
use serde_json::json;
use x509_parser::pem::parse_x509_pem;

use super::{
    cluster_with_credentials, count_objects, ensure_order, inherited_plane, is_controlled_by, set_owners,
    until_all_created, until_false_with,
};

/// Replaces the kubeconfig with one that expires in `days_left` days.
async fn age_kubeconfig(cluster: &Cluster, days_left: i64) -> Result<Object> {
    let authority = Pair::of(&cluster.secret("ca").get().await?)?;
    let value = authority.kubeconfig(cluster.name(), cluster.workload.address(), days_left)?;
    cluster.secret("kubeconfig").patch(json!({"stringData": {"value": value}})).await
}

async fn until_reissued(cluster: &Cluster, old: &Object) -> Result<Object> {
    cluster.secret("kubeconfig").until("is reissued", |secret| secret["data"] != old["data"]).await
}

fn kubeconfig(secret: &Object) -> Result<Object> {
    Ok(Object(serde_saphyr::from_str(&secret.secret_value("value")?)?))
}

#[tokio::test]
async fn a_lost_ca_is_reported_and_not_regenerated_even_with_machines_and_status_gone() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let plane = inherited_plane(crit, "alpha", 1).await?;
            let (cluster, secret) = (&plane.cluster, plane.cluster.secret("etcd"));
            let backup = Pair::of(&secret.get().await?)?;
            crit.controller.start().await?;
            let machines = plane.until_converged().await?;

            secret.delete().await?;

            until_false_with(&plane, "CertificatesAvailable", "alpha-etcd").await?;
            ensure_order(crit, "+").await?;

            // A restore from a backup brings no status.
            crit.controller.kill().await?;
            crit.machine(machines[0].name()).delete().await?;
            crit.machine(machines[0].name()).until_gone().await?;
            plane.patch_status(json!(null)).await?;
            cluster.core.patch_status(json!({"initialization": {"controlPlaneInitialized": null}})).await?;
            crit.controller.start().await?;

            until_false_with(&plane, "CertificatesAvailable", "alpha-etcd").await?;
            assert_eq!(secret.find().await?, None);

            cluster.provide_secret("etcd", backup.string_data()).await?;

            assert!(plane.until_reason("Converged", "TooFewHealthy").await?.is("CertificatesAvailable"));
            ensure_order(crit, "+-x").await
        })
        .await
}

#[tokio::test]
async fn an_unusable_secret_is_named_and_holds_back_the_machines_and_a_users_stay_unowned() -> Result<()> {
    scenario(async |crit| {
        crit.hosts.hold_boots();
        let cluster = cluster_with_credentials(crit, "alpha").await?;
        let (ca, proxy) = (cluster.secret("ca"), cluster.secret("proxy"));
        let (valid_ca, valid_proxy) = (ca.get().await?, proxy.get().await?);
        proxy.patch(json!({"stringData": {"tls.crt": "not PEM"}})).await?;
        ca.patch(json!({"data": {"tls.key": null}})).await?;
        cluster.secret("sa").delete().await?;
        cluster.secret("kubeconfig").delete().await?;

        let plane = crit.plane(&cluster).replicas(1).create().await?;

        until_false_with(&plane, "CertificatesAvailable", "alpha-proxy").await?;
        let repaired_proxy = proxy.patch(json!({"data": valid_proxy["data"]})).await?;
        until_false_with(&plane, "Converged", "alpha-ca").await?;
        assert_eq!(count_objects(crit, &cluster).await?, [0; 3]);

        let repaired_ca = ca.patch(json!({"data": valid_ca["data"]})).await?;

        let object = until_all_created(&plane).await?;
        assert!(is_controlled_by(&cluster.secret("sa").get().await?, &object));
        assert!(ca.get().await? == repaired_ca && proxy.get().await? == repaired_proxy);

        proxy.patch(json!({"data": {"tls.crt": null}})).await?;
        plane.set_version("v1.18.11").await?;

        until_false_with(&plane, "CertificatesAvailable", "alpha-proxy").await?;
        until_passes(crit, &[&plane], 2).await?;
        ensure_order(crit, "+").await
    })
    .await
}

#[tokio::test]
async fn the_planes_kubeconfig_is_reissued_when_it_ages_or_the_endpoint_moves_and_a_users_is_not()
-> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let plane = inherited_plane(crit, "alpha", 1).await?;
            let (cluster, secret) = (&plane.cluster, plane.cluster.secret("kubeconfig"));
            let (ca, young) = (cluster.secret("ca").get().await?, age_kubeconfig(cluster, 183).await?);
            crit.controller.start().await?;
            plane.until_converged().await?;
            assert!(secret.get().await? == young);

            let renewed = until_reissued(cluster, &age_kubeconfig(cluster, 179).await?).await?;

            let config = kubeconfig(&renewed)?;
            assert_eq!(config["current-context"], "alpha-admin@alpha");
            let pem = BASE64_STANDARD.decode(config.text("/users/0/user/client-certificate-data"))?;
            let (_, block) = parse_x509_pem(&pem)?;
            let left = block.parse_x509()?.validity().time_to_expiration();
            assert_eq!(left.map(|left| (364..=365).contains(&left.whole_days())), Some(true));
            // The workload cluster accepts only certificates from its original CA, so this checks the new
            // kubeconfig.
            until_passes(crit, &[&plane], 3).await?;
            assert!(plane.get().await?.is("WorkloadClusterReachable"));

            let set_config =
                async |text| plane.patch(json!({"spec": {"critConfigSpec": {"config": text}}})).await;
            let sound = plane.get().await?["spec"]["critConfigSpec"]["config"].clone();
            set_config(json!("kind: [unclosed")).await?;
            until_false_with(&plane, "Converged", "spec.critConfigSpec.config").await?;
            let renewed = until_reissued(cluster, &age_kubeconfig(cluster, 179).await?).await?;
            set_config(sound).await?;

            let spare = crit.cluster("spare").create().await?;
            let address = spare.workload.address();
            let endpoint = json!({"host": address.ip(), "port": address.port()});
            cluster.core.patch(json!({"spec": {"controlPlaneEndpoint": endpoint}})).await?;

            let moved = kubeconfig(&until_reissued(cluster, &renewed).await?)?;
            assert_eq!(moved.text("/clusters/0/cluster/server"), format!("https://{address}"));
            plane.until_reason("WorkloadClusterReachable", "Unreachable").await?;

            set_owners(&secret, &[]).await?;
            let users = age_kubeconfig(cluster, 10).await?;

            plane.until_true("WorkloadClusterReachable").await?;
            until_passes(crit, &[&plane], 2).await?;
            assert!(secret.get().await? == users && cluster.secret("ca").get().await? == ca);
            ensure_order(crit, "+").await
        })
        .await
}
