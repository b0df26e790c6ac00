//! The demo, a seeded sample of the sweep, and a small run of the benchmark.

use anyhow::Result;
use keelson_harness::{bench, demo, sweep};

const BINARY: &str = env!("CARGO_BIN_EXE_e2e-packet");

#[test]
fn the_demo_ends_with_no_duplicate_and_leaves_nothing_behind() -> Result<()> {
    demo::ensure_shows(BINARY, "5 machines, 5 create requests, 5 devices")
}

#[test]
fn a_sample_of_the_sweep_passes() -> Result<()> {
    sweep::ensure_passes(BINARY, "--sample=8", &["packet", "packet-takeover", "packet-fields"])
}

#[test]
fn the_benchmark_sees_work_and_then_no_write() -> Result<()> {
    bench::ensure_works_then_idles(BINARY)
}

/// This write can come while the second cluster is still being created.
#[test]
fn the_sweep_does_not_count_a_resource_of_an_unfinished_stage_as_a_duplicate() -> Result<()> {
    sweep::ensure_passes(
        BINARY,
        "--case=packetclusters:annotations+finalizers,2,KilledThenDeleted",
        &["packet"],
    )
}

#[test]
fn the_benchmark_refuses_a_peer_that_it_cannot_run_before_any_work() -> Result<()> {
    bench::ensure_peer_refused(BINARY, "takes no --peer")
}

#[test]
fn copies_that_keep_their_owners_get_no_device_and_can_be_deleted() -> Result<()> {
    sweep::ensure_passes(BINARY, "--case=CreateDevice,1,Copied", &["packet"])
}

#[test]
fn a_copy_of_a_cluster_that_has_no_address_yet_reserves_none() -> Result<()> {
    sweep::ensure_passes(BINARY, "--case=RequestBgpConfig,1,Copied", &["packet"])
}

#[test]
fn a_storm_passes() -> Result<()> {
    sweep::ensure_passes(BINARY, "--storms=1", &["packet-storms"])
}

#[test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
fn a_sample_of_upgrades_from_the_last_release_passes() -> Result<()> {
    sweep::ensure_passes(BINARY, "--sample=4", &["packet-upgrade"])
}

#[test]
fn a_cluster_from_a_backup_that_predates_its_address_finds_and_releases_it() -> Result<()> {
    sweep::ensure_passes(BINARY, "--case=RequestBgpConfig,1,RolledBack", &["packet"])
}
