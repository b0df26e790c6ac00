//! `doctor` reports problems and changes nothing in metal-stack.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::catalog::PROJECT;
use keelson_e2e_metal::{NEIGHBOUR_UID, Scenario, cluster_tag};
use keelson_harness::Kind;
use keelson_harness::go_provider::deployment;
use keelson_harness::inspection::doctor;
use keelson_harness::witness::stop;
use serde_json::json;

const EXTENSION: (&str, &str) = ("app.kubernetes.io/name", "gardener-extension-provider-metal");

/// This needs a private seed, because any shoot on the seed could own a resource.
#[tokio::test]
async fn orphans_the_go_controller_and_a_refused_credential_are_named() -> Result<()> {
    (Scenario::default().private(|_| {}))
        .run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            stop(gardener).await?;
            let managed = [
                "firewall.metal-stack.io/managed-by=firewall-controller-manager".into(),
                cluster_tag("other"),
            ];
            gardener.add_firewall("other", &gardener.add_network(None)?, json!({"tags": managed}))?;
            let extension =
                gardener.api.create(deployment("go", EXTENSION, &["--disable-controllers=worker"])).await?;
            let (firewall, writes) =
                (gardener.metal.firewalls(&cluster_tag(NEIGHBOUR_UID)).remove(0), gardener.metal.writes());
            let mut networks = gardener.metal.networks().into_iter();
            let network = networks.find(|it| it.labels.values().any(|uid| uid == NEIGHBOUR_UID)).unwrap();

            let expected = [
                format!("go-controller: Deployment {}/go", gardener.namespace),
                format!("orphan: firewall {} on machine {} in project {PROJECT}", firewall.name, firewall.id),
                format!("orphan: network {} ({}) in project {PROJECT}", network.id, network.prefixes[0]),
            ];
            assert_eq!(doctor(gardener).await?.findings(), expected);

            extension
                .patch(deployment("go", EXTENSION, &["--disable-controllers=worker,infrastructure"]))
                .await?;
            gardener.metal.free_machine(&firewall.id)?;
            gardener.metal.edit_network(&network.id, |network| network.labels.clear())?;
            shoot.delete().await?;
            assert_eq!(
                gardener.controller.run(&["doctor"]).await?.success()?.stdout,
                "There are no findings.\n"
            );

            let wrong = json!({"data": null, "stringData": {"metalAPIHMac": "wrong"}});
            let name = shoot.get().await?.text("/spec/secretRef/name").to_owned();
            gardener.api.object(Kind::SECRET, &name).patch(wrong).await?;
            let finding = format!("credentials: Infrastructure {}/{}", gardener.namespace, shoot.name());
            assert_eq!(
                (doctor(gardener).await?.findings(), gardener.metal.writes()),
                (vec![finding], writes)
            );
            Ok(())
        })
        .await
}
