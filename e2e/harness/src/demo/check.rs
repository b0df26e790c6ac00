//! The test that each provider's package has for its demo.

use std::process::Command;

use anyhow::{Result, ensure};

/// Runs the demo of an e2e binary as `cargo xtask demo | cat` does. It must print `expected` as plain text,
/// and leave no file behind.
pub fn ensure_shows(binary: &str, expected: &str) -> Result<()> {
    let temporary = tempfile::tempdir()?;
    let output = Command::new(binary).arg("demo").env("TMPDIR", temporary.path()).output()?;

    let shown = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "{shown}\n{}", String::from_utf8_lossy(&output.stderr));
    ensure!(shown.contains(expected), "the demo did not print {expected:?}:\n{shown}");
    ensure!(!shown.contains('\x1b'), "piped output has escape sequences: {shown:?}");
    ensure!(temporary.path().read_dir()?.count() == 0, "the demo left files behind");
    Ok(())
}
