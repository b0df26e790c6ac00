//! From a new plane to a running one.

use anyhow::Result;
use keelson_e2e_crit::{
    CERTIFICATES, CONTROL_PLANE_CONFIG, CONTROL_PLANE_LABEL, NEXT_VERSION, Scenario, VERSION, WORKER_CONFIG,
    scenario, spread,
};
use keelson_harness::Kind;
use keelson_harness::capi::CLUSTER_NAME_LABEL;
use keelson_harness::witness::until_passes;
use serde_json::json;

use super::{
    cluster_with_credentials, count_objects, ensure_order, is_controlled_by, owners, until_all_created,
    until_false_with,
};

#[tokio::test]
async fn a_plane_waits_for_infrastructure_pause_and_endpoint_and_then_makes_all_machines_at_once()
-> Result<()> {
    Scenario::default()
        .flag("--sync-period", "500ms")
        .run(async |crit| {
            crit.hosts.hold_boots();
            let draft = crit.cluster("alpha").unprovisioned().without_endpoint();
            let cluster = draft.failure_domains(&["a", "b", "c"]).worker_domain("0").create().await?;
            let commands = json!({"critConfigSpec": {"preCritCommands": ["true"]}});
            let plane = crit.plane(&cluster).spec(commands).create().await?;
            plane.until("has an owner", |plane| plane.owner("Cluster").is_some()).await?;
            plane.until_reason("Paused", "NotPaused").await?;
            cluster.set_paused(true).await?;
            plane.until_true("Paused").await?;
            cluster.mark_provisioned().await?;
            until_passes(crit, &[&plane], 2).await?;
            assert_eq!(crit.api.list(Kind::SECRET).await?.len(), 0);

            cluster.set_paused(false).await?;

            let object = plane.until_reason("Converged", "WaitingForEndpoint").await?;
            assert!(object.is("CertificatesAvailable") && !object.is("Paused"), "{object:?}");
            assert_eq!(object.finalizers(), ["crit.controlplane.cluster.x-k8s.io"]);
            assert_eq!(cluster.secret("kubeconfig").find().await?, None);
            assert_eq!(count_objects(crit, &cluster).await?, [0; 3]);

            cluster.publish_endpoint().await?;

            let object = until_all_created(&plane).await?;
            for suffix in CERTIFICATES.into_iter().chain(["kubeconfig"]) {
                let secret = cluster.secret(suffix).get().await?;
                assert_eq!(secret["type"], "cluster.x-k8s.io/secret");
                assert_eq!(secret["metadata"]["labels"][CLUSTER_NAME_LABEL], "alpha");
                assert!(is_controlled_by(&secret, &object), "{suffix}");
            }
            let etcd_key = cluster.secret("etcd").get().await?.secret_value("tls.key")?;
            assert!(etcd_key.starts_with("-----BEGIN RSA PRIVATE KEY-----"));
            assert!(!crit.controller.logs()?.contains("the pass failed"));
            let machines = plane.machines().await?;
            assert_eq!(spread(&machines), [("a", 1), ("b", 1), ("c", 1)]);
            for machine in &machines {
                let (config, infra) =
                    (crit.config_of(machine).get().await?, crit.infra_of(machine).get().await?);
                assert!(is_controlled_by(machine, &object), "{machine:?}");
                assert_eq!(config["spec"], object["spec"]["critConfigSpec"]);
                assert!(infra.name().starts_with("alpha-servers-") && infra["spec"]["size"] == "small");
                for labels in [machine, &config, &infra].map(|part| &part["metadata"]["labels"]) {
                    assert_eq!([&labels[CLUSTER_NAME_LABEL], &labels[CONTROL_PLANE_LABEL]], ["alpha", ""]);
                    assert_eq!(labels["cluster.x-k8s.io/control-plane-name"], plane.name());
                }
            }
            let status = &object["status"];
            assert_eq!(
                ["replicas", "unavailableReplicas", "readyReplicas"].map(|n| &status[n]),
                [&3, &3, &0]
            );
            assert!(status["initialized"] != true && status["version"].is_null(), "{object:?}");

            crit.hosts.release_boots();

            plane.until_converged().await?;
            let object = plane.until("counts all", |plane| plane["status"]["availableReplicas"] == 3).await?;
            for flag in ["/initialized", "/ready", "/initialization/controlPlaneInitialized"] {
                assert_eq!(object["status"].pointer(flag), Some(&json!(true)), "{flag}");
            }
            let counts = ["updatedReplicas", "upToDateReplicas", "unavailableReplicas"];
            assert_eq!(counts.map(|name| &object["status"][name]), [&3, &3, &0]);
            assert_eq!(object["status"]["versions"], json!([{"version": VERSION, "replicas": 3}]));
            let selector = object.text("/status/selector");
            let selected =
                crit.kubectl(&["get", "machines", "-o", "name", "-l", selector]).await?.success()?;
            assert_eq!(selected.stdout.lines().count(), 3);
            ensure_order(crit, "+++").await
        })
        .await
}

