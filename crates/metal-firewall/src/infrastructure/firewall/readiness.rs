//! Decides whether a firewall is ready. `allocation.succeeded` is useless for this, because the server never
//! sets it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::metal::{Event, Firewall};

/// The events for which the server sets `crash_loop`. None of them occurs during a normal installation.
const RESTARTS: [&str; 3] = ["PXE Booting", "Preparing", "Crashed"];

/// The events since this allocation, newest first. The log belongs to the hardware and also covers earlier
/// tenants.
fn events_since_allocation(firewall: &Firewall) -> impl Iterator<Item = &Event> {
    let created = firewall.allocation.as_ref().and_then(|allocation| allocation.created);
    firewall.events.log.iter().take_while(move |event| event.time.is_none() || event.time >= created)
}

/// The `crash_loop` flag alone is not enough. A flag from before the allocation stays set until the machine
/// phones home.
fn is_in_crash_loop(firewall: &Firewall) -> bool {
    firewall.events.crash_loop
        && events_since_allocation(firewall).any(|event| RESTARTS.contains(&&*event.name))
}

pub fn is_ready(firewall: &Firewall) -> bool {
    firewall.liveliness == "Alive"
        && !is_in_crash_loop(firewall)
        && events_since_allocation(firewall).next().is_some_and(|last| last.name == "Phoned Home")
}

/// Returns a reason if more waiting will not make the firewall ready.
pub fn reason_to_give_up(firewall: &Firewall, timeout: Duration, now: Timestamp) -> Option<String> {
    if is_in_crash_loop(firewall) {
        return Some("it is in a crash loop".into());
    }
    let age = Duration::try_from(now.duration_since(firewall.allocation.as_ref()?.created?)).ok()?;
    (age >= timeout).then(|| format!("it has not phoned home within {timeout:?} (--firewall-ready-timeout)"))
}

pub fn describe(firewall: &Firewall) -> String {
    let event = match events_since_allocation(firewall).next() {
        // Leave out the message of a heartbeat. It changes every time, which would cause a status write.
        Some(last) if last.name == "Phoned Home" => format!("its last event is {}", last.name),
        Some(last) => format!("its last event is {}", last.with_message()),
        None => "it has no event yet".into(),
    };
    match firewall.liveliness.as_str() {
        "Alive" | "" => event,
        liveliness => format!("{event}, and its liveliness is {liveliness}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn firewall(liveliness: &str, crash_loop: bool, log: &[&str]) -> Firewall {
        let log: Vec<_> = log.iter().map(|event| json!({"event": event})).collect();
        let allocation = json!({"succeeded": true, "created": "2026-01-01T01:00:00.5+01:00"});
        let events = json!({"crash_loop": crash_loop, "log": log});
        serde_json::from_value(
            json!({"id": "m", "liveliness": liveliness, "events": events, "allocation": allocation}),
        )
        .unwrap()
    }

    #[test]
    fn a_firewall_is_ready_if_it_is_alive_not_crash_looping_and_last_phoned_home() {
        assert!(is_ready(&firewall("Alive", false, &["Phoned Home", "Installing"])));
        assert!(!is_ready(&firewall("Alive", false, &["Waiting", "Phoned Home"])));
        assert!(!is_ready(&firewall("Dead", false, &["Phoned Home"])));
        assert!(!is_ready(&firewall("Alive", true, &["Phoned Home", "Preparing"])));
        assert!(!is_ready(&firewall("Alive", false, &[])));
    }

    #[test]
    fn events_from_before_the_allocation_do_not_count() {
        for earlier in ["PXE Booting", "Phoned Home"] {
            let mut firewall = firewall("Alive", true, &[earlier]);
            firewall.events.log[0].time = "2026-01-01T00:00:00Z".parse().ok();
            assert!(!is_in_crash_loop(&firewall) && !is_ready(&firewall), "{earlier}");
        }
    }

    #[test]
    fn a_crash_loop_ends_the_wait_at_once_and_silence_after_the_timeout() {
        let reason_to_give_up = |crash_loop, time: &str| {
            reason_to_give_up(
                &firewall("Alive", crash_loop, &["PXE Booting"]),
                Duration::from_secs(1200),
                time.parse().unwrap(),
            )
            .is_some()
        };
        assert!(
            reason_to_give_up(true, "2026-01-01T00:00:01Z")
                && reason_to_give_up(false, "2026-01-01T00:20:01Z")
        );
        assert!(
            !reason_to_give_up(false, "2026-01-01T00:19:59Z")
                && !reason_to_give_up(false, "2025-01-01T00:00:00Z")
        );
    }
}
