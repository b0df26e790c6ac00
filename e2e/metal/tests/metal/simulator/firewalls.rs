//! Machines, from allocation to reuse.

use std::time::Duration;

use anyhow::Result;
use keelson_e2e_metal::metal_stack::catalog::*;
use keelson_e2e_metal::metal_stack::{Boot, Calls, Operation, Outcome, Settings};
use reqwest::Method;
use serde_json::json;

use super::{Api, TAG, network_requests};

const LONG: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_firewall_boots_while_allocation_succeeded_stays_false() -> Result<()> {
    let api = Api::start(Settings { boot: Boot::Stuck, ..Settings::default() }).await?;
    api.metal.add_image("firewall-ubuntu-3.0.20260301");
    let order = json!({"imageid": "firewall-ubuntu-3.0", "networks": network_requests(&[&api.network, MPLS, STORAGE])});
    let allocated = api.allocate(order).await?.body;

    assert_eq!(allocated["allocation"]["image"]["id"], "firewall-ubuntu-3.0.20260301");
    let types: Vec<_> = allocated.items("/allocation/networks").map(|one| &one["networktype"]).collect();
    assert_eq!(types, ["privateprimaryunshared", "external", "privatesecondaryshared", "underlay"]);
    assert_eq!(api.metal.ips().len(), 4);
    for (boot, event) in
        [(Boot::Stuck, "Installing"), (Boot::CrashLoop, "PXE Booting"), (Boot::Normal, "Phoned Home")]
    {
        api.metal.edit_firewall(allocated.text("/id"), |firewall| firewall.boot = boot)?;
        let found = &api.firewalls().await?[0];
        assert_eq!(found["events"]["log"][0]["event"], event);
        assert_eq!(found["events"]["crash_loop"], boot == Boot::CrashLoop);
        assert_eq!(found["allocation"]["succeeded"], false);
    }
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn a_freed_machine_vanishes_at_once_releases_its_ips_late_and_comes_back_with_its_id() -> Result<()> {
    let slow = Settings { machines: 1, release_time: LONG, reclaim_time: LONG, ..Settings::default() };
    let api = Api::start(slow).await?;
    let id = api.allocate(json!({})).await?.body.text("/id").to_owned();
    let kept = api.metal.ips().remove(1).address;
    api.metal.edit_ip(&kept, |ip| ip.is_static = true)?;
    let free = async || api.call(Method::DELETE, &format!("machine/{id}/free")).await;
    let capacity = async || {
        let query = json!({"id": PARTITION, "sizeid": SIZE, "projectid": PROJECT});
        anyhow::Ok(api.post("partition/capacity", query).await?.body[0]["servers"][0]["free"].as_u64())
    };

    api.metal.edit_firewall(&id, |firewall| firewall.is_locked = true)?;
    free().await?.assert_refused(422, "machine is locked");
    api.metal.edit_firewall(&id, |firewall| firewall.is_locked = false)?;
    assert_eq!((free().await?.status, free().await?.status), (200, 200));
    assert_eq!(*api.firewalls().await?, json!([]));
    api.call(Method::GET, &format!("firewall/{id}")).await?.assert_refused(404, "not a firewall");
    api.call(Method::DELETE, &format!("network/free/{}", api.network)).await?.assert_refused(422, "has ips");
    api.allocate(json!({})).await?.assert_refused(422, "no machine available");
    assert_eq!((api.metal.ips().len(), capacity().await?), (3, None));

    api.metal.set(|settings| (settings.release_time, settings.reclaim_time) = Default::default());
    let left: Vec<_> = api.metal.ips().into_iter().map(|ip| (ip.address, ip.tags)).collect();
    assert_eq!((left, capacity().await?), (vec![(kept, Vec::new())], Some(1)));
    let reused = api.allocate(json!({})).await?.body;
    assert_eq!((reused.text("/id"), reused.text("/events/log/0/event")), (&*id, "Waiting"));
    assert!(reused.items("/events/log").any(|entry| entry["event"] == "Phoned Home"));
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn refusals_come_in_the_servers_order_and_leave_nothing_allocated() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let private = |project, partition| {
        anyhow::Ok(api.metal.add_network(&json!({"projectid": project, "partitionid": partition}))?.id)
    };
    let (foreign, elsewhere) = (private(OTHER_PROJECT, PARTITION)?, private(PROJECT, OTHER_PARTITION)?);
    let (ours, with) =
        (api.network.as_str(), |networks: &[&str]| json!({"networks": network_requests(networks)}));
    api.metal.edit_network(MPLS, |network| network.is_full = true)?;

    // Most requests also have a second mistake, to show that the earlier check wins.
    for (order, status, complaint) in [
        (json!({"networks": [], "imageid": "typo-1"}), 400, "network ids"),
        (json!({"imageid": "firewall-ubuntu-3.0.1", "sizeid": "typo"}), 400, "no image"),
        (json!({"imageid": WORKER_IMAGE, "sizeid": "typo"}), 400, "not usable for a firewall"),
        (json!({"sizeid": "typo", "partitionid": "typo"}), 400, "no size"),
        (json!({"partitionid": "typo", "projectid": ""}), 400, "no partition"),
        (json!({"projectid": "", "ssh_pub_keys": [""]}), 422, "project id"),
        (json!({"ssh_pub_keys": [""], "sizeid": STORAGE_SIZE}), 422, "invalid public SSH key"),
        (json!({"sizeid": STORAGE_SIZE, "projectid": "typo"}), 422, "image constraint"),
        (json!({"projectid": "typo", "partitionid": OTHER_PARTITION}), 404, "no project"),
        (
            json!({"partitionid": OTHER_PARTITION, "networks": network_requests(&["typo"])}),
            422,
            "no machine available",
        ),
        (with(&[UNDERLAY, "typo"]), 404, "no network"),
        (with(&[UNDERLAY, UNDERLAY]), 422, "underlay"),
        (with(&[ours, SUPER_NETWORK]), 422, "private super"),
        (with(&[INTERNET, INTERNET]), 422, "not unique"),
        (with(&[MPLS]), 422, "no private network"),
        (with(&[&foreign, ours]), 422, "multiple private networks"),
        (with(&[&foreign, MPLS]), 422, "does not belong"),
        (with(&[STORAGE, MPLS]), 422, "does not belong"),
        (with(&[&elsewhere, MPLS]), 422, "partition"),
        (with(&[ours, INTERNET, MPLS]), 500, "no ips left"),
    ] {
        api.allocate(order).await?.assert_refused(status, complaint);
    }
    api.metal.set(|settings| settings.quota = Some(0));
    api.allocate(json!({"partitionid": OTHER_PARTITION})).await?.assert_refused(422, "quota");

    assert!(api.metal.ips().is_empty() && api.metal.firewalls(TAG).is_empty());
    api.assert_conforms();
    Ok(())
}

#[tokio::test]
async fn an_allocation_whose_reply_is_lost_can_stay_out_of_searches_for_a_while() -> Result<()> {
    let api = Api::start(Settings { allocation_time: LONG, ..Settings::default() }).await?;
    api.metal.inject(Calls::to(Operation::AllocateFirewall).times(1).instead(Outcome::Html(502)));
    api.metal.inject(Calls::to(Operation::AllocateFirewall).times(1).after_work(Outcome::Cut));

    assert_eq!(api.allocate(json!({})).await?.status, 502);
    assert!(api.allocate(json!({})).await.is_err());

    assert_eq!(api.metal.firewalls(TAG).len(), 1);
    assert_eq!(*api.firewalls().await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn the_history_shows_overlaps_and_outages() -> Result<()> {
    let api = Api::start(Settings::default()).await?;
    let allocate = async || anyhow::Ok(api.allocate(json!({})).await?.body.text("/id").to_owned());
    let verdict = || {
        let history = api.metal.history(TAG);
        (history.order(), history.most_at_once(), history.outages())
    };
    api.allocate(json!({"tags": ["owner=another"]})).await?;

    let (first, second) = (allocate().await?, allocate().await?);
    api.metal.free_machine(&first)?;
    assert_eq!(verdict(), ("+^+^-".to_owned(), 2, 0));

    api.metal.set(|settings| settings.boot = Boot::Stuck);
    let (_, _) = (allocate().await?, allocate().await?);
    api.metal.free_machine(&second)?;
    assert_eq!(verdict(), ("+^+^-++-".to_owned(), 3, 1));
    Ok(())
}
