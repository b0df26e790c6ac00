//! The test that each provider's package has for a part of its sweep.

use std::process::Command;

use anyhow::{Result, ensure};

/// Runs the sweep of an e2e binary with a flag that chooses the cases, such as `--sample=8`. No case may
/// fail, and each of the named life cycles must have had a case that passed.
pub fn ensure_passes(binary: &str, choice: &str, life_cycles: &[&str]) -> Result<()> {
    let output = Command::new(binary).args(["sweep", choice]).output()?;

    let shown = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "{shown}\n{}", String::from_utf8_lossy(&output.stderr));
    for name in life_cycles {
        let summary = shown.lines().find_map(|line| line.strip_prefix(&format!("{name}: ")));
        ensure!(summary.is_some_and(|summary| !summary.contains(", 0 runs passed")), "{shown}");
    }
    Ok(())
}
