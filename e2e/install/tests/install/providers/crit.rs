//! The release of `crit-controlplane`, with `capp-packet` as the infrastructure provider.

use anyhow::Result;
use keelson_e2e_crit::{self as crit, Scenario};
use keelson_e2e_packet::{PACKET_MACHINE, metal};
use keelson_harness::capi::{self, MACHINE};
use keelson_harness::{Object, eventually, manifests};
use serde_json::json;

use super::packet;
use crate::real_stack::{Boot, create_move_and_delete};
use crate::templates::{create, texts, with_foreign_crds};
use crate::{release, takeover};

#[tokio::test]
async fn the_template_gets_three_provisioned_machines_on_packet() -> Result<()> {
    (Scenario::default().settings(Some(metal::Settings::default())).private(with_foreign_crds()?))
        .run(async |crit| {
            let packet = crit.packet()?;
            packet.metal.set_ssh_keys(&packet.project, &["admin"])?;
            let values = packet::values(packet)
                .with("KUBERNETES_VERSION", crit::NEXT_VERSION)
                .with("CONTROL_PLANE_MACHINE_COUNT", "3");

            create(crit, "control-plane-crit", "cluster-template.yaml", &values).await?;

            let are_ready = |all: &Vec<Object>| {
                all.len() == 3 && all.iter().all(|infra| capi::is_provisioned(infra) && infra.is("Ready"))
            };
            eventually("three machines are ready", async || crit.api.list(PACKET_MACHINE).await, are_ready)
                .await?;
            assert_eq!(crit.api.list(MACHINE).await?.len(), 3);
            for device in packet.devices() {
                let config = &manifests::parse(&device.userdata)?[0];
                let scripts = texts(&config["write_files"]).concat();
                assert!(
                    scripts.contains("/release/v1.19.16/bin/")
                        && scripts.contains("size=$(cat /var/lib/crit/e2d-size)")
                        && crit::CloudConfig::parse(&device.userdata)?.file("/var/lib/crit/e2d-size")? == "3"
                        && !scripts.contains("{{"),
                    "{scripts}"
                );
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_flags_of_the_go_controller_are_kept() -> Result<()> {
    takeover::ensure_flags_are_kept(Scenario::default(), "crit-controlplane").await
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL and KEELSON_CAPI_CORE"]
async fn a_cluster_is_provisioned_and_moved_with_no_device_created_or_destroyed() -> Result<()> {
    let (metal, project, [source, target]) =
        packet::real_stacks(&["--bootstrap", "crit", "--control-plane", "crit"], crit::NEXT_VERSION).await?;
    let template = release::version_of("control-plane-crit")?.join("cluster-template.yaml");
    let objects = source
        .generate(&[
            "--from",
            &template.to_string_lossy(),
            "--control-plane-machine-count=3",
            "--worker-machine-count=0",
        ])
        .await?;
    let uploads = vec![("crit-config", json!({"config": crit::CONTROL_PLANE_CONFIG}))];

    create_move_and_delete(&source, &target, objects, Boot { first_machines: 3, uploads }, || {
        metal.requests().iter().filter(|call| call.is_mutating()).count()
    })
    .await?;

    assert_eq!((metal.devices_created(), metal.devices(&project).len()), (3, 0));
    Ok(())
}
