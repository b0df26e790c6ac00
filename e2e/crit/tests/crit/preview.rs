//! `plan -f` lists every Machine that an edit creates or deletes, and the preflight finds what would stop it.

use anyhow::{Context, Result};
use keelson_e2e_crit::{
    CONTROL_PLANE_CONFIG, CRIT_CONFIG_TEMPLATE, CRIT_CONTROL_PLANE, Crit, NEXT_VERSION, Plane, Scenario,
    Transition, VERSION, WORKER_CONFIG, scenario,
};
use keelson_harness::capi::{CLUSTER, manifest, reference_to};
use keelson_harness::inspection::doctor;
use keelson_harness::merge;
use keelson_harness::preview::{Preview, preview, preview_as_reader};
use serde_json::{Value, json};

/// A file that sets these fields of the plane's spec.
fn edit(plane: &Plane, spec: &Value) -> [Value; 1] {
    [manifest(CRIT_CONTROL_PLANE, plane.name(), spec)]
}

/// The lines of the summary that create or delete a Machine.
fn machine_steps(shown: &Preview) -> Vec<String> {
    let mut steps = shown.summary();
    steps.retain(|line| line.starts_with("create Machine ") || line.starts_with("destroy Machine "));
    steps
}

/// Each create and delete of a Machine so far, in the form of a preview's summary.
async fn history(crit: &Crit) -> Result<Vec<String>> {
    let entries = crit.history().await?.0.into_iter();
    let line = entries.filter_map(|entry| match entry.transition {
        Transition::Created => Some(format!("create Machine {}", entry.machine.name())),
        Transition::Deleted => Some(format!("destroy Machine {}!", entry.machine.name())),
        Transition::Joined | Transition::Gone => None,
    });
    Ok(line.collect())
}

/// Previews an edit and applies it. The very Machines that were listed must come and go, in that order.
async fn previewed(crit: &Crit, plane: &Plane, spec: Value, count: usize) -> Result<Preview> {
    let (before, generation) = (history(crit).await?, plane.get().await?["metadata"]["generation"].clone());
    let file = edit(plane, &spec);
    let (shown, to_reader) = (preview(crit, &file, &[]).await?, preview_as_reader(crit, &file, &[]).await?);
    assert_eq!((shown.code, machine_steps(&shown).len()), (1, count), "{shown:?}");
    assert_eq!(shown.summary(), to_reader.summary());
    assert_eq!(
        (&history(crit).await?, &plane.get().await?["metadata"]["generation"]),
        (&before, &generation)
    );

    plane.patch(json!({"spec": spec})).await?;
    plane.until_converged().await?;

    assert_eq!(machine_steps(&shown), history(crit).await?[before.len()..]);
    Ok(shown)
}

