//! Creating, upgrading and deleting a plane without any faults.

use anyhow::Result;
use keelson_e2e_crit::{
    CONFIG_MAP, CloudConfig, Crit, NEXT_VERSION, NODE, Scenario, VERSION, scenario, spread,
};
use keelson_e2e_packet::metal::Settings;
use keelson_harness::Object;
use serde_json::json;

#[tokio::test]
async fn three_replicas_become_three_machines_and_are_deleted_again() -> Result<()> {
    scenario(async |crit| {
        let plane = crit.ready_plane("alpha").await?;
        let machines = plane.machines().await?;

        plane.delete().await?;

        plane.until_gone().await?;
        for machine in &machines {
            assert_eq!(crit.machine(machine.name()).find().await?, None);
            assert_eq!(crit.infra_of(machine).find().await?, None);
            crit.data_of(machine).until_gone().await?;
        }
        let history = crit.history().await?;
        assert_eq!((history.most_at_once(), history.order().len()), (3, 9), "{history:#?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_real_api_server_accepts_the_generated_kubeconfig_and_the_plane_becomes_available() -> Result<()> {
    scenario(async |crit| {
        let cluster = crit.cluster("alpha").real_api_server().create().await?;
        let plane = crit.plane(&cluster).create().await?;

        let machines = plane.until_converged().await?;

        let status = &plane.get().await?["status"];
        assert_eq!(status["initialization"]["controlPlaneInitialized"], true);
        assert_eq!((&status["readyReplicas"], &status["version"]), (&json!(3), &json!(VERSION)));
        let calls = cluster.workload.calls()?;
        let was_served = |resource| calls.iter().any(|call| call.resource == resource && call.code == 200);
        assert!(was_served("nodes") && was_served("pods"), "{calls:#?}");
        assert_eq!(cluster.workload.api().await?.list(NODE).await?.len(), 3);
        cluster.workload.system().await?.object(CONFIG_MAP, "crit-config").get().await?;

        // kubectl accepts the kubeconfig too.
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, cluster.secret("kubeconfig").get().await?.secret_value("value")?)?;
        let arguments = ["--kubeconfig", &file.path().to_string_lossy(), "get", "nodes", "--output=name"];
        let listed = crit.kubectl(&arguments).await?.success()?.stdout;
        assert!(machines.iter().all(|machine| listed.contains(machine.name())), "{listed}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn on_packet_three_replicas_become_three_devices_and_stay_spread_through_a_rollout() -> Result<()> {
    let scenario = Scenario::default().settings(Some(Settings::default()));
    scenario
        .run(async |crit| {
            let cluster = crit.cluster("alpha").failure_domains(&["a", "b", "c"]).create().await?;
            cluster.provide_credentials().await?;
            let plane = crit.plane(&cluster).create().await?;

            let first = plane.until_converged().await?;

            assert_eq!(spread(&first), [("a", 1), ("b", 1), ("c", 1)]);
            assert_devices_carry_their_data(crit, &first, VERSION).await?;

            plane.set_version(NEXT_VERSION).await?;

            let second = plane.until_converged().await?;
            assert_eq!(spread(&second), [("a", 1), ("b", 1), ("c", 1)]);
            assert_devices_carry_their_data(crit, &second, NEXT_VERSION).await?;
            assert_eq!(crit.history().await?.order(), "++++-x+-x+-x");
            assert_eq!(crit.packet()?.metal.devices_created(), 6);
            Ok(())
        })
        .await
}

async fn assert_devices_carry_their_data(crit: &Crit, machines: &[Object], version: &str) -> Result<()> {
    let devices = crit.packet()?.devices();
    assert_eq!(devices.len(), 3);
    for machine in machines {
        let its = devices.iter().filter(|device| machine.text("/spec/providerID").ends_with(&device.id));
        let userdata: Vec<_> = its.map(|device| device.userdata.as_str()).collect();
        assert_eq!(userdata, [crit.data_of(machine).get().await?.secret_value("value")?]);
        let data = CloudConfig::parse(userdata[0])?;
        let given = Object(data.crit_config()?);
        assert_eq!(given.text("/node/kubernetesVersion").trim_start_matches('v'), &version[1..]);
        assert!(data.file("/etc/kubernetes/pki/ca.crt")?.starts_with("-----BEGIN CERTIFICATE-----"));
    }
    Ok(())
}
