//! Starting on what the Go controller, or a restore, has left.

use anyhow::Result;
use keelson_e2e_crit::{CONTROL_PLANE_CONFIG, CONTROL_PLANE_LABEL, Scenario, Transition};
use keelson_harness::compatibility::with_their_crds;
use keelson_harness::inspection::{doctor, plan};
use keelson_harness::witness::{ensure_only_read, new_token, stop, until_passes};
use keelson_harness::{ApiProxy, Object, Presence, eventually};
use serde_json::json;

use super::{ensure_order, inherited_plane, is_controlled_by, owners, set_owners, until_false_with};

#[tokio::test]
async fn machines_that_agree_with_the_spec_are_kept_and_then_nothing_is_written() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let cluster = crit.cluster("alpha").create().await?;
            let config = format!("{CONTROL_PLANE_CONFIG}kubeAPIServer:\n  extraSans: [api.example]\n");
            let hosts = json!({"files": [{"path": "/etc/motd", "content": "hello"}], "verbosity": true});
            let draft = crit.plane(&cluster).config(&config).spec(json!({"critConfigSpec": hosts}));
            let plane = draft.create_as_go_did().await?;
            let kubeconfig = cluster.secret("kubeconfig").get().await?;

            crit.controller.start().await?;

            plane.until_converged().await?;
            let object = plane.get().await?;
            assert_eq!(object["status"]["upToDateReplicas"], 3);
            let mut all = vec![(*plane).clone()];
            for machine in plane.machines().await? {
                let machine = crit.machine(machine.name()).until_true("UpToDate").await?;
                let labels = &machine["metadata"]["labels"];
                assert_eq!(labels[CONTROL_PLANE_LABEL], "");
                assert_eq!(labels["cluster.x-k8s.io/control-plane-name"], plane.name());
                crit.config_of(&machine).until_true("Ready").await?;
                all.push(crit.config_of(&machine));
            }
            assert!(cluster.secret("kubeconfig").get().await? == kubeconfig);

            stop(crit).await?;
            let (token, all) = (new_token(crit).await?, all.iter().collect::<Vec<_>>());
            crit.controller.set_flag("--sync-period", "200ms").start().await?;
            until_passes(crit, &all, 3).await?;
            crit.controller.restart().await?;
            until_passes(crit, &all, 2).await?;

            ensure_only_read(&token)?;
            assert_eq!(cluster.workload.writes()?, []);
            ensure_order(crit, "+++").await
        })
        .await
}

