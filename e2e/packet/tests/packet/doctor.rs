//! `doctor` reports problems and changes nothing in Metal.

use anyhow::Result;
use keelson_e2e_packet::metal::{DeviceSeed, Ip, IpSeed};
use keelson_e2e_packet::{PACKET_MACHINE_TEMPLATE, Scenario, scenario};
use keelson_harness::capi;
use keelson_harness::inspection::{Diagnosis, as_reader, doctor};
use keelson_harness::witness::stop;
use serde_json::{Value, json};

#[tokio::test]
async fn only_a_tagged_device_without_a_machine_is_an_orphan_and_fix_does_not_touch_it() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let [running, leaving] = ["running", "leaving"].map(|name| packet.machine(&cluster, name).create());
        let (running, leaving) = (running.await?, leaving.await?);
        tokio::try_join!(running.until_provisioned(), leaving.until_provisioned())?;
        stop(packet).await?;
        leaving.infra.delete().await?;
        packet.machine(&cluster, "pending").create().await?;
        let add = |prefix: &str, machine: &str| {
            let tags = [("machine-uid", machine), ("namespace", &packet.namespace)];
            let seed = DeviceSeed::tagged(tags.map(|(key, value)| format!("{prefix}:{key}:{value}")));
            packet.metal.add_device(&packet.project, DeviceSeed { hostname: machine.into(), ..seed })
        };
        // The first device stands for a create whose reply was lost.
        add("capp", "pending")?;
        add("other-tool", "unrelated")?;
        let changes = packet.metal_changes().len();
        assert_eq!(packet.controller.run(&["doctor"]).await?.success()?.stdout, "There are no findings.\n");

        let orphans = [("lost", add("capp", "lost")?), ("old", add("cluster-api-provider-packet", "old")?)];

        let expected =
            orphans.map(|(name, id)| format!("orphan: device {name} ({id}) in project {}", packet.project));
        assert_eq!(doctor(packet).await?.findings(), expected);
        let fixed = Diagnosis::of(&packet.controller.run(&["doctor", "--fix", "-o", "json"]).await?)?;
        assert_eq!(
            (fixed.findings(), fixed.repairs(), &fixed.0["backup"]),
            (expected.into(), vec![], &Value::Null)
        );
        assert_eq!(packet.metal_changes().len(), changes);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_project_whose_last_cluster_is_gone_is_searched_if_it_is_named() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |packet| {
            let tag = "cluster-api-provider-packet:cluster-id:gone";
            let Ip { id, address, .. } = packet.metal.add_ip(&packet.project, IpSeed::tagged([tag]))?;

            packet.controller.set_env("PROJECT_ID", &packet.project);

            let orphan =
                format!("orphan: elastic IP {} ({id}) in project {}", address.unwrap(), packet.project);
            assert_eq!(doctor(packet).await?.findings(), [orphan]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_ssh_key_name_is_reported_in_templates_and_in_machines_without_a_device() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |packet| {
            let cluster = packet.cluster("alpha").create().await?;
            for (name, key) in [("by-name", "my-ssh"), ("by-key", "ssh-ed25519 AAAA admin")] {
                let spec = json!({"os": "ubuntu_22_04", "machineType": "c3.small.x86", "sshKeys": [key]});
                let template = json!({
                    "apiVersion": PACKET_MACHINE_TEMPLATE.api_version, "kind": PACKET_MACHINE_TEMPLATE.kind,
                    "metadata": {"name": name}, "spec": {"template": {"spec": spec}},
                });
                packet.api.create(template).await?;
                packet.machine(&cluster, name).spec(spec).create().await?;
            }
            let device = packet.metal.add_device(&packet.project, DeviceSeed::default())?;
            let spec = json!({"sshKeys": ["my-ssh"], "providerID": format!("equinixmetal://{device}")});
            packet.machine(&cluster, "running").spec(spec).create().await?;

            let expected = ["preflight: PacketMachineTemplate", "unsupported: PacketMachine"]
                .map(|finding| format!("{finding} {}/by-name", packet.namespace));
            let mut findings = doctor(packet).await?.findings();
            findings.sort();
            assert_eq!(findings, expected);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_refused_key_and_a_load_balancer_are_findings_and_an_unreachable_api_server_is_an_error()
-> Result<()> {
    (Scenario::default().stopped())
        .run(async |packet| {
            packet.cluster("alpha").spec(json!({"vipManager": "EMLB"})).create().await?;
            packet.metal.rotate_api_key();

            let text = as_reader(packet, &["doctor", "--color=always"]).await?;

            let subject = format!("PacketCluster {}/alpha", packet.namespace);
            assert_eq!(
                doctor(packet).await?.findings(),
                ["credentials", "unsupported"].map(|it| format!("{it}: {subject}"))
            );
            for part in ["\x1b[33m  [credentials]", "401", "Do not take over", "There are 2 findings."] {
                assert!(text.stdout.contains(part), "{part:?} is not in {text:?}");
            }
            assert_eq!(packet.controller.run(&["doctor", "--kubeconfig=/nowhere"]).await?.code, 2);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_missing_permission_and_a_missing_crd_are_named() -> Result<()> {
    let incomplete = |manifests: &mut Vec<Value>| {
        manifests.retain(|it| {
            !["Machine", "PacketClusterTemplate"].iter().any(|kind| it["spec"]["names"]["kind"] == *kind)
        });
        for rules in manifests.iter_mut().filter_map(|it| it.get_mut("rules")?.as_array_mut()) {
            rules.retain(|rule| {
                rule["resources"][0] != "packetclusters/status" && rule["verbs"][2] != "update"
            });
        }
    };
    (Scenario::default().private(incomplete).stopped().without_core())
        .run(async |packet| {
            let output = packet.controller.run(&["doctor"]).await?;

            assert_eq!(output.code, 1, "{output:?}");
            for part in [
                "[crd] CRD packetclustertemplates.infrastructure.cluster.x-k8s.io: it is not installed",
                "[kind] Machine (cluster.x-k8s.io/v1beta2)",
                "[permissions] ServiceAccount cluster-api-provider-packet-system/",
                "it may not create, get, update leases (coordination.k8s.io); patch packetclusters/status",
                "credentials and orphans: not every kind can be read",
            ] {
                assert!(output.stdout.contains(part), "{part:?} is not in\n{}", output.stdout);
            }
            packet.installation.plane.establish(&capi::crds()?).await
        })
        .await
}
