//! A change to a VM wakes its object, and an event says what happened.

use anyhow::{Context, Result};
use keelson_e2e_vsphere::vcsim::{ADMINISTRATOR, COMPUTE_CLUSTER, Calls, Method};
use keelson_harness::inspection::plan;
use keelson_harness::witness::stop;

use super::{PROVISIONED, event, followed, readdress, whole_reads, without_resync};
use crate::machine::running;

#[tokio::test]
async fn a_stopped_vm_shows_who_stopped_it_and_wakes_no_other_object() -> Result<()> {
    without_resync()
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let (_, other) = followed(vsphere, &cluster, "other").await?;
            let (machine, vm) = followed(vsphere, &cluster, "worker").await?;
            let (start, reads) =
                (vcenter.hold_tasks(Calls::to(Method::PowerOnVm)), whole_reads(vsphere, &other));

            vcenter.power_off(&vm.id).await?;

            assert!(!machine.infra.until_reason(PROVISIONED, "PoweringOn").await?.is("Ready"));
            start.wait_for_tasks(1).await?;
            start.release().await?;
            assert!(running(vsphere, &machine).await?.is_on());
            let text = event(vsphere, &machine, "VMPoweredOff").await?;
            assert!(
                text.starts_with(&format!("VM worker was powered off by {ADMINISTRATOR} at 20")),
                "{text}"
            );
            assert_eq!(whole_reads(vsphere, &other), reads);
            assert_eq!(vcenter.calls_to(Method::CreatePropertyCollector).len(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_new_address_a_move_a_suspension_and_a_removal_each_show_with_one_event() -> Result<()> {
    without_resync()
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let worker = followed(vsphere, &cluster, "worker").await?;
            let (machine, vm) = &worker;

            readdress(vsphere, &worker, "192.0.2.7").await?;
            let text = event(vsphere, machine, "AddressesChanged").await?;
            assert!(text.ends_with(&format!("from {} to 192.0.2.7", vm.addresses[0])), "{text}");

            let current = vcenter.property(&vm.id, "runtime.host").await?.reference("");
            let hosts = vcenter.hosts(&vcenter.find(COMPUTE_CLUSTER).await?).await?;
            let host = hosts.iter().find(|host| Some(*host) != current.as_ref()).context("no other host")?;
            let name = vcenter.property(host, "name").await?.text;
            vcenter.migrate(&vm.id, host).await?;
            assert!(event(vsphere, machine, "VMMigrated").await?.ends_with(&format!(" to {name}")));
            let label = "node.cluster.x-k8s.io/esxi-host";
            machine.core.until("names the new host", |it| it["metadata"]["labels"][label] == name).await?;

            vcenter.suspend(&vm.id).await?;
            assert!(event(vsphere, machine, "VMSuspended").await?.contains(ADMINISTRATOR));
            machine.infra.until_reason(PROVISIONED, "NotProvisioned").await?;

            vcenter.destroy(&vm.id).await?;
            machine.infra.until_reason(PROVISIONED, "NotFoundByBIOSUUID").await?;
            let text = event(vsphere, machine, "VMRemoved").await?;
            assert!(text.contains(&format!("was removed from vCenter by {ADMINISTRATOR}")), "{text}");

            stop(vsphere).await?;
            let events = vsphere.vsphere_vm(machine).events().await?;
            let count = |reason| events.iter().filter(|event| event.reason == reason).count();
            assert_eq!(["AddressesChanged", "VMMigrated", "VMSuspended", "VMRemoved"].map(count), [1; 4]);
            assert_eq!(vcenter.vms_cloned(), 1);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_plan_lists_the_start_of_a_stopped_vm_and_subscribes_to_nothing() -> Result<()> {
    without_resync()
        .run(async |vsphere| {
            let (vcenter, cluster) = (&vsphere.vcenter, vsphere.ready_cluster("alpha").await?);
            let (_, vm) = followed(vsphere, &cluster, "worker").await?;
            followed(vsphere, &cluster, "other").await?;
            stop(vsphere).await?;
            vcenter.power_off(&vm.id).await?;

            let changes = plan(vsphere).await?;

            assert!(matches!(&changes[..], [only] if only.contains("power it on")), "{changes:?}");
            assert_eq!(vcenter.calls_to(Method::CreateListView).len(), 1);
            Ok(())
        })
        .await
}
