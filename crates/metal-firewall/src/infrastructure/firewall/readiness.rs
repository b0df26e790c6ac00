//! Whether a firewall is up. `allocation.succeeded` does not say: the server never sets it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::metal::Firewall;

pub fn is_ready(firewall: &Firewall) -> bool {
    firewall.liveliness == "Alive"
        && !firewall.events.crash_loop
        && firewall.events.log.first().is_some_and(|last| last.event == "Phoned Home")
}

/// Why waiting alone will not make it ready.
pub fn hopeless(firewall: &Firewall, timeout: Duration, now: Timestamp) -> Option<String> {
    if firewall.events.crash_loop {
        return Some("it is in a crash loop".into());
    }
    let age = Duration::try_from(now.duration_since(firewall.allocation.as_ref()?.created?)).ok()?;
    (age >= timeout).then(|| format!("it has not phoned home within {timeout:?} (--firewall-ready-timeout)"))
}

pub fn describe(firewall: &Firewall) -> String {
    let event = match firewall.events.log.first() {
        // A heartbeat's message changes with each beat.
        Some(last) if last.event == "Phoned Home" => format!("its last event is {}", last.event),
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
    fn ready_means_alive_steady_and_last_heard_phoning_home() {
        assert!(is_ready(&firewall("Alive", false, &["Phoned Home", "Installing"])));
        assert!(!is_ready(&firewall("Alive", false, &["Waiting", "Phoned Home"])));
        assert!(!is_ready(&firewall("Dead", false, &["Phoned Home"])));
        assert!(!is_ready(&firewall("Alive", true, &["Phoned Home"])));
        assert!(!is_ready(&firewall("Alive", false, &[])));
    }

    #[test]
    fn a_crash_loop_ends_the_wait_at_once_and_silence_after_the_timeout() {
        let hopeless = |crash_loop, time: &str| {
            hopeless(&firewall("Alive", crash_loop, &[]), Duration::from_secs(1200), time.parse().unwrap())
                .is_some()
        };
        assert!(hopeless(true, "2026-01-01T00:00:01Z") && hopeless(false, "2026-01-01T00:20:01Z"));
        assert!(!hopeless(false, "2026-01-01T00:19:59Z") && !hopeless(false, "2025-01-01T00:00:00Z"));
    }
}
