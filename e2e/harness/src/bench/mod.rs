//! Measures what a provider costs to run. See `docs/performance.md`.

mod check;
mod figures;
mod fleet;
mod readiness;
mod run;
mod subject;
mod usage;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::check::{ensure_peer_refused, ensure_takes_over_ready_made, ensure_works_then_idles};
pub use self::figures::Figures;
pub use self::fleet::{CloudCalls, Fleet};
pub use self::run::measure;
use crate::Exercises;

/// The benchmark's flags.
#[derive(clap::Args)]
pub struct Arguments {
    /// The size of the fleet: machines, Hive's pools or Gardener's shoots
    #[arg(long, default_value = "100", value_name = "N")]
    machines: NonZeroUsize,
    /// The Go controller's binary, to measure with the same workload
    #[arg(long, value_name = "BINARY")]
    pub peer: Option<PathBuf>,
    /// Also measure the memory that this many unrelated Secrets add
    #[arg(long, value_name = "N")]
    secrets: Option<NonZeroUsize>,
    /// The sync period once the fleet has converged [default: 20, or more for a large fleet]
    #[arg(long, value_name = "SECONDS")]
    resync: Option<NonZeroUsize>,
    /// Measure this many times, and report the median of each figure
    #[arg(long, default_value = "1", value_name = "N")]
    runs: NonZeroUsize,
    /// Put running servers into the simulator for the controller to take over, instead of having it build them
    #[arg(long, conflicts_with = "peer")]
    ready_made: bool,
}

pub(crate) async fn run<E: Exercises>(arguments: &Arguments) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");
    // Every remote cluster has a port and several connections.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    // The two take turns, so that a change in the machine's load affects both.
    for _ in 0..arguments.runs.get() {
        // The peer goes first, so that a mistyped `--peer` fails before any work.
        theirs.extend(Box::pin(E::bench_peer(arguments)).await?);
        ours.push(Box::pin(E::bench(arguments)).await?);
    }
    let (ours, theirs) = (Figures::median(&ours), arguments.peer.as_ref().map(|_| Figures::median(&theirs)));
    print!("{}", ours.table(E::provider().name(), theirs.as_ref()));
    Ok(())
}