#[tokio::test]
async fn an_upgrade_and_a_deletion_are_listed_whole_and_then_happen_as_listed() -> Result<()> {
    scenario(async |crit| {
        let plane = crit.ready_plane("alpha").await?;
        let workload = &plane.cluster.workload;
        let kubeconfig = plane.cluster.secret("kubeconfig").get().await?.secret_value("value")?;
        let key = &kubeconfig.split("client-key-data").nth(1).context("the kubeconfig has no key")?[60..120];
        // The timeout is changed in place, which must not hide the rollout.
        let template = json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 60}}});

        let shown =
            previewed(crit, &plane, json!({"version": NEXT_VERSION, "machineTemplate": template}), 6).await?;

        let updates = shown.summary().into_iter().filter(|line| line.starts_with("update Machine "));
        assert_eq!(updates.count(), 3, "{shown:?}");
        let upgrade = shown.changes().pop().context("no changes")?;
        assert!(
            upgrade["name"] == "kube-proxy" && upgrade.text("/fields/0/new").ends_with(NEXT_VERSION),
            "{shown:?}"
        );
        assert_eq!(workload.writes()?.len(), 1);
        assert!(!shown.plan.to_string().contains(key));

        // A worker makes the plane wait, and its Machines are listed all the same.
        let worker = crit.worker(&plane.cluster, "worker").create().await?;
        worker.config.until_true("Ready").await?;
        let before = history(crit).await?;
        let shown = preview(crit, &edit(&plane, &json!({})), &["--delete"]).await?;
        assert!(!plane.get().await?.is_deleting());
        plane.delete().await?;
        worker.core.delete().await?;
        plane.until_gone().await?;
        let mut both = [machine_steps(&shown), history(crit).await?.split_off(before.len())];
        for steps in &mut both {
            steps.sort();
        }
        assert_eq!((both[0].len(), &both[0]), (3, &both[1]), "{shown:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn scaling_is_listed_whole_and_a_paused_plane_only_with_unpause() -> Result<()> {
    scenario(async |crit| {
        let cluster = crit.cluster("alpha").failure_domains(&["a", "b", "c"]).create().await?;
        cluster.provide_credentials().await?;
        let plane = crit.plane(&cluster).external_etcd().replicas(1).create().await?;
        plane.until_converged().await?;

        let grown = previewed(crit, &plane, json!({"replicas": 3}), 2).await?;
        let shrunk = previewed(crit, &plane, json!({"replicas": 1}), 2).await?;

        assert_eq!([&grown, &shrunk].map(|it| &it.plan["summary"]["destructive"]), [0, 2]);
        cluster.set_paused(true).await?;
        let file = edit(&plane, &json!({"replicas": 3}));
        assert_eq!(preview(crit, &file, &[]).await?.summary(), [""; 0]);
        assert_eq!(machine_steps(&preview(crit, &file, &["--unpause"]).await?).len(), 2);

        // The API server refuses a skipped minor version itself, but a reader gets no dry run.
        let skipping = preview_as_reader(crit, &edit(&plane, &json!({"version": "v1.20.0"})), &[]).await?;
        assert!(
            skipping.code == 2 && skipping.problems()[0].contains("from v1.18.10 to v1.20.0"),
            "{skipping:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_cluster_that_is_only_in_the_files_gets_all_its_problems_named_or_its_machines_listed() -> Result<()>
{
    (Scenario::default().stopped())
        .run(async |crit| {
            let servers = crit.template("servers");
            let workers = |config: &str| {
                manifest(CRIT_CONFIG_TEMPLATE, "workers", &json!({"template": {"spec": {"config": config}}}))
            };
            let files = |changes: Value, worker_config: &str| {
                let mut spec = json!({
                    "replicas": 3,
                    "version": VERSION,
                    "machineTemplate": {"spec": {"infrastructureRef": reference_to(&servers)}},
                    "critConfigSpec": {"config": CONTROL_PLANE_CONFIG},
                });
                merge(&mut spec, changes);
                let plane = manifest(CRIT_CONTROL_PLANE, "plane", &spec);
                let cluster = manifest(CLUSTER, "alpha", &json!({"controlPlaneRef": reference_to(&plane)}));
                [cluster, plane, servers.clone(), workers(worker_config)]
            };
            let mistakes = json!({
                "critConfigSpec": {"config": WORKER_CONFIG},
                "machineTemplate": {"spec": {"infrastructureRef": {"name": "severs"}}},
            });

            let good = preview(crit, &files(json!({}), WORKER_CONFIG), &[]).await?;
            let bad = preview(crit, &files(mistakes, "- a list"), &[]).await?;

            assert_eq!(
                (good.code, good.summary()),
                (1, vec!["create Machine plane-*".to_owned(); 3]),
                "{good:?}"
            );
            let expected = [
                "plane: failed to read spec.critConfigSpec.config: it is not a ControlPlaneConfiguration",
                r#"plane: found no RackMachineTemplate "severs"; did you mean "servers"?"#,
                "workers: failed to read spec.template.spec.config: it is empty, or not a YAML mapping",
            ];
            assert_eq!((bad.code, bad.problems()), (2, expected.map(String::from).to_vec()));
            assert!(crit.api.list(CRIT_CONTROL_PLANE).await?.is_empty());

            crit.api.create(workers("- a list")).await?;
            let finding = format!("preflight: CritConfigTemplate {}/workers", crit.namespace);
            assert_eq!(doctor(crit).await?.findings(), [finding]);
            Ok(())
        })
        .await
}
