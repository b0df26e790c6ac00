//! The checks that a provider adds to `doctor`, such as credentials and orphaned resources.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::api::{DynamicObject, ListParams};
use kube::{Client, Resource};
use parking_lot::Mutex;

use super::{Diagnosis, Finding};
use crate::cache::Decoded;
use crate::reconcile::Context;
use crate::terminal::Progress;
use crate::untyped::Collection;
use crate::{Cache, Failure, Key, Pass, Reconciled};

/// Checks the cloud that the objects of one kind refer to.
pub trait DoctorCheck: Send + Sync + 'static {
    /// The kind whose objects name credentials and a location in the cloud.
    type Object: Reconciled;

    /// Logs in with the object's credentials, and reports what is wrong in the cloud. A failure becomes a
    /// finding.
    fn check(
        &self,
        pass: &Pass<Self::Object>,
        run: &DoctorRun,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Checks the cloud locations that flags name. No object may be left that refers to them.
    fn check_locations_from_flags(&self, _: &DoctorRun) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }
}

/// The state that all checks of one `doctor` run share.
pub struct DoctorRun {
    client: Client,
    findings: Mutex<Vec<Finding>>,
    unchecked: Mutex<BTreeSet<String>>,
    visited: Mutex<HashSet<String>>,
}

impl DoctorRun {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, findings: Mutex::default(), unchecked: Mutex::default(), visited: Mutex::default() }
    }

    /// Returns true only the first time for each `place`, so that a project that many objects share is
    /// searched once.
    pub fn is_first_visit(&self, place: impl Into<String>) -> bool {
        self.visited.lock().insert(place.into())
    }

    /// Adds findings. Duplicates are reported once.
    pub fn report(&self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.lock().extend(findings);
    }

    /// Lists something that could not be checked, as "what: why". `doctor` then does not exit with 0.
    pub fn report_unchecked(&self, what_and_why: String) {
        self.unchecked.lock().insert(what_and_why);
    }

    /// Lists the matching objects from the API server, undecoded and regardless of `--namespace`, because any
    /// of them may own a resource. Call it after reading the cloud, so that a new resource is not mistaken
    /// for an orphan.
    pub async fn fetch_in_all_namespaces<K: Resource<DynamicType = ()>>(
        &self,
        selector: &str,
    ) -> Result<Vec<DynamicObject>, Failure> {
        Collection::of::<K>().list(&self.client, "", ListParams::default().labels(selector)).await
    }

    /// Adds what was not checked to `diagnosis`, and returns the findings.
    pub(crate) fn into_findings(self, diagnosis: &mut Diagnosis) -> Vec<Finding> {
        diagnosis.add_unchecked(self.unchecked.into_inner());
        self.findings.into_inner()
    }
}

/// A [`DoctorCheck`] of any kind, as the manager stores it.
pub(crate) trait AnyDoctorCheck: Send + Sync {
    fn visit_all<'a>(
        &'a self,
        context: &'a Arc<Context>,
        run: &'a DoctorRun,
        progress: &'a Progress,
        workers: usize,
    ) -> BoxFuture<'a, Vec<()>>;
}

pub(crate) struct CheckedCache<E: DoctorCheck> {
    pub check: E,
    pub cache: Cache<E::Object>,
}

impl<E: DoctorCheck> CheckedCache<E> {
    async fn visit(&self, context: &Arc<Context>, run: &DoctorRun, object: Decoded<E::Object>) {
        let subject = format!("{} {}", E::Object::kind(&()), Key::of(object.meta()));
        let object = match object.into_valid() {
            Ok(object) => object,
            Err(failure) => {
                return run.report([Finding::new("object", subject, failure, "Edit it.")]);
            }
        };
        let (pass, deadline) =
            (Pass::detached(Arc::clone(context), self.cache.clone(), object), context.timing.deadline);
        let too_slow =
            |_| Err(Failure::new("examine it", format!("it took over {deadline:?} (--reconcile-timeout)")));
        let checked = tokio::time::timeout(deadline, self.check.check(&pass, run)).await;
        let remedy =
            "Correct its credentials or its server's address, and see that this host can reach that.";
        let failure = checked.unwrap_or_else(too_slow).err();
        run.report(failure.map(|failure| Finding::credentials(subject, failure, remedy)));
    }
}

impl<E: DoctorCheck> AnyDoctorCheck for CheckedCache<E> {
    fn visit_all<'a>(
        &'a self,
        context: &'a Arc<Context>,
        run: &'a DoctorRun,
        progress: &'a Progress,
        workers: usize,
    ) -> BoxFuture<'a, Vec<()>> {
        let visit = move |object| self.visit(context, run, object);
        let visits = progress.each(self.cache.list(""), workers, |_| String::new(), visit);
        async move {
            let visited = visits.await;
            let failure = self.check.check_locations_from_flags(run).await.err();
            let remedy = "Correct the flag or the credentials.";
            run.report(failure.map(|it| Finding::new("credentials", "the command line", it, remedy)));
            visited
        }
        .boxed()
    }
}
