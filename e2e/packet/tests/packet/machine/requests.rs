//! The content of a create request.

use anyhow::Result;
use keelson_e2e_packet::metal::Operation;
use keelson_e2e_packet::{BOOTSTRAP_DATA, BOOTSTRAP_MARKER, scenario};
use serde_json::json;

use super::{another_pass, orders, until_error, until_ready};

#[tokio::test]
async fn the_request_holds_the_whole_spec_and_nothing_that_is_empty() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let full = json!({
            "os": "custom_ipxe", "ipxeURL": "http://127.0.0.1/boot", "billingCycle": "monthly",
            "tags": ["team:db", "tier:1"], "sshKeys": ["ssh-ed25519 AAAA one\n", "ssh-ed25519 AAAAB two"],
        });
        let full = packet.machine(&cluster, "full").control_plane().spec(full).create().await?;
        let empty = json!({"billingCycle": "", "ipxeURL": "", "hardwareReservationID": "", "sshKeys": []});
        let plain = packet.machine(&cluster, "plain").spec(empty).create().await?;
        until_ready(packet, &full).await?;
        until_ready(packet, &plain).await?;

        let namespace = format!("capp:namespace:{}", packet.namespace);
        let full_order = json!({
            "hostname": "full", "plan": "c3.small.x86", "operating_system": "custom_ipxe", "metro": "da",
            "billing_cycle": "monthly", "ipxe_script_url": "http://127.0.0.1/boot", "userdata": BOOTSTRAP_DATA,
            "tags": [
                "team:db", "tier:1",
                "capp:cluster-id:alpha", "capp:machine-uid:full", namespace, "kubernetes.io/role:master",
            ],
            "ssh_keys": [
                {"key": "ssh-ed25519 AAAA one", "label": "full-0"},
                {"key": "ssh-ed25519 AAAAB two", "label": "full-1"},
            ],
        });
        assert_eq!(orders(packet, "full"), [full_order]);
        let plain_order = json!({
            "hostname": "plain", "plan": "c3.small.x86", "operating_system": "ubuntu_22_04", "metro": "da",
            "userdata": BOOTSTRAP_DATA,
            "tags": ["capp:cluster-id:alpha", "capp:machine-uid:plain", namespace, "kubernetes.io/role:node"],
        });
        assert_eq!(orders(packet, "plain"), [plain_order]);
        assert_eq!(packet.metal.requests_to(Operation::CreateDevice)[0].headers["x-consumer-token"], "CAPP-v1beta1");

        // `another_pass` edits `spec.tags`. Tags apply only at creation, so the edit must cause no call.
        let changes = packet.metal_changes().len();
        another_pass(&plain).await?;
        assert_eq!(packet.metal_changes().len(), changes);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_project_without_ssh_keys_needs_the_machine_to_name_one() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        packet.metal.set_ssh_keys(&packet.project, &[])?;
        let keys = json!({"sshKeys": ["ssh-ed25519 AAAA own"]});
        let keyed = packet.machine(&cluster, "keyed").spec(keys).create().await?;
        let keyless = packet.machine(&cluster, "keyless").create().await?;

        assert_eq!(until_ready(packet, &keyed).await?.ssh_keys, ["ssh-ed25519 AAAA own"]);
        until_error(&keyless, "at least one SSH key").await?;

        packet.metal.set_ssh_keys(&packet.project, &["ssh-ed25519 AAAA project"])?;
        until_ready(packet, &keyless).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_machines_own_location_replaces_its_clusters() -> Result<()> {
    scenario(async |packet| {
        let cluster =
            packet.cluster("alpha").spec(json!({"metro": null, "facility": "da6"})).create().await?;
        for (name, spec, metro, facility) in [
            ("inherited", json!({}), json!(null), json!(["da6"])),
            ("metro", json!({"metro": "sv"}), json!("sv"), json!(null)),
            ("facility", json!({"facility": "ny7"}), json!(null), json!(["ny7"])),
        ] {
            let machine = packet.machine(&cluster, name).spec(spec).create().await?;
            until_ready(packet, &machine).await?;
            let order = &orders(packet, name)[0];
            assert_eq!((&order["metro"], &order["facility"]), (&metro, &facility), "{name}");
            assert!(machine.infra.get().await?.is("Synced"), "{name}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn userdata_is_a_go_template_and_only_a_control_plane_gets_the_key() -> Result<()> {
    scenario(async |packet| {
        let cluster = packet.ready_cluster("alpha").await?;
        let template = format!(
            "{BOOTSTRAP_MARKER} {}",
            r#"{{ .kubernetesVersion }} {{ .apiKey }} {{ .controlPlaneEndpoint }} {{ `{{ v1.instance_id }}` }}
               {{- /* a comment */}} {{ if .apiKey }}{{ "<&>" | printf "%s!" }}{{ else }}worker{{ end }}"#
        );
        let draft = |name| packet.machine(&cluster, name).bootstrap_data(&template);
        let (control_plane, worker) =
            (draft("cp").control_plane().create().await?, draft("worker").create().await?);

        let (key, endpoint) = (packet.metal.api_key(), packet.ips().remove(0).address.unwrap_or_default());
        assert_eq!(
            until_ready(packet, &control_plane).await?.userdata,
            format!("{BOOTSTRAP_MARKER} v1.34.3 {key} {endpoint} {{{{ v1.instance_id }}}} <&>!")
        );
        assert_eq!(
            until_ready(packet, &worker).await?.userdata,
            format!("{BOOTSTRAP_MARKER} v1.34.3 <no value> <no value> {{{{ v1.instance_id }}}} worker")
        );
        Ok(())
    })
    .await
}
