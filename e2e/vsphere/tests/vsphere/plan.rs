//! `plan` lists the pending changes, and makes none of them.

use anyhow::Result;
use keelson_e2e_vsphere::scenario;
use keelson_e2e_vsphere::vcsim::{Method, Vm, VmSeed};
use keelson_harness::witness::{ensure_only_read, new_token, stop};
use serde_json::json;

use crate::machine::{running, until_not_ready, worker};

/// The closing checks search the output for the password, the sessions and the bootstrap data.
#[tokio::test]
async fn pending_changes_are_listed_and_only_a_real_run_makes_them() -> Result<()> {
    scenario(async |vsphere| {
        let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
        let tag = vcenter.add_tag(&vcenter.add_category("team").await?, "blue").await?;
        let add = async |name, spec| worker(vsphere, &cluster, name, spec).await;
        let (stopped, doomed) = (add("stopped", json!({})).await?, add("doomed", json!({})).await?);
        // Its tags need a REST login as well.
        let busy = add("busy", json!({"tagIDs": [tag]})).await?;
        let (leaving, uncloned) =
            (add("leaving", json!({})).await?, add("uncloned", json!({"template": "late"})).await?);
        let (off, gone) = (running(vsphere, &stopped).await?.id, running(vsphere, &doomed).await?.id);
        running(vsphere, &busy).await?;
        running(vsphere, &leaving).await?;
        until_not_ready(&uncloned.infra, "found no template").await?;
        stop(vsphere).await?;

        vcenter.add_template(&VmSeed::named("late")).await?;
        vcenter.power_off(&off).await?;
        vcenter.power_off(&gone).await?;
        for machine in [&doomed, &leaving] {
            machine.infra.delete().await?;
            vsphere.vsphere_vm(machine).delete().await?;
        }
        let new = add("new", json!({})).await?;
        let (token, changes) = (new_token(vsphere).await?, vcenter.changes().len());
        let rest_logins = vcenter.calls_to(Method::RestLogin).len();

        let text = vsphere.controller.run(&["plan"]).await?;
        let json = vsphere.controller.run(&["plan", "-o", "json"]).await?;

        assert_eq!((text.code, json.code), (1, 1), "{text:?}");
        for line in [
            &format!("+ create VSphereVM {}/new", vsphere.namespace),
            "+ create VM new as a linked clone of node-template",
            "+ create VM uncloned as a full clone of late",
            "~ update VM stopped: power it on",
            "~ update VM leaving: power it off, to destroy it",
            "- destroy VM leaving",
            &format!("- destroy VM doomed ({})", gone.id),
        ] {
            assert!(text.stdout.contains(line), "{line:?} is not in\n{}", text.stdout);
        }
        let summary = &json.json()?["summary"];
        assert_eq!([&summary["changes"], &summary["errors"]], [7, 0], "{}", text.stdout);
        assert_eq!(vcenter.changes().len(), changes);
        ensure_only_read(&token)?;
        assert_eq!(vcenter.calls_to(Method::RestLogin).len(), rest_logins + 2);
        assert!(vcenter.sessions().is_empty(), "{} logins are left", vcenter.sessions().len());

        vsphere.controller.start().await?;
        for machine in [&doomed, &leaving] {
            machine.infra.until_gone().await?;
        }
        running(vsphere, &new).await?;
        running(vsphere, &uncloned).await?;
        vsphere.until_vm(&stopped, "is on", Vm::is_on).await?;
        vsphere.controller.run(&["plan"]).await?.success().map(drop)
    })
    .await
}
