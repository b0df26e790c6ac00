//! Tests of the fixture itself, on which all other scenarios rely.

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_crit::{CONFIG_MAP, GO_HASH, NODE, Scenario, Transition, has_node, scenario, spread};
use keelson_harness::api_fault::{Outcome, nth_create};
use keelson_harness::{ApiProxy, Presence};

const A_WHILE: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_plane_as_go_left_it_runs_and_the_scenario_controls_when_its_machines_terminate() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let cluster = crit.cluster("alpha").failure_domains(&["a", "b"]).create().await?;
            let plane = crit.plane(&cluster).create_as_go_did().await?;

            let machines = plane.machines().await?;
            assert_eq!(spread(&machines), [("a", 2), ("b", 1)]);
            let (machine, config) = (&machines[0], crit.config_of(&machines[0]).get().await?);
            assert_eq!(machine["metadata"]["labels"]["crit.controlplane.cluster.x-k8s.io/hash"], GO_HASH);
            assert_eq!(
                (config.owner("Machine"), config.owner("CritControlPlane")),
                (Some(machine.name()), None)
            );
            let uploaded = cluster.workload.system().await?.object(CONFIG_MAP, "crit-config").get().await?;
            assert_eq!(uploaded["data"]["config"], config["spec"]["config"]);

            crit.flag_for_remediation(machine.name()).await?;
            crit.hosts.hold_deletion(machine.name());
            crit.machine(machine.name()).delete().await?;
            crit.machine(machine.name()).stays("terminating", A_WHILE, has_node).await?;
            crit.hosts.release_deletions();

            crit.machine(machine.name()).until_gone().await?;
            assert_eq!(cluster.workload.api().await?.list(NODE).await?.len(), 2);
            assert_eq!(
                (crit.config_of(machine).find().await?, crit.infra_of(machine).find().await?),
                (None, None)
            );
            let history = crit.history().await?;
            assert_eq!((history.order().as_str(), history.most_at_once()), ("+++-x", 3));
            assert_eq!(history.names(Transition::Gone), [machine.name()]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_simulated_workload_cluster_answers_kubectl_until_it_is_made_unreachable() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let cluster = crit.cluster("alpha").create().await?;
            let machines = crit.plane(&cluster).replicas(1).create_as_go_did().await?.machines().await?;
            let file = tempfile::NamedTempFile::new()?;
            std::fs::write(&file, cluster.secret("kubeconfig").get().await?.secret_value("value")?)?;
            let kubeconfig = file.path().to_string_lossy();
            let get =
                async |path: &str| crit.kubectl(&["--kubeconfig", &kubeconfig, "get", "--raw", path]).await;

            crit.hosts.break_node(machines[0].name()).await?;

            let masters = get("/api/v1/nodes?labelSelector=node-role.kubernetes.io/master").await?.json()?;
            assert_eq!(masters["items"][0]["spec"]["taints"][0]["key"], "node.kubernetes.io/unreachable");
            assert_eq!(
                get("/api/v1/nodes?labelSelector=a%3Db").await?.json()?["items"],
                serde_json::json!([])
            );
            let absent = get("/api/v1/namespaces/kube-system/pods/absent").await?.stderr;
            assert!(absent.contains(r#"(NotFound): pods "absent" not found"#), "{absent}");

            cluster.workload.set_presence(Presence::Refusing).await?;

            let refused = get("/api/v1/nodes").await?.stderr;
            assert!(refused.contains("refused"), "{refused}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_proxy_holds_back_events_and_cuts_the_chosen_reply() -> Result<()> {
    scenario(async |crit| {
        let proxy = ApiProxy::interpose(crit).await?;
        let cut = proxy.inject(nth_create("machines", 2).after_work(Outcome::Cut));
        proxy.freeze_watches();
        let cluster = crit.cluster("alpha").create().await?;
        cluster.provide_credentials().await?;
        let plane = crit.plane(&cluster).create().await?;
        plane.stays("unseen", A_WHILE, |plane| plane["status"].is_null()).await?;

        proxy.thaw_watches();

        plane.until_converged().await?;
        assert_eq!((cut.hits(), crit.history().await?.order().as_str()), (1, "+++"));
        Ok(())
    })
    .await
}
