//! How a running VM is stopped before it is destroyed.

use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use keelson_e2e_vsphere::vcsim::Method::{self, Destroy, PowerOffVm, ShutdownGuest};
use keelson_e2e_vsphere::vcsim::{Calls, Outcome, Vm};
use keelson_e2e_vsphere::{Vsphere, scenario};
use keelson_harness::Handle;
use keelson_harness::capi::{Cluster, Machine};
use serde_json::json;

use super::{another_pass, changes_to, until_ready};

const SOFT: &str = "GuestSoftPowerOffSucceeded";

async fn running_in_mode(
    vsphere: &Vsphere,
    cluster: &Cluster,
    name: &str,
    mode: Option<&str>,
) -> Result<(Machine, Vm)> {
    let machine = vsphere.machine(cluster, name).spec(json!({"powerOffMode": mode})).create().await?;
    let vm = until_ready(vsphere, &machine).await?;
    Ok((machine, vm))
}

fn calls_since_power_on(vsphere: &Vsphere, vm: &Vm) -> Vec<Method> {
    changes_to(vsphere, vm).into_iter().skip_while(|method| *method != Method::PowerOnVm).skip(1).collect()
}

/// Restarts the controller as if the soft power-off had been in its state for this long.
async fn restart_after(vsphere: &Vsphere, object: &Handle, minutes: i64) -> Result<()> {
    vsphere.controller.kill().await?;
    let mut conditions: Vec<_> = object.get().await?.items("/status/conditions").cloned().collect();
    for condition in conditions.iter_mut().filter(|condition| condition["type"] == SOFT) {
        condition["lastTransitionTime"] =
            (Timestamp::now() - SignedDuration::from_mins(minutes)).to_string().into();
    }
    object.patch_status(json!({"conditions": conditions})).await?;
    vsphere.controller.start().await
}

#[tokio::test]
async fn a_guest_is_asked_only_if_the_mode_says_so_and_it_can_be() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        for (name, mode, (has_tools, can_change_state), stop) in [
            ("default", None, (true, true), PowerOffVm),
            ("soft", Some("soft"), (true, true), ShutdownGuest),
            ("try-soft", Some("trySoft"), (true, true), ShutdownGuest),
            ("no-tools", Some("trySoft"), (false, true), PowerOffVm),
            ("no-change", Some("trySoft"), (true, false), PowerOffVm),
        ] {
            let (machine, vm) = running_in_mode(vsphere, &cluster, name, mode).await?;
            vsphere.vcenter.set_tools(&vm.id, has_tools, can_change_state).await?;

            machine.delete().await?;

            assert_eq!(calls_since_power_on(vsphere, &vm), [stop, Destroy], "{name}");
        }
        assert_eq!(vsphere.vcenter.vms().await?.len(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn try_soft_waits_five_minutes_by_default_and_asks_once() -> Result<()> {
    scenario(async |vsphere| {
        vsphere.vcenter.configure(|settings| settings.guests_ignore_shutdown = true);
        let cluster = vsphere.ready_cluster("alpha").await?;
        let (machine, vm) = running_in_mode(vsphere, &cluster, "worker", Some("trySoft")).await?;
        let object = vsphere.vsphere_vm(&machine);
        machine.infra.delete().await?;
        object.until_reason(SOFT, "InProgress").await?;

        restart_after(vsphere, &object, 2).await?;
        another_pass(vsphere, &object).await?;
        assert_eq!(calls_since_power_on(vsphere, &vm), [ShutdownGuest]);

        restart_after(vsphere, &object, 5).await?;
        machine.infra.until_gone().await?;
        assert_eq!(calls_since_power_on(vsphere, &vm), [ShutdownGuest, PowerOffVm, Destroy]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn soft_waits_for_tools_and_the_guest_until_the_machines_mode_is_changed() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let (machine, vm) = running_in_mode(vsphere, &cluster, "worker", Some("soft")).await?;
        let object = vsphere.vsphere_vm(&machine);
        vsphere.vcenter.set_tools(&vm.id, false, false).await?;

        machine.infra.delete().await?;

        object.until_reason(SOFT, "Failed").await?;
        restart_after(vsphere, &object, 60).await?;
        another_pass(vsphere, &object).await?;
        assert_eq!(calls_since_power_on(vsphere, &vm), []);

        // The hour without Tools does not count against the guest's time.
        vsphere.vcenter.configure(|settings| settings.guests_ignore_shutdown = true);
        vsphere.vcenter.set_tools(&vm.id, true, true).await?;
        object.until_reason(SOFT, "InProgress").await?;
        machine.infra.patch(json!({"spec": {"powerOffMode": "trySoft"}})).await?;
        object.until("has the new mode", |it| it.text("/spec/powerOffMode") == "trySoft").await?;
        another_pass(vsphere, &object).await?;
        assert_eq!(calls_since_power_on(vsphere, &vm), [ShutdownGuest]);

        machine.infra.patch(json!({"spec": {"powerOffMode": "hard"}})).await?;
        machine.infra.until_gone().await?;
        assert_eq!(calls_since_power_on(vsphere, &vm), [ShutdownGuest, PowerOffVm, Destroy]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn try_soft_forces_a_guest_whose_tools_do_not_answer() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let (machine, vm) = running_in_mode(vsphere, &cluster, "worker", Some("trySoft")).await?;
        vsphere.vcenter.inject(Calls::to(ShutdownGuest).instead(Outcome::fault("ToolsUnavailable", "")));

        machine.delete().await?;

        assert_eq!(calls_since_power_on(vsphere, &vm), [ShutdownGuest, PowerOffVm, Destroy]);
        Ok(())
    })
    .await
}
