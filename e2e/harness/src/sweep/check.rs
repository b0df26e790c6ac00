//! The test that each provider's package has for a part of its sweep.

use std::process::Command;

use anyhow::{Result, ensure};

/// Runs these parts of the sweep of an e2e binary, with a flag that chooses the cases, such as `--sample=8`.
/// No case may fail, and each part must have had a case that passed.
pub fn ensure_passes(binary: &str, choice: &str, parts: &[&str]) -> Result<()> {
    let output = Command::new(binary).args(["sweep", choice, "--only", &parts.join(",")]).output()?;

    let shown = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "{shown}\n{}", String::from_utf8_lossy(&output.stderr));
    for name in parts {
        let summary = shown.lines().find_map(|line| line.strip_prefix(&format!("{name}: ")));
        let has_passed =
            |summary: &str| summary.contains("cases passed") && !summary.contains(", 0 cases passed");
        ensure!(summary.is_some_and(has_passed), "{shown}");
    }
    Ok(())
}
