//! Mistakes in a pool, its ClusterDeployment or its Secret.

use anyhow::Result;
use keelson_e2e_hive::Platform::{Aws, Azure, Gcp, IbmCloud, Nutanix, OpenStack, Vsphere};
use keelson_e2e_hive::{Platform, scenario, vsphere_domain};
use keelson_harness::merge;
use serde_json::{Value, json};

use super::{cluster_on, default_spread, for_each};
use crate::{GENERATED, SYNCED};

/// Changes to a pool's platform, each with a part of the message that it must cause.
fn bad_pools(platform: Platform) -> Vec<(Value, &'static str)> {
    match platform {
        Aws => vec![],
        Azure => vec![
            (json!({"type": ""}), "platform.azure.type is empty"),
            (json!({"type": "Standard_D4"}), r#"eastus has no VM size "Standard_D4""#),
            (json!({"zones": [""]}), "zones has an empty entry"),
            (json!({"type": "Standard_A4", "zones": ["1"]}), "Standard_A4 in eastus has no zones"),
        ],
        Gcp => vec![
            (json!({"type": ""}), "platform.gcp.type is empty"),
            (json!({"zones": [""]}), "cannot name a set"),
            (json!({"osDisk": {"encryptionKey": {"kmsKeyServiceAccount": "a"}}}), "has no kmsKey"),
        ],
        IbmCloud => vec![
            (json!({"type": ""}), "no worker set has a profile"),
            (json!({"dedicatedHosts": [{"name": "only"}]}), "1 dedicatedHosts for 3 zones"),
            (json!({"zones": ["us-south-1", "us-south-1"]}), "us-south-1 twice"),
        ],
        Nutanix => vec![
            (json!({"memoryMiB": 0}), "platform.nutanix.memoryMiB must be above 0"),
            (json!({"dataDisks": [{"diskSize": "0"}]}), "dataDisks[0].diskSize"),
            (
                json!({"dataDisks": [{"diskSize": "1Gi", "dataSource": {"type": "uuid"}}]}),
                "neither a uuid nor a name",
            ),
        ],
        OpenStack => vec![(json!({"flavor": ""}), "platform.openstack.flavor is empty")],
        Vsphere => vec![
            (json!({"cpus": 0}), "platform.vsphere.cpus must be above 0"),
            (json!({"osDisk": null}), "osDisk.diskSizeGB must be above 0"),
        ],
    }
}

#[tokio::test]
async fn a_bad_pool_names_the_cause_writes_nothing_and_does_not_block_other_pools() -> Result<()> {
    scenario(async |hive| {
        for_each(&Platform::ALL[1..], async |platform| {
            let cluster = cluster_on(hive, platform).await?;
            for (index, (changes, cause)) in bad_pools(platform).into_iter().enumerate() {
                let pool = cluster.pool(&format!("bad{index}")).platform(changes).create().await?;
                pool.until_failed(GENERATED, cause).await?;
            }
            let aws = json!({"type": "m6i.large", "rootVolume": {"size": 1, "type": "gp3"}});
            let both = cluster.pool("both").spec(json!({"platform": {"aws": aws}})).create().await?;
            both.until_failed(GENERATED, &format!("keep only {}", platform.key())).await?;
            assert_eq!(cluster.remote.changes(), [""; 0]);

            both.edit(json!({"platform": {"aws": null}})).await?;

            both.until_spread(default_spread(platform)).await?;
            both.until_reason("UnsupportedConfiguration", "ConfigurationSupported").await.map(drop)
        })
        .await
    })
    .await
}

#[tokio::test]
async fn an_override_with_too_few_dedicated_hosts_is_refused() -> Result<()> {
    scenario(async |hive| {
        let draft = cluster_on(hive, IbmCloud).await?.pool("batch");
        let pool = draft.annotated("override-machinepool-platform", "true").synced("a=2 b=2 c=1").await?;

        pool.edit_platform(json!({"dedicatedHosts": [{"name": "only"}]})).await?;

        pool.until_failed(GENERATED, "1 dedicatedHosts for 3 zones").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_mistyped_zone_is_named_with_the_real_zones_and_changes_no_set() -> Result<()> {
    scenario(async |hive| {
        for_each(&[Aws, Azure, Gcp, IbmCloud, Nutanix, Vsphere], async |platform| {
            let pool =
                cluster_on(hive, platform).await?.pool("batch").zones(&["a", "b"]).synced("a=3 b=2").await?;
            pool.until_true(SYNCED).await?;

            pool.edit_platform(platform.listing(&["a", "x"])).await?;

            let message =
                pool.until_failed(GENERATED, &format!("use the zone {:?}", platform.zone("x"))).await?;
            let real = ["b", "c"].map(|zone| platform.zone(zone)).join(", ");
            assert!(message.contains("has no such zone") && message.contains(&real), "{message}");
            assert!(!pool.get().await?.is(SYNCED));
            assert_eq!(pool.cluster.remote.writes().len(), 2);
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_bad_edit_of_the_cluster_deployment_changes_no_set() -> Result<()> {
    let mut elsewhere = vsphere_domain("a");
    elsewhere["server"] = json!("other.example");
    let cases = |platform| match platform {
        Azure => vec![
            (json!({"region": "eastus' or 1"}), "not the name of a region"),
            (json!({"region": "east"}), "lists nothing"),
        ],
        Gcp => vec![
            (json!({"region": ".*"}), "not the name of a region"),
            (json!({"credentialsSecretRef": null}), "no credentialsSecretRef"),
        ],
        IbmCloud => vec![(json!({"region": "localhost/"}), "not the name of a region")],
        Nutanix => vec![(json!({"failureDomains": []}), "no failure domain with a Prism Element")],
        _ => vec![
            (json!({"infrastructure": {"failureDomains": [elsewhere]}}), "is not in the cluster's vcenters"),
            (json!({"infrastructure": {"failureDomains": []}}), "has no failure domain"),
            (json!({"infrastructure": null}), "must be upgraded"),
        ],
    };
    scenario(async |hive| {
        for_each(&[Azure, Gcp, IbmCloud, Nutanix, Vsphere], async |platform| {
            let pool = cluster_on(hive, platform).await?.pool("batch").synced("a=2 b=2 c=1").await?;

            for (changes, cause) in cases(platform) {
                pool.cluster
                    .deployment
                    .patch(json!({"spec": {"platform": {platform.key(): changes}}}))
                    .await?;
                pool.until_failed(GENERATED, cause).await?;
            }

            assert_eq!(pool.cluster.remote.writes().len(), 3);
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_master_without_an_image_stops_only_the_creation_of_sets() -> Result<()> {
    scenario(async |hive| {
        for_each(&[Gcp, Nutanix, OpenStack], async |platform| {
            let cluster = cluster_on(hive, platform).await?;
            let old = cluster.pool("old").synced(default_spread(platform)).await?;
            cluster
                .master
                .patch(json!({"spec": {"providerSpec": {"value": {"image": null, "disks": null}}}}))
                .await?;

            let new = cluster.pool("new").create().await?;

            new.until_failed(GENERATED, "no master Machine names an image").await?;
            if platform == Nutanix {
                assert!(
                    new.until_reason("UnsupportedConfiguration", "MissingRHCOSImage")
                        .await?
                        .is("UnsupportedConfiguration")
                );
            }
            old.edit(json!({"replicas": 3})).await?;
            old.until_spread(if platform == OpenStack { "=3" } else { "a=1 b=1 c=1" }).await.map(drop)
        })
        .await
    })
    .await
}

/// The only key of a Secret's values, and its value.
fn only_entry(data: &Value) -> Option<(String, String)> {
    let (key, value) = data.as_object()?.iter().next()?;
    Some((key.clone(), value.as_str()?.into()))
}

fn edited(file: &str, changes: Value) -> String {
    let mut file: Value = serde_json::from_str(file).unwrap_or_default();
    merge(&mut file, changes);
    file.to_string()
}

#[tokio::test]
async fn a_bad_secret_is_named_and_chooses_no_host_and_a_good_one_works_however_it_was_saved() -> Result<()> {
    scenario(async |hive| {
        let foreign = hive.clouds.foreign_url();
        for_each(&Platform::WITH_REST_API, async |platform| {
            let pool = cluster_on(hive, platform).await?.pool("batch").synced("a=2 b=2 c=1").await?;
            let (key, good) = only_entry(&hive.clouds.new_secret(platform)?).unwrap();
            let mut cases = vec![("\n".to_owned(), "is empty"), ("x".repeat(70_000), "larger than 64 KiB")];
            cases.extend(match platform {
                Azure => vec![
                    (good.replace('}', ""), "is not a JSON object"),
                    (
                        edited(&good, json!({"clientSecret": null, "clientCertificate": "absent.pem"})),
                        "lacks `clientSecret`",
                    ),
                    (edited(&good, json!({"tenantId": foreign})), "neither a GUID nor a DNS name"),
                    (edited(&good, json!({"subscriptionId": "../x"})), "not a GUID"),
                    (
                        edited(&good, json!({"clientSecret": "wrong"})),
                        "401: invalid_client; check the cluster's credentials",
                    ),
                ],
                Gcp => vec![
                    (
                        edited(&good, json!({"type": "external_account", "token_url": foreign})),
                        "is not service_account",
                    ),
                    (edited(&good, json!({"universe_domain": "localhost"})), "is not googleapis.com"),
                    (edited(&good, json!({"private_key": "text"})), "not an RSA key"),
                    (
                        edited(&good, json!({"private_key_id": "wrong"})),
                        "400: invalid_grant; check the cluster's credentials",
                    ),
                ],
                _ => vec![
                    ("two words".into(), "characters that no token has"),
                    ("wrong".into(), "400: BXNIM0415E"),
                ],
            });
            pool.cluster.set_cloud_secret(json!({"misspelt": good})).await?;
            pool.until_failed(GENERATED, &format!("lacks the key `{key}`")).await?;
            pool.edit(json!({"replicas": 3})).await?;
            for (value, cause) in cases {
                pool.cluster.set_cloud_secret(json!({&key: value})).await?;
                pool.until_failed(GENERATED, cause).await?;
            }
            assert_eq!(pool.cluster.remote.writes().len(), 3);

            // The fixture fails the scenario if a request reaches the foreign URL.
            let saved = match platform {
                Azure => edited(&good, json!({"activeDirectoryEndpointUrl": foreign}))
                    .replace("clientId", "ClientID"),
                Gcp => edited(&good, json!({"token_uri": foreign, "project_id": null})),
                _ => good,
            };
            pool.cluster.set_cloud_secret(json!({key: format!("\u{feff}{saved}\r\n")})).await?;

            pool.until_spread("a=1 b=1 c=1").await.map(drop)
        })
        .await
    })
    .await
}

#[tokio::test]
async fn gcp_credentials_that_cannot_give_a_token_still_serve_a_pool_that_lists_its_zones() -> Result<()> {
    scenario(async |hive| {
        let cluster = cluster_on(hive, Gcp).await?;
        let file = json!({"type": "external_account", "token_url": hive.clouds.foreign_url()});
        cluster.set_cloud_secret(json!({"osServiceAccount.json": file.to_string()})).await?;

        let pool = cluster.pool("batch").zones(&["a"]).synced("a=5").await?;

        pool.until_event("warns", |event| event.reason == "LookupDenied" && event.note.contains("unchecked"))
            .await?;
        pool.edit_platform(json!({"zones": ["us-east1-b"]})).await?;
        pool.until_failed(GENERATED, "is not in the cluster's region us-central1").await?;
        assert_eq!(hive.clouds.calls(), []);
        Ok(())
    })
    .await
}
