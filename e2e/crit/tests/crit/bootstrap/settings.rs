//! The cluster's name, DNS domain and address ranges.

use anyhow::Result;
use keelson_e2e_crit::{CONFIG_MAP, CONTROL_PLANE_CONFIG, ClusterDraft, Crit, Member};
use keelson_harness::Presence;
use serde_json::{Value, json};

use super::{bootstrap_only, prepared, running, until_unready};

const REQUESTED: [&str; 4] = ["alpha", "alpha.test", "10.1.0.0/16", "10.2.0.0/16"];
const CRITS_DEFAULTS: [&str; 4] = ["crit", "cluster.local", "10.253.0.0/16", "10.254.0.0/16"];

fn with_network(crit: &Crit) -> ClusterDraft<'_> {
    crit.cluster("alpha").network(REQUESTED[2], REQUESTED[3], REQUESTED[1])
}

/// The settings in the member's bootstrap data.
async fn settings(member: &Member) -> Result<Vec<Value>> {
    let config = member.until_data().await?.crit_config()?;
    let pointers = ["/clusterName", "/node/kubelet/clusterDomain", "/podSubnet", "/serviceSubnet"];
    Ok(pointers.into_iter().filter_map(|pointer| config.pointer(pointer).cloned()).collect())
}

#[tokio::test]
async fn a_new_cluster_takes_the_configs_values_else_the_clusters_and_one_range_only() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let two =
                json!({"spec": {"clusterNetwork": {"pods": {"cidrBlocks": ["10.1.0.0/16", "fd00::/64"]}}}});
            let cluster = prepared(with_network(crit).core(two)).await?;
            let host = crit.worker(&cluster, "host").control_plane().create().await?;
            until_unready(&host, "podSubnet from spec.clusterNetwork of Cluster alpha: it has 2 ranges")
                .await?;

            let config = format!("{CONTROL_PLANE_CONFIG}podSubnet: 10.9.0.0/16");
            host.config.patch(json!({"spec": {"config": config}})).await?;

            assert_eq!(settings(&host).await?, ["alpha", "alpha.test", "10.9.0.0/16", "10.2.0.0/16"]);
            assert!(host.config.get().await?.is("SettingsApplied"));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn hosts_of_a_first_start_agree_and_only_a_fresh_start_takes_new_values() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let cluster = prepared(with_network(crit)).await?;
            crit.hosts.hold_boots();
            let host = |name| crit.worker(&cluster, name).control_plane().create();
            let first = host("first").await?;
            assert_eq!(settings(&first).await?, REQUESTED);

            cluster.core.patch(json!({"spec": {"clusterNetwork": {"serviceDomain": "new.test"}}})).await?;

            let second = host("second").await?;
            assert_eq!(settings(&second).await?, REQUESTED);
            for host in [first, second] {
                host.core.delete().await?;
                host.core.until_gone().await?;
            }
            assert_eq!(settings(&host("third").await?).await?[1], "new.test");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_values_outlive_the_last_host_and_override_a_later_edit() -> Result<()> {
    bootstrap_only()
        .run(async |crit| {
            let (cluster, first) = running(crit, with_network(crit)).await?;
            crit.hosts.hold_boots();
            first.core.delete().await?;
            first.data.until_gone().await?;
            cluster.workload.set_presence(Presence::Refusing).await?;

            let config = format!("{CONTROL_PLANE_CONFIG}serviceSubnet: 10.9.0.0/16");
            let next = crit.worker(&cluster, "next").control_plane().config(&config).create().await?;

            assert_eq!(settings(&next).await?, REQUESTED);
            let shown = next.config.get().await?.condition("SettingsApplied");
            assert!(shown.message.ends_with(": serviceSubnet is 10.2.0.0/16, not 10.9.0.0/16"), "{shown:?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_cluster_that_the_go_controller_started_keeps_crits_defaults_and_a_condition_says_so() -> Result<()>
{
    bootstrap_only()
        .stopped()
        .run(async |crit| {
            let cluster = with_network(crit).create().await?;
            let plane = crit.plane(&cluster).replicas(1).create_as_go_did().await?;
            let old = crit.config_of(&plane.machines().await?[0]);
            crit.controller.start().await?;

            let host = crit.worker(&cluster, "host").control_plane().create().await?;
            let worker = crit.worker(&cluster, "worker").create().await?;

            assert_eq!(settings(&host).await?, CRITS_DEFAULTS);
            assert_eq!(settings(&worker).await?, CRITS_DEFAULTS[..2]);
            for config in [&old, &host.config, &worker.config] {
                let shown =
                    config.until_reason("SettingsApplied", "InUseKept").await?.condition("SettingsApplied");
                assert!(
                    shown.message.contains("clusterDomain is cluster.local, not alpha.test"),
                    "{shown:?}"
                );
                config.until_event("warns", |event| event.is_warning && event.note == shown.message).await?;
            }
            assert!(cluster.workload.calls()?.iter().all(|call| call.resource != "configmaps"));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn without_another_source_the_settings_are_read_from_the_workload_cluster_and_never_guessed()
-> Result<()> {
    bootstrap_only().stopped()
        .run(async |crit| {
            let cluster = prepared(with_network(crit)).await?;
            crit.hosts.hold_boots();
            cluster.mark_initialized().await?;
crit.controller.start().await?;
            let host = crit.worker(&cluster, "host").control_plane().create().await?;
            until_unready(&host, "find the settings that the running cluster uses").await?;
            let system = cluster.workload.system().await?;
            until_unready(&host, "answered 404").await?;
            assert_eq!(host.data.find().await?, None);

            let config = format!("{CONTROL_PLANE_CONFIG}serviceSubnet: 10.9.0.0/16");
            let metadata = json!({"name": "crit-config"});
            system.create(json!({"apiVersion": "v1", "kind": CONFIG_MAP.kind, "metadata": metadata, "data": {"config": config}})).await?;

            assert_eq!(settings(&host).await?, ["crit", "cluster.local", "10.253.0.0/16", "10.9.0.0/16"]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn values_that_cannot_be_read_anywhere_can_be_stated_in_full() -> Result<()> {
    bootstrap_only()
        .stopped()
        .run(async |crit| {
            let cluster = prepared(with_network(crit)).await?;
            cluster.mark_initialized().await?;
            crit.controller.start().await?;
            let stated =
                "clusterName: a\npodSubnet: b\nserviceSubnet: c\nnode: {kubelet: {clusterDomain: d}}";

            let host = crit
                .worker(&cluster, "host")
                .control_plane()
                .config(&format!("{CONTROL_PLANE_CONFIG}{stated}"));

            assert_eq!(settings(&host.create().await?).await?, ["a", "d", "b", "c"]);
            Ok(())
        })
        .await
}
