//! The project's tasks, run as `cargo xtask <task>`.

mod cargo;
mod cli;
mod command;
mod crds;
mod files;
mod manifest;
mod release;
mod static_build;
mod suite;
mod test;
mod tools;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::cli::Task;
use crate::static_build::StaticBuild;
use crate::suite::{Provider, Suite};

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo { provider, keep } => {
            prepare(provider)?;
            // Replace this process, so that after Ctrl-C the prompt waits for the demo to clean up.
            let mut demo = Command::new(cargo::binary(&provider.e2e_binary())?);
            Err(demo.arg("demo").args(keep.then_some("--keep")).exec()).context("start the demo")
        }
        Task::Test { suite, arguments } => test::run(suite, &arguments),
        Task::Sweep(sweep) => {
            let providers = sweep.providers.chosen()?;
            providers.iter().copied().try_for_each(prepare)?;
            run_e2e_binaries(&providers, &[], &sweep.arguments())
        }
        Task::Bench(bench) => {
            let (providers, build) = (bench.providers()?, StaticBuild::for_host()?);
            for provider in &providers {
                tools::provide(&provider.suite.tools)?;
                cargo::build_benchmark(&provider.e2e_binary())?;
                build.provider(provider.name)?;
            }
            // With a large fleet, a start or a `plan` can take longer than a test would wait.
            let environment =
                [("KEELSON_BINARIES", build.directory()?.into()), ("KEELSON_PATIENCE", "600".into())];
            run_e2e_binaries(&providers, &environment, &bench.arguments())
        }
        Task::GenCrds { providers, check } => {
            let names: Vec<_> = providers.chosen()?.iter().map(|provider| provider.name).collect();
            cargo::build_binaries(&names)?;
            names.into_iter().try_for_each(if check { crds::check } else { crds::write })
        }
        Task::Release(options) => release::run(&options),
        Task::Tools { suite } => {
            for (program, path) in tools::provide_for_tests(Suite::one_or_all(suite)?)? {
                println!("{program:<24} {}", path.display());
            }
            Ok(())
        }
    }
}

/// Installs and builds what a provider's demo and sweep run.
fn prepare(provider: Provider) -> Result<()> {
    tools::provide(&provider.suite.tools)?;
    let e2e_binary = provider.e2e_binary();
    cargo::build_binaries(&[provider.suite.providers_run()?, vec![&e2e_binary, "leash"]].concat())
}

/// Runs the binaries one after the other, so that they do not compete for the machine.
fn run_e2e_binaries(
    providers: &[Provider],
    environment: &[(&str, OsString)],
    arguments: &[String],
) -> Result<()> {
    let mut failed = Vec::new();
    for provider in providers {
        let mut command = Command::new(cargo::binary(&provider.e2e_binary())?);
        command.args(arguments).envs(environment.iter().cloned()).env("KUBEBUILDER_ASSETS", tools::links()?);
        if !command.status()?.success() {
            failed.push(provider.name);
        }
    }
    ensure!(failed.is_empty(), "the run failed for {}", failed.join(", "));
    Ok(())
}
