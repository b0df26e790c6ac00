//! The demo, a seeded sample of the sweep, and a small run of the benchmark.

use anyhow::Result;
use keelson_harness::{bench, demo, sweep};

const BINARY: &str = env!("CARGO_BIN_EXE_e2e-hive");

#[test]
fn the_demo_ends_with_no_duplicate_and_leaves_nothing_behind() -> Result<()> {
    demo::ensure_shows(BINARY, "3 sets, 3 create requests: no duplicate")
}

#[test]
fn a_sample_of_the_sweep_passes() -> Result<()> {
    let listed = ["hive-v1", "hive-v1alpha1", "hive-gcp-leases", "hive-v1-takeover", "hive-aws-fields"];
    let discovered = ["hive-zones-aws", "hive-zones-azure", "hive-zones-gcp", "hive-zones-ibmcloud"];
    sweep::ensure_passes(BINARY, "--sample=2", &[&listed[..], &discovered].concat())
}

#[test]
fn the_benchmark_sees_work_and_then_no_write() -> Result<()> {
    bench::ensure_works_then_idles(BINARY)
}

#[test]
fn a_restored_name_lease_is_deleted_with_its_pool() -> Result<()> {
    sweep::ensure_passes(BINARY, "--case=leases,remote:create:machinesets,1,Restored", &["hive-gcp-leases"])
}

#[test]
#[ignore = "needs KEELSON_LAST_RELEASE"]
fn a_sample_of_upgrades_from_the_last_release_passes() -> Result<()> {
    sweep::ensure_passes(BINARY, "--sample=4", &["hive-v1-upgrade"])
}
