//! Lost replies, kills and stale caches, none of which may leak or duplicate anything.

use std::time::Duration;

use anyhow::{Result, bail};
use keelson_e2e_metal::metal_stack::Operation::{AllocateFirewall, AllocateNetwork, FindFirewalls};
use keelson_e2e_metal::metal_stack::catalog::{INTERNET, LARGER_SIZE, SIZE};
use keelson_e2e_metal::metal_stack::{Boot, Calls, Outcome};
use keelson_e2e_metal::{Gardener, Scenario, scenario};
use keelson_harness::ApiProxy;
use keelson_harness::api_fault::{self, calls};
use serde_json::json;

use crate::{assert_status_names, empty_search, until_next_pass};

/// More calls than any operation makes.
const MAX_CALLS: usize = 80;

/// Runs `operation` repeatedly. The controller is killed after its first call to metal-api, then after its
/// second, and so on until a run finishes without a kill. `operation` must check its own result.
async fn kill_at_every_call(gardener: &Gardener, operation: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    for round in 0..MAX_CALLS {
        let trap = gardener.metal.inject(Calls::all().skip(round).times(1).hold_reply());
        let mut running = Box::pin(operation(round));
        tokio::select! {
            biased;
            hit = trap.wait_for_hits(1) => hit?,
            done = &mut running => {
                assert!(round > 5 || done.is_err(), "the operation made only {round} calls");
                trap.clear();
                return done;
            }
        }
        gardener.controller.restart().await?;
        trap.clear();
        running.await?;
    }
    bail!("the operation never finished")
}

#[tokio::test]
async fn a_kill_at_any_call_of_a_creation_or_a_deletion_ends_as_an_undisturbed_run_does() -> Result<()> {
    Scenario::default()
        .without_core()
        .run(async |gardener| {
            gardener.metal.set(|metal| metal.release_time = Duration::ZERO);
            let egress = gardener.add_static_ip(INTERNET, &[])?;
            kill_at_every_call(gardener, async |round| {
                let shoot = gardener.shoot().egress(&[&egress]).ready().await?;
                assert_status_names(&shoot.get().await?, &gardener.firewall()?, true);
                shoot.destroy().await?;
                assert_eq!(gardener.history().order(), "+^-".repeat(round + 1));
                assert_eq!(gardener.metal.requests_to(AllocateNetwork).len(), round + 1);
                gardener.ensure_nothing_left()
            })
            .await
        })
        .await
}

