//! Which cases have passed. The record outlasts the process, so that a sweep can resume.

use std::collections::HashSet;
use std::env;
use std::fs::{self, File};
use std::io::Write;

use anyhow::Result;

use super::Arguments;
use crate::programs;

pub struct Progress {
    pub passed: usize,
    /// For each failure, the command that replays it.
    pub failed: Vec<String>,
    provider: String,
    seed: u64,
    earlier: HashSet<String>,
    /// Absent for a sample or a replay, which neither use the record nor add to it.
    file: Option<File>,
}

impl Progress {
    /// Opens the record. It is discarded if the binaries have been rebuilt since.
    pub fn open(provider: String, arguments: &Arguments) -> Result<Self> {
        let mut progress = Self {
            passed: 0,
            failed: Vec::new(),
            provider,
            seed: arguments.seed,
            earlier: HashSet::new(),
            file: None,
        };
        if arguments.sample.is_some() || !arguments.case.is_empty() {
            return Ok(progress);
        }
        let own = env::current_exe()?;
        let built = [
            fs::metadata(&own)?.modified()?,
            fs::metadata(programs::built(&progress.provider)?)?.modified()?,
        ];
        let (path, heading) =
            (own.with_file_name(format!("sweep-{}.txt", progress.provider)), format!("{built:?}\n"));
        match fs::read_to_string(&path).unwrap_or_default().strip_prefix(&heading) {
            Some(cases) if !arguments.afresh => progress.earlier = cases.lines().map(String::from).collect(),
            _ => fs::write(&path, heading)?,
        }
        progress.file = Some(File::options().append(true).open(path)?);
        Ok(progress)
    }

    pub fn has_passed(&self, case: &str) -> bool {
        self.earlier.contains(case)
    }

    pub fn pass(&mut self, case: &str) -> Result<()> {
        self.passed += 1;
        self.file.iter_mut().try_for_each(|file| Ok(writeln!(file, "{case}")?))
    }

    pub fn fail(&mut self, cases: &[String], error: &anyhow::Error) {
        let chosen = cases.join(" --case ");
        let replay = format!("cargo xtask sweep {} --seed {} --case {chosen}", self.provider, self.seed);
        eprintln!("FAILED {}: {error:#}\nReplay it with: {replay}\n", cases.join(" "));
        self.failed.push(replay);
    }
}
