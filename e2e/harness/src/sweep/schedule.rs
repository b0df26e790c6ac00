//! Runs those cases of a life cycle that the arguments choose, and reports the results.

use std::fmt::Display;
use std::io::{IsTerminal, stderr};

use anyhow::Result;
use futures::{StreamExt, stream};

use super::Sweep;
use super::cases::rank;

/// The number of polls and status writes depends on timing, so a run may end before the targeted one occurs.
const ATTEMPTS: usize = 3;
const RUNS_PER_LOG_LINE: usize = 25;

/// Gives each case a run of its own.
pub fn separate_runs<T>(cases: Vec<&T>) -> Vec<Vec<&T>> {
    cases.into_iter().map(|case| vec![case]).collect()
}

impl Sweep {
    /// Whether `--case` and `--only` allow any case of this part.
    pub(super) fn includes(&self, part: &str) -> bool {
        let (cases, only) = (&self.arguments.case, &self.arguments.only);
        let may_match = |case: &String| !case.ends_with('.') || case.starts_with(&format!("{part},"));
        (cases.is_empty() || cases.iter().any(may_match))
            && (only.is_empty() || only.iter().any(|it| it == part))
    }

    /// Runs the chosen cases of one part of the sweep. `into_runs` groups them, and `run` returns for each case
    /// of a run whether its fault was triggered. A run that fails is recorded and never retried.
    pub(super) async fn run_cases<T: Display>(
        &mut self,
        (part, about): (&str, &str),
        cases: &[T],
        into_runs: fn(Vec<&T>) -> Vec<Vec<&T>>,
        run: impl AsyncFn(&[&T]) -> Result<Vec<bool>>,
    ) -> Result<()> {
        let mut due = self.choose(part, cases);
        let progress = &mut self.progress;
        let (passed_before, failed_before) = (progress.passed, progress.failed.len());
        let resumed = due.extract_if(.., |case| progress.has_passed(&name(part, case))).count();
        progress.passed += resumed;

        let mut total_runs = 0;
        for attempt in 1..=ATTEMPTS {
            // Another case of the run may have taken the request away.
            let group = if attempt < ATTEMPTS { into_runs } else { separate_runs };
            let runs = group(std::mem::take(&mut due));
            total_runs += runs.len();
            let outcomes = stream::iter(&runs).map(async |cases| (cases, Box::pin(run(cases)).await));
            let mut outcomes = outcomes.buffer_unordered(self.arguments.jobs.get()).enumerate();
            while let Some((index, (cases, outcome))) = outcomes.next().await {
                let names: Vec<_> = cases.iter().map(|case| name(part, case)).collect();
                let triggered = outcome.inspect_err(|error| progress.fail(&names, error)).unwrap_or_default();
                for ((case, name), was_triggered) in cases.iter().zip(&names).zip(triggered) {
                    if was_triggered { progress.pass(name)? } else { due.push(*case) }
                }
                show_progress(part, index + 1, runs.len());
            }
        }

        for case in &due {
            println!("{} was not run: its request did not come in {ATTEMPTS} attempts", name(part, case));
        }
        println!(
            "{part}: {about}, {} cases passed ({resumed} of them earlier), {} not run, {} of {total_runs} runs failed",
            progress.passed - passed_before,
            due.len(),
            progress.failed.len() - failed_before,
        );
        Ok(())
    }

    /// The cases to run. A sample depends only on the names and the seed.
    fn choose<'a, T: Display>(&self, part: &str, cases: &'a [T]) -> Vec<&'a T> {
        let arguments = &self.arguments;
        let is_named = |case: &&T| {
            arguments.case.is_empty() || arguments.case.iter().any(|text| name(part, case).contains(text))
        };
        let mut cases: Vec<_> = cases.iter().filter(is_named).collect();
        if let Some(size) = arguments.sample {
            cases.sort_by_cached_key(|case| rank(arguments.seed, name(part, case)));
            cases.truncate(size.get());
        }
        cases
    }
}

/// The final full stop keeps one name from being a prefix of another.
fn name(part: &str, case: &impl Display) -> String {
    format!("{part},{case}.")
}

fn show_progress(part: &str, done: usize, total: usize) {
    if stderr().is_terminal() {
        eprint!("{part}: {done} of {total} runs\r");
    } else if done.is_multiple_of(RUNS_PER_LOG_LINE) {
        eprintln!("{part}: {done} of {total} runs");
    }
}
