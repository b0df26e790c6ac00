//! The benchmark, on a fleet so small that only its counts mean anything.

use std::process::Command;

use anyhow::{Context, Result};

const MEMBERS: usize = 3;

#[test]
fn it_sees_capp_packet_work_and_then_rest() -> Result<()> {
    assert_works_and_rests("capp-packet")
}

#[test]
fn it_sees_capv_vsphere_work_and_then_rest() -> Result<()> {
    assert_works_and_rests("capv-vsphere")
}

#[test]
fn it_sees_crit_controlplane_work_and_then_rest() -> Result<()> {
    assert_works_and_rests("crit-controlplane")
}

#[test]
fn it_sees_hive_machineset_work_and_then_rest() -> Result<()> {
    assert_works_and_rests("hive-machineset")
}

#[test]
fn it_sees_metal_firewall_work_and_then_rest() -> Result<()> {
    assert_works_and_rests("metal-firewall")
}

#[test]
fn a_peer_that_cannot_be_run_is_refused_before_any_work() -> Result<()> {
    for (provider, complaint) in [("capp-packet", "only capv-vsphere"), ("capv-vsphere", "find the peer")] {
        let output = Command::new(env!("CARGO_BIN_EXE_bench")).args([provider, "--peer=absent"]).output()?;
        let said = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && said.contains(complaint) && said.lines().count() == 1, "{said}");
    }
    Ok(())
}

fn assert_works_and_rests(provider: &str) -> Result<()> {
    let arguments = [provider, &format!("--machines={MEMBERS}"), "--secrets=3", "--resync=3"];
    let output = Command::new(env!("CARGO_BIN_EXE_bench")).args(arguments).output()?;

    let table = String::from_utf8(output.stdout)?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let count = |heading: &str, label: &str| {
        let mut rows = table.lines().skip_while(|row| !row.starts_with(heading));
        let figure = rows.find_map(|row| row.trim().strip_prefix(label)?.trim().parse::<usize>().ok());
        figure.with_context(|| format!("no {label} under {heading}:\n{table}"))
    };
    for label in ["Kubernetes writes", "Cloud calls that change"] {
        assert!(count("Building", label)? >= MEMBERS - 1, "{table}");
        assert_eq!(count("At rest", label)?, 0, "{table}");
    }
    assert!(count("At rest", "Passes")? > 0, "{table}");
    Ok(())
}
