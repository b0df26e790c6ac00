//! Compares our sets with those that Hive's own Go code wrote, for one recorded case on each platform.
//!
//! The recordings are `hive/golden/<platform>.json` in `KEELSON_UPSTREAM`.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use keelson_e2e_hive::Platform::{Azure, Gcp, IbmCloud};
use keelson_e2e_hive::clouds::{gcp_zone, ibm_zone};
use keelson_e2e_hive::{FINALIZER, Hive, Platform, Pool, Scenario, scenario};
use keelson_harness::preview::preview_as_reader;
use keelson_harness::witness::stop;
use keelson_harness::{Object, manifests, merge};
use serde_json::{Value, json};

use super::for_each;
use crate::{APPLIED, SYNCED};

/// The recorded cluster is called `demo`. It is renamed after its platform, so that all seven fit in one hub.
fn read(platform: Platform) -> Result<Object> {
    let upstream = manifests::upstream()?.context("KEELSON_UPSTREAM is not set")?;
    let text = fs::read_to_string(upstream.join(format!("hive/golden/{}.json", platform.key())))?;
    Ok(serde_json::from_str(&text.replace("demo", platform.key()))?)
}

/// Creates the recorded inputs. Only the credentials are ours, because the recorded ones are placeholders.
async fn create_inputs(hive: &Hive, platform: Platform, golden: &Object) -> Result<Pool> {
    let listed = |pointers: &[&str]| {
        pointers.iter().flat_map(|pointer| golden.items(pointer)).cloned().map(Object).collect::<Vec<_>>()
    };
    let list: Vec<Value> = match platform {
        Azure => listed(&["/inputs/cloud/skus/value", "/inputs/cloud/skus2/value"])
            .into_iter()
            .map(|sku| sku.0)
            .collect(),
        Gcp => {
            let zones = listed(&["/inputs/cloud/zones.list/items", "/inputs/cloud/zones.list2/items"]);
            zones.iter().map(|zone| gcp_zone(zone.text("/name"), "UP")).collect()
        }
        IbmCloud => {
            let zones = listed(&["/inputs/cloud/ListRegionZones/zones"]);
            zones.iter().map(|zone| ibm_zone(zone.text("/name"), zone.text("/status"))).collect()
        }
        _ => Vec::new(),
    };
    hive.clouds.set_list(platform, list);

    let inputs = &golden["inputs"];
    let mut spec = inputs["clusterDeployment"]["spec"].clone();
    spec["platform"][platform.key()]["credentialsSecretRef"] = json!({});
    spec["clusterMetadata"]["adminKubeconfigSecretRef"] = json!({});
    let cluster = hive.cluster(platform.key()).on(platform).with(json!({"spec": spec})).create().await?;
    cluster.master.delete().await?;
    for object in golden.items("/inputs/remoteMachineSets").chain([&inputs["masterMachine"]]) {
        cluster.remote.api.create(without_namespace(object)).await?;
    }
    let draft = cluster.pool("batch").spec(json!({"platform": null})).spec(inputs["pool"]["spec"].clone());
    draft.metadata(json!({"finalizers": [FINALIZER]})).create().await
}

fn without_namespace(object: &Value) -> Value {
    let mut object = object.clone();
    merge(&mut object, json!({"metadata": {"namespace": null}, "status": null}));
    object
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn our_sets_equal_those_that_hive_wrote() -> Result<()> {
    let no_stream = json!({"labels": {"machineconfiguration.openshift.io/osstream": null}});
    let template = json!({"metadata": no_stream, "spec": {"lifecycleHooks": null}});
    let left_out = json!({"metadata": no_stream, "spec": {"template": template}, "status": null});
    scenario(async |hive| {
        for_each(&Platform::ALL, async |platform| {
            let golden = read(platform)?;
            let pool = create_inputs(hive, platform, &golden).await?;
            pool.until_true(APPLIED).await?;

            let mut expected: Vec<Value> = golden.items("/go/machineSets").cloned().collect();
            for set in &mut expected {
                merge(set, left_out.clone());
            }
            if platform == Gcp {
                // Hive gives the extra replica to the first zone of GCP's reply. We sort a new pool's zones.
                let shares: Vec<Value> = expected.iter().map(|set| set["spec"]["replicas"].clone()).collect();
                expected.sort_by_key(|set| set["metadata"]["name"].to_string());
                for (set, share) in expected.iter_mut().zip(shares) {
                    set["spec"]["replicas"] = share;
                }
            }
            let sent = pool.cluster.remote.writes();
            assert_eq!(sent.len(), expected.len());
            for (mut call, expected) in sent.into_iter().zip(expected) {
                merge(&mut call.body, json!({"metadata": {"annotations": null}}));
                assert_eq!(call.body, expected);
            }
            Ok(())
        })
        .await?;
        ensure_azure_requests_equal_hives(hive)
    })
    .await
}

/// Hive's real Azure client made the recorded requests: one for a token, then the first page.
fn ensure_azure_requests_equal_hives(hive: &Hive) -> Result<()> {
    let pairs =
        |text: &str| url::form_urlencoded::parse(text.as_bytes()).into_owned().collect::<BTreeMap<_, _>>();
    let (golden, ours) = (read(Azure)?, hive.clouds.calls());
    let ours: Vec<_> = ours.iter().filter(|call| call.platform == Azure).collect();
    for (index, call) in ours[..2].iter().enumerate() {
        let (path, query) =
            golden.text(&format!("/go/cloudCalls/{index}/uri")).split_once('?').context("no query")?;
        assert_eq!((path, pairs(query)), (&*call.path, call.query.clone()));
        assert!(pairs(golden.text(&format!("/go/cloudCalls/{index}/body"))).keys().eq(call.form.keys()));
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn a_hub_with_all_seven_platforms_is_taken_over_with_an_empty_plan_and_no_write() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let mut pools = Vec::new();
            for platform in Platform::ALL {
                let golden = read(platform)?;
                let pool = create_inputs(hive, platform, &golden).await?;
                for set in golden.items("/go/machineSets") {
                    pool.cluster.remote.api.create(without_namespace(set)).await?;
                }
                pool.patch_status(golden["go"]["poolStatus"].clone()).await?;
                pools.push(pool);
            }

            for overrides in ["false", "true"] {
                let annotations = json!({"hive.openshift.io/override-machinepool-platform": overrides});
                for pool in &pools {
                    pool.patch(json!({"metadata": {"annotations": annotations}})).await?;
                }
                let planned = preview_as_reader(hive, &[], &[]).await?;
                // moto does not have the recorded image and network.
                let problems = planned.problems();
                assert!(problems.iter().all(|it| it.starts_with("aws-batch: found no ")), "{problems:#?}");
                let empty = json!({"objects": 7, "changes": 0, "destructive": 0, "waiting": 0, "skipped": 0, "errors": 0, "problems": problems.len()});
                assert_eq!(planned.plan["summary"], empty, "{planned:?}");

                hive.controller.start().await?;
                for pool in &pools {
                    assert!(pool.until_true(APPLIED).await?.is(SYNCED));
                }
                hive.reconcile_again(&pools.iter().map(|pool| &**pool).collect::<Vec<_>>()).await?;
                stop(hive).await?;

                for pool in &pools {
                    assert_eq!(pool.cluster.remote.changes(), [""; 0], "{}", pool.name());
                }
            }
            Ok(())
        })
        .await
}
