//! A seeded sample of the sweep, as `cargo xtask sweep --sample` runs it.

use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

/// Each sweep keeps the machine busy by itself.
static TURN: Mutex<()> = Mutex::new(());

#[test]
fn capp_packet_withstands_a_sample() -> Result<()> {
    assert_withstands("capp-packet", "--sample=16", &["packet"])
}

#[test]
fn capv_vsphere_withstands_a_sample() -> Result<()> {
    assert_withstands("capv-vsphere", "--sample=12", &["vsphere"])
}

#[test]
fn crit_controlplane_withstands_a_sample() -> Result<()> {
    assert_withstands("crit-controlplane", "--sample=12", &["crit"])
}

#[test]
fn hive_machineset_withstands_a_sample() -> Result<()> {
    assert_withstands("hive-machineset", "--sample=8", &["hive-v1", "hive-v1alpha1"])
}

#[test]
fn metal_firewall_withstands_a_sample() -> Result<()> {
    assert_withstands("metal-firewall", "--sample=8", &["metal-managed", "metal-external"])
}

/// This write can come while the second cluster is still being asked for.
#[test]
fn what_an_unfinished_stage_makes_is_no_duplicate() -> Result<()> {
    assert_withstands("capp-packet", "--case=packetclusters:finalizers,2,KilledThenDeleted", &["packet"])
}

fn assert_withstands(provider: &str, choice: &str, cycles: &[&str]) -> Result<()> {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let output = Command::new(env!("CARGO_BIN_EXE_sweep")).args([provider, choice]).output()?;

    let shown = String::from_utf8(output.stdout)?;
    assert!(output.status.success(), "{shown}\n{}", String::from_utf8_lossy(&output.stderr));
    for cycle in cycles {
        let summary = shown.lines().find_map(|line| line.strip_prefix(&format!("{cycle}: ")));
        assert!(summary.is_some_and(|summary| !summary.contains(", 0 runs passed")), "{shown}");
    }
    Ok(())
}
