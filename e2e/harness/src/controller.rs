//! A provider's built binary, run as its Deployment would run it, but for one namespace.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use super::audit::ApiCall;
use super::control_plane::Identity;
use super::installation::Installation;
use super::process::{Output, Process, read_log};
use super::wait::eventually;
use super::{leash, programs};
use crate::lock;

const MEMORY_CAP: u64 = 256 << 20;

/// One replica of a provider, which can be stopped and started again. Dropping it kills it.
pub struct Controller {
    process: Mutex<Option<Arc<Process>>>,
    settings: Mutex<Settings>,
    shared: Arc<Shared>,
}

#[derive(Clone, Default)]
struct Settings {
    flags: BTreeMap<String, String>,
    environment: BTreeMap<String, String>,
    short_waits: Vec<&'static str>,
    /// A binary to run instead of the built one.
    other_binary: Option<PathBuf>,
}

/// What the replicas of one scenario have in common.
struct Shared {
    binary: PathBuf,
    identity: Identity,
    directory: TempDir,
    logs: Mutex<Vec<PathBuf>>,
}

impl Controller {
    pub(super) async fn new(installation: &Installation, namespace: &str) -> Result<Self> {
        let controller = Self::bare(programs::built(installation.provider)?, installation.identity().await?)?;
        controller
            .set_env("POD_NAMESPACE", &installation.namespace)
            .set_flag("--namespace", namespace)
            .set_flag("--leader-elect", "false")
            .set_flag("--leader-election-id", namespace)
            .set_flag("--health-addr", "127.0.0.1:0")
            .set_flag("--diagnostics-address", "127.0.0.1:0")
            .set_flag("--insecure-diagnostics", "true")
            .set_flag("--logging-format", "json")
            .set_flag("--v", "10");
        Ok(controller)
    }

    /// A controller with no flags, and only `KUBECONFIG` in its environment.
    pub fn bare(binary: PathBuf, identity: Identity) -> Result<Self> {
        let shared =
            Shared { binary, identity, directory: leash::directory("controller")?, logs: Mutex::default() };
        let controller =
            Self { process: Mutex::default(), settings: Mutex::default(), shared: shared.into() };
        controller.set_env("KUBECONFIG", &controller.identity().kubeconfig().to_string_lossy());
        Ok(controller)
    }

    /// A temporary folder that exists as long as the controller and its replicas.
    pub fn directory(&self) -> &Path {
        self.shared.directory.path()
    }

    /// Starts the last release's binary, from the folder that `KEELSON_LAST_RELEASE` names. Later starts use
    /// the built binary again.
    pub async fn start_last_release(&self) -> Result<()> {
        let folder = std::env::var_os("KEELSON_LAST_RELEASE").context("KEELSON_LAST_RELEASE is not set")?;
        let binary = Path::new(&folder).join(self.shared.binary.file_name().unwrap_or_default());
        lock(&self.settings).other_binary = Some(binary);
        let started = self.start().await;
        lock(&self.settings).other_binary = None;
        started
    }

    /// Another replica, not yet started, with the same settings and token.
    pub fn replica(&self) -> Self {
        let settings = Mutex::new(lock(&self.settings).clone());
        Self { process: Mutex::default(), settings, shared: Arc::clone(&self.shared) }
    }

    /// Sets a flag, such as `--sync-period`, for later starts and runs.
    pub fn set_flag(&self, flag: &str, value: &str) -> &Self {
        lock(&self.settings).flags.insert(flag.to_owned(), value.to_owned());
        self
    }

    /// Leaves a flag out of later starts and runs.
    pub fn unset_flag(&self, flag: &str) -> &Self {
        lock(&self.settings).flags.remove(flag);
        self
    }

