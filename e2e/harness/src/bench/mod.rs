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

pub use self::check::{ensure_peer_refused, ensure_works_then_idles};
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
}

pub(crate) async fn run<E: Exercises>(arguments: &Arguments) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it needs Linux");
    // Every remote cluster has a port and several connections.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    // The peer goes first, so that a mistyped `--peer` fails before any work.
    let theirs = Box::pin(E::bench_peer(arguments)).await?;
    let ours = Box::pin(E::bench(arguments)).await?;
    print!("{}", ours.table(E::provider().name(), theirs.as_ref()));
    Ok(())
}