#[tokio::test]
async fn doctor_and_plan_pass_the_go_controllers_plane_and_then_name_what_has_gone_wrong() -> Result<()> {
    (Scenario::default().stopped())
        .run(async |crit| {
            let plane = inherited_plane(crit, "alpha", 3).await?;
            assert_eq!((plan(crit).await?, doctor(crit).await?.findings()), (vec![], vec![]));
            assert_eq!(crit.controller.run(&["doctor"]).await?.code, 0);

            plane.cluster.workload.set_presence(Presence::Refusing).await?;
            let finding = format!("credentials: CritControlPlane {}/{}", crit.namespace, plane.name());
            assert_eq!(doctor(crit).await?.findings(), [finding]);
            plane.cluster.workload.set_presence(Presence::Up).await?;

            let kubeconfig = plane.cluster.secret("kubeconfig");
            kubeconfig.delete().await?;

            assert_eq!(
                plan(crit).await?,
                [format!("create Secret {}/{}", crit.namespace, kubeconfig.name())]
            );
            crit.controller.start().await?;
            plane.until_converged().await?;
            let writes = crit.controller.api_writes()?.into_iter();
            let made = writes.filter(|call| {
                call.verb != "patch" && !call.name.is_empty() && call.resource != "events" && call.code < 300
            });
            assert_eq!(made.map(|call| call.name).collect::<Vec<_>>(), [kubeconfig.name()]);
            assert_eq!(plane.cluster.workload.writes()?, []);
            Ok(())
        })
        .await
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_go_controllers_plane_is_planned_on_its_own_crds() -> Result<()> {
    (Scenario::default().private(with_their_crds("crit/crds")?).stopped())
        .run(async |crit| {
            inherited_plane(crit, "alpha", 3).await?;

            assert_eq!(plan(crit).await?, [""; 0]);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_machine_that_differs_is_held_until_a_rollout_is_allowed() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let plane = inherited_plane(crit, "alpha", 3).await?;
            let odd = plane.machines().await?.remove(1);
            let config = crit.config_of(&odd).get().await?.text("/spec/config").replace(":2379", ":2381");
            crit.config_of(&odd).patch(json!({"spec": {"config": config}})).await?;

            crit.controller.start().await?;

            let object = until_false_with(&plane, "Converged", "allow-rollout").await?;
            assert!(object.condition("Converged").message.contains(odd.name()), "{object:?}");
            assert_eq!(object["status"]["upToDateReplicas"], 2);
            crit.machine(odd.name()).until_reason("UpToDate", "NotUpToDate").await?;
            until_passes(crit, &[&plane], 2).await?;
            ensure_order(crit, "+++").await?;

            plane.annotate("allow-rollout").await?;

            crit.machine(odd.name()).until_gone().await?;
            plane.until_converged().await?;
            assert_eq!(crit.history().await?.names(Transition::Gone), [odd.name()]);
            ensure_order(crit, "++++-x").await
        })
        .await
}

#[tokio::test]
async fn a_foreign_controller_is_reported_and_a_machine_without_a_live_one_is_adopted() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let plane = inherited_plane(crit, "alpha", 3).await?;
            let (object, cluster) = (plane.get().await?, plane.cluster.core.get().await?);
            let machine = crit.machine(plane.machines().await?[0].name());
            set_owners(&machine, &[cluster.as_controller()]).await?;

            crit.controller.start().await?;

            let complaint = format!("{}: it has this plane's labels, but Cluster alpha", machine.name());
            until_false_with(&plane, "Converged", &complaint).await?;

            // The reference to the Cluster stops the garbage collector from deleting the Machine in the
            // meantime.
            let mut old_uid = object.as_controller();
            old_uid["uid"] = "00000000-0000-0000-0000-000000000000".into();
            for left in [vec![], vec![cluster.as_owner(), old_uid]] {
                set_owners(&machine, &left).await?;
                let adopted = machine.until("is adopted", |its| is_controlled_by(its, &object)).await?;
                assert_eq!(owners(&adopted).len(), left.len().max(1));
            }
            plane.until_converged().await?;
            ensure_order(crit, "+++").await
        })
        .await
}

/// The garbage collector would delete a Machine whose owner no longer exists.
#[tokio::test]
async fn a_deleted_plane_that_is_still_in_the_cache_adopts_nothing() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let plane = inherited_plane(crit, "alpha", 1).await?;
            let proxy = ApiProxy::interpose(crit).await?;
            crit.controller.start().await?;
            let machine = crit.machine(plane.until_converged().await?[0].name());
            proxy.freeze_watches();
            crit.controller.freeze()?;

            plane.patch(json!({"metadata": {"finalizers": null}})).await?;
            crit.kubectl(&["delete", "ccp", plane.name(), "--cascade=orphan"]).await?.success()?;
            let released = machine.until("is released", |its| owners(its).is_empty()).await?;
            let reads = || {
                let calls = crit.controller.api_calls()?.into_iter();
                anyhow::Ok(calls.filter(|call| call.name == plane.name() && call.code == 404).count())
            };
            crit.controller.thaw()?;

            let observe = async || Ok((reads()?, machine.find().await?));
            let is_decided =
                |(reads, now): &(usize, Option<Object>)| *reads > 0 || now.as_ref() != Some(&released);
            eventually("the controller has noticed that the plane is gone", observe, is_decided).await?;
            assert_eq!(machine.find().await?, Some(released));
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_plane_adopts_a_certificate_that_would_be_deleted_with_a_config() -> Result<()> {
    let scenario = Scenario::default().stopped();
    scenario
        .run(async |crit| {
            let plane = inherited_plane(crit, "alpha", 1).await?;
            let config = crit.config_of(&plane.machines().await?[0]).get().await?;
            let secret = plane.cluster.secret("auth-proxy");
            let before = set_owners(&secret, &[config.as_controller()]).await?;

            crit.controller.start().await?;

            let is_checked = |plane: &Object| !plane.condition("CertificatesAvailable").status.is_empty();
            let object = plane.until("has checked its certificates", is_checked).await?;
            assert!(object.is("CertificatesAvailable"), "{object:?}");
            let after = secret.get().await?;
            assert_eq!(owners(&after).len(), 1);
            assert!(is_controlled_by(&after, &object) && after["data"] == before["data"]);
            Ok(())
        })
        .await
}
