//! `plan -f` lists what applying a file makes the controller do, and changes nothing.

use std::fs;

use anyhow::Result;
use keelson_e2e_hive::{Cluster, Hive, MACHINE_POOL, Scenario, scenario};
use keelson_harness::preview::{Preview, preview, preview_as_reader};
use keelson_harness::{Object, leash, merge};
use serde_json::{Value, json};

use crate::APPLIED;

/// The changes of a preview, in the words of the remote's record of writes.
fn as_writes(planned: &Preview) -> Vec<String> {
    let write = |change: &Object| {
        let verb = change.text("/action").replace("update", "patch").replace("destroy", "delete");
        format!("{verb} {}s {}", change.text("/resource").to_lowercase(), change.text("/name"))
    };
    planned.changes().iter().map(write).collect()
}

/// Previews a pool's manifest, hands it to kubectl, and checks that the remote then gets the listed writes.
async fn preview_then_run(hive: &Hive, cluster: &Cluster, verb: &str, manifest: &Value) -> Result<Preview> {
    let pool = hive.api.object(MACHINE_POOL, "alpha-worker");
    let stored_spec =
        async || anyhow::Ok(pool.find().await?.map(|pool| (pool["spec"].clone(), pool.is_deleting())));
    let (stored, written) = (stored_spec().await?, cluster.remote.changes().len());
    let flags: &[&str] = if verb == "delete" { &["--delete"] } else { &[] };

    let planned = preview(hive, std::slice::from_ref(manifest), flags).await?;

    assert_eq!((stored_spec().await?, cluster.remote.changes().len()), (stored, written));
    assert_eq!((planned.code, planned.unchecked()), (1, vec![]), "{planned:?}");
    let folder = leash::directory("pool")?;
    let file = folder.path().join("pool.json");
    fs::write(&file, manifest.to_string())?;
    hive.kubectl(&[verb, "--wait=false", "-f", &file.to_string_lossy()]).await?.success()?;
    if verb == "delete" {
        pool.until_gone().await?;
    } else {
        let is_applied = |pool: &Object| {
            pool.condition(APPLIED).message
                == format!("generation {} is applied", pool["metadata"]["generation"])
        };
        pool.until("is applied", is_applied).await?;
        hive.reconcile_again(&[&pool]).await?;
    }
    assert_eq!(cluster.remote.changes()[written..], as_writes(&planned));
    Ok(planned)
}

#[tokio::test]
async fn what_a_preview_lists_is_what_the_controller_then_writes() -> Result<()> {
    scenario(async |hive| {
        let cluster = hive.cluster("alpha").create().await?;
        let pool = |zones: &[&str]| cluster.pool("worker").zones(zones);
        let labelled = |replicas: i64| json!({"replicas": replicas, "labels": {"tier": "web"}});

        // Each edit, with the number of its changes and of the destructive ones.
        let mut previews = Vec::new();
        for (verb, draft, counts) in [
            ("apply", pool(&["a", "b"]).spec(labelled(5)), [2, 0]),
            ("apply", pool(&["a", "b"]).spec(labelled(4)), [1, 1]),
            ("apply", pool(&["b", "c"]).spec(labelled(4)), [2, 1]),
            // The file no longer has `replicas` and `labels`, so applying it removes them.
            ("apply", pool(&["b", "c"]).autoscaling(2, 8), [5, 0]),
            ("apply", pool(&["b", "c"]).autoscaling(2, 7), [1, 1]),
            ("delete", pool(&["b", "c"]), [4, 4]),
        ] {
            let planned = preview_then_run(hive, &cluster, verb, &draft.manifest()).await?;
            assert_eq!(
                ["changes", "destructive"].map(|it| &planned.plan["summary"][it]),
                counts,
                "{planned:?}"
            );
            previews.push(planned);
        }

        assert_eq!(
            previews[1].changes()[0]["fields"],
            json!([{"path": "spec.replicas", "old": 3, "new": 2}])
        );
        assert_eq!(previews[4].summary(), ["update MachineAutoscaler alpha-x7k2p-worker-us-east-2c!"]);
        let metrics = hive.controller.metrics().await?.unwrap_or_default();
        assert!(
            metrics.lines().any(|line| line.starts_with("keelson_cloud_requests") && line.contains("200")),
            "{metrics}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_paused_cluster_can_be_planned_as_resumed_and_its_hibernation_and_deletion_are_destructive()
-> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            cluster.annotate("syncset-pause", Some("true")).await?;
            cluster.annotate("reconcile-pause", Some("true")).await?;
            let pool = [cluster.pool("worker").zones(&["a"]).manifest()];

            let paused = preview_as_reader(hive, &pool, &[]).await?;
            assert_eq!((paused.code, paused.plan.text("/objects/0/state")), (0, "skipped"), "{paused:?}");
            let resumed = preview_as_reader(hive, &pool, &["--unpause"]).await?;
            assert_eq!(resumed.summary(), ["create MachineSet alpha-x7k2p-worker-us-east-2a"]);

            let mut deployment = [cluster.manifest()];
            merge(&mut deployment[0], json!({"spec": {"powerState": "Hibernating"}}));
            assert_eq!(preview(hive, &deployment, &[]).await?.summary(), ["update cluster alpha!"]);
            assert_eq!(
                preview(hive, &deployment, &["--delete"]).await?.summary(),
                ["destroy cluster alpha!"]
            );
            cluster.deployment.patch(json!({"spec": {"preserveOnDelete": true}})).await?;
            assert_eq!(preview(hive, &deployment, &["--delete"]).await?.code, 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_stored_kubeconfig_goes_to_no_server_that_only_a_file_names() -> Result<()> {
    Scenario::default()
        .stopped()
        .run(async |hive| {
            let cluster = hive.cluster("alpha").create().await?;
            cluster.set_condition("ActiveAPIURLOverride", "True").await?;
            let pool = cluster.pool("worker").zones(&["a"]).manifest();
            // Both overrides lead to the cluster itself, whose record would show a request.
            let url = format!("https://localhost:{}", cluster.remote.address().port());

            for config in [json!({"apiURLOverride": url}), json!({"apiServerIPOverride": "127.0.0.1"})] {
                let (mut deployment, changes) =
                    (cluster.manifest(), json!({"spec": {"controlPlaneConfig": config}}));
                merge(&mut deployment, changes.clone());
                let (files, calls) = ([deployment, pool.clone()], cluster.remote.calls().len());

                let refused = preview(hive, &files, &[]).await?;

                assert!(
                    refused.plan.text("/objects/0/reason").contains("only the files name"),
                    "{refused:?}"
                );
                assert_eq!((refused.code, cluster.remote.calls().len()), (2, calls));
                cluster.deployment.patch(changes).await?;
                assert_eq!(preview(hive, &files, &[]).await?.code, 1);
            }
            Ok(())
        })
        .await
}
