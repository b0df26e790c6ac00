//! Runs those cases of a life cycle that the arguments choose, and reports the results.

use std::fmt::Display;
use std::io::{IsTerminal, stderr};

use anyhow::Result;
use futures::{StreamExt, stream};

use super::Sweep;
use super::cases::rank;

/// The number of polls and status writes depends on timing, so a run may end before the targeted one occurs.
const ATTEMPTS: usize = 3;
const CASES_PER_LOG_LINE: usize = 50;

impl Sweep {
    /// Whether `--case` and `--only` allow any case of this part.
    pub(super) fn includes(&self, part: &str) -> bool {
        let names_other_part = |case: &String| case.ends_with('.') && !case.starts_with(&format!("{part},"));
        !self.arguments.case.as_ref().is_some_and(names_other_part)
            && (self.arguments.only.is_empty() || self.arguments.only.iter().any(|only| only == part))
    }

    /// Runs the chosen cases of one part of the sweep, in their given order. `run` returns whether the case's
    /// fault was triggered. A case that fails is recorded, and the others still run.
    pub(super) async fn run_cases<T: Display>(
        &mut self,
        (part, about): (&str, &str),
        cases: Vec<T>,
        run: impl AsyncFn(&T) -> Result<bool>,
    ) -> Result<()> {
        let cases = self.choose(part, cases);
        let progress = &mut self.progress;
        let (total, passed_before, failed_before) = (cases.len(), progress.passed, progress.failed.len());
        let (resumed, due): (Vec<_>, Vec<_>) =
            cases.into_iter().partition(|(name, _)| progress.has_passed(name));
        progress.passed += resumed.len();

        let mut unreached = Vec::new();
        let runs =
            stream::iter(&due).map(async |(name, case)| (name, attempt(async || run(case).await).await));
        let mut runs = runs.buffer_unordered(self.arguments.jobs.get()).enumerate();
        while let Some((index, (name, outcome))) = runs.next().await {
            match outcome {
                Ok(true) => progress.pass(name)?,
                Ok(false) => unreached.push(name),
                Err(error) => progress.fail(name, &error),
            }
            show_progress(part, resumed.len() + index + 1, total);
        }

        for name in &unreached {
            println!("{name} was not run: its request did not come in {ATTEMPTS} attempts");
        }
        println!(
            "{part}: {about}, {} runs passed ({} of them earlier), {} failed, {} not run",
            progress.passed - passed_before,
            resumed.len(),
            progress.failed.len() - failed_before,
            unreached.len()
        );
        Ok(())
    }

    /// The cases to run, with their names. A sample depends only on the names and the seed.
    fn choose<T: Display>(&self, part: &str, cases: Vec<T>) -> Vec<(String, T)> {
        let arguments = &self.arguments;
        // The final full stop keeps one name from being a prefix of another.
        let mut cases: Vec<_> = cases.into_iter().map(|case| (format!("{part},{case}."), case)).collect();
        cases.retain(|(name, _)| arguments.case.as_ref().is_none_or(|text| name.contains(text)));
        let mut ranks: Vec<_> = cases.iter().map(|(name, _)| rank(arguments.seed, name)).collect();
        ranks.sort_unstable();
        if let Some(first_left_out) = arguments.sample.and_then(|size| ranks.get(size.get())) {
            cases.retain(|(name, _)| rank(arguments.seed, name) < *first_left_out);
        }
        cases
    }
}

/// Runs a case until its fault is triggered, and returns whether it was. A failed run is never retried.
async fn attempt(run: impl AsyncFn() -> Result<bool>) -> Result<bool> {
    for _ in 0..ATTEMPTS {
        if Box::pin(run()).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn show_progress(part: &str, done: usize, total: usize) {
    if stderr().is_terminal() {
        eprint!("{part}: {done} of {total}\r");
    } else if done.is_multiple_of(CASES_PER_LOG_LINE) {
        eprintln!("{part}: {done} of {total}");
    }
}
