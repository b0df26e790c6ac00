//! A healthy fleet is left as it is, whichever controller built it.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_e2e_vsphere::vcsim::{NETWORK, STORAGE_POLICY};
use keelson_e2e_vsphere::{Scenario, VSPHERE_DEPLOYMENT_ZONE, Vsphere};
use keelson_harness::Handle;
use keelson_harness::witness::{ensure_only_read, new_token, stop, until_passes};
use serde_json::json;

use crate::machine::{devices, in_zone, running, worker, zone_with_group};

fn resyncing() -> Scenario {
    Scenario::default().flag("--sync-period", "300ms")
}

/// Checks that resyncs, a crash and a plan write nothing and change nothing.
async fn ensure_at_rest(vsphere: &Vsphere, fleet: &[Handle]) -> Result<()> {
    let (vcenter, fleet) = (&vsphere.vcenter, Vec::from_iter(fleet));
    // A queued pass may still have a status to write.
    until_passes(vsphere, &fleet, 2).await?;
    stop(vsphere).await?;
    let (token, changes) = (new_token(vsphere).await?, vcenter.changes().len());

    vsphere.controller.start().await?;
    until_passes(vsphere, &fleet, 2).await?;
    vsphere.controller.kill().await?;
    let reads_of_vms = || vcenter.calls().iter().filter(|call| call.contains("config.instanceUuid")).count();
    let reads = reads_of_vms();
    vsphere.controller.start().await?;
    until_passes(vsphere, &fleet, 2).await?;
    assert!(reads_of_vms() > reads, "the passes did not look at vCenter");
    stop(vsphere).await?;
    let plan = vsphere.controller.run(&["plan"]).await?.success()?;

    assert!(plan.stdout.contains(" objects: no changes") && !plan.stdout.contains("Bookkeeping"), "{plan:?}");
    assert_eq!(vcenter.changes().len(), changes, "{:#?}", &vcenter.changes()[changes..]);
    ensure_only_read(&token)
}

#[tokio::test]
async fn a_healthy_fleet_causes_no_write_and_no_change() -> Result<()> {
    let scenario = resyncing().flag("--feature-gates", "NodeAntiAffinity=true");
    scenario
        .run(async |vsphere| {
            let identity = vsphere.identity("shared", json!({})).await?;
            zone_with_group(vsphere, "east", &[]).await?;
            let zone = vsphere.cluster_scope.object(VSPHERE_DEPLOYMENT_ZONE, &vsphere.unique("east"));
            let selector = json!({"failureDomainSelector": vsphere.zone_selector()});
            let cluster = vsphere.cluster_with_identity("alpha", &identity).spec(selector).create().await?;
            let template = vsphere.machine_template("nodes", json!({})).await?;
            let plane = vsphere.control_plane(&cluster, "plane", &template).await?;
            let deployment = vsphere.machine_deployment(&cluster, "workers", &template).await?;
            let pool = vsphere.ip_pool("nodes").serving();
            let tag = vsphere.vcenter.add_tag(&vsphere.vcenter.add_category("team").await?, "blue").await?;
            let draft = |name| {
                let spec = json!({
                    "tagIDs": [tag], "storagePolicyName": STORAGE_POLICY, "hardwareVersion": "vmx-19",
                    "pciDevices": [{"vGPUProfile": "grid"}], "resources": {"requests": {"cpu": 2_000_000, "memory": "1Gi"}},
                    "network": {"devices": [{"networkName": NETWORK, "addressesFromPools": [pool.reference()]}]},
                });
                vsphere.machine(&cluster, name).spec(spec).core(in_zone(vsphere, "east"))
            };
            let machines = [
                vsphere.in_control_plane(draft("first"), &plane).await?.create().await?,
                vsphere.in_deployment(draft("second"), &deployment).create().await?,
            ];

            let mut fleet = vec![identity, zone, cluster.infra.clone()];
            for machine in &machines {
                running(vsphere, machine).await?;
                let vm = vsphere.vsphere_vm(machine);
                vm.until("is in its module", |vm| !vm.text("/status/moduleUUID").is_empty()).await?;
                fleet.extend([machine.infra.clone(), vm]);
            }
            cluster.infra.until_true("FailureDomainsReady").await?;
            cluster.infra.until_true("ClusterModulesReady").await?;
            template.until("has its capacity", |template| !template["status"]["capacity"].is_null()).await?;

            ensure_at_rest(vsphere, &fleet).await
        })
        .await
}

#[tokio::test]
async fn metadata_in_the_go_controllers_layout_is_not_rewritten() -> Result<()> {
    resyncing().run(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let device = json!({
            "networkName": NETWORK, "dhcp4": true, "ipAddrs": ["192.0.2.7/24"], "nameservers": ["192.0.2.53"],
            "dhcp4Overrides": {"useDomains": "true", "useRoutes": "false"}, "dhcp6Overrides": {},
        });
        let machine = worker(vsphere, &cluster, "worker", devices(&[device])).await?;
        let vm = running(vsphere, &machine).await?;
        // It has a blank first line, trailing spaces, and a key with nothing under it.
        let lines = [
            "",
            "instance-id: \"worker\"",
            "local-hostname: \"worker\"",
            "wait-on-network:\n  ipv4: true\n  ipv6: false",
            "network:\n  version: 2\n  ethernets:\n    id0:",
            &format!("      match:\n        macaddress: \"{}\"", vm.nics()[0].text("macAddress")),
            "      set-name: \"eth0\"\n      wakeonlan: true",
            "      dhcp4: true\n      dhcp6: false\n      accept-ra: false   ",
            "      dhcp4-overrides:\n        use-domains: true\n        use-routes: \"false\"",
            "      dhcp6-overrides:",
            "      addresses:\n      - \"192.0.2.7/24\"",
            "      nameservers:\n        addresses:\n        - \"192.0.2.53\"\n",
        ];
        let theirs = lines.join("\n");
        assert_ne!(vm.decoded("guestinfo.metadata")?, theirs);
        vsphere
            .vcenter
            .set_extra_config(&vm.id, "guestinfo.metadata", &BASE64_STANDARD.encode(&theirs))
            .await?;

        ensure_at_rest(vsphere, &[cluster.infra, vsphere.vsphere_vm(&machine), machine.infra.clone()])
            .await?;

        assert_eq!(vsphere.vm_of(&machine).await?.decoded("guestinfo.metadata")?, theirs);
        Ok(())
    })
    .await
}
