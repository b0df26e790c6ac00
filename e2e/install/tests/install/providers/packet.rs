//! The release of `capp-packet`.

use anyhow::Result;
use keelson_e2e_packet::{Packet, Scenario, metal};
use keelson_harness::Controller;
use serde_json::json;

use crate::real_stack::{Boot, Management, NO_KUBEADM, create_move_and_delete, without_kubeadm};
use crate::templates::{create, provision, with_foreign_crds};
use crate::values::{AWKWARD_PASSWORD, Values};
use crate::{release, takeover};

fn values_for(metal: &metal::Simulator, project: &str) -> Values {
    Values::new().with_all(&[
        ("PACKET_API_KEY", &metal.api_key()),
        ("PROJECT_ID", project),
        ("METRO", "da"),
        ("CONTROLPLANE_NODE_TYPE", "c3.small.x86"),
        ("WORKER_NODE_TYPE", "m3.small.x86"),
        ("SSH_KEY", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 admin"),
    ])
}

pub fn values(packet: &Packet) -> Values {
    values_for(&packet.metal, &packet.project)
}

#[test]
fn the_api_key_arrives_unchanged() -> Result<()> {
    let file = release::components_file("infrastructure-packet")?;
    for key in
        ["0123456789", AWKWARD_PASSWORD, "  leading", "trailing ", "\ttab", "$${HOME} é", r#"s3cr3t\""#]
    {
        let objects = Values::new().with("PACKET_API_KEY", key).fill(&file)?;
        let secret = objects.into_iter().find(|object| object["kind"] == "Secret").unwrap_or_default();
        assert_eq!(secret["stringData"], json!({"PACKET_API_KEY": key}));
    }
    Ok(())
}

#[tokio::test]
async fn both_flavors_get_ready_machines_whose_scripts_are_filled_in() -> Result<()> {
    (Scenario::default().private(with_foreign_crds()?))
        .run(async |packet| {
            packet.metal.set_ssh_keys(&packet.project, &["admin"])?;
            for (name, file) in [("cpem", "cluster-template.yaml"), ("bgp", "cluster-template-kube-vip.yaml")]
            {
                let values = values(packet).with("CLUSTER_NAME", name);
                provision(packet, &create(packet, "infrastructure-packet", file, &values).await?).await?;
            }

            assert_eq!(packet.devices().len(), 4);
            for device in packet.devices() {
                let unfilled = device.userdata.replace("{{ v1.instance_id }}", "");
                assert!(!unfilled.contains("{{") && !unfilled.contains("<no value>"), "{unfilled}");
                assert_eq!(unfilled.contains(&packet.metal.api_key()), device.hostname.ends_with("leader"));
                assert_eq!(unfilled.contains("kube-vip"), device.hostname == "bgp-leader");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_flags_of_the_go_controller_are_kept() -> Result<()> {
    takeover::ensure_flags_are_kept(Scenario::default(), "capp-packet").await
}

/// Two management clusters with `capp-packet` and these other providers, on one simulator. Returns the
/// project too.
pub async fn real_stacks(
    providers: &[&str],
    version: &str,
) -> Result<(metal::Simulator, String, [Management; 2])> {
    let metal = metal::Simulator::start(metal::Settings::default()).await?;
    let project = metal.add_project();
    metal.set_ssh_keys(&project, &["admin"])?;
    let values = values_for(&metal, &project).with("KUBERNETES_VERSION", version);
    let adjust = |controller: &Controller| {
        controller.set_env("METAL_API_URL", metal.url());
    };
    let providers = [&["--infrastructure", "packet"], providers].concat();
    let pair = [
        Management::init(&providers, &values, adjust).await?,
        Management::init(&providers, &values, adjust).await?,
    ];
    Ok((metal, project, pair))
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL and KEELSON_CAPI_CORE"]
async fn a_cluster_is_provisioned_and_moved_with_no_device_created_or_destroyed() -> Result<()> {
    let (metal, project, [source, target]) = real_stacks(&NO_KUBEADM, "v1.34.3").await?;
    source.generate(&["--flavor=kube-vip"]).await?;
    let objects = without_kubeadm(source.generate(&[]).await?)?;

    create_move_and_delete(&source, &target, objects, Boot::all_at_once(), || {
        metal.requests().iter().filter(|call| call.is_mutating()).count()
    })
    .await?;

    assert_eq!((metal.devices_created(), metal.devices(&project).len()), (3, 0));
    Ok(())
}
