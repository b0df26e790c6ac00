//! `plan` names a rollout's remaining steps, and takes none.

use anyhow::{Context, Result};
use keelson_e2e_crit::{Crit, NEXT_VERSION, Scenario, Transition, VERSION, scenario};
use keelson_harness::Object;
use keelson_harness::witness::{ensure_only_read, new_token, stop};

use super::{draft, kube_proxy_tag, run, until_held, until_new_machine, until_provisioned};

/// Runs `plan` and returns the first of the `count` lines that start with `beginning`. The fixture later
/// searches the whole output for private keys.
async fn planned(crit: &Crit, beginning: &str, count: usize) -> Result<String> {
    let token = new_token(crit).await?;
    let output = crit.controller.run(&["plan"]).await?;
    ensure_only_read(&token)?;
    crit.controller.set_env("KUBECONFIG", &crit.controller.identity().kubeconfig().to_string_lossy());
    assert_eq!(output.code, 1, "{output:?}");
    let mut lines = output.stdout.lines().map(str::trim).filter(|line| line.starts_with(beginning));
    let line = lines.next().with_context(|| format!("no line begins with {beginning:?}: {output:?}"))?;
    assert_eq!(1 + lines.count(), count, "{output:?}");
    Ok(line.to_owned())
}

#[tokio::test]
async fn it_names_the_machine_that_is_then_added_or_removed_and_is_empty_once_converged() -> Result<()> {
    scenario(async |crit| {
        let (plane, _) = run(draft(crit).await?).await?;
        let kubeconfig = plane.cluster.secret("kubeconfig").get().await?.secret_value("value")?;
        let key = kubeconfig.split("client-key-data").nth(1).context("the kubeconfig has no key")?;
        crit.keep_secret("the kubeconfig's key", &key[60..120]);
        stop(crit).await?;
        crit.controller.run(&["plan"]).await?.success()?;
        crit.hosts.hold_boots();
        crit.hosts.hold_deletions();
        plane.set_version(NEXT_VERSION).await?;

        let addition = planned(crit, "+ create Machine", 3).await?;

        crit.controller.start().await?;
        let added = until_new_machine(&plane, 4, &[]).await?;
        let machine = until_provisioned(crit, &added).await?;
        let place = format!("failure domain {}", machine.text("/spec/failureDomain"));
        for part in [&added, NEXT_VERSION, &place, "a rollout"] {
            assert!(addition.contains(part), "{part:?} is not in {addition:?}");
        }
        stop(crit).await?;
        crit.hosts.boot(&added).await?;

        let removal = planned(crit, "- destroy Machine", 3).await?;

        assert_eq!(crit.history().await?.order(), "++++");
        crit.controller.start().await?;
        until_held(crit, &plane, "WaitingForDeletion", "").await?;
        let history = crit.history().await?;
        assert!(
            removal.contains(history.names(Transition::Deleted)[0]) && removal.contains("a rollout"),
            "{removal}"
        );

        // The last old Machine goes while the controller is stopped, which leaves only kube-proxy to do.
        let is_old = |machine: &&Object| machine["spec"]["version"] == VERSION;
        crit.hosts.release_deletions();
        let second = until_new_machine(&plane, 4, &[]).await?;
        crit.hosts.boot(&second).await?;
        let third = until_new_machine(&plane, 4, &[]).await?;
        crit.hosts.hold_deletions();
        crit.hosts.boot(&third).await?;
        plane
            .until_machines("the last old one is deleted", |all| {
                all.iter().filter(is_old).all(Object::is_deleting)
            })
            .await?;
        stop(crit).await?;
        crit.hosts.release_deletions();
        plane.until_machines("it has gone", |machines| machines.len() == 3).await?;

        assert!(planned(crit, "~ update DaemonSet kube-proxy", 1).await?.contains(NEXT_VERSION));

        assert_eq!(plane.cluster.workload.writes()?, []);
        crit.controller.start().await?;
        plane.until_converged().await?;
        assert_eq!(kube_proxy_tag(&plane).await?, NEXT_VERSION);
        crit.controller.run(&["plan"]).await?.success().map(drop)
    })
    .await
}

#[tokio::test]
async fn for_a_new_plane_it_lists_the_secrets_and_the_machines_that_follow() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let plane = crit.plane(&crit.cluster("alpha").create().await?).create().await?;
            plane.until("belongs to the Cluster", |plane| plane.owner("Cluster").is_some()).await?;
            let token = new_token(crit).await?;

            let output = crit.controller.run(&["plan"]).await?;

            ensure_only_read(&token)?;
            let creates = |kind| output.stdout.matches(&format!("+ create {kind} ")).count();
            let counts = ["Secret", "RackMachine", "CritConfig", "Machine"].map(creates);
            assert_eq!((output.code, counts), (1, [6, 3, 3, 3]), "{output:?}");
            plane.cluster.provide_credentials().await?;
            crit.controller.start().await?;
            for machine in plane.until_machines("there are three", |machines| machines.len() == 3).await? {
                assert!(output.stdout.contains(machine.name()), "{output:?}");
            }
            Ok(())
        })
        .await
}
