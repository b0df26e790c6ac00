//! Finds, creates and destroys cloud resources without leaking or duplicating them.
//!
//! A provider says how to read, search for, create and destroy its resource, and how to check who owns it.
//! The framework calls these in order, and guarantees that:
//!
//! - nothing is adopted or destroyed unless [`Locator::check_ownership`] has accepted it;
//! - a recorded resource counts as gone only if both a read by its ID and a search miss it;
//! - a create is sent only after a search, after any earlier intent is cleared, and after a new intent is
//!   stored;
//! - a destroy is finished only when a read and a search find nothing that belongs to the object.
//!
//! It assumes that `read` and `search` return an error when the cloud refuses them. They must never report a
//! refusal as "not found".

mod create;
mod destroy;
mod observe;

use std::fmt::Display;

pub use self::create::Ensured;
pub use self::observe::Observation;
use super::{Pass, Reconciled};
use crate::{Change, CreatePermit, DestroyPermit, Error, Failure, Result};

/// Whether a resource belongs to the object.
#[derive(Debug)]
pub enum Ownership {
    /// The resource's tags agree with the object's record, and no other object has a better claim.
    Ours,
    /// The resource must not be adopted, changed or destroyed. The failure says why, and names any other
    /// claimant.
    Foreign(Failure),
}

/// Finds an object's resources of one type. None of its methods changes the cloud.
pub trait Locator<K: Reconciled>: Send {
    /// The resource, as the cloud returns it.
    type Resource: Send + Sync;

    /// Whether to search even if every recorded resource has been found. Set it if an object can have
    /// several.
    const ALWAYS_SEARCHES: bool = false;

    /// The ID that [`read`](Self::read) takes.
    fn id(resource: &Self::Resource) -> String;

    /// The IDs in the object's annotations, spec or status. They may have been copied, so they do not prove
    /// ownership.
    fn recorded_ids(&self, pass: &Pass<K>) -> Result<Vec<String>>;

    /// Reads one resource. `None` means that the cloud itself says that it does not exist.
    fn read(
        &mut self,
        pass: &mut Pass<K>,
        id: &str,
    ) -> impl Future<Output = Result<Option<Self::Resource>>> + Send;

    /// Searches by tag or by name, and returns the best match first. It must fail if the account cannot see
    /// the location where the resource would be.
    fn search(&mut self, pass: &mut Pass<K>) -> impl Future<Output = Result<Vec<Self::Resource>>> + Send;

    /// Decides whether a resource from a read or a search belongs to the object.
    fn check_ownership(
        &mut self,
        pass: &mut Pass<K>,
        resource: &Self::Resource,
    ) -> impl Future<Output = Result<Ownership>> + Send;

    /// Records the object's resources on the object, in a form that survives a restore and a move. `ours` may
    /// be empty.
    fn record(&self, ours: &[Self::Resource], object: &mut K);

    /// Whether a resource may exist although there is no intent and no ID to read it by, as when a Go
    /// controller created it. One empty search does not prove its absence. [`Pass::ensure`] and
    /// [`Pass::destroy`] then wait for the settle time and search again.
    fn needs_second_search(&self, _pass: &Pass<K>, _seen: &Observation<Self::Resource>) -> bool {
        false
    }

    /// Records on the object that the second search found nothing either, so that the wait is not repeated.
    fn record_absence(&self, _object: &mut K) {}

    /// Whether this locator's search would find the resource of an intent with this
    /// [target](Creator::target).
    fn covers_intent(&self, _target: &str) -> bool {
        true
    }

    /// Whether finding this resource clears an intent with that target.
    fn fulfils_intent(&self, _resource: &Self::Resource, _target: &str) -> bool {
        true
    }
}

/// Creates a resource for which the cloud has no idempotency key, so that each request makes a new one.
pub trait Creator<K: Reconciled>: Locator<K> {
    /// All that is needed to send the request.
    type Request: Send + Sync;
    /// The cloud's reply: the resource, or a task that creates it.
    type Reply: Send + Sync;
    /// What a request can fail with.
    type Error: Display + Send + Sync;

    /// Validates the spec and builds the request. It runs only if a create is needed.
    fn prepare(&mut self, pass: &mut Pass<K>) -> impl Future<Output = Result<Self::Request>> + Send;

    /// Identifies the resource that the request is for, if the object creates several.
    fn target(&self, _request: &Self::Request) -> String {
        String::new()
    }

    /// Records how to find the resource if the reply is lost. This is stored in the same write as the intent.
    fn record_request(&self, _request: &Self::Request, _object: &mut K) {}

    /// Describes the change for the log, the event and `plan`.
    fn describe(&self, request: &Self::Request) -> Change;

    /// Sends the request, once.
    fn create(
        &self,
        permit: CreatePermit<'_>,
        request: &Self::Request,
    ) -> impl Future<Output = Result<Self::Reply, Self::Error>> + Send;

    /// Whether the error proves that nothing was created. A timeout or a 5xx does not.
    fn is_refusal(error: &Self::Error) -> bool;

    /// May change a refused request, and return true to send it again under the same intent.
    fn try_another(&mut self, _request: &mut Self::Request, _refusal: &Self::Error) -> bool {
        false
    }

    /// Records the ID from the reply on the object.
    fn record_reply(&self, reply: &Self::Reply, object: &mut K);

    /// Turns the final error into a failure. After a refusal, the intent has already been cleared.
    fn explain(&self, pass: &mut Pass<K>, request: &Self::Request, error: &Self::Error) -> Failure;
}

/// Destroys an object's resources of one type.
pub trait Destroyer<K: Reconciled>: Locator<K> {
    /// The cloud's reply: nothing, or a task that does the work.
    type Accepted: Send;

    /// Whether a resource may exist although the object has no recorded ID and no intent. The Go controllers
    /// write no intent, for example. If this returns false, a failed search does not block the deletion.
    fn may_exist_unrecorded(&self, pass: &Pass<K>) -> bool;

    /// Does what must happen before the destroy, such as powering off or detaching volumes. Time may have
    /// passed since the resource was read. If the cloud reuses IDs, read it again here.
    fn prepare_destroy(
        &mut self,
        _pass: &mut Pass<K>,
        _resource: &Self::Resource,
    ) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Describes the change for the log, the event and `plan`.
    fn describe_destroy(&self, resource: &Self::Resource) -> Change;

    /// Sends the request. Return [`Error::Waiting`] if the cloud will only accept it later.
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