#[tokio::test]
async fn a_kill_at_any_call_of_a_replacement_resumes_it_in_either_order() -> Result<()> {
    for (rollover, order) in [("create-first", "+^-"), ("delete-first", "-+^")] {
        let scenario = Scenario::default().flag("--firewall-rollover", rollover).run(async |gardener| {
            let shoot = gardener.shoot().ready().await?;
            kill_at_every_call(gardener, async |round| {
                let size = [LARGER_SIZE, SIZE][round % 2];
                shoot.reconfigure(json!({"size": size})).await?;
                assert_status_names(&shoot.until_ready().await?, &gardener.firewall()?, true);
                assert_eq!(gardener.firewall()?.size, size);
                assert_eq!(gardener.history().order(), format!("+^{}", order.repeat(round + 1)));
                Ok(())
            })
            .await
        });
        scenario.await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_allocation_whose_reply_is_lost_is_found_and_never_sent_again() -> Result<()> {
    for outcome in [Outcome::Cut, Outcome::Html(504), Outcome::Error(500, "timeout"), Outcome::Truncated] {
        scenario(async |gardener| {
            for allocation in [AllocateNetwork, AllocateFirewall] {
                gardener.metal.inject(Calls::to(allocation).after_work(outcome.clone()));
            }

            let shoot = gardener.shoot().ready().await?;
            shoot.reconfigure(json!({"size": LARGER_SIZE})).await?;

            assert_status_names(&shoot.until_ready().await?, &gardener.firewall()?, true);
            assert_eq!((gardener.history().order().as_str(), gardener.networks().len()), ("+^+^-", 1));
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_pending_allocation_blocks_a_second_allocation_and_the_deletion() -> Result<()> {
    Scenario::default()
        .flag("--create-settle-time", "1h")
        .run(async |gardener| {
            let unseen = empty_search(gardener, Calls::to(FindFirewalls));
            gardener.metal.inject(Calls::to(AllocateFirewall).after_work(Outcome::Cut));
            let shoot = gardener.shoot().create().await?;
            shoot.until_event("says so", |event| event.note.contains("it may exist")).await?;
            gardener.controller.restart().await?;
            shoot
                .until("waits", |infra| {
                    infra.text("/status/lastOperation/description").contains("earlier create")
                })
                .await?;

            shoot.delete().await?;

            shoot.until("is held", |infra| infra.text("/status/lastOperation/type") == "Delete").await?;
            until_next_pass(gardener, &shoot).await?;
            assert_eq!(gardener.metal.writes(), [AllocateNetwork, AllocateFirewall]);
            unseen.clear();
            gardener.controller.restart().await?;
            shoot.until_gone().await?;
            gardener.ensure_nothing_left()
        })
        .await
}

#[tokio::test]
async fn an_allocation_that_never_arrived_is_sent_again_after_the_settle_time() -> Result<()> {
    scenario(async |gardener| {
        gardener.metal.inject(Calls::to(AllocateFirewall).times(1).instead(Outcome::Cut));

        gardener.shoot().ready().await?;

        let requests = gardener.metal.requests_to(AllocateFirewall);
        assert_eq!((requests.len(), gardener.history().order().as_str()), (2, "+^"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_write_to_the_object_that_fails_at_any_point_allocates_nothing_twice() -> Result<()> {
    Scenario::default()
        .without_core()
        .run(async |gardener| {
            let proxy = ApiProxy::interpose(gardener).await?;
            let mut rounds = 0;
            for resource in ["infrastructures", "infrastructures/status"] {
                for skipped in 0..MAX_CALLS {
                    let fault = calls("patch", resource)
                        .skip(skipped)
                        .times(1)
                        .instead(api_fault::Outcome::Status(500));
                    let fault = proxy.inject(fault);
                    let shoot = gardener.shoot().ready().await?;
                    fault.clear();
                    shoot.destroy().await?;
                    rounds += 1;
                    assert_eq!(gardener.history().order(), "+^-".repeat(rounds));
                    assert_eq!(gardener.metal.requests_to(AllocateNetwork).len(), rounds);
                    if fault.hits() == 0 {
                        break;
                    }
                }
            }
            assert!(rounds > 8, "only {rounds} writes were hit");
            gardener.ensure_nothing_left()
        })
        .await
}

#[tokio::test]
async fn a_stale_cache_does_not_free_the_firewall_that_an_edit_has_chosen_to_keep() -> Result<()> {
    scenario(async |gardener| {
        let proxy = ApiProxy::interpose(gardener).await?;
        let shoot = gardener.shoot().ready().await?;
        gardener.metal.set(|metal| metal.boot = Boot::Stuck);
        shoot.reconfigure(json!({"size": LARGER_SIZE})).await?;
        let [old, successor] = gardener.until_firewalls().await?;
        gardener.until_more(FindFirewalls, 2).await?;
        proxy.freeze_watches();

        shoot.reconfigure(json!({"size": SIZE})).await?;
        gardener.boot(&successor)?;

        shoot.until_ready().await?;
        assert_eq!(gardener.firewall()?.name, old.name);
        Ok(())
    })
    .await
}

/// metal-api also answers 422 when its database fails after the allocation was stored.
#[tokio::test]
async fn a_422_with_an_unknown_text_is_treated_like_a_lost_reply() -> Result<()> {
    Scenario::default()
        .flag("--create-settle-time", "1h")
        .run(async |gardener| {
            let unseen = empty_search(gardener, Calls::to(FindFirewalls));
            let fault = Outcome::Error(422, "cannot find image in database");
            gardener.metal.inject(Calls::to(AllocateFirewall).times(1).after_work(fault));
            let shoot = gardener.shoot().create().await?;
            shoot.until_event("says so", |event| event.note.contains("in database")).await?;

            until_next_pass(gardener, &shoot).await?;

            assert_eq!(gardener.history().order(), "+^");
            unseen.clear();
            shoot.reconcile().await.map(drop)
        })
        .await
}