    /// Sets flags that shorten waits. [`Self::run_as_installed`] removes them again.
    pub fn shorten_waits(&self, waits: &[(&'static str, &str)]) {
        for (flag, value) in waits {
            self.set_flag(flag, value);
            lock(&self.settings).short_waits.push(flag);
        }
    }

    /// Makes later starts use the default waits and log level, and watch all namespaces.
    pub fn run_as_installed(&self) -> &Self {
        let short_waits = std::mem::take(&mut lock(&self.settings).short_waits);
        for flag in short_waits.into_iter().chain(["--namespace", "--watch-filter", "--v"]) {
            self.unset_flag(flag);
        }
        self
    }

    /// Sets an environment variable for later starts and runs.
    pub fn set_env(&self, name: &str, value: &str) -> &Self {
        lock(&self.settings).environment.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Leaves an environment variable out of later starts and runs.
    pub fn unset_env(&self, name: &str) -> &Self {
        lock(&self.settings).environment.remove(name);
        self
    }

    /// Starts the controller, and waits until `/readyz` reports that it is ready.
    pub async fn start(&self) -> Result<()> {
        self.spawn()?;
        let (process, url) = (self.process()?, format!("http://{}/readyz", self.address("health").await?));
        let probe = async || {
            process.ensure_running()?;
            Ok(get(&url).await.err())
        };
        eventually("the controller is ready", probe, Option::is_none).await.map(drop)
    }

    /// Starts the controller without waiting.
    pub fn spawn(&self) -> Result<()> {
        ensure!(!self.is_running()?, "the controller is already running");
        let process = Process::spawn(&mut self.command(&[])?, self.shared.new_log("run")?)?;
        *lock(&self.process) = Some(process.into());
        Ok(())
    }

    /// Whether the controller has been started and has not exited.
    pub fn is_running(&self) -> Result<bool> {
        lock(&self.process).as_ref().map_or(Ok(false), |process| Ok(process.status()?.is_none()))
    }

    /// On Linux, makes the running process abort if it asks for more than 256 MiB, stacks included.
    pub fn cap_memory(&self) -> Result<()> {
        self.process()?.cap_memory(MEMORY_CAP)
    }

    /// Sends SIGKILL, and waits until the process has exited.
    pub async fn kill(&self) -> Result<()> {
        let process = self.process()?;
        process.signal(Signal::KILL)?;
        process.exit().await.map(drop)
    }

    /// Kills the controller and starts it again.
    pub async fn restart(&self) -> Result<()> {
        self.kill().await?;
        self.start().await
    }

    /// Sends SIGTERM, without waiting; see [`Self::exit_code`].
    pub fn terminate(&self) -> Result<()> {
        self.process()?.signal(Signal::TERM)
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) -> Result<()> {
        self.process()?.signal(Signal::STOP)
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.process()?.signal(Signal::CONT)
    }

    /// Waits until the controller exits, and returns its exit code.
    pub async fn exit_code(&self) -> Result<i32> {
        let status = self.process()?.exit().await?;
        status.code().with_context(|| format!("the controller did not exit, it died ({status})"))
    }

    /// The process of the latest start.
    pub fn process(&self) -> Result<Arc<Process>> {
        lock(&self.process).clone().context("the controller has not been started")
    }

    /// Waits until the controller logs the address of its `health` or `diagnostics` listener, and returns it.
    pub async fn address(&self, listener: &str) -> Result<SocketAddr> {
        let process = self.process()?;
        let find = async || {
            process.ensure_running()?;
            logged_address(&process, listener)
        };
        let what = format!("the controller logs the address of its {listener} listener");
        eventually(&what, find, Option::is_some).await?.context(what)
    }

    /// The controller's metrics, if it is running and serves them over plain HTTP.
    pub async fn metrics(&self) -> Result<Option<String>> {
        let address =
            if self.is_running()? { logged_address(&*self.process()?, "diagnostics")? } else { None };
        let Some(address) = address else { return Ok(None) };
        Ok(get(&format!("http://{address}/metrics")).await.ok())
    }

    /// Runs the binary to completion, with the same settings and these arguments, such as `plan`.
    pub async fn run(&self, arguments: &[&str]) -> Result<Output> {
        let output = Output::of(self.command(arguments)?).await?;
        fs::write(self.shared.new_log("command")?, format!("{}: {output:?}", arguments.join(" ")))?;
        Ok(output)
    }

    /// The output of every start and run of every replica. For only the latest start, see [`Self::process`].
    pub fn logs(&self) -> Result<String> {
        lock(&self.shared.logs).iter().map(|log| read_log(log)).collect()
    }

    /// Every request of every replica to the API server, oldest first.
    pub fn api_calls(&self) -> Result<Vec<ApiCall>> {
        self.identity().calls()
    }

    /// The mutating calls among [`Self::api_calls`].
    pub fn api_writes(&self) -> Result<Vec<ApiCall>> {
        // `plan` and `doctor` ask what they may do. That is a POST, but it stores nothing.
        let is_write = |call: &ApiCall| call.is_write() && call.resource != "selfsubjectaccessreviews";
        Ok(self.api_calls()?.into_iter().filter(is_write).collect())
    }

    /// The token that the controller uses.
    pub fn identity(&self) -> &Identity {
        &self.shared.identity
    }

    fn command(&self, arguments: &[&str]) -> Result<Command> {
        let settings = lock(&self.settings);
        let mut command = leash::command(settings.other_binary.as_ref().unwrap_or(&self.shared.binary))?;
        command.args(arguments).args(settings.flags.iter().map(|(flag, value)| format!("{flag}={value}")));
        command.envs(&settings.environment);
        Ok(command)
    }
}

impl Shared {
    fn new_log(&self, kind: &str) -> Result<PathBuf> {
        let mut logs = lock(&self.logs);
        let log = self.directory.path().join(format!("{}-{kind}.log", logs.len() + 1));
        fs::write(&log, "")?;
        logs.push(log.clone());
        Ok(log)
    }
}

fn logged_address(process: &Process, listener: &str) -> Result<Option<SocketAddr>> {
    let log = process.log()?;
    // This works for both the text and the JSON log format.
    let is_its = |line: &&str| line.contains("listening") && line.contains(&format!("\"{listener}\""));
    let mut words = log.lines().filter(is_its).flat_map(|line| line.split([' ', '=', '"']));
    Ok(words.find_map(|word| word.parse().ok()))
}

async fn get(url: &str) -> reqwest::Result<String> {
    // No system roots are loaded, since this is plain HTTP.
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    client.get(url).timeout(std::time::Duration::from_secs(10)).send().await?.error_for_status()?.text().await
}
