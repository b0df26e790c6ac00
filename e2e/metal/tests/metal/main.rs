//! Scenarios for `metal-firewall`. They are modules of one binary so that they share a control plane.

mod absence;
mod access;
mod adoption;
mod bad_input;
mod contract;
mod copies;
mod crashes;
mod credentials;
mod deletion;
mod doctor;
mod edits;
mod egress;
mod exercises;
mod external;
mod go_controller;
mod last_release;
mod lifecycle;
mod migration;
mod network;
mod plan;
mod preflight;
mod preview;
mod process;
mod readiness;
mod rollover;
mod simulator;

use anyhow::Result;
use keelson_e2e_metal::metal_stack::{Boot, Calls, Firewall, Injected, Outcome, Settings};
use keelson_e2e_metal::{Gardener, Scenario, Shoot, in_external_mode, machine_id};
use keelson_harness::{Object, witness};
use serde_json::json;

const UNAUTHENTICATED: &[&str] = &["ERR_INFRA_UNAUTHENTICATED"];
const UNAUTHORIZED: &[&str] = &["ERR_INFRA_UNAUTHORIZED"];
const CONFIGURATION: &[&str] = &["ERR_CONFIGURATION_PROBLEM"];
const QUOTA: &[&str] = &["ERR_INFRA_QUOTA_EXCEEDED"];
const RETRYABLE: &[&str] = &["ERR_RETRYABLE_CONFIGURATION_PROBLEM"];
const DEPLETED: &[&str] = &["ERR_INFRA_RESOURCES_DEPLETED"];
const DEPENDENCIES: &[&str] = &["ERR_RETRYABLE_INFRA_DEPENDENCIES"];
const NO_CODE: &[&str] = &[];

/// Runs a scenario in `managed` mode, and then in `external`.
async fn in_both_modes(body: impl AsyncFn(&Gardener) -> Result<()>) -> Result<()> {
    Scenario::default().run(&body).await?;
    in_external_mode().run(&body).await
}

/// A set-up in which no firewall phones home until the scenario lets it.
fn stuck() -> Scenario {
    Scenario::default().settings(Settings { boot: Boot::Stuck, ..Settings::default() })
}

/// Makes these searches return `[]`.
fn empty_search(gardener: &Gardener, searches: Calls) -> Injected {
    gardener.metal.inject(searches.instead(Outcome::Edited(|found| *found = json!([]))))
}

#[track_caller]
fn assert_status_names(infra: &Object, firewall: &Firewall, succeeded: bool) {
    let expected = json!({"machineID": machine_id(firewall), "succeeded": succeeded});
    assert_eq!(infra["status"]["providerStatus"]["firewall"], expected);
}

/// Edits an annotation until a pass over the Infrastructure has both begun and ended since this call.
async fn until_next_pass(gardener: &Gardener, shoot: &Shoot) -> Result<()> {
    witness::nudge(gardener, &[shoot]).await
}
