//! The tests that each provider's package has for its benchmark.

use std::process::Command;

use anyhow::{Context, Result, ensure};

const MEMBERS: usize = 3;

/// Runs the benchmark of an e2e binary on a tiny fleet, and checks only the counts. There must be writes
/// while the fleet is built. Afterwards there must be passes, but no writes.
pub fn ensure_works_then_idles(binary: &str) -> Result<()> {
    let table = run(binary, "--secrets=3")?;
    for label in ["Kubernetes writes", "Cloud calls that change"] {
        ensure!(count(&table, "Building", label)? >= MEMBERS - 1, "too few {label}:\n{table}");
        ensure!(count(&table, "At rest", label)? == 0, "{label} at rest:\n{table}");
    }
    ensure!(count(&table, "At rest", "Passes")? > 0, "no pass at rest:\n{table}");
    Ok(())
}

/// Runs the benchmark on a tiny ready-made fleet. The controller must find nothing to change in the cloud.
pub fn ensure_takes_over_ready_made(binary: &str) -> Result<()> {
    let table = run(binary, "--ready-made")?;
    ensure!(count(&table, "Taking over", "Cloud calls that change")? == 0, "it was not ready-made:\n{table}");
    Ok(())
}

fn run(binary: &str, flag: &str) -> Result<String> {
    let output = Command::new(binary)
        .args(["bench", &format!("--machines={MEMBERS}"), "--resync=3", flag])
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn count(table: &str, heading: &str, label: &str) -> Result<usize> {
    let mut rows = table.lines().skip_while(|row| !row.starts_with(heading));
    let figure = rows.find_map(|row| row.trim().strip_prefix(label)?.trim().parse().ok());
    figure.with_context(|| format!("no {label} under {heading}:\n{table}"))
}

/// Runs the benchmark with a `--peer` that does not exist. It must print only one line, with `complaint`.
pub fn ensure_peer_refused(binary: &str, complaint: &str) -> Result<()> {
    let output = Command::new(binary).args(["bench", "--peer=absent"]).output()?;
    let said = String::from_utf8(output.stderr)?;
    ensure!(!output.status.success() && said.contains(complaint) && said.lines().count() == 1, "{said}");
    Ok(())
}
