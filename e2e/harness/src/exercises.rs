//! The command line of each provider's e2e binary, which xtask runs for `demo`, `sweep` and `bench`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::{Fixture, bench, demo, leash, sweep};

/// What a provider's package supplies for the demo, the sweep and the benchmark.
pub trait Exercises: Fixture {
    /// Shows the provider at work. With `keep`, it stops before the deletion and never returns.
    fn demo(screen: &demo::Screen, keep: bool) -> impl Future<Output = Result<()>>;

    /// Calls [`Sweep::run`](sweep::Sweep::run) for each of the provider's life cycles.
    fn sweep(sweep: &mut sweep::Sweep) -> impl Future<Output = Result<()>>;

    /// Calls [`bench::measure`] for the provider's fleet.
    fn bench(arguments: &bench::Arguments) -> impl Future<Output = Result<bench::Figures>>;

    /// Measures the Go controller that `--peer` names with the same workload, if the flag is set.
    fn bench_peer(arguments: &bench::Arguments) -> impl Future<Output = Result<Option<bench::Figures>>> {
        async {
            ensure!(arguments.peer.is_none(), "{} takes no --peer", Self::provider().name());
            Ok(None)
        }
    }
}

#[derive(Parser)]
enum Exercise {
    /// Shows the provider at work
    Demo(demo::Arguments),
    /// Injects each fault at each read and write of the provider's life cycles
    Sweep(sweep::Arguments),
    /// Measures the provider's resource use, both busy and idle
    Bench(bench::Arguments),
}

/// The `main` function of a provider's e2e binary.
///
/// # Panics
///
/// If the system cannot start the runtime's threads.
#[tokio::main]
pub async fn run_exercise<E: Exercises>() -> ExitCode {
    let result = match Exercise::parse() {
        Exercise::Demo(arguments) => Box::pin(demo::run::<E>(&arguments)).await,
        Exercise::Sweep(arguments) => Box::pin(sweep::run::<E>(arguments)).await.map(|()| ExitCode::SUCCESS),
        Exercise::Bench(arguments) => Box::pin(bench::run::<E>(&arguments)).await.map(|()| ExitCode::SUCCESS),
    };
    let cleaned_up = leash::release();
    result.and_then(|code| cleaned_up.map(|()| code)).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
