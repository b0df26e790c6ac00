//! A problem is reported on the objects, clears when its cause is fixed, and delays no other machine.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use keelson_e2e_vsphere::vcsim::{
    COMPUTE_CLUSTER, Calls, Method, NETWORK, Outcome, PASSWORD, Presence, Settings, VmSeed, Xml,
};
use keelson_e2e_vsphere::{Scenario, scenario};
use keelson_harness::Kind;
use serde_json::json;

use super::{FOR_EVER, PROVISIONED, another_pass, exposing_duplicates, running, until_ready, until_shown};

#[tokio::test]
async fn a_wrong_password_or_thumbprint_or_a_dead_vcenter_shows_and_heals() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let (secret, thumbprint) =
            (vsphere.api.object(Kind::SECRET, "alpha"), vsphere.vcenter.thumbprint_sha256());
        for (name, cause) in [
            ("password", "refused the login"),
            ("thumbprint", "does not match the thumbprint"),
            ("dead", "cannot reach vCenter"),
        ] {
            let set_broken = async |broken: bool| match name {
                "password" => {
                    let password = if broken { "mistyped" } else { PASSWORD };
                    secret.patch(json!({"stringData": {"password": password}})).await.map(drop)
                }
                "thumbprint" => {
                    let thumbprint = if broken { ["AB"; 32].join(":") } else { thumbprint.clone() };
                    cluster.infra.patch(json!({"spec": {"thumbprint": thumbprint}})).await.map(drop)
                }
                _ => {
                    vsphere.vcenter.set_presence(if broken { Presence::Refusing } else { Presence::Up }).await
                }
            };
            set_broken(true).await?;
            if name != "dead" {
                cluster.infra.until_reason("VCenterAvailable", "VCenterUnreachable").await?;
            }
            let machine = vsphere.machine(&cluster, name).create().await?;

            let object = until_shown(vsphere, &machine, cause).await?;
            assert_eq!(object.condition("VCenterAvailable").reason, "VCenterUnreachable", "{object:?}");

            set_broken(false).await?;
            until_ready(vsphere, &machine).await?;
            vsphere.vsphere_vm(&machine).until_true("Ready").await?;
            cluster.infra.until_true("VCenterAvailable").await?;
        }
        assert_eq!(vsphere.vcenter.vms_cloned(), 3);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_unknown_template_network_or_datastore_shows_and_heals() -> Result<()> {
    let directory = tempfile::tempdir()?;
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let on = |network: &str| json!({"network": {"devices": [{"networkName": network, "dhcp4": true}]}});
        let mut machines = Vec::new();
        for (kind, spec) in [
            ("template", json!({"template": "late"})),
            ("network", on("late")),
            ("datastore", json!({"datastore": "late"})),
        ] {
            let machine = vsphere.machine(&cluster, kind).spec(spec).create().await?;
            let object = until_shown(vsphere, &machine, &format!("found no {kind} \"late\"")).await?;
            assert_eq!(object.condition(PROVISIONED).reason, "NotProvisioned");
            assert!(object.is("VCenterAvailable"), "{object:?}");
            machines.push(machine);
        }
        assert_eq!(vsphere.vcenter.changes().len(), 0);

        vsphere.vcenter.add_template(&VmSeed::named("late")).await?;
        machines[1].infra.patch(json!({"spec": on(NETWORK)})).await?;
        for host in vsphere.vcenter.hosts(&vsphere.vcenter.find(COMPUTE_CLUSTER).await?).await? {
            let system = vsphere.vcenter.property(&host, "configManager.datastoreSystem").await?;
            let create =
                Xml::call("CreateLocalDatastore", &system.reference("").context("no datastore system")?);
            vsphere
                .vcenter
                .invoke(&create.leaf("name", "late").leaf("path", directory.path().display()))
                .await?;
        }

        try_join_all(machines.iter().map(|machine| until_ready(vsphere, machine))).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_vcenter_that_hangs_delays_no_machine_on_another() -> Result<()> {
    let scenario = Scenario::default().flag("--vspherevm-concurrency", "2");
    // No call times out, so a blocked worker stays blocked.
    scenario
        .flag("--vcenter-timeout", FOR_EVER)
        .flag("--reconcile-timeout", FOR_EVER)
        .run(async |vsphere| {
            let sick = vsphere.add_vcenter(Settings::default()).await?;
            let elsewhere = vsphere.cluster_on(&sick, "beta").create().await?;
            elsewhere.until_provisioned().await?;
            let hang = sick.inject(Calls::to(Method::FindByUuid).instead(Outcome::Hang));
            let stuck =
                try_join_all((0..5).map(|n| vsphere.machine(&elsewhere, &format!("stuck-{n}")).create()))
                    .await?;
            hang.wait_for_hits(2).await?;

            let cluster = vsphere.ready_cluster("alpha").await?;
            running(vsphere, &cluster, "worker").await?.0.delete().await?;

            assert_eq!((hang.hits(), sick.vms_cloned()), (2, 0));
            hang.clear();
            try_join_all(stuck.iter().map(|machine| machine.infra.until_true("Ready"))).await?;
            assert_eq!(sick.vms_cloned(), 5);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_running_machine_stays_ready_through_an_outage_of_vcenter() -> Result<()> {
    exposing_duplicates()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let (machine, _) = running(vsphere, &cluster, "worker").await?;
            let (object, before) = (vsphere.vsphere_vm(&machine), machine.infra.get().await?);

            vsphere.vcenter.set_presence(Presence::Refusing).await?;
            vsphere.vcenter.terminate_sessions().await?;
            assert!(object.until_reason("VCenterAvailable", "VCenterUnreachable").await?.is(PROVISIONED));
            another_pass(vsphere, &machine.infra).await?;
            vsphere.vcenter.set_presence(Presence::Up).await?;
            object.until_true("Ready").await?;

            // The machine was not written at all.
            assert_eq!(machine.infra.get().await?, before);
            Ok(())
        })
        .await
}
