//! Runs one test binary, with its name before each line of its output.

use std::fmt::{self, Display};
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use super::optional::OptionalTest;
use crate::{cargo, command};

/// How many tests run at once on each core, unless `RUST_TEST_THREADS` is set.
pub const THREADS_PER_CORE: usize = 4;
/// The tests of one binary share an API server, which has one thread.
pub const MAX_THREADS: usize = 8;

pub struct TestBinary {
    name: String,
    path: PathBuf,
    /// The folder of its package, in which cargo would run it.
    directory: PathBuf,
}

/// How the run of one binary ended.
pub struct Report {
    pub name: String,
    pub passed: bool,
    pub tests: usize,
    pub not_run: Vec<OptionalTest>,
    time: Duration,
}

impl TestBinary {
    /// The test binary that one of cargo's JSON messages announces, if it announces one.
    pub fn announced_in(message: &str) -> Result<Option<Self>> {
        let message: Value = serde_json::from_str(message).context("read cargo's message")?;
        let binary = || {
            let manifest = PathBuf::from(message["manifest_path"].as_str()?);
            Some(Self {
                name: message["target"]["name"].as_str()?.to_owned(),
                path: message["executable"].as_str()?.into(),
                directory: manifest.parent()?.to_owned(),
            })
        };
        Ok(binary().filter(|_| message["profile"]["test"] == true))
    }

    pub fn has_scenarios(&self) -> bool {
        self.directory.starts_with(cargo::workspace_root().join("e2e"))
    }

    /// Runs the tests that `arguments` select, with the optional ones whose inputs are given. They run in
    /// one process, so that they share its control plane.
    pub fn run(&self, arguments: &[String], threads: &str) -> Result<Report> {
        let start = Instant::now();
        let mut tests = self.list(arguments)?;
        let mut not_run = self.optional_tests()?;
        not_run.retain(|test| tests.contains(&test.name) && !test.can_run());
        tests.retain(|name| !not_run.iter().any(|test| test.name == *name));

        let mut command = self.command();
        command.env("RUST_TEST_THREADS", threads).args(["--include-ignored", "--exact"]).args(&tests);
        // The binaries that run side by side already use every core. Go's idle threads would only spin.
        command.env("GOMAXPROCS", "1");
        let flags =
            arguments.iter().filter(|argument| !argument.ends_with("ignored") && *argument != "--exact");
        command.args(flags);
        // Without a name, the binary would run every test.
        let passed = tests.is_empty() || self.show_output(command)?;
        Ok(Report { name: self.name.clone(), passed, tests: tests.len(), not_run, time: start.elapsed() })
    }

    /// The names of the tests that `arguments` select.
    fn list(&self, arguments: &[String]) -> Result<Vec<String>> {
        let listed = command::read(self.command().arg("--list").args(arguments))?;
        Ok(listed.lines().filter_map(|line| line.strip_suffix(": test")).map(String::from).collect())
    }

    fn optional_tests(&self) -> Result<Vec<OptionalTest>> {
        let ignored = self.list(&["--ignored".to_owned()])?;
        if ignored.is_empty() {
            return Ok(Vec::new());
        }
        // `--list` does not say why a test is ignored. A run that selects only those tests prints the reason.
        let output = command::read(self.command().args(["--color=never", "--exact"]).args(ignored))?;
        output.lines().filter_map(|line| OptionalTest::ignored_in(line).transpose()).collect()
    }

    /// Runs the command to its end, and says whether it succeeded.
    fn show_output(&self, mut command: Command) -> Result<bool> {
        let (reader, writer) = io::pipe()?;
        let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
        // The command holds the pipe open, so the loop would never end.
        drop(command);
        for line in BufReader::new(reader).split(b'\n') {
            println!("[{}] {}", self.name, String::from_utf8_lossy(&line?));
        }
        Ok(child.wait()?.success())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.current_dir(&self.directory).env("CARGO_MANIFEST_DIR", &self.directory);
        command
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, tests, time, .. } = self;
        let verdict = if self.passed { "ok" } else { "FAILED" };
        write!(f, "{verdict:<7}{name:<24}{tests:>4} tests in {:.0} s", time.as_secs_f64())
    }
}
