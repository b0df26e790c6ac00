//! Ensures that child processes and temporary files do not outlive this process.
//!
//! Destructors are not enough, because they run neither for statics nor after a signal. So every child joins
//! one process group, and every file goes into one directory. The `leash` binary destroys both when our pipe
//! to it closes.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::programs;
use crate::lock;

static LEASH: Mutex<Option<Leash>> = Mutex::new(None);

struct Leash {
    process: Child,
    group: i32,
    directory: PathBuf,
}

/// A command whose process cannot outlive this one. Its environment is cleared, so that it finds no
/// ambient kubeconfig, credentials or proxy.
pub fn command(program: &Path) -> Result<Command> {
    with_leash(|leash| {
        let mut command = Command::new(program);
        command.process_group(leash.group).current_dir(&leash.directory).stdin(Stdio::null());
        command.env_clear().env("HOME", &leash.directory).env("TMPDIR", &leash.directory);
        Ok(command)
    })
}

/// A directory that is removed when it is dropped, or else when this process ends.
pub fn directory(name: &str) -> Result<TempDir> {
    with_leash(|leash| {
        Ok(tempfile::Builder::new().prefix(&format!("{name}-")).tempdir_in(&leash.directory)?)
    })
}

/// Cleans up now, and waits for it. Otherwise that happens just after this process has ended.
pub fn release() -> Result<()> {
    if let Some(mut leash) = lock(&LEASH).take() {
        drop(leash.process.stdin.take());
        leash.process.wait()?;
    }
    Ok(())
}

fn with_leash<T>(action: impl FnOnce(&Leash) -> Result<T>) -> Result<T> {
    let mut slot = lock(&LEASH);
    let leash = match slot.take() {
        Some(leash) => leash,
        None => Leash::start().context("start the leash")?,
    };
    action(slot.insert(leash))
}

impl Leash {
    fn start() -> Result<Self> {
        // The leash gets its own process group, so that it survives the Ctrl-C that ends this process.
        let mut process = Command::new(programs::built("leash")?)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.take().context("it has no output")?).read_line(&mut line)?;
        let (group, directory) = line.trim_end_matches('\n').split_once(' ').context("it ended at once")?;
        Ok(Self { process, group: group.parse()?, directory: directory.into() })
    }
}
