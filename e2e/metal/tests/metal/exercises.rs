//! The demo, a seeded sample of the sweep, and a small run of the benchmark.

use anyhow::Result;
use keelson_harness::{bench, demo, sweep};

const BINARY: &str = env!("CARGO_BIN_EXE_e2e-metal");

#[test]
fn the_demo_ends_with_no_duplicate_and_leaves_nothing_behind() -> Result<()> {
    demo::ensure_shows(BINARY, "1 network, 1 firewall, 1 request for it: no duplicate")
}

#[test]
fn a_sample_of_the_sweep_passes() -> Result<()> {
    sweep::ensure_passes(
        BINARY,
        "--sample=2",
        &[
            "metal-managed",
            "metal-external",
            "metal-migration",
            "metal-managed-takeover",
            "metal-managed-fields",
        ],
    )
}

#[test]
fn the_benchmark_sees_work_and_then_no_write() -> Result<()> {
    bench::ensure_works_then_idles(BINARY)
}

#[test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
fn a_sample_of_upgrades_from_the_last_release_passes() -> Result<()> {
    sweep::ensure_passes(BINARY, "--sample=4", &["metal-managed-upgrade"])
}
