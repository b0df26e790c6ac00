//! The demo, as `cargo xtask demo | cat` runs it.

use std::process::Command;

use anyhow::Result;

#[test]
fn the_packet_demo_ends_with_no_duplicate_and_leaves_nothing_behind() -> Result<()> {
    assert_shows("capp-packet", "5 machines, 5 create requests, 5 devices")
}

#[test]
fn the_vsphere_demo_ends_with_no_duplicate_and_leaves_nothing_behind() -> Result<()> {
    assert_shows("capv-vsphere", "5 machines, 5 clone requests, 5 VMs")
}

#[test]
fn the_crit_demo_ends_with_no_duplicate_and_leaves_nothing_behind() -> Result<()> {
    assert_shows("crit-controlplane", "3 Machines, 3 devices, one in each zone: no duplicate")
}

#[test]
fn the_hive_demo_ends_with_no_duplicate_and_leaves_nothing_behind() -> Result<()> {
    assert_shows("hive-machineset", "3 sets, 3 create requests: no duplicate")
}

#[test]
fn the_metal_demo_ends_with_no_duplicate_and_leaves_nothing_behind() -> Result<()> {
    assert_shows("metal-firewall", "1 network, 1 firewall, 1 request for it: no duplicate")
}

fn assert_shows(provider: &str, tally: &str) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let output =
        Command::new(env!("CARGO_BIN_EXE_demo")).arg(provider).env("TMPDIR", temporary.path()).output()?;

    let shown = String::from_utf8(output.stdout)?;
    assert!(output.status.success(), "{shown}\n{}", String::from_utf8_lossy(&output.stderr));
    assert!(shown.contains(tally), "{shown}");
    assert!(!shown.contains('\x1b'), "piped output has escape sequences: {shown:?}");
    assert_eq!(temporary.path().read_dir()?.count(), 0);
    Ok(())
}
