//! Shoots that the last release built are adopted unchanged.

use anyhow::Result;
use keelson_e2e_metal::metal_stack::Calls;
use keelson_e2e_metal::metal_stack::Operation::{AllocateFirewall, FindFirewalls, FindIps, FindNetworks};
use keelson_e2e_metal::metal_stack::catalog::{INTERNET, NEXT_IMAGE};
use keelson_e2e_metal::{INVENTORY, Scenario, UID, egress_tag, in_external_mode};
use keelson_harness::inspection::plan;
use keelson_harness::witness::stop;
use serde_json::json;

use crate::{assert_status_names, empty_search};

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn a_shoot_gets_its_record_with_no_change_in_the_cloud_and_can_be_deleted() -> Result<()> {
    for set_up in [Scenario::default(), in_external_mode()] {
        let scenario = set_up.stopped().flag("--create-settle-time", "1h").run(async |gardener| {
            gardener.controller.start_last_release().await?;
            let egress = gardener.add_static_ip(INTERNET, &[])?;
            let shoot = gardener.shoot().egress(&[&egress]).ready().await?;
            stop(gardener).await?;
            let (before, writes) = (shoot.get().await?, gardener.metal.writes());
            assert_eq!((before.annotation(INVENTORY), plan(gardener).await?), (None, vec![]));

            gardener.controller.start().await?;

            let opened = shoot.until("has its record", |infra| infra["status"]["state"].is_object()).await?;
            assert_eq!(opened["status"]["lastOperation"], before["status"]["lastOperation"]);
            for search in [FindFirewalls, FindNetworks, FindIps] {
                empty_search(gardener, Calls::to(search));
            }
            let after = shoot.reconcile().await?;
            for field in ["nodesCIDR", "egressCIDRs", "providerStatus"] {
                assert_eq!(after["status"][field], before["status"][field]);
            }
            assert_eq!(
                (gardener.metal.writes(), gardener.tags_of(&egress)?),
                (writes, vec![egress_tag(UID)])
            );
            shoot.destroy().await?;
            gardener.ensure_nothing_left()
        });
        scenario.await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
async fn a_rollover_and_a_deletion_that_it_left_unfinished_are_finished() -> Result<()> {
    for is_deleted in [false, true] {
        let scenario =
            Scenario::default().stopped().flag("--create-settle-time", "1h").run(async |gardener| {
                gardener.controller.start_last_release().await?;
                let shoot = gardener.shoot().ready().await?;
                let trap = gardener.metal.inject(Calls::to(AllocateFirewall).hold_reply());
                shoot.reconfigure(json!({"image": NEXT_IMAGE})).await?;
                trap.wait_for_hits(1).await?;
                gardener.controller.kill().await?;
                trap.clear();
                if is_deleted {
                    shoot.delete().await?;
                }

                gardener.controller.start().await?;

                if is_deleted {
                    shoot.until_gone().await?;
                    return gardener.ensure_nothing_left();
                }
                assert_status_names(&shoot.until_ready().await?, &gardener.firewall()?, true);
                assert_eq!(gardener.history().order(), "+^+^-");
                Ok(())
            });
        scenario.await?;
    }
    Ok(())
}
