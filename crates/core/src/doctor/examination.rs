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
use crate::client::Collection;
use crate::reconcile::Context;
use crate::terminal::Progress;
use crate::{Cache, Failure, Key, Pass, Reconciled};

/// Looks at the cloud through the objects of one kind.
pub trait Examiner: Send + Sync + 'static {
    /// The kind that names credentials and a place in the cloud.
    type Object: Reconciled;

    /// Tries the object's credentials, and reports what it sees with them. A failure is a finding too.
    fn examine(
        &self,
        pass: &Pass<Self::Object>,
        examination: &Examination,
    ) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Looks in the places that the command line names, where no object may be left to lead to them.
    fn examine_named_places(&self, _: &Examination) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Ok(()) }
    }
}

/// What all looks of one run share.
pub struct Examination {
    client: Client,
    findings: Mutex<Vec<Finding>>,
    visited: Mutex<HashSet<String>>,
}

impl Examination {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, findings: Mutex::default(), visited: Mutex::default() }
    }

    /// True once for each `place`, so that a project that many objects share is searched once.
    pub fn is_first_at(&self, place: impl Into<String>) -> bool {
        self.visited.lock().insert(place.into())
    }

    /// Adds findings. Equal ones count once.
    pub fn report(&self, findings: impl IntoIterator<Item = Finding>) {
        self.findings.lock().extend(findings);
    }

    /// The objects that match a label selector, live, in every namespace, and undecoded: any of them may
    /// own a resource. Call it after reading the cloud, so that a new resource does not pass for an orphan.
    pub async fn everywhere<K: Resource<DynamicType = ()>>(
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
        examination: &'a Examination,
        progress: &'a Progress,
        workers: usize,
    ) -> BoxFuture<'a, Vec<()>>;
}

pub(crate) struct Examining<E: Examiner> {
    pub examiner: E,
    pub cache: Cache<E::Object>,
}

impl<E: Examiner> Examining<E> {
    async fn visit(&self, context: &Arc<Context>, examination: &Examination, object: Decoded<E::Object>) {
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
        let examined = tokio::time::timeout(deadline, self.examiner.examine(&pass, examination)).await;
        let remedy =
            "Correct its credentials or its server's address, and see that this host can reach that.";
        let failure = examined.unwrap_or_else(too_slow).err();
        examination.report(failure.map(|failure| Finding::credentials(subject, failure, remedy)));
    }
}

impl<E: Examiner> Examine for Examining<E> {
    fn visit_all<'a>(
        &'a self,
        context: &'a Arc<Context>,
        examination: &'a Examination,
        progress: &'a Progress,
        workers: usize,
    ) -> BoxFuture<'a, Vec<()>> {
        let visit = move |object| self.visit(context, examination, object);
        let visits = progress.each(self.cache.list(""), workers, |_| String::new(), visit);
        async move {
            let visited = visits.await;
            let failure = self.examiner.examine_named_places(examination).await.err();
            let remedy = "Correct the flag or the credentials.";
            examination.report(failure.map(|it| Finding::new("credentials", "the command line", it, remedy)));
            visited
        }
        .boxed()
    }
}
