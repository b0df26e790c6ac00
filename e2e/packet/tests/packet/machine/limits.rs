//! Input that exceeds a limit fails only its own object. The controller runs with a memory limit.

use anyhow::Result;
use keelson_e2e_packet::metal::{Calls, Operation, Outcome};
use keelson_e2e_packet::scenario;
use serde_json::json;

use super::{running, until_error, until_failed, until_ready};

#[tokio::test]
async fn a_list_that_is_too_large_or_too_long_does_not_count_as_empty() -> Result<()> {
    scenario(async |packet| {
        packet.controller.cap_memory()?;
        let cluster = packet.ready_cluster("alpha").await?;
        let endless = json!({"devices": [], "meta": {"current_page": 1, "last_page": 1_000_000, "total": 0}});
        for (name, outcome, complaint) in [
            ("large", Outcome::Oversized(300 << 20), "larger than 32 MiB"),
            ("long", Outcome::Body(endless), "more than 1000 pages"),
        ] {
            let fault =
                packet.metal.inject(Calls::to(Operation::ListDevices).containing(name).after_work(outcome));
            let (machine, earlier) =
                (packet.machine(&cluster, name).create().await?, packet.metal.devices_created());

            until_error(&machine, complaint).await?;

            assert_eq!(packet.metal.devices_created(), earlier);
            fault.clear();
            until_ready(packet, &machine).await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_runaway_userdata_template_fails_only_its_own_machine() -> Result<()> {
    scenario(async |packet| {
        packet.controller.cap_memory()?;
        let cluster = packet.ready_cluster("alpha").await?;
        let doubling = r#"{{ $x := "ab" }}{{ range 60 }}{{ $x = print $x $x }}{{ end }}"#;
        for (name, template, complaint) in [
            ("wide", r#"{{ printf "%999999d" 1 }}"#.repeat(500), "1 MiB of output"),
            ("doubling", doubling.into(), "1 MiB of output"),
            ("looping", "{{ range 1000000000 }}{{ end }}".into(), "10000 loop turns"),
            (
                "recursive",
                r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#.into(),
                "cannot be rendered",
            ),
            (
                "nested",
                format!("{{{{ {}1{} }}}}", "(".repeat(100_000), ")".repeat(100_000)),
                "500 parentheses",
            ),
        ] {
            let machine = packet.machine(&cluster, name).bootstrap_data(&template).create().await?;

            let message = until_failed(&machine, "CreateError", "InstanceProvisionFailed").await?;

            assert!(message.contains(complaint), "{name}: {message}");
        }
        running(packet, &cluster, "sibling").await.map(drop)
    })
    .await
}
