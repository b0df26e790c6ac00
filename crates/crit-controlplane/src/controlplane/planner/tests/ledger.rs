//! The ledger's stored form, which later releases must go on reading.

use serde_json::{Value, json};

use super::super::ledger::Recreation;
use super::{EtcdTopology, Ledger, Plane, minute};

const STORED: &str = r#"{"size":3,"members":["a","b"],"departedAt":"1970-01-01T00:01:00Z",
    "isEvictionStalled":true,"hasBeenInStep":true,"isRolling":true,"replacements":2,
    "replacedAt":"1970-01-01T00:02:00Z","brokenSince":"1970-01-01T00:03:00Z","recreation":"Clearing","serial":7}"#;

#[test]
fn a_stored_ledger_opens_whole_and_is_written_back_the_same() {
    let ledger = Ledger {
        size: Some(3),
        members: ["a", "b"].map(String::from).into(),
        departed_at: Some(minute(1)),
        is_eviction_stalled: true,
        has_had_no_surplus: true,
        is_rolling: true,
        replacements: 2,
        replaced_at: Some(minute(2)),
        broken_since: Some(minute(3)),
        recreation: Some(Recreation::Clearing),
        serial: 7,
        unfinished: [].into(),
    };
    assert_eq!(serde_json::from_str::<Ledger>(STORED).unwrap(), ledger);
    assert_eq!(json!(ledger), serde_json::from_str::<Value>(STORED).unwrap());
}

#[test]
fn absent_and_unknown_fields_are_no_error() {
    let ledger: Ledger = serde_json::from_str(r#"{"recreation":"Founding","fromTheFuture":1}"#).unwrap();
    assert_eq!(ledger, Ledger { recreation: Some(Recreation::Founding), ..Ledger::default() });
}

#[test]
fn a_recreation_that_follows_another_without_a_pass_between_uses_up_its_own_permission() {
    let mut plane = Plane::new(EtcdTopology::Colocated, 1);
    let mut uses_permission = |machines| {
        let stored = plane.ledger.clone();
        plane.snapshot.allowed.recreate = true;
        plane.decide_for(machines);
        plane.ledger.begins_recreation_since(&stored)
    };
    let history = ["a old", "a old leaving", "", "b joining", "b old"];
    assert_eq!(history.map(&mut uses_permission), [true, false, false, false, true]);
}
