//! Each check of a template, in `plan`, in `doctor` and in its condition.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{COMPUTE_CLUSTER, FOLDER, STORAGE_POLICY, Settings, TEMPLATE, VmSeed};
use keelson_e2e_vsphere::{Scenario, scenario};
use keelson_harness::eventually;
use keelson_harness::inspection::doctor;
use keelson_harness::preview::{preview, preview_as_reader};
use keelson_harness::witness::until_passes;
use serde_json::json;

use super::like;

const BUILDABLE: &str = "Buildable";

#[tokio::test]
async fn every_problem_of_every_template_is_reported_at_once() -> Result<()> {
    let two_datacenters = Scenario::default().settings(Settings { datacenters: 2, ..Settings::default() });
    two_datacenters
        .run(async |vsphere| {
            let vcenter = &vsphere.vcenter;
            vsphere.ready_cluster("alpha").await?;
            let tag = vcenter.add_tag(&vcenter.add_category("team").await?, "blue").await?;
            let complete = json!({"storagePolicyName": STORAGE_POLICY, "tagIDs": [tag], "cloneMode": "fullClone", "diskGiB": 99});
            let good = vsphere.machine_template("good", complete).await?;
            vcenter.add_template(&VmSeed { snapshots: vec!["base".into()], ..VmSeed::named("with-snapshot") }).await?;
            let locked = vcenter.add_folder("/DC0/vm/locked").await?;
            vcenter.withhold_privileges(&locked, &["VirtualMachine.Inventory.Delete", "Global.Settings"]);
            let on = |network: &str| json!({"devices": [{"networkName": network, "dhcp4": true}]});
            let cases = [
                (json!({"datacenter": "DC9"}), vec![r#"found no datacenter "DC9"; did you mean "DC0" or "DC1"?"#]),
                (
                    json!({"template": "node-templat", "folder": "/DC0/vm/lockd", "resourcePool": "DC0_C0/Resourcs", "datastore": "LocalDS_O"}),
                    vec![
                        r#"did you mean "node-template"?"#,
                        r#"did you mean "/DC0/vm/locked"?"#,
                        r#"did you mean "DC0_C0/Resources""#,
                        r#"did you mean "LocalDS_0"?"#,
                    ],
                ),
                (json!({"storagePolicyName": "vSAN Default Policy", "tagIDs": ["urn:none"]}), vec![STORAGE_POLICY, "urn:none"]),
                (json!({"template": "with-snapshot", "cloneMode": "linkedClone", "snapshot": "none"}), vec![r#"has no snapshot "none"; it has "base""#]),
                (json!({"diskGiB": 1}), vec!["cannot shrink"]),
                (json!({"network": on("/DC1/network/DC1_DVPG0")}), vec!["no usable host of the resource pool has the network"]),
                (json!({"datastore": "/DC1/datastore/LocalDS_0", "storagePolicyName": null}), vec!["no usable host of the resource pool has the datastore"]),
                (json!({"folder": "locked"}), vec!["lacks VirtualMachine.Inventory.Delete on the VM folder"]),
                (json!({"dataDisks": [{"name": "big", "sizeGiB": 60000, "provisioningMode": "Thick"}]}), vec!["GiB free that a new VM needs"]),
                (json!({"naming": {"template": "{{ .machine.nam }}"}}), vec!["naming"]),
            ];
            let mut file = Vec::new();
            for (index, (changes, _)) in cases.iter().enumerate() {
                file.push(like(&good, &format!("case-{index}"), changes.clone()).await?);
            }

            let planned = preview(vsphere, &file, &[]).await?;

            let problems = planned.problems();
            for (index, (_, expected)) in cases.iter().enumerate() {
                let own: Vec<_> = problems.iter().filter(|it| it.starts_with(&format!("case-{index}:"))).collect();
                let is_reported = |text: &&str| own.iter().any(|problem| problem.contains(text));
                assert!(own.len() == expected.len() && expected.iter().all(is_reported), "{index}: {problems:#?}");
            }
            let live = preview(vsphere, &[], &[]).await?;
            assert_eq!((planned.code, live.code, live.unchecked(), vcenter.changes().len()), (2, 0, vec![], 0), "{live:?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_template_is_checked_in_each_zone_that_it_can_land_in_and_only_for_a_known_cluster() -> Result<()> {
    scenario(async |vsphere| {
        let selector = json!({"failureDomainSelector": vsphere.zone_selector()});
        for (name, takes_control_plane) in [("a", true), ("b", false)] {
            vsphere.failure_domain(name, json!({"topology": {"computeCluster": COMPUTE_CLUSTER}})).await?;
            let constraint = json!({"folder": if takes_control_plane { json!(FOLDER) } else { json!(null) }});
            vsphere
                .zone(name, json!({"controlPlane": takes_control_plane, "placementConstraint": constraint}))
                .await?;
        }
        let cluster = vsphere.cluster("alpha").spec(selector).create().await?;
        cluster.until_provisioned().await?;
        let template = vsphere.machine_template("nodes", json!({"folder": "gone"})).await?;

        let (problems, zone) = (preview(vsphere, &[], &[]).await?.problems(), vsphere.unique("b"));
        assert!(
            problems.len() == 1
                && problems[0].starts_with(&format!("nodes: in zone {zone}: found no folder")),
            "{problems:?}"
        );
        assert_eq!(
            doctor(vsphere).await?.findings(),
            [format!("preflight: VSphereMachineTemplate {}/nodes", vsphere.namespace)]
        );

        vsphere.ready_cluster("beta").await?;
        let ambiguous = preview(vsphere, &[], &[]).await?;
        assert!(
            ambiguous.code == 0 && ambiguous.unchecked()[0].contains("its cluster is ambiguous"),
            "{ambiguous:?}"
        );

        vsphere.control_plane(&cluster, "plane", &template).await?;
        let as_reader = preview_as_reader(vsphere, &[], &[]).await?;
        assert!(
            as_reader.code == 0 && as_reader.unchecked()[0].contains("may not create vspheremachines"),
            "{as_reader:?}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_machine_that_our_crd_would_refuse_is_a_problem_of_its_template() -> Result<()> {
    // As after an upgrade, the machine's CRD has a rule that the stored template was never checked against.
    let stricter = |manifests: &mut Vec<serde_json::Value>| {
        for crd in manifests.iter_mut().filter(|it| it["spec"]["names"]["kind"] == "VSphereMachine") {
            for version in crd["spec"]["versions"].as_array_mut().into_iter().flatten() {
                version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["numCPUs"]["maximum"] =
                    json!(8);
            }
        }
    };
    (Scenario::default().private(stricter))
        .run(async |vsphere| {
            vsphere.ready_cluster("alpha").await?;
            vsphere.machine_template("large", json!({"numCPUs": 16})).await?;
            vsphere.machine_template("small", json!({"numCPUs": 8})).await?;

            let problems = preview(vsphere, &[], &[]).await?.problems();

            let expected = "large: its VSphereMachine would be refused: spec.numCPUs";
            assert!(problems.len() == 1 && problems[0].starts_with(expected), "{problems:?}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_template_in_use_shows_at_the_resync_that_its_vm_template_is_gone_and_is_quiet_until_then()
-> Result<()> {
    (Scenario::default().flag("--sync-period", "500ms"))
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let source = vcenter.add_vm(&VmSeed::named("ubuntu")).await?;
            let used = vsphere.machine_template("used", json!({"template": "ubuntu"})).await?;
            let unused = vsphere.machine_template("unused", json!({"template": TEMPLATE})).await?;
            let deployment = vsphere.machine_deployment(&cluster, "md-0", &used).await?;
            let failing = async || {
                let metrics = vsphere.controller.metrics().await?.unwrap_or_default();
                assert!(metrics.contains("keelson_build_info{name=\"capv-vsphere\",version="), "{metrics}");
                assert!(
                    metrics.contains("keelson_cloud_requests_total{code=\"200\",host=\"127."),
                    "{metrics}"
                );
                Ok(metrics.lines().filter(|line| line.starts_with("keelson_preflight_failing{")).count())
            };

            let healthy = used.until_true(BUILDABLE).await?;
            until_passes(vsphere, &[&used, &unused], 3).await?;
            assert_eq!(
                (used.get().await?["status"].clone(), failing().await?),
                (healthy["status"].clone(), 0)
            );
            assert!(!unused.get().await?.to_string().contains(BUILDABLE));

            vcenter.destroy(&source.id).await?;
            let broken = used.until_reason(BUILDABLE, "PreflightFailed").await?;
            assert!(
                broken.condition(BUILDABLE).message.contains("found no template \"ubuntu\"")
                    && broken.is("Synced"),
                "{broken:?}"
            );
            eventually("the metric counts it", failing, |count| *count == 1).await?;

            deployment.delete().await?;
            eventually("the metric forgets it", failing, |count| *count == 0).await.map(drop)
        })
        .await
}
