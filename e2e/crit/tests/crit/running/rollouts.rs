//! Outdated Machines are replaced, and never at the cost of etcd's quorum.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use keelson_e2e_crit::{
    CRIT_CONFIG, Crit, NEXT_VERSION, Plane, RACK_MACHINE, Scenario, Transition, VERSION, scenario, spread,
};
use keelson_harness::Object;
use serde_json::json;

use super::{
    EVEN_SPREAD, FOR_EVER, NON_LOOPBACK_ETCD, SETTLE_TIME, draft, kube_proxy_tag, names, run, until_held,
    until_new_machine, until_replaced,
};

#[tokio::test]
async fn each_new_machine_joins_before_an_old_one_goes_and_the_spread_stays_even() -> Result<()> {
    scenario(async |crit| {
        let (plane, old) = run(draft(crit).await?).await?;
        let old_in = |domain| old.iter().find(|machine| machine["spec"]["failureDomain"] == domain);
        let [a, b, c] = ["a", "b", "c"].map(|domain| old_in(domain).map_or("", Object::name));
        let mark = json!({"metadata": {"annotations": {"cluster.x-k8s.io/delete-machine": ""}}});
        crit.machine(c).patch(mark).await?;

        plane.set_version(NEXT_VERSION).await?;

        let new = plane.until_converged().await?;
        assert_eq!((spread(&old), spread(&new)), (EVEN_SPREAD.into(), EVEN_SPREAD.into()));
        let history = crit.history().await?;
        assert_eq!(history.order(), "++++-x+-x+-x");
        // The annotated Machine goes first. After that, each comes from the fullest domain.
        assert_eq!(history.names(Transition::Deleted), [c, a, b]);
        for (added, removed) in history.names(Transition::Created)[3..].iter().zip([c, a, b]) {
            let joined = history.position(Transition::Joined, added);
            assert!(
                joined.is_some() && joined < history.position(Transition::Deleted, removed),
                "{history:#?}"
            );
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_settle_time_holds_across_restarts_even_if_the_machines_removal_was_not_observed() -> Result<()> {
    let scenario = Scenario::default().flag(SETTLE_TIME, FOR_EVER);
    scenario
        .run(async |crit| {
            let (plane, _) = run(draft(crit).await?).await?;
            crit.hosts.hold_deletions();
            plane.set_version(NEXT_VERSION).await?;
            assert_eq!(until_held(crit, &plane, "WaitingForDeletion", "").await?, "++++-");

            crit.controller.kill().await?;
            crit.hosts.release_deletions();
            plane.until_machines("the deleted one has gone", |machines| machines.len() == 3).await?;
            crit.controller.start().await?;

            assert_eq!(until_held(crit, &plane, "WaitingForEviction", "e2d").await?, "++++-x");
            let before = plane.get().await?;
            crit.controller.restart().await?;
            assert_eq!(until_held(crit, &plane, "WaitingForEviction", "e2d").await?, "++++-x");
            // The recorded departure time is unchanged too.
            assert_eq!(plane.get().await?["metadata"]["annotations"], before["metadata"]["annotations"]);

            crit.controller.set_flag(SETTLE_TIME, "200ms").restart().await?;
            plane.until_converged().await?;
            assert_eq!(crit.history().await?.order(), "++++-x+-x+-x");
            assert_eq!(kube_proxy_tag(&plane).await?, NEXT_VERSION);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn without_a_loopback_etcd_endpoint_a_rollout_waits_for_permission() -> Result<()> {
    scenario(async |crit| {
        let (plane, _) = run(draft(crit).await?.config(NON_LOOPBACK_ETCD)).await?;

        plane.set_version(NEXT_VERSION).await?;

        assert_eq!(until_held(crit, &plane, "RolloutNotAllowed", "loopback").await?, "+++");
        plane.annotate("allow-rollout").await?;
        plane.until_converged().await?;
        assert_eq!(crit.history().await?.order(), "++++-x+-x+-x");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_single_member_is_recreated_once_for_each_permission_and_never_remediated() -> Result<()> {
    scenario(async |crit| {
        let (plane, _) = run(draft(crit).await?.replicas(1)).await?;
        plane.set_version(NEXT_VERSION).await?;
        assert_eq!(until_held(crit, &plane, "SingleMember", "allow-recreate").await?, "+");

        plane.annotate("allow-recreate").await?;

        let new = plane.until_converged().await?;
        assert_eq!(crit.history().await?.order(), "+-x+");
        assert_eq!(kube_proxy_tag(&plane).await?, NEXT_VERSION);
        assert_eq!(plane.get().await?.annotation("crit.controlplane.cluster.x-k8s.io/allow-recreate"), None);
        crit.flag_for_remediation(new[0].name()).await?;
        assert_eq!(until_held(crit, &plane, "SingleMember", "").await?, "+-x+");
        plane.set_version("v1.19.17").await?;
        plane.until_true("RollingOut").await?;
        assert_eq!(until_held(crit, &plane, "SingleMember", "allow-recreate").await?, "+-x+");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn with_external_etcd_even_one_machine_rolls_with_no_settle_time_or_endpoint_rule() -> Result<()> {
    let scenario = Scenario::default().flag(SETTLE_TIME, FOR_EVER);
    scenario
        .run(async |crit| {
            let (plane, _) =
                run(draft(crit).await?.external_etcd().replicas(1).config(NON_LOOPBACK_ETCD)).await?;

            let template = crit.api.create(crit.template("larger")).await?;
            plane.patch(json!({"spec": {"infrastructureTemplate": {"name": template.name()}}})).await?;
            let machines = plane.until_converged().await?;
            assert!(crit.infra_of(&machines[0]).name().starts_with("larger-"));

            plane.patch(json!({"spec": {"critConfigSpec": {"preCritCommands": ["true"]}}})).await?;
            let machines = plane.until_converged().await?;
            assert_eq!(crit.config_of(&machines[0]).get().await?["spec"]["preCritCommands"], json!(["true"]));
            assert_eq!(crit.history().await?.order(), "++-x+-x");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_newer_form_of_the_template_reference_rolls_only_for_another_template() -> Result<()> {
    scenario(async |crit| {
        let (plane, _) = run(draft(crit).await?.external_etcd().replicas(1)).await?;
        // With external etcd, the private key of etcd's CA is not needed.
        plane.cluster.secret("etcd").patch(json!({"data": {"tls.key": null}})).await?;
        let refer_to = async |name: &str| {
            let group = "infrastructure.cluster.x-k8s.io";
            let reference = json!({"apiGroup": group, "kind": "RackMachineTemplate", "name": name});
            let template = json!({"spec": {"infrastructureRef": reference}});
            plane
                .patch(json!({"spec": {"infrastructureTemplate": null, "machineTemplate": template}}))
                .await?;
            plane.until_converged().await
        };

        refer_to(plane.template.name()).await?;
        assert_eq!(crit.history().await?.order(), "+");

        let machines = refer_to(crit.api.create(crit.template("larger")).await?.name()).await?;
        assert!(crit.infra_of(&machines[0]).name().starts_with("larger-"));
        assert_eq!(crit.history().await?.order(), "++-x");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_old_member_is_deleted_if_the_new_one_never_boots() -> Result<()> {
    let scenario = Scenario::default().flag("--replacement-backoff", FOR_EVER);
    scenario
        .run(async |crit| roll_out_machines_that_never_boot(crit, run(draft(crit).await?).await?).await)
        .await
}

#[tokio::test]
async fn with_external_etcd_no_old_machine_is_deleted_if_the_new_one_never_boots() -> Result<()> {
    let scenario = Scenario::default().flag("--replacement-backoff", FOR_EVER).flag(SETTLE_TIME, FOR_EVER);
    scenario
        .run(async |crit| {
            roll_out_machines_that_never_boot(crit, run(draft(crit).await?.external_etcd()).await?).await
        })
        .await
}

/// New Machines never boot and are remediated, with a backoff from the second on, until the upgrade is
/// reverted.
async fn roll_out_machines_that_never_boot(crit: &Crit, (plane, old): (Plane, Vec<Object>)) -> Result<()> {
    crit.hosts.hold_boots();
    plane.set_version(NEXT_VERSION).await?;
    let first = until_new_machine(&plane, 4, &[]).await?;
    assert_eq!(until_held(crit, &plane, "WaitingForHealth", &first).await?, "++++");

    crit.flag_for_remediation(&first).await?;
    let second = until_new_machine(&plane, 4, &[&first]).await?;
    crit.flag_for_remediation(&second).await?;
    assert_eq!(until_held(crit, &plane, "BackingOff", "").await?, "++++-x+");
    crit.controller.set_flag("--replacement-backoff", "100ms").restart().await?;
    let third = until_new_machine(&plane, 4, &[&second]).await?;

    plane.set_version(VERSION).await?;

    assert_eq!(names(&plane.until_converged().await?), names(&old));
    assert_eq!(crit.history().await?.names(Transition::Deleted), [first, second, third]);
    assert_eq!(kube_proxy_tag(&plane).await?, VERSION);
    Ok(())
}

#[tokio::test]
async fn template_edits_reach_machines_in_place_and_rollout_after_replaces_them_once() -> Result<()> {
    scenario(async |crit| {
        let (plane, old) = run(draft(crit).await?.external_etcd().replicas(1)).await?;
        let machine = crit.machine(old[0].name());
        machine.patch(json!({"metadata": {"labels": {"theirs": "1"}}})).await?;
        let readiness_gates = json!([{"conditionType": "Audited"}]);
        let taints = json!([{"key": "dedicated", "effect": "NoSchedule", "propagation": "Always"}]);
        let template = json!({
            "metadata": {"labels": {"team": "blue"}, "annotations": {"note": "hello"}},
            "spec": {
                "deletion": {"nodeDrainTimeoutSeconds": 60},
                "readinessGates": readiness_gates,
                "taints": taints,
            },
        });
        let in_place = |machine: &Object| {
            let (meta, spec) = (&machine["metadata"], &machine["spec"]);
            let drain = &spec["deletion"]["nodeDrainTimeoutSeconds"];
            json!([
                meta["labels"]["team"],
                meta["annotations"]["note"],
                drain,
                spec["readinessGates"],
                spec["taints"]
            ])
        };
        let wanted = json!(["blue", "hello", 60, readiness_gates, taints]);

        let later = json!({"after": "2999-01-01T00:00:00Z"});
        plane.patch(json!({"spec": {"machineTemplate": template, "rollout": later}})).await?;
        plane.until_converged().await?;
        machine.until("follows the template", |machine| in_place(machine) == wanted).await?;
        let metadata_of_parts = async || {
            let mut found = Vec::new();
            for kind in [CRIT_CONFIG, RACK_MACHINE] {
                found.extend(crit.api.list(kind).await?.iter().map(|part| {
                    json!([part["metadata"]["labels"]["team"], part["metadata"]["annotations"]["note"]])
                }));
            }
            anyhow::Ok(json!(found))
        };
        assert_eq!(metadata_of_parts().await?, json!([["blue", "hello"], ["blue", "hello"]]));
        plane.patch(json!({"spec": {"machineTemplate": null}})).await?;
        let bare = json!([null, null, null, null, null]);
        let stripped = machine.until("has lost the template's", |machine| in_place(machine) == bare).await?;
        assert_eq!(stripped["metadata"]["labels"]["theirs"], "1");
        assert_eq!(metadata_of_parts().await?, json!([[null, null], [null, null]]));
        assert_eq!(crit.history().await?.order(), "+");

        // The time is in the future, so no watch event occurs when it passes.
        let soon = Timestamp::from_second(Timestamp::now().as_second() + 2)?;
        plane
            .patch(json!({"spec": {"machineTemplate": template, "rollout": {"after": soon.to_string()}}}))
            .await?;
        let new = until_replaced(crit, &plane, machine.name()).await?;
        assert_eq!(in_place(&new[0]), wanted);
        assert!(new[0].text("/metadata/creationTimestamp").parse::<Timestamp>()? >= soon);
        assert_eq!(crit.history().await?.order(), "++-x");
        Ok(())
    })
    .await
}
