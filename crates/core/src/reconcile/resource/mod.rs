//! The one way to find, create and destroy a resource in a cloud.
//!
//! A provider says how to read, search for, prove, request and destroy its resource. The framework puts
//! those in order, and guarantees that:
//!
//! - nothing is adopted or destroyed that [`Locator::check_ownership`] has not accepted;
//! - a recorded resource counts as gone only if a read by its ID and a search both miss it;
//! - no create is sent before a search, a stored intent and the end of any earlier intent;
//! - a destroy ends only with a read and a search that find nothing of the object's.
//!
//! It assumes that `read` and `search` fail when the cloud refuses them, and never answer "nothing".

mod create;
mod destroy;
mod observe;

use std::fmt::Display;

pub use self::create::Ensured;
pub use self::observe::Observation;
use super::{Change, CreatePermit, DestroyPermit, Pass, Reconciled};
use crate::{Error, Failure, Result};

/// Whose a resource is.
#[derive(Debug)]
pub enum Ownership {
    /// Its own marks agree with the object's record, and no other object has a better claim.
    Ours,
    /// It is not adopted, changed or destroyed. The failure says why, and names the rival if there is one.
    Foreign(Failure),
}

/// Finds an object's resources of one type. None of its methods changes the cloud.
pub trait Locator<K: Reconciled>: Send {
    /// What a read gives.
    type Resource: Send + Sync;

    /// Whether to search even when all that is recorded has been found, because there may be several.
    const ALWAYS_SEARCHES: bool = false;

    /// The ID that [`read`](Self::read) takes.
    fn id(resource: &Self::Resource) -> String;

    /// The IDs that the object's annotations, spec or status name. They are only claims.
    fn recorded_ids(&self, pass: &Pass<K>) -> Result<Vec<String>>;

    /// Reads one resource. `None` means that the cloud itself says that it does not exist.
    fn read(
        &mut self,
        pass: &mut Pass<K>,
        id: &str,
    ) -> impl Future<Output = Result<Option<Self::Resource>>> + Send;

    /// Searches by marks or by name, best match first. It fails if the account cannot see the place
    /// where the resource would be.
    fn search(&mut self, pass: &mut Pass<K>) -> impl Future<Output = Result<Vec<Self::Resource>>> + Send;

    /// Judges a resource that a read or a search gave.
    fn check_ownership(
        &mut self,
        pass: &mut Pass<K>,
        resource: &Self::Resource,
    ) -> impl Future<Output = Result<Ownership>> + Send;

    /// Notes on the object, in a form that survives a restore and a move, which resources are its own.
    /// `ours` may be empty.
    fn record(&self, ours: &[Self::Resource], object: &mut K);

    /// Whether a resource may exist although there is no intent and no ID to read it by, as when a Go
    /// controller created it. One empty search does not prove its absence. [`Pass::ensure`] and
    /// [`Pass::destroy`] then wait for the settle time and search again.
    fn needs_second_search(&self, _pass: &Pass<K>, _seen: &Observation<Self::Resource>) -> bool {
        false
    }

    /// Records on the object that the second search found nothing either, so that the wait is not repeated.
    fn record_absence(&self, _object: &mut K) {}

    /// Whether a search would find what an intent with this [target](Creator::target) announces.
    fn covers_intent(&self, _target: &str) -> bool {
        true
    }

    /// Whether the sight of this resource settles an intent with that target.
    fn fulfils_intent(&self, _resource: &Self::Resource, _target: &str) -> bool {
        true
    }
}

/// Creates a resource that the cloud would make again for each request.
pub trait Creator<K: Reconciled>: Locator<K> {
    /// All that is needed to send the request.
    type Request: Send + Sync;
    /// What the cloud answers: the resource, or a task that makes it.
    type Reply: Send + Sync;
    /// What a request can fail with.
    type Error: Display + Send + Sync;

    /// Checks the spec and gathers what the request needs. It runs only if a create is due.
    fn prepare(&mut self, pass: &mut Pass<K>) -> impl Future<Output = Result<Self::Request>> + Send;

    /// Tells this request from others, on an object that creates several resources.
    fn target(&self, _request: &Self::Request) -> String {
        String::new()
    }

    /// Notes on the object, in the write that stores the intent, how to find the resource if the reply
    /// is lost.
    fn record_request(&self, _request: &Self::Request, _object: &mut K) {}

    /// The sentence for the log, the event and the plan.
    fn describe(&self, request: &Self::Request) -> Change;

    /// Sends the request, once.
    fn create(
        &self,
        permit: CreatePermit<'_>,
        request: &Self::Request,
    ) -> impl Future<Output = Result<Self::Reply, Self::Error>> + Send;

    /// Whether it is certain that the request made nothing.
    fn is_refusal(error: &Self::Error) -> bool;

    /// After a refusal, may alter the request and have it sent again under the same intent.
    fn try_another(&mut self, _request: &mut Self::Request, _refusal: &Self::Error) -> bool {
        false
    }

    /// Notes the reply's ID on the object.
    fn record_reply(&self, reply: &Self::Reply, object: &mut K);

    /// The failure for an error that ends the attempt. After a refusal the intent has been withdrawn.
    fn explain(&self, pass: &mut Pass<K>, request: &Self::Request, error: &Self::Error) -> Failure;
}

/// Destroys an object's resources of one type.
pub trait Destroyer<K: Reconciled>: Locator<K> {
    /// What the cloud answers: nothing, or a task that does the work.
    type Accepted: Send;

    /// Whether a resource may exist although the object has no recorded ID and no intent, as when the Go
    /// controller ran, which announced nothing. If not, a cloud that cannot be searched holds nothing up.
    fn may_exist_unrecorded(&self, pass: &Pass<K>) -> bool;

    /// Does what must come first, such as powering off and detaching what is not ours. A search may have
    /// come since the resource was read, so where the cloud reuses IDs, read it once more here.
    fn prepare_destroy(
        &mut self,
        _pass: &mut Pass<K>,
        _resource: &Self::Resource,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// The sentence for the log, the event and the plan.
    fn describe_destroy(&self, resource: &Self::Resource) -> Change;

    /// Sends the request. [`Error::Waiting`] says that the cloud will take it later.
    fn destroy(
        &self,
        permit: DestroyPermit<'_>,
        resource: &Self::Resource,
    ) -> impl Future<Output = Result<Self::Accepted, Error>> + Send;

    /// Waits for the cloud to carry the request out.
    fn await_destroy(
        &mut self,
        _pass: &mut Pass<K>,
        _accepted: Self::Accepted,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}
