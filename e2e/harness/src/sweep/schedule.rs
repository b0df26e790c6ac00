//! Records a life cycle, chooses its cases, and runs them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{IsTerminal, stderr};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};

use super::Arguments;
use super::fault::{Case, is_decisive};
use super::life_cycle::LifeCycle;
use super::progress::Progress;
use super::run::{self, Baseline};
use crate::read_faults::ReadFault;

/// The number of polls and status writes depends on timing, so a run may end before the targeted one occurs.
const ATTEMPTS: usize = 3;
const CASES_PER_LOG_LINE: usize = 50;

pub async fn sweep<C: LifeCycle>(arguments: &Arguments, progress: &mut Progress) -> Result<()> {
    let baseline = run::undisturbed::<C>().await.with_context(|| format!("{}, undisturbed", C::NAME))?;
    let cases = choose::<C>(&baseline, arguments);
    let (total, passed_before, failed_before) = (cases.len(), progress.passed, progress.failed.len());
    let (resumed, due): (Vec<_>, Vec<_>) = cases.into_iter().partition(|(name, _)| progress.has_passed(name));
    progress.passed += resumed.len();

    let mut unreached = Vec::new();
    let runs = stream::iter(&due).map(async |(name, case)| (name, attempt::<C>(case, &baseline).await));
    let mut runs = runs.buffer_unordered(arguments.jobs.get()).enumerate();
    while let Some((index, (name, outcome))) = runs.next().await {
        match outcome {
            Ok(true) => progress.pass(name)?,
            Ok(false) => unreached.push(name),
            Err(error) => progress.fail(name, &error),
        }
        show_progress(C::NAME, resumed.len() + index + 1, total);
    }

    for name in &unreached {
        println!("{name} was not run: its request did not come in {ATTEMPTS} attempts");
    }
    println!(
        "{}: {} writes, {} reads, {} runs passed ({} of them earlier), {} failed, {} not run",
        C::NAME,
        baseline.writes.len(),
        baseline.reads.iter().filter(|point| point.fault == ReadFault::Failed).count(),
        progress.passed - passed_before,
        resumed.len(),
        progress.failed.len() - failed_before,
        unreached.len()
    );
    Ok(())
}

/// The cases to run with their names, those most likely to fail first. A sample depends only on the names and
/// the seed.
fn choose<C: LifeCycle>(baseline: &Baseline, arguments: &Arguments) -> Vec<(String, Case)> {
    let named = Case::all::<C>(&baseline.writes, &baseline.reads)
        .into_iter()
        .map(|case| (format!("{},{case}", C::NAME), case));
    let mut cases: Vec<_> =
        named.filter(|(name, _)| arguments.case.as_ref().is_none_or(|part| name.contains(part))).collect();
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    cases.sort_by_cached_key(|(name, _)| hasher.hash_one((arguments.seed, name)));
    cases.truncate(arguments.sample.map_or(usize::MAX, Into::into));
    cases.sort_by_key(|(_, case)| !matches!(case, Case::At(write, _) if is_decisive(write)));
    cases
}

/// Runs a case until its fault is triggered, and returns whether it was. A failed run is never retried.
async fn attempt<C: LifeCycle>(case: &Case, baseline: &Baseline) -> Result<bool> {
    for _ in 0..ATTEMPTS {
        if Box::pin(run::disturbed::<C>(case, baseline)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn show_progress(cycle: &str, done: usize, total: usize) {
    if stderr().is_terminal() {
        eprint!("{cycle}: {done} of {total}\r");
    } else if done.is_multiple_of(CASES_PER_LOG_LINE) {
        eprintln!("{cycle}: {done} of {total}");
    }
}
