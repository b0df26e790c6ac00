//! The part of `doctor` that a provider writes: credentials and orphans.

use std::collections::HashSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::api::{DynamicObject, ListParams};
use kube::{Client, Resource};
use parking_lot::Mutex;

use super::Finding;
use crate::cache::Decoded;
use crate::reconcile::Context;
use crate::terminal::Progress;
use crate::untyped::Collection;
use crate::{Cache, Failure, Key, Pass, Reconciled};

/// Looks at the cloud through the objects of one kind.
pub trait DoctorCheck: Send + Sync + 'static {
    /// The kind that names credentials and a place in the cloud.
    type Object: Reconciled;

    /// Tries the object's credentials, and reports what it sees with them. A failure is a finding too.
    fn check(
        &self,
        pass: &Pass<Self::Object>,
        examination: &DoctorRun,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Looks in the places that the command line names, where no object may be left to lead to them.
    fn check_locations_from_flags(&self, _: &DoctorRun) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }
}

/// What all looks of one run share.
pub struct DoctorRun {
    client: Client,
    findings: Mutex<Vec<Finding>>,
    visited: Mutex<HashSet<String>>,
}

impl DoctorRun {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, findings: Mutex::default(), visited: Mutex::default() }
    }

    /// True once for each `place`, so that a project that many objects share is searched once.
    pub fn is_first_visit(&self, place: impl Into<String>) -> bool {
        self.visited.lock().insert(place.into())
    }

    /// Adds findings. Equal ones count once.
    pub fn report(&self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.lock().extend(findings);
    }

    /// The objects that match a label selector, live, in every namespace, and undecoded: any of them may
    /// own a resource. Call it after reading the cloud, so that a new resource does not pass for an orphan.
    pub async fn fetch_in_all_namespaces<K: Resource<DynamicType = ()>>(
        &self,
        selector: &str,
    ) -> Result<Vec<DynamicObject>, Failure> {
        Collection::of::<K>().list(&self.client, "", ListParams::default().labels(selector)).await
    }

    pub(crate) fn into_findings(self) -> Vec<Finding> {
        self.findings.into_inner()
    }
}

/// An examiner of any kind, as the manager sees it.
pub(crate) trait Examine: Send + Sync {
    fn visit_all<'a>(
        &'a self,
        context: &'a Arc<Context>,
        examination: &'a DoctorRun,
        progress: &'a Progress,
        workers: usize,
    ) -> BoxFuture<'a, Vec<()>>;
}

pub(crate) struct Examining<E: DoctorCheck> {
    pub examiner: E,
    pub cache: Cache<E::Object>,
}

impl<E: DoctorCheck> Examining<E> {
    async fn visit(&self, context: &Arc<Context>, examination: &DoctorRun, object: Decoded<E::Object>) {
        let subject = format!("{} {}", E::Object::kind(&()), Key::of(object.meta()));
        let object = match object.into_valid() {
            Ok(object) => object,
            Err(failure) => {
                return examination.report([Finding::new("object", subject, failure, "Edit it.")]);
            }
        };
        let (pass, deadline) =
            (Pass::looking_at(Arc::clone(context), self.cache.clone(), object), context.pacing.deadline);
        let too_slow =
            |_| Err(Failure::new("examine it", format!("it took over {deadline:?} (--reconcile-timeout)")));
        let examined = tokio::time::timeout(deadline, self.examiner.check(&pass, examination)).await;
        let remedy =
            "Correct its credentials or its server's address, and see that this host can reach that.";
        let failure = examined.unwrap_or_else(too_slow).err();
        examination.report(failure.map(|failure| Finding::credentials(subject, failure, remedy)));
    }
}

impl<E: DoctorCheck> Examine for Examining<E> {
    fn visit_all<'a>(
        &'a self,
        context: &'a Arc<Context>,
        examination: &'a DoctorRun,
        progress: &'a Progress,
        workers: usize,
    ) -> BoxFuture<'a, Vec<()>> {
        let visit = move |object| self.visit(context, examination, object);
        let visits = progress.each(self.cache.list(""), workers, |_| String::new(), visit);
        async move {
            let visited = visits.await;
            let failure = self.examiner.check_locations_from_flags(examination).await.err();
            let remedy = "Correct the flag or the credentials.";
            examination.report(failure.map(|it| Finding::new("credentials", "the command line", it, remedy)));
            visited
        }
        .boxed()
    }
}
