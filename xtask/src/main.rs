//! The project's tasks, run as `cargo xtask <task>`.

mod cargo;
mod command;
mod crds;
mod files;
mod optional;
mod release;
mod static_build;
mod task;
mod tools;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

use crate::static_build::StaticBuild;
use crate::task::{PROVIDERS, Task, USAGE};

fn main() -> ExitCode {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect();
    let task = match Task::parse(&arguments) {
        Ok(task) => task,
        Err(error) => {
            eprintln!("error: {error}\n\n{USAGE}");
            return ExitCode::from(2);
        }
    };
    match run(task) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Help => println!("{USAGE}"),
        Task::Tools => {
            for (program, path) in tools::provide_for_tests(&PROVIDERS)? {
                println!("{program:<24} {}", path.display());
            }
        }
        Task::GenCrds { providers, check } => {
            cargo::build_binaries(&providers)?;
            providers.into_iter().try_for_each(if check { crds::check } else { crds::write })?;
        }
        Task::Release(options) => release::run(&options)?,
        Task::Test { arguments } => {
            tools::provide_for_tests(&PROVIDERS)?;
            tools::lint()?;
            cargo::forbid_ring()?;
            cargo::build_for_tests()?;
            PROVIDERS.into_iter().try_for_each(crds::check)?;
            cargo::test(&arguments)?;
            optional::run(&arguments)?;
        }
        Task::Sweep { providers, arguments } => {
            tools::provide(&providers)?;
            cargo::build_binaries(&[&providers[..], &["sweep", "leash"]].concat())?;
            run_for_each(&cargo::binary("sweep")?, &providers, &arguments)?;
        }
        Task::Bench { providers, arguments } => {
            tools::provide(&providers)?;
            let build = StaticBuild::for_host()?;
            providers.iter().try_for_each(|provider| build.provider(provider))?;
            build.benchmark()?;
            run_for_each(&build.directory()?.join("bench"), &providers, &arguments)?;
        }
        Task::Demo { provider, keep } => {
            tools::provide(&[provider])?;
            // Crit's demo takes its servers from Packet.
            let companion: &[&str] = if provider == "crit-controlplane" { &["capp-packet"] } else { &[] };
            cargo::build_binaries(&[&[provider, "demo", "leash"], companion].concat())?;
            // Becoming the demo leaves Ctrl-C to it, so the prompt returns only once it has cleaned up.
            let error =
                Command::new(cargo::binary("demo")?).arg(provider).args(keep.then_some("--keep")).exec();
            return Err(error).context("start the demo");
        }
    }
    Ok(())
}

/// A process for each provider, so that one's servers are gone before the next one's start.
fn run_for_each(program: &Path, providers: &[&str], arguments: &[String]) -> Result<()> {
    let mut failed = Vec::new();
    for provider in providers {
        let mut command = Command::new(program);
        command.arg(provider).args(arguments).env("KUBEBUILDER_ASSETS", tools::links()?);
        if !command.status()?.success() {
            failed.push(*provider);
        }
    }
    ensure!(failed.is_empty(), "it failed for {}", failed.join(", "));
    Ok(())
}
