//! What `kubectl get` prints, and the v1beta1 conditions that scripts wait for.

use anyhow::{Context, Result};
use keelson_e2e_vsphere::vcsim::{Settings, USERNAME};
use keelson_e2e_vsphere::{Scenario, Vsphere, scenario};
use keelson_harness::{Handle, Object};
use serde_json::json;

use super::{PROVISIONED, nudge, running, worker};

/// The cells under READY and REASON.
async fn ready_and_reason(vsphere: &Vsphere, kind: &str, object: &Handle) -> Result<[String; 2]> {
    let table = vsphere.kubectl(&["get", kind, object.name()]).await?.success()?.stdout;
    let (header, row) = table.split_once('\n').context("the table has no row")?;
    let cell = |column| Some(row.get(header.find(column)?..)?.split(' ').next()?.to_owned());
    Ok(["READY", "REASON"].map(|column| cell(column).unwrap_or_default()))
}

/// Each v1beta1 condition as its type, status, reason and severity.
fn old_conditions(object: &Object) -> Vec<String> {
    let conditions = object.items("/status/deprecated/v1beta1/conditions");
    let fields = ["type", "status", "reason", "severity"];
    conditions
        .map(|it| fields.iter().filter_map(|field| it[field].as_str()).collect::<Vec<_>>().join(" "))
        .collect()
}

#[tokio::test]
async fn a_vm_that_boots_and_is_then_destroyed_shows_each_state_in_the_columns_and_in_v1beta1() -> Result<()>
{
    (Scenario::default().settings(Settings { boot_time: None, ..Settings::default() }))
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let machine = worker(vsphere, &cluster, "worker", json!({})).await?;
            let object = vsphere.vsphere_vm(&machine);
            let ensure_shown = async |reason: &str, ready: &str, old: &str| {
                let (of_ready, of_vm) = (format!("Ready {old}"), format!("VMProvisioned {old}"));
                // The first status that has the reason has the v1beta1 conditions too.
                let vm = object.until_reason(PROVISIONED, reason).await?;
                assert_eq!(old_conditions(&vm), [&*of_ready, "VCenterAvailable True", &*of_vm]);
                let infra = machine.infra.until_reason(PROVISIONED, reason).await?;
                assert_eq!(old_conditions(&infra), [of_ready, of_vm]);
                for (kind, object) in [("vspherevm", &object), ("vspheremachine", &machine.infra)] {
                    assert_eq!(ready_and_reason(vsphere, kind, object).await?, [ready, reason], "{kind}");
                }
                anyhow::Ok(())
            };

            ensure_shown("WaitingForIPAllocation", "False", "False WaitingForIPAllocation Info").await?;
            vsphere.vcenter.set_addresses(&vsphere.vm_of(&machine).await?.id, &[&["192.0.2.7"]]).await?;
            ensure_shown("Provisioned", "True", "True").await?;

            let vm = running(vsphere, &machine).await?;
            vsphere.controller.kill().await?;
            vsphere.vcenter.power_off(&vm.id).await?;
            vsphere.vcenter.destroy(&vm.id).await?;
            vsphere.controller.start().await?;
            ensure_shown("NotFoundByBIOSUUID", "False", "False NotFoundByBIOSUUID Warning").await
        })
        .await
}

#[tokio::test]
async fn a_cluster_a_zone_and_an_identity_show_why_they_are_not_ready() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let identity = vsphere.identity("shared", json!({})).await?.until_true("Available").await?;
        assert_eq!(old_conditions(&identity), ["Ready True", "CredentialsAvailable True"]);

        vsphere.failure_domain("east", json!({})).await?;
        let zone = vsphere.zone("east", json!({"placementConstraint": {"folder": "absent"}})).await?;
        let stored = zone.until_reason("PlacementConstraintReady", "FolderNotFound").await?;
        assert!(
            old_conditions(&stored).contains(&"PlacementConstraintMet False FolderNotFound Error".into())
        );
        let columns = ready_and_reason(vsphere, "vspheredeploymentzone", &zone).await?;
        assert_eq!(columns, ["False", "FolderNotFound"]);

        vsphere.vcenter.set_password(USERNAME, "another password");
        vsphere.vcenter.terminate_sessions().await?;
        nudge(&cluster.infra).await?;
        cluster.infra.until_reason("Ready", "NotReady").await?;
        let columns = ready_and_reason(vsphere, "vspherecluster", &cluster.infra).await?;
        assert_eq!(columns, ["False", "VCenterUnreachable"]);
        Ok(())
    })
    .await
}
