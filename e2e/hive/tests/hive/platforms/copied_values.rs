//! Values that a new set copies from the cluster's workers, because Hive's guesses do not fit every cluster.

use anyhow::Result;
use keelson_e2e_hive::Platform::{Azure, Gcp, IbmCloud, OpenStack, Vsphere};
use keelson_e2e_hive::{Platform, Scenario, scenario};
use keelson_harness::inspection::plan;
use serde_json::{Value, json};

use super::{cluster_on, values};
use crate::{GENERATED, SYNCED, provider_patch};

/// The name of the installer's set in zone `a`, and the fields that are copied from it, with this value.
fn installers_set(platform: Platform, value: &str) -> (&'static str, Value) {
    match platform {
        Azure => ("worker-eastus1", json!({"vnet": value, "subnet": value, "networkResourceGroup": value})),
        Gcp => (
            "worker-a",
            json!({"networkInterfaces": [{"network": value, "subnetwork": value, "projectID": value}]}),
        ),
        IbmCloud => {
            ("worker-1", json!({"vpc": value, "resourceGroup": value, "networkResourceGroup": value}))
        }
        OpenStack => {
            ("worker-0", json!({"networks": [{"uuid": value}], "primarySubnet": value, "configDrive": true}))
        }
        _ => ("worker-0", json!({"template": value})),
    }
}

#[tokio::test]
async fn values_come_from_the_installers_set_and_never_from_an_administrators_and_the_plan_says_so()
-> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let mut pools = Vec::new();
            for platform in [Azure, Gcp, IbmCloud, OpenStack, Vsphere] {
                let cluster = cluster_on(hive, platform).await?;
                for (name, value) in [("admin", "private"), (installers_set(platform, "").0, "installed")] {
                    let spec = provider_patch(&installers_set(platform, value).1);
                    cluster.add_set(&format!("{}-{name}", cluster.infra), "worker", "a", spec).await?;
                }
                let draft = cluster.pool("batch");
                pools.push(if platform == OpenStack { draft } else { draft.zones(&["a"]) }.create().await?);
            }

            let planned = plan(hive).await?;
            hive.controller.start().await?;

            for (pool, line) in pools.iter().zip(&planned) {
                let (name, copied) = installers_set(pool.cluster.platform, "installed");
                assert!(
                    line.contains(&format!("installed from MachineSet {}-{name}", pool.cluster.infra)),
                    "{line}"
                );
                pool.until_true(SYNCED).await?;
                for (field, value) in copied.as_object().unwrap() {
                    assert_eq!(values(pool, &format!("/{field}")).await?, json!([value]), "{line}");
                }
            }
            assert_eq!(planned.len(), pools.len());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn in_an_existing_ibm_vpc_only_zones_with_a_known_subnet_get_a_set() -> Result<()> {
    scenario(async |hive| {
        let cluster = cluster_on(hive, IbmCloud).await?;
        for zone in ["a", "c"] {
            let spec =
                json!({"vpc": "own", "profile": "cx2-8x16", "primaryNetworkInterface": {"subnet": zone}});
            let name = format!("{}-worker-{}", cluster.infra, if zone == "a" { 1 } else { 3 });
            cluster.add_set(&name, "worker", zone, provider_patch(&spec)).await?;
        }

        let pool = cluster.pool("batch").platform(json!({"type": null})).synced("a=3 c=2").await?;

        assert_eq!(values(&pool, "/primaryNetworkInterface/subnet").await?, json!(["a", "c"]));
        assert_eq!(values(&pool, "/profile").await?, json!(["cx2-8x16", "cx2-8x16"]));
        pool.edit_platform(IbmCloud.listing(&["a", "b"])).await?;
        pool.until_failed(GENERATED, "no worker set names a subnet in us-south-2").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_vsphere_template_comes_from_a_master_in_the_same_domain_or_else_is_guessed() -> Result<()> {
    scenario(async |hive| {
        let cluster = cluster_on(hive, Vsphere).await?;
        cluster.master.patch(json!({"spec": {"providerSpec": {"value": {"template": "of-master"}}}})).await?;

        let pool = cluster.pool("batch").zones(&["a", "b"]).synced("a=3 b=2").await?;

        assert_eq!(values(&pool, "/template").await?, json!(["of-master", "vsphere-x7k2p-rhcos-fd-b"]));
        Ok(())
    })
    .await
}