#[tokio::test]
async fn an_edit_before_the_first_start_clears_all_machines_before_any_is_made() -> Result<()> {
    scenario(async |crit| {
        crit.hosts.hold_boots();
        crit.hosts.hold_deletions();
        let plane = crit.plane(&cluster_with_credentials(crit, "alpha").await?).create().await?;
        plane
            .until_machines("three Machines have Cluster API's finalizer", |all| {
                all.len() == 3 && all.iter().all(|machine| !machine.finalizers().is_empty())
            })
            .await?;

        plane.set_version(NEXT_VERSION).await?;

        plane.until_reason("Converged", "WaitingForDeletion").await?;
        ensure_order(crit, "+++---").await?;
        crit.hosts.release_deletions();
        crit.hosts.release_boots();
        plane.until_converged().await?;
        ensure_order(crit, "+++---xxx+++").await
    })
    .await
}

#[tokio::test]
async fn a_bad_config_or_a_missing_template_is_reported_and_nothing_is_created_until_it_is_fixed()
-> Result<()> {
    scenario(async |crit| {
        let cluster = cluster_with_credentials(crit, "alpha").await?;
        let draft = crit.plane(&cluster).replicas(1).config("kind: [unclosed");
        let plane = draft.spec(json!({"infrastructureTemplate": {"name": "absent"}})).create().await?;
        let set_config =
            async |text| plane.patch(json!({"spec": {"critConfigSpec": {"config": text}}})).await;

        until_false_with(&plane, "Converged", "spec.critConfigSpec.config").await?;
        set_config(WORKER_CONFIG).await?;
        until_false_with(&plane, "Converged", "not a ControlPlaneConfiguration").await?;
        set_config(CONTROL_PLANE_CONFIG).await?;
        until_false_with(&plane, "Converged", "RackMachineTemplate absent does not exist").await?;
        assert_eq!(count_objects(crit, &cluster).await?, [0; 3]);

        let template = crit.api.create(crit.template("absent")).await?;
        plane.until_converged().await?;

        template.delete().await?;
        until_false_with(&plane, "Converged", "RackMachineTemplate absent does not exist").await?;
        set_config("kind: [unclosed").await?;
        let object = until_false_with(&plane, "Converged", "spec.critConfigSpec.config").await?;
        assert!(object.is("Available") && object["status"]["failureReason"].is_null(), "{object:?}");
        ensure_order(crit, "+").await
    })
    .await
}

#[tokio::test]
async fn a_shared_template_is_owned_by_every_cluster_that_uses_it() -> Result<()> {
    scenario(async |crit| {
        crit.hosts.hold_boots();
        let (alpha, beta) =
            (cluster_with_credentials(crit, "alpha").await?, cluster_with_credentials(crit, "beta").await?);
        let paused = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}});
        let first = crit.plane(&alpha).replicas(1).template(paused).create().await?;
        until_all_created(&first).await?;

        let shared = json!({"infrastructureTemplate": {"name": first.template.name()}});
        let second = crit.plane(&beta).replicas(1).spec(shared).create().await?;

        until_all_created(&second).await?;
        let template = first.template.get().await?;
        let clusters = [alpha.core.get().await?.as_owner(), beta.core.get().await?.as_owner()];
        assert_eq!(owners(&template), clusters);
        until_passes(crit, &[&first, &second], 2).await?;
        assert_eq!(first.template.get().await?, template);
        Ok(())
    })
    .await
}
