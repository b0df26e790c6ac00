//! The project's tasks, run as `cargo xtask <task>`.

mod cargo;
mod command;
mod crds;
mod files;
mod optional;
mod release;
mod task;
mod tools;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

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
            // A process for each, so that one provider's servers are gone before the next one's start.
            let mut failed = Vec::new();
            for provider in providers {
                if !Command::new(cargo::binary("sweep")?).arg(provider).args(&arguments).status()?.success() {
                    failed.push(provider);
                }
            }
            ensure!(failed.is_empty(), "the sweep failed for {}", failed.join(", "));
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
