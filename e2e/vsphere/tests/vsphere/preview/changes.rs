//! What `plan -f` lists is what the controller then does.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Method, Vm};
use keelson_e2e_vsphere::{Vsphere, scenario};
use keelson_harness::preview::{Preview, preview, preview_as_reader};
use keelson_harness::{Kind, eventually};
use serde_json::json;

use super::{edited, like, using};

/// The vCenter calls that a plan's changes to VMs stand for.
fn promised_calls(planned: &Preview) -> Vec<Method> {
    let call = |change: &keelson_harness::Object| match (
        change.text("/action"),
        change["fields"][0]["new"].as_str(),
    ) {
        ("create", _) => Method::CloneVm,
        ("destroy", _) => Method::Destroy,
        (_, Some("poweredOff")) => Method::PowerOffVm,
        (_, Some("poweredOn")) => Method::PowerOnVm,
        _ => Method::ReconfigVm,
    };
    planned.changes().iter().filter(|change| change["resource"] == "VM").map(call).collect()
}

fn calls_since(vsphere: &Vsphere, start: usize) -> Vec<Method> {
    vsphere.vcenter.changes()[start..].iter().map(|call| call.method).collect()
}

#[tokio::test]
async fn the_plan_of_a_resume_an_edit_and_a_deletion_is_what_vcenter_then_gets() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        cluster.set_paused(true).await?;
        let machine = vsphere.machine(&cluster, "worker").create().await?;
        machine.infra.until_true("Paused").await?;

        assert_eq!(preview(vsphere, &[], &[]).await?.code, 0);
        let planned = preview(vsphere, &[], &["--unpause", "--fail-on=destructive"]).await?;
        assert_eq!(planned.summary(), ["create VSphereVM worker", "create VM worker"]);
        assert_eq!((planned.code, vsphere.vcenter.changes().len()), (0, 0));
        cluster.set_paused(false).await?;
        machine.infra.until_true("Ready").await?;
        // Configuring and starting the clone are the later steps that the plan says it leaves out.
        assert_eq!(calls_since(vsphere, 0), [Method::CloneVm, Method::ReconfigVm, Method::PowerOnVm]);

        let mut device = machine.infra.get().await?["spec"]["network"]["devices"][0].clone();
        device["mtu"] = json!(1400);
        let file = [edited(&machine.infra, json!({"spec": {"network": {"devices": [device]}}})).await?];
        let planned = preview(vsphere, &file, &[]).await?;
        assert_eq!(
            (planned.code, planned.summary()),
            (1, vec!["update VSphereVM worker".into(), "update VM worker".into()])
        );
        let mtu = json!([{"path": "metadata.network.ethernets.id0.mtu", "old": null, "new": 1400}]);
        assert_eq!(planned.changes()[1]["fields"], mtu);
        assert_eq!(preview_as_reader(vsphere, &file, &[]).await?.changes(), planned.changes());
        assert!(machine.infra.get().await?["spec"]["network"]["devices"][0]["mtu"].is_null());
        machine.infra.patch(json!({"spec": file[0]["spec"]})).await?;
        let has_followed = async || Ok(calls_since(vsphere, 3));
        eventually("the edit reaches vCenter", has_followed, |calls| *calls == promised_calls(&planned))
            .await?;

        let file = [edited(&cluster.core, json!({})).await?];
        let planned = preview(vsphere, &file, &["--delete", "--fail-on=destructive"]).await?;
        let mut summary = planned.summary();
        summary.sort();
        let expected = [
            "destroy Machines!",
            "destroy Secret alpha!",
            "destroy VM worker!",
            "destroy VSphereVM worker!",
            "update VM worker!",
        ];
        assert_eq!((planned.code, summary), (1, expected.map(String::from).to_vec()), "{planned:?}");
        vsphere.until_vm(&machine, "is still on", Vm::is_on).await?;
        machine.delete().await?;
        cluster.delete().await?;
        assert_eq!(calls_since(vsphere, 4), promised_calls(&planned));
        vsphere.api.object(Kind::SECRET, "alpha").until_gone().await
    })
    .await
}

#[tokio::test]
async fn a_new_template_for_a_deployment_replaces_its_machines_and_is_checked() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let old = vsphere.machine_template("old", json!({"template": "removed"})).await?;
        let deployment = vsphere.machine_deployment(&cluster, "md-0", &old).await?;
        deployment.patch(json!({"spec": {"replicas": 12}})).await?;
        let rollout = async |network: &str| -> Result<Preview> {
            let network = json!({"devices": [{"networkName": network, "dhcp4": true}]});
            let new = like(&old, "new", json!({"template": "node-template", "network": network})).await?;
            preview(vsphere, &[new, using(&deployment, "new").await?], &[]).await
        };

        let mistyped = rollout("VM Netwrok").await?;
        let problem = r#"new: found no network "VM Netwrok"; did you mean "VM Network"?"#;
        assert_eq!((mistyped.code, mistyped.problems()), (2, vec![problem.into()]));

        let corrected = rollout("VM Network").await?;
        assert_eq!((corrected.code, corrected.problems(), corrected.unchecked()), (1, vec![], vec![]));
        let [change] = &corrected.changes()[..] else { panic!("{corrected:?}") };
        assert_eq!(
            [&change["reason"], &change["detail"], &change["destructive"], &change["fields"][0]["new"]],
            [
                &json!("MachineDeployment md-0 gets another template"),
                &json!("(12 machines will be replaced)"),
                &json!(true),
                &json!("new")
            ]
        );
        Ok(())
    })
    .await
}
