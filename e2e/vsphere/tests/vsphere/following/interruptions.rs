//! A subscription that fails is made afresh, and nothing that it says or omits decides about a VM.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::{Calls, Method, Outcome, PASSWORD, Presence, USERNAME, Xml};
use keelson_e2e_vsphere::{Scenario, Vsphere};
use keelson_harness::eventually;
use keelson_harness::witness::stop;

use super::{
    FOR_EVER, PROVISIONED, event, followed, readdress, times_added, until_address, whole_reads,
    without_resync,
};
use crate::machine::running;

fn subscriptions(vsphere: &Vsphere) -> usize {
    let calls = vsphere.vcenter.calls_to(Method::CreatePropertyCollector);
    calls.iter().filter(|call| call.status == Some(200)).count()
}

#[tokio::test]
async fn a_cut_reply_a_lost_session_and_a_restart_lose_no_change_and_disturb_no_other_vm() -> Result<()> {
    without_resync()
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let (quiet, quiet_vm) = followed(vsphere, &cluster, "quiet").await?;
            let (doomed, doomed_vm) = followed(vsphere, &cluster, "doomed").await?;
            let worker = followed(vsphere, &cluster, "worker").await?;
            let before = (vsphere.vsphere_vm(&quiet).get().await?, whole_reads(vsphere, &quiet_vm));

            // The first change ends the poll that is under way, so the reply with the second is the one cut.
            let cut =
                vcenter.inject(Calls::to(Method::WaitForUpdatesEx).times(1).after_work(Outcome::Unreadable));
            readdress(vsphere, &worker, "192.0.2.1").await?;
            readdress(vsphere, &worker, "192.0.2.2").await?;
            assert_eq!((cut.hits(), subscriptions(vsphere)), (1, 2));

            vcenter.terminate_sessions().await?;
            eventually("it subscribes again", async || Ok(subscriptions(vsphere)), |count| *count == 3)
                .await?;
            readdress(vsphere, &worker, "192.0.2.3").await?;

            vcenter.set_presence(Presence::Refusing).await?;
            vcenter.terminate_sessions().await?;
            vcenter.set_addresses(&worker.1.id, &[&["192.0.2.4"]]).await?;
            vcenter.remove(&doomed_vm).await?;
            vcenter.set_presence(Presence::Up).await?;
            until_address(&worker.0, "192.0.2.4").await?;
            doomed.infra.until_reason(PROVISIONED, "NotFoundByBIOSUUID").await?;

            stop(vsphere).await?;
            assert_eq!((vsphere.vsphere_vm(&quiet).get().await?, whole_reads(vsphere, &quiet_vm)), before);
            assert!(times_added(vsphere, &quiet_vm) >= 4);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn an_update_that_wrongly_says_a_vm_has_left_only_has_it_read_and_followed_again() -> Result<()> {
    without_resync()
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let (worker, other) =
                (followed(vsphere, &cluster, "worker").await?, followed(vsphere, &cluster, "other").await?);
            let (before, added) =
                (vsphere.vsphere_vm(&worker.0).get().await?, times_added(vsphere, &worker.1));
            let left = Xml::new("objectSet").leaf("kind", "leave").link("obj", &worker.1.id);
            let updates =
                Xml::new("returnval").with(Xml::new("filterSet").with(left)).leaf("truncated", true);
            let reply = Xml::new("WaitForUpdatesExResponse").with(updates).to_envelope("urn:vim25");

            vcenter.inject(Calls::to(Method::WaitForUpdatesEx).times(1).instead(Outcome::Xml(reply.into())));
            readdress(vsphere, &other, "192.0.2.1").await?;

            let additions = async || Ok(times_added(vsphere, &worker.1));
            eventually("it is followed again", additions, |times| *times > added).await?;
            assert_eq!(vsphere.vsphere_vm(&worker.0).get().await?, before);
            readdress(vsphere, &worker, "192.0.2.2").await
        })
        .await
}

#[tokio::test]
async fn a_refused_subscription_moves_to_the_new_password_of_the_credentials_file() -> Result<()> {
    const NEW_PASSWORD: &str = "rotated-password-6f20c9d1b7e4";
    without_resync()
        .flag("--login-retry-interval", FOR_EVER)
        .run(async |vsphere| {
            vsphere.write_credentials_file(USERNAME, PASSWORD)?;
            let cluster = vsphere.cluster_without_identity("alpha").create().await?;
            let worker = followed(vsphere, &cluster, "worker").await?;

            vsphere.write_credentials_file(USERNAME, NEW_PASSWORD)?;
            vsphere.vcenter.set_password(USERNAME, NEW_PASSWORD);
            vsphere.vcenter.terminate_sessions().await?;

            eventually("it subscribes again", async || Ok(subscriptions(vsphere)), |count| *count == 2)
                .await?;
            readdress(vsphere, &worker, "192.0.2.1").await
        })
        .await
}

#[tokio::test]
async fn a_resync_finds_a_stopped_vm_while_the_subscription_is_silent() -> Result<()> {
    (Scenario::default().flag("--sync-period", "500ms"))
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            vcenter.inject(Calls::to(Method::WaitForUpdatesEx).instead(Outcome::Hang));
            let (machine, vm) = followed(vsphere, &cluster, "worker").await?;

            vcenter.power_off(&vm.id).await?;

            event(vsphere, &machine, "VMPoweredOff").await?;
            assert!(running(vsphere, &machine).await?.is_on());
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_deletion_reads_the_vm_again_and_spares_one_that_has_become_anothers_unnoticed() -> Result<()> {
    without_resync()
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let (machine, vm) = followed(vsphere, &cluster, "worker").await?;
            // A vCenter that is restored from a backup can give the reference to another VM.
            vcenter.reconfigure(&vm, "instanceUuid", "5012aaaa-0000-4000-8000-000000000001").await?;
            vcenter.reconfigure(&vm, "uuid", "4212aaaa-0000-4000-8000-000000000001").await?;

            machine.delete().await?;

            assert!(vcenter.vm(&vm.id).await?.is_on());
            Ok(())
        })
        .await
}
