//! `cargo xtask test`: builds the tests of one suite or of all, runs them, and says what did not run.

mod binary;
mod build;
mod optional;

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::{env, thread};

use anyhow::{Result, ensure};

use self::binary::{Report, TestBinary};
use self::build::Selection;
use crate::suite::Suite;
use crate::{crds, tools};

/// This suite also runs everything that belongs to no other suite: the tests of the shared crates and of
/// xtask, the examples in the documentation, and the linters.
const SHARED_SUITE: &str = "harness";

/// `arguments` go to the test binaries.
pub fn run(suite: Option<&'static Suite>, arguments: &[String]) -> Result<()> {
    let suites = Suite::one_or_all(suite)?;
    let includes_shared = suites.iter().any(|suite| suite.folder == SHARED_SUITE);
    tools::provide_for_tests(suites)?;
    if includes_shared {
        tools::lint()?;
    }
    let selection = Selection::of(suite)?;
    let binaries = selection.build()?;
    suites.iter().filter_map(Suite::provider).try_for_each(|provider| crds::check(provider.name))?;

    let reports = run_side_by_side(binaries, arguments)?;
    let doc_tests = if includes_shared { selection.run_doc_tests(arguments) } else { Ok(()) };

    eprintln!();
    for report in reports.iter().filter(|report| report.tests > 0) {
        eprintln!("{report}");
    }
    optional::report_not_run(reports.iter().flat_map(|report| &report.not_run));
    let failed: Vec<_> = reports.iter().filter(|report| !report.passed).map(|report| &*report.name).collect();
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    doc_tests
}

/// Runs as many binaries at once as there are cores. A scenario mostly waits, so one binary alone would
/// leave the machine idle for much of the time.
fn run_side_by_side(mut binaries: Vec<TestBinary>, arguments: &[String]) -> Result<Vec<Report>> {
    // The binaries with scenarios take longest, so they start first.
    binaries.sort_by_key(|binary| !binary.has_scenarios());
    let workers = thread::available_parallelism().map_or(1, NonZeroUsize::get);
    // A suite that runs alone gets the share of the others too.
    let side_by_side = binaries.iter().filter(|binary| binary.has_scenarios()).count().clamp(1, workers);
    let threads = (binary::THREADS_PER_CORE * workers / side_by_side).min(binary::MAX_THREADS);
    let threads = env::var("RUST_TEST_THREADS").unwrap_or_else(|_| threads.to_string());
    let queue = Mutex::new(binaries.iter());
    let work = || -> Vec<Result<Report>> {
        let next = || queue.lock().ok()?.next();
        std::iter::from_fn(next).map(|binary| binary.run(arguments, &threads)).collect()
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..workers).map(|_| scope.spawn(work)).collect();
        let join = |worker: thread::ScopedJoinHandle<_>| -> Vec<_> {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        workers.into_iter().flat_map(join).collect()
    })
}
