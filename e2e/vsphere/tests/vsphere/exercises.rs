//! The demo, a seeded sample of the sweep, and a small run of the benchmark.

use anyhow::Result;
use keelson_harness::{bench, demo, sweep};

const BINARY: &str = env!("CARGO_BIN_EXE_e2e-vsphere");

#[test]
fn the_demo_ends_with_no_duplicate_and_leaves_nothing_behind() -> Result<()> {
    demo::ensure_shows(BINARY, "5 machines, 5 clone requests, 5 VMs")
}

#[test]
fn a_sample_of_the_sweep_passes() -> Result<()> {
    sweep::ensure_passes(
        BINARY,
        "--sample=2",
        &["vsphere", "vsphere-zoned", "vsphere-takeover", "vsphere-fields"],
    )
}

#[test]
fn the_benchmark_sees_work_and_then_no_write() -> Result<()> {
    bench::ensure_works_then_idles(BINARY)
}

#[test]
fn the_benchmarks_ready_made_fleet_needs_no_change() -> Result<()> {
    bench::ensure_takes_over_ready_made(BINARY)
}

#[test]
fn the_benchmark_refuses_a_peer_that_it_cannot_run_before_any_work() -> Result<()> {
    bench::ensure_peer_refused(BINARY, "find the peer")
}

#[test]
fn a_copy_of_a_vspherevm_that_has_no_vm_yet_clones_none() -> Result<()> {
    sweep::ensure_passes(BINARY, "--case=create:vspherevms,2,Copied", &["vsphere"])
}

#[test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
fn a_sample_of_upgrades_from_the_last_release_passes() -> Result<()> {
    sweep::ensure_passes(BINARY, "--sample=4", &["vsphere-upgrade"])
}
