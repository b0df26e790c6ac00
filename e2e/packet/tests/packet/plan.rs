//! `plan` is a dry run. It lists the pending changes and makes none of them.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, Operation, Outcome};
use keelson_e2e_packet::{BOOTSTRAP_MARKER, Scenario, scenario};
use keelson_harness::witness::{ensure_only_read, new_token, stop};
use serde_json::{Value, json};

fn entry<'a>(plan: &'a Value, name: &str) -> &'a Value {
    let mut objects = plan["objects"].as_array().into_iter().flatten();
    objects.find(|object| object["name"] == name).unwrap_or(&Value::Null)
}

#[tokio::test]
async fn pending_changes_are_listed_and_only_a_real_run_makes_them() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let old = packet.machine(&cluster, "old").create().await?;
        old.until_provisioned().await?;
        let doomed = packet.device_of(&old).await?.id;
        stop(packet).await?;
        old.infra.delete().await?;
        // This bootstrap data contains the API key. The checks at the end of the scenario search the output
        // for both.
        let data = format!("{BOOTSTRAP_MARKER} {{{{ .apiKey }}}}");
        let new = packet.machine(&cluster, "new").control_plane().bootstrap_data(&data).create().await?;
        packet.machine(&cluster, "early").without_bootstrap_data().create().await?;
        let beta = packet.cluster("beta").create().await?;
        packet.cluster("paused").core(json!({"spec": {"paused": true}})).create().await?;
        let (token, changes) = (new_token(packet).await?, packet.metal_changes().len());

        let text = packet.controller.run(&["plan"]).await?;
        let json = packet.controller.run(&["plan", "-o", "json"]).await?;

        assert_eq!((text.code, json.code), (1, 1), "{text:?}");
        for line in [
            "+ create elastic IP in metro da",
            "+ create device new (c3.small.x86, ubuntu_22_04)",
            "assign it to device new",
            &format!("- destroy device old ({doomed})"),
            &format!("Skipped:\n  PacketCluster {}/paused: Cluster paused is paused", packet.namespace),
            "Bookkeeping, which is no change:",
            "6 objects: 4 changes, 1 destructive, 1 waiting, 1 skipped.",
        ] {
            assert!(text.stdout.contains(line), "{line:?} is not in\n{}", text.stdout);
        }
        let plan = json.json()?;
        assert_eq!(
            plan["summary"],
            json!({"objects": 6, "changes": 4, "destructive": 1, "waiting": 1, "skipped": 1, "errors": 0, "problems": 0})
        );
        let states = ["alpha", "beta", "paused", "early"].map(|name| &entry(&plan, name)["state"]);
        assert_eq!(states, ["settled", "changing", "skipped", "waiting"]);
        assert_eq!(
            ["new", "old"].map(|name| &entry(&plan, name)["changes"][0]["action"]),
            ["create", "destroy"]
        );
        assert_eq!(entry(&plan, "early")["bookkeeping"][0], "add the finalizer");
        assert_eq!(packet.metal_changes().len(), changes);
        ensure_only_read(&token)?;

        packet.controller.start().await?;
        new.until_provisioned().await?;
        old.infra.until_gone().await?;
        beta.infra.until_true("Ready").await?;
        packet.controller.run(&["plan"]).await?.success().map(drop)
    })
    .await
}

#[tokio::test]
async fn what_cannot_be_evaluated_makes_the_exit_code_2() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |packet| {
            packet.cluster("alpha").create().await?;
            packet.cluster("beta").spec(json!({"vipManager": "KUBE_VIP"})).create().await?;
            packet
                .metal
                .inject(Calls::to(Operation::GetBgpConfig).instead(Outcome::api_error(500, "Oh snap")));

            let partial = packet.controller.run(&["plan", "--output=json"]).await?;
            let keyless = packet.controller.unset_env("PACKET_API_KEY").run(&["plan"]).await?;

            assert_eq!((partial.code, keyless.code), (2, 2), "{partial:?}{keyless:?}");
            let plan = partial.json()?;
            assert_eq!(["alpha", "beta"].map(|name| &entry(&plan, name)["state"]), ["changing", "error"]);
            assert!(entry(&plan, "beta")["reason"].to_string().contains("Oh snap"), "{plan}");
            Ok(())
        })
        .await
}
