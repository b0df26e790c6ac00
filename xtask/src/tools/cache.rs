//! Installed programs, kept outside the checkout: one directory for each package and version.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{directory_from, is_executable};

/// A file that marks a finished entry. An entry cannot be renamed into place instead, because a conda
/// environment cannot be moved.
const COMPLETE: &str = ".complete";

pub struct Cache(pub PathBuf);

/// An entry that is being filled, under its lock.
pub struct Draft<'a> {
    /// The entry's folder, which does not exist yet. Programs belong in its `bin`.
    pub directory: &'a Path,
    lock: &'a File,
}

impl Cache {
    pub fn from_environment() -> Result<Self> {
        let directory = directory_from("KEELSON_CACHE")
            .or_else(|| Some(directory_from("XDG_CACHE_HOME")?.join("keelson")))
            .or_else(|| Some(std::env::home_dir()?.join(".cache/keelson")))
            .context("there is no home directory to install programs in; set KEELSON_CACHE")?;
        Ok(Self(std::path::absolute(directory)?))
    }

    pub fn find(&self, entry: &str, program: &str) -> Option<PathBuf> {
        let directory = self.0.join(entry);
        let path = directory.join("bin").join(program);
        (directory.join(COMPLETE).exists() && is_executable(&path)).then_some(path)
    }

    /// Fills the entry, unless another process does so first, and returns the program's path.
    pub fn install(
        &self,
        entry: &str,
        program: &str,
        fill: impl FnOnce(&Draft) -> Result<()>,
    ) -> Result<PathBuf> {
        let path = |directory: &Path| directory.join("bin").join(program);
        Ok(path(&self.fill(entry, |directory| is_executable(&path(directory)), fill)?))
    }

    /// Like [`Self::install`], for an entry that need not hold a program. Returns its directory.
    pub fn fill(
        &self,
        entry: &str,
        is_usable: impl Fn(&Path) -> bool,
        fill: impl FnOnce(&Draft) -> Result<()>,
    ) -> Result<PathBuf> {
        let lock = self
            .lock(entry)
            .with_context(|| format!("lock {} (KEELSON_CACHE moves it)", self.0.display()))?;
        let directory = self.0.join(entry);
        if directory.join(COMPLETE).exists() && is_usable(&directory) {
            return Ok(directory);
        }
        if directory.exists() {
            fs::remove_dir_all(&directory)
                .with_context(|| format!("remove the unfinished {}", directory.display()))?;
        }
        fill(&Draft { directory: &directory, lock: &lock })?;
        ensure!(
            is_usable(&directory),
            "{} lacks the expected files after the installation",
            directory.display()
        );
        File::create(directory.join(COMPLETE))?;
        Ok(directory)
    }

    fn lock(&self, entry: &str) -> std::io::Result<File> {
        fs::create_dir_all(&self.0)?;
        let path = self.0.join(format!("{entry}.lock"));
        let lock = File::options().read(true).append(true).create(true).open(path)?;
        if lock.try_lock().is_err() {
            eprintln!("Waiting for another installation of {entry}");
            lock.lock()?;
        }
        Ok(lock)
    }
}

impl Draft<'_> {
    /// A command that shares the lock through its standard input, so that the entry stays locked
    /// while the command writes to it, even if xtask is killed.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new(program);
        command.stdin(self.lock.try_clone()?);
        Ok(command)
    }
}
