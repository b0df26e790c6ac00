//! Runs a provider's life cycles again and again, with faults at their reads and writes, and with edits of
//! their objects. See `docs/reliability.md`.

mod actors;
mod baseline;
mod cases;
mod check;
mod facts;
mod fault;
mod fields;
mod injection;
mod life_cycle;
mod oracle;
mod progress;
mod replicas;
mod run;
mod schedule;
mod sharing;

use std::env;
use std::num::NonZeroUsize;

use anyhow::{Context, Result, ensure};

pub use self::actors::{Actor, Meddling};
use self::baseline::{Baseline, Origin};
use self::cases::Case;
pub use self::check::ensure_passes;
pub use self::facts::{Mask, facts_of};
use self::fault::ApiServerFault;
pub use self::fields::Editable;
pub use self::life_cycle::{
    LifeCycle, Stage, Tally, build_and_forget, delete_all, delete_in_order, until_none,
};
use self::progress::Progress;
use self::schedule::separate_runs;
use self::sharing::share_runs;
use crate::Exercises;
use crate::read_faults::ReadFault;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Run only these parts of the sweep, which are named as in its summary
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    only: Vec<String>,
    /// Run only the cases whose names contain this. May be repeated
    #[arg(long)]
    case: Vec<String>,
    /// Run only this many cases of each part
    #[arg(long, value_name = "N")]
    sample: Option<NonZeroUsize>,
    /// Chooses the sample and the faults that take turns, and is the seed of the first storm
    #[arg(long, default_value = "0")]
    seed: u64,
    /// How many storms to run
    #[arg(long, default_value = "20", value_name = "N")]
    storms: usize,
    /// How many runs are under way at once
    #[arg(long, default_value = "5", value_name = "N")]
    jobs: NonZeroUsize,
    /// Repeat the cases that these binaries have already passed
    #[arg(long)]
    afresh: bool,
}

/// A sweep of one provider that is under way. Each of its methods runs one part.
pub struct Sweep {
    arguments: Arguments,
    progress: Progress,
}

impl Sweep {
    /// Injects a fault at each request of a life cycle.
    pub async fn run<C: LifeCycle>(&mut self) -> Result<()> {
        self.single_faults::<C>(C::NAME, Origin::Fresh).await
    }

    /// Does the same in a takeover from the Go controller, and in an upgrade from the last release.
    pub async fn run_takeovers<C: LifeCycle>(&mut self) -> Result<()> {
        self.single_faults::<C>(&format!("{}-takeover", C::NAME), Origin::GoController).await?;
        let upgrade = format!("{}-upgrade", C::NAME);
        if env::var_os("KEELSON_LAST_RELEASE").is_none() && self.includes(&upgrade) {
            println!("{upgrade}: NOT RUN, for lack of KEELSON_LAST_RELEASE");
            return Ok(());
        }
        self.single_faults::<C>(&upgrade, Origin::LastRelease).await
    }

    /// Injects many faults in each run of a life cycle.
    pub async fn run_storms<C: LifeCycle>(&mut self) -> Result<()> {
        let part = format!("{}-storms", C::NAME);
        let Some(baseline) = self.baseline::<C>(&part, Origin::Fresh).await? else { return Ok(()) };
        let seeds = (self.arguments.seed..=u64::MAX).take(self.arguments.storms);
        let storms = seeds.map(|seed| Case::storm::<C>(seed, &baseline.writes, &baseline.reads)).collect();
        self.disturb::<C>(&part, &baseline, storms).await
    }

    /// Changes each field of the objects that users edit.
    pub async fn run_edits<C: Editable>(&mut self) -> Result<()> {
        let part = format!("{}-fields", C::NAME);
        if !self.includes(&part) {
            return Ok(());
        }
        let survey = fields::Survey::of::<C>().await.with_context(|| format!("{part}, undisturbed"))?;
        let about = format!("{} immutable, {} mutable", survey.immutable, survey.mutable.len());
        let edit = async |fields: &[&_]| survey.edit::<C>(fields[0]).await.map(|()| vec![true]);
        self.run_cases((&part, &about), &survey.mutable, separate_runs, edit).await
    }

    async fn single_faults<C: LifeCycle>(&mut self, part: &str, origin: Origin) -> Result<()> {
        let Some(baseline) = self.baseline::<C>(part, origin).await? else { return Ok(()) };
        let (mut writes, mut reads) = (baseline.writes.clone(), baseline.reads.clone());
        let mut at_rest = vec![ApiServerFault::ApiServerRestarted, ApiServerFault::EtcdCompacted];
        // Once a fleet has been taken over, faults find it as they find any other.
        if origin != Origin::Fresh {
            writes.retain(|(stage, _)| *stage == Stage::Create);
            // An upgrade reads what a takeover reads.
            reads.retain(|it| Stage::of(it) == Some(Stage::Create) && origin == Origin::GoController);
            at_rest.clear();
        }
        let mut cases = Case::singles::<C>(&writes, &reads);
        cases.retain(|case| !self.arguments.case.is_empty() || case.is_due(self.arguments.seed));
        cases.extend(at_rest.into_iter().map(Case::AtRest));
        self.disturb::<C>(part, &baseline, cases).await
    }

    async fn baseline<C: LifeCycle>(&self, part: &str, origin: Origin) -> Result<Option<Baseline>> {
        if !self.includes(part) {
            return Ok(None);
        }
        Baseline::record::<C>(origin).await.map(Some).with_context(|| format!("{part}, undisturbed"))
    }

    async fn disturb<C: LifeCycle>(
        &mut self,
        part: &str,
        baseline: &Baseline,
        cases: Vec<Case>,
    ) -> Result<()> {
        let reads = baseline.reads.iter().filter(|point| point.fault == ReadFault::Failed).count();
        let about = format!("{} writes, {reads} reads, {} cases", baseline.writes.len(), cases.len());
        let run = async |cases: &[&Case]| run::disturbed::<C>(cases, baseline).await;
        self.run_cases((part, &about), &cases, share_runs, run).await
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
