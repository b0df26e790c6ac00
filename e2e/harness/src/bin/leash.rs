//! Cleans up after a test binary or the demo, however that process ends.
//!
//! The leash creates a process group and a temporary directory, and prints both. When its standard input
//! closes, it kills the group and removes the directory. The kernel closes that pipe even if the parent gets
//! SIGKILL.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process_group};

fn main() -> Result<()> {
    if env::args().any(|argument| argument == "--anchor") {
        return Ok(wait_for_end_of_input()?);
    }
    let directory = tempfile::Builder::new().prefix("keelson-").tempdir()?;
    // The anchor process leads the group, so that the group's ID cannot be reused before we signal it.
    let mut anchor = Command::new(env::current_exe()?)
        .arg("--anchor")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()?;

    let held = writeln!(io::stdout(), "{} {}", anchor.id(), directory.path().display())
        .and_then(|()| wait_for_end_of_input());

    kill_process_group(Pid::from_child(&anchor), Signal::KILL)?;
    anchor.wait()?;
    remove(directory.path());
    Ok(held?)
}

fn wait_for_end_of_input() -> io::Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}

/// Retries, because a process that is being killed may still create a file.
fn remove(directory: &Path) {
    for _ in 0..100 {
        if fs::remove_dir_all(directory).is_ok() || !directory.exists() {
            return;
        }
        thread::sleep(Duration::from_millis(100));
    }
}
