//! The process around the controllers: its command line, listeners, lease and shutdown.

mod commands;
mod diagnostics;
mod flags;
mod health;
mod ignored_flags;
mod leader;
mod leases;
mod listener;
mod log_fields;
mod logging;
mod manager;
mod tls;
pub mod values;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Arg, Args, FromArgMatches, Subcommand, ValueEnum};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::jiff::Timestamp;
use tower::BoxError;

pub(crate) use self::commands::FailOn;
use self::commands::Task;
use self::flags::Flags;
pub use self::leases::Leases;
pub use self::log_fields::add_log_fields;
pub use self::manager::Manager;
use crate::doctor::Diagnosis;
use crate::plan::Plan;
use crate::{Manifests, crd, describe};

/// The fixed facts about a binary.
#[derive(Clone, Copy, Debug)]
pub struct About {
    /// The name of the binary and of its crate.
    pub name: &'static str,
    /// What `--version` prints.
    pub version: &'static str,
    /// The first line of `--help`.
    pub description: &'static str,
    /// The name of the Go controller's lease. Using the same lease prevents both from leading at once.
    pub lease: &'static str,
    /// The default of `--leader-elect`.
    pub leader_elect: bool,
}

/// The flags of one binary, and the controllers that it sets up from them.
pub trait Provider: Args {
    /// The fixed facts about the binary.
    const ABOUT: About;

    /// What the binary's manifests install. `doctor` compares the cluster with this.
    const MANIFESTS: Manifests;

    /// The CRDs that the binary owns.
    fn crds() -> Vec<CustomResourceDefinition>;

    /// Gives a common flag the alias, environment variable or default that it had in the Go controller.
    fn adapt_flag(flag: Arg) -> Arg {
        flag
    }

    /// Checks the flags and the environment, and registers caches and controllers.
    fn setup(self, manager: &mut Manager) -> impl Future<Output = Result<(), BoxError>>;
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

/// Parses the command line and runs the command. A provider's `main` calls only this.
pub fn run<P: Provider>() -> ExitCode {
    let (task, flags, provider) = parse::<P>(std::env::args_os()).unwrap_or_else(|error| error.exit());
    let is_inspecting = matches!(task, Some(Task::Plan { .. } | Task::Doctor { .. }));
    logging::init(P::ABOUT.name, flags.logging_format, logging::level(flags.verbosity, is_inspecting));
    // This fails only if a crypto provider is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    execute(task, flags, provider).unwrap_or_else(|error| {
        tracing::error!("{}", describe(&*error));
        ExitCode::from(if is_inspecting { 2 } else { 1 })
    })
}

/// The common flags and the provider's own.
fn command<P: Provider>() -> clap::Command {
    let command = clap::Command::new(P::ABOUT.name).next_help_heading("Provider");
    Flags::augment_args(P::augment_args(command)).mut_args(|flag| P::adapt_flag(flag).global(true))
}

/// The flags that every binary has.
#[cfg(any(test, feature = "testing"))]
pub fn common_flags() -> clap::Command {
    Flags::augment_args(clap::Command::new("test"))
}

fn command_with_tasks<P: Provider>() -> clap::Command {
    Task::augment_subcommands(command::<P>().next_help_heading(None))
}

fn parse<P: Provider>(
    arguments: impl IntoIterator<Item: Into<OsString> + Clone>,
) -> Result<(Option<Task>, Flags, P), clap::Error> {
    let matches = command_with_tasks::<P>()
        .version(P::ABOUT.version)
        .about(P::ABOUT.description)
        .long_about(None)
        // As in Go, the last value of a repeated flag wins. Tools append their flags to those of a
        // Deployment.
        .args_override_self(true)
        .try_get_matches_from(arguments.into_iter().map(|argument| with_hyphens(argument.into())))?;
    let task = matches.subcommand().map(|_| Task::from_arg_matches(&matches)).transpose()?;
    Ok((task, Flags::from_arg_matches(&matches)?, P::from_arg_matches(&matches)?))
}

/// Kubernetes programs accept `_` in place of `-` in the name of a flag.
fn with_hyphens(argument: OsString) -> OsString {
    let Some(flag) = argument.to_str().filter(|text| text.starts_with("--")) else { return argument };
    let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
    (name.replace('_', "-") + value).into()
}

fn execute<P: Provider>(task: Option<Task>, flags: Flags, provider: P) -> Result<ExitCode, BoxError> {
    if matches!(task, Some(Task::Crds)) {
        return print(&crd::to_yaml(&P::crds())?, 0);
    }
    if let Some(Task::Completion { shell }) = task {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command_with_tasks::<P>(), P::ABOUT.name, &mut script);
        return print(&String::from_utf8(script)?, 0);
    }
    let mut manager = Manager::new(P::ABOUT, P::crds, flags);
    manager.is_inspecting = task.is_some();
    // Passes mostly wait for the network, so a single thread is enough and uses the least memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(provider.setup(&mut manager))?;
    let shutdown_hooks = manager.take_shutdown_hooks();
    let ended = runtime.block_on(async {
        match task {
            Some(Task::Plan { flags, presentation }) => {
                let plan = manager.plan(&flags).await?;
                print(&presentation.of(&plan, Plan::write)?, plan.exit_code(flags.fail_on))
            }
            Some(Task::Doctor { presentation, fix, backup }) => {
                let now = Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
                let backup = backup.unwrap_or_else(|| format!("{}-backup-{now}.yaml", P::ABOUT.name).into());
                let diagnosis = manager.doctor(P::MANIFESTS, &command::<P>(), fix.then_some(backup)).await?;
                print(&presentation.of(&diagnosis, Diagnosis::write)?, diagnosis.exit_code())
            }
            _ => manager.run().await.map(|()| ExitCode::SUCCESS),
        }
    });
    runtime.block_on(shutdown_hooks);
    // A DNS lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    ended
}

/// Writes to standard output. Unlike `print!`, it does not panic when the reader closes the pipe, as `head`
/// does.
fn print(text: &str, exit_code: u8) -> Result<ExitCode, BoxError> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(exit_code.into()),
    }
}

#[cfg(test)]
pub(crate) mod tests;
