//! Child processes. They belong to no async runtime, so tests can share them.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::wait::{eventually, patience};
use crate::lock;

/// A running program whose output goes to a file. Dropping it kills it.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    /// Starts a [leashed](super::leash::command) command.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let name = program_name(command);
        let file = File::create(&log).with_context(|| format!("create {}", log.display()))?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self { child: Mutex::new(child.with_context(|| format!("start {name}"))?), name, log })
    }

    /// The name of the program.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes allocations beyond this many bytes fail. This has an effect only on Linux.
    pub(super) fn cap_memory(&self, bytes: u64) -> Result<()> {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Resource, Rlimit, prlimit};
            let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
            prlimit(Some(Pid::from_child(&lock(&self.child))), Resource::Data, limit)?;
        }
        Ok(())
    }

    /// The process ID.
    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    /// Everything that the process has printed.
    pub fn log(&self) -> Result<String> {
        read_log(&self.log)
    }

    /// The exit status, if the process has exited.
    pub fn status(&self) -> Result<Option<ExitStatus>> {
        Ok(lock(&self.child).try_wait()?)
    }

    /// Fails with the end of the log if the process has exited.
    pub fn ensure_running(&self) -> Result<()> {
        match self.status()? {
            None => Ok(()),
            Some(status) => bail!("{} has ended ({status}):\n{}", self.name, tail(&self.log()?, 30)),
        }
    }

    /// Sends a signal. It is an error if the process has ended.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        // While the lock is held, nobody can reap the child, so its ID cannot have been reused.
        let mut child = lock(&self.child);
        if let Some(status) = child.try_wait()? {
            bail!("{} has already ended ({status})", self.name);
        }
        Ok(kill_process(Pid::from_child(&child), signal)?)
    }

    /// Waits for the process to exit.
    pub async fn exit(&self) -> Result<ExitStatus> {
        let what = format!("{} ends", self.name);
        eventually(&what, async || self.status(), Option::is_some).await?.context(what)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let mut child = lock(&self.child);
        if child.kill().is_ok() {
            let _ = child.wait();
        }
    }
}

/// The result of a program that ran to completion.
#[derive(Clone)]
pub struct Output {
    /// The exit code.
    pub code: i32,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Output {
    /// Runs a [leashed](super::leash::command) command to its end, whatever its exit code.
    pub async fn of(command: Command) -> Result<Self> {
        let name = program_name(&command);
        let mut command = tokio::process::Command::from(command);
        let run = command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).output();
        let output = tokio::time::timeout(patience()?, run)
            .await
            .with_context(|| format!("{name} did not end"))?
            .with_context(|| format!("start {name}"))?;
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Ok(Self {
            code: output
                .status
                .code()
                .with_context(|| format!("{name} died ({}):\n{stderr}", output.status))?,
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr,
        })
    }

    /// Fails unless the exit code is 0.
    pub fn success(self) -> Result<Self> {
        ensure!(self.code == 0, "{self:?}");
        Ok(self)
    }

    /// Standard output, parsed.
    pub fn json(&self) -> Result<serde_json::Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("the output is not JSON: {self:?}"))
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}\n{}{}", self.code, self.stdout, self.stderr)
    }
}

pub(super) fn read_log(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(super) fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

fn program_name(command: &Command) -> String {
    Path::new(command.get_program()).file_name().unwrap_or_default().to_string_lossy().into_owned()
}
