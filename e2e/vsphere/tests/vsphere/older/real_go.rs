//! The real Go provider v1.15, which `KEELSON_GO_CAPV` names, builds a fleet and hands it over.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Method, NETWORK};
use keelson_e2e_vsphere::{Scenario, V1BETA1, VSPHERE_MACHINE, Vsphere, as_in_v1_15};
use keelson_harness::capi::{Cluster, Machine};
use keelson_harness::inspection::{Diagnosis, doctor, plan};
use keelson_harness::witness::nudge;
use keelson_harness::{leash, programs};
use serde_json::json;

use crate::machine::{running, worker};

async fn build_fleet(vsphere: &Vsphere) -> Result<(Cluster, Vec<Machine>)> {
    let older = json!({"apiVersion": V1BETA1});
    let cluster = vsphere.cluster("alpha").infra(older.clone()).create().await?;
    cluster.infra.until("is ready", |it| it["status"]["ready"] == true).await?;
    cluster.mark_provisioned().await?;
    let tag = vsphere.vcenter.add_tag(&vsphere.vcenter.add_category("team").await?, "blue").await?;
    let fixed = json!({
        "networkName": NETWORK, "ipAddrs": ["192.0.2.7/24"], "gateway4": "192.0.2.1", "nameservers": ["192.0.2.53"],
        "searchDomains": ["example.org"], "mtu": 1400, "routes": [{"to": "10.0.0.0/8", "via": "192.0.2.2", "metric": 0}],
    });
    let specs = [
        json!({}),
        json!({"powerOffMode": "trySoft", "guestSoftPowerOffTimeout": "5s", "tagIDs": [tag], "storagePolicyName": ""}),
        json!({"network": {"devices": [fixed, {"networkName": NETWORK, "dhcp4": true, "dhcp4Overrides": {"useDNS": false}}]}}),
        json!({"cloneMode": "fullClone", "diskGiB": 40, "numCPUs": 4, "resources": {"requests": {"cpu": "1G"}}, "hardwareVersion": "vmx-17"}),
    ];
    let mut machines = Vec::new();
    for (index, spec) in specs.into_iter().enumerate() {
        let draft = vsphere.machine(&cluster, &format!("node-{index}")).infra(older.clone()).spec(spec);
        machines.push(if index == 0 { draft.control_plane() } else { draft }.create().await?);
    }
    for machine in &machines {
        machine.infra.until("is ready", |it| it["status"]["ready"] == true).await?;
    }
    Ok((cluster, machines))
}

#[tokio::test]
#[ignore = "needs KEELSON_GO_CAPV"]
async fn its_fleet_is_taken_over_with_no_call_that_changes_it_and_is_then_scaled_and_deleted() -> Result<()> {
    (Scenario::default().private(as_in_v1_15()?).stopped().without_core())
        .run(async |vsphere| {
            let (vcenter, files) = (&vsphere.vcenter, leash::directory("go-provider")?);
            let go = vsphere.go_provider(programs::named_by("KEELSON_GO_CAPV")?).await?;
            go.start().await?;
            go.register_webhooks().await?;
            let built = build_fleet(vsphere).await;
            let (cluster, mut machines) =
                built.inspect_err(|_| eprintln!("{}", go.controller.logs().unwrap_or_default()))?;
            vsphere.controller.unset_flag("--watch-filter");
            assert_eq!(plan(vsphere).await?, [""; 0]);

            go.controller.terminate()?;
            go.controller.exit_code().await?;
            let (admin, backup) = (vsphere.controller.replica(), files.path().join("backup.yaml"));
            admin.set_env("KUBECONFIG", &vsphere.installation.plane.kubeconfig().to_string_lossy());
            let fixed =
                admin.run(&["doctor", "--fix", "-o", "json", "--backup", &backup.to_string_lossy()]).await?;
            assert_eq!(Diagnosis::of(&fixed)?.repairs().len(), 4);
            let changes = vcenter.changes().len();
            vsphere.take_over().await?;

            for machine in &mut machines {
                machine.infra = vsphere.api.object(VSPHERE_MACHINE, machine.name());
                nudge(vsphere, &[&machine.infra, &vsphere.vsphere_vm(machine)]).await?;
                machine.infra.until_true("Synced").await?;
                running(vsphere, machine).await?;
            }
            assert_eq!(vcenter.changes().len(), changes, "{:#?}", &vcenter.changes()[changes..]);
            assert_eq!((plan(vsphere).await?, doctor(vsphere).await?.findings()), (vec![], vec![]));

            machines.push(worker(vsphere, &cluster, "added", json!({})).await?);
            running(vsphere, &machines[4]).await?;
            for machine in &machines {
                machine.delete().await?;
            }
            cluster.delete().await?;
            assert_eq!((vcenter.calls_to(Method::CloneVm).len(), vcenter.vms().await?.len()), (5, 0));
            Ok(())
        })
        .await
}
