//! Runs a provider's life cycles again and again, with each fault at each read and write. See `docs/reliability.md`.

mod actors;
mod check;
mod facts;
mod fault;
mod life_cycle;
mod oracle;
mod progress;
mod replicas;
mod run;
mod schedule;

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};

pub use self::actors::{Actor, Meddling};
pub use self::check::ensure_passes;
pub use self::facts::{Mask, facts_of};
pub use self::life_cycle::{LifeCycle, Stage, Tally, delete_all, delete_in_order, until_none};
use self::progress::Progress;
use crate::Exercises;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Run only this many cases of each life cycle
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Chooses the sample
    #[arg(long, default_value = "0", requires = "sample")]
    seed: u64,
    /// Run only the cases whose names contain this
    #[arg(long)]
    case: Option<String>,
    /// Cases that run at once
    #[arg(long, default_value = "4", value_name = "N")]
    jobs: NonZeroUsize,
    /// Repeat the cases that these binaries have already passed
    #[arg(long)]
    afresh: bool,
}

/// A sweep of one provider that is under way.
pub struct Sweep {
    arguments: Arguments,
    progress: Progress,
}

impl Sweep {
    /// Runs the chosen cases of one life cycle. A case that fails is recorded, and the others still run.
    pub async fn run<C: LifeCycle>(&mut self) -> Result<()> {
        schedule::sweep::<C>(&self.arguments, &mut self.progress).await
    }
}

pub(crate) async fn run<E: Exercises>(arguments: Arguments) -> Result<()> {
    let progress = Progress::open(E::provider().name().to_owned(), &arguments)?;
    let mut sweep = Sweep { arguments, progress };
    E::sweep(&mut sweep).await?;
    let Progress { passed, failed, .. } = sweep.progress;
    ensure!(failed.is_empty(), "{} failed:\n{}", failed.len(), failed.join("\n"));
    ensure!(passed > 0, "no case was run");
    Ok(())
}
