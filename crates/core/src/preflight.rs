//! Checks, with reads alone, that the next machine of a template, a pool or a firewall could be built.

use std::fmt::Display;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::Resource;

use crate::cache::Decoded;
use crate::reconcile::Context;
use crate::terminal::Progress;
use crate::{Cache, Failure, Key, Pass, Reconciled};

/// The preflight checks for one kind. `plan` and `doctor` run them on each object that is not being deleted.
pub trait Preflight: Send + Sync + 'static {
    /// The kind that describes machines which do not exist yet.
    type Object: Reconciled;

    /// Adds every problem to `report`, and does not stop at the first. An error means that the remaining
    /// checks could not start, for example because a login failed.
    fn check(
        &self,
        pass: &mut Pass<Self::Object>,
        report: &mut PreflightReport,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// What the checks of one object have found.
#[derive(Debug, Default)]
pub struct PreflightReport {
    /// Why the next machine cannot be built.
    pub problems: Vec<String>,
    /// What could not be checked, each as "what: why".
    pub unchecked: Vec<String>,
}

impl PreflightReport {
    /// Adds a problem, unless it is listed already.
    pub fn problem(&mut self, problem: impl Display) {
        push_once(&mut self.problems, problem.to_string());
    }

    /// Notes that `what` could not be checked.
    pub fn not_checked(&mut self, what: &str, why: impl Display) {
        push_once(&mut self.unchecked, format!("{what}: {why}"));
    }

    /// Returns the value of a check that has passed. An error becomes a problem.
    pub fn passed<T>(&mut self, checked: Result<T, impl Display>) -> Option<T> {
        checked.map_err(|problem| self.problem(problem)).ok()
    }
}

fn push_once(list: &mut Vec<String>, entry: String) {
    if !list.contains(&entry) {
        list.push(entry);
    }
}

/// The result for one object.
pub(crate) struct Checked {
    pub kind: String,
    pub key: Key,
    pub report: PreflightReport,
    /// Why the checks ended early, if they did.
    pub failure: Option<Failure>,
}

/// A [`Preflight`] of any kind, as the manager stores it.
pub(crate) trait AnyPreflight: Send + Sync {
    fn check_all<'a>(
        &'a self,
        context: &'a Arc<Context>,
        progress: &'a Progress,
        workers: usize,
    ) -> BoxFuture<'a, Vec<Checked>>;
}

impl<P: Preflight> AnyPreflight for (P, Cache<P::Object>) {
    fn check_all<'a>(
        &'a self,
        context: &'a Arc<Context>,
        progress: &'a Progress,
        workers: usize,
    ) -> BoxFuture<'a, Vec<Checked>> {
        let (preflight, cache) = self;
        let check = move |object: Decoded<P::Object>| async move {
            let (key, mut report) = (Key::of(object.meta()), PreflightReport::default());
            let checks = async {
                let mut pass = Pass::detached(Arc::clone(context), cache.clone(), object.into_valid()?);
                preflight.check(&mut pass, &mut report).await
            };
            let deadline = context.timing.deadline;
            let too_slow =
                |_| Err(Failure::new("check it", format!("it took over {deadline:?} (--reconcile-timeout)")));
            let failure = tokio::time::timeout(deadline, checks).await.unwrap_or_else(too_slow).err();
            Checked { kind: P::Object::kind(&()).into(), key, report, failure }
        };
        let mut objects = cache.list("");
        objects.retain(|object| object.meta().deletion_timestamp.is_none());
        // Objects in different namespaces seldom share a server, so a dead one delays few others.
        let group = |object: &Decoded<P::Object>| Key::of(object.meta()).namespace.into();
        progress.each(objects, workers, group, check).boxed()
    }
}
