//! The reconcile framework and the process around it. It knows no provider and no Cluster API.
//!
//! A provider implements [`Reconciler`] for each of its kinds and [`Provider`] for its flags, and
//! calls [`run`] from `main`. A reconciler sees the world through a [`Pass`], whose gate is the only
//! source of the [`Permit`] that a changing call needs. What the object has in a cloud is found by a
//! [`Locator`], made by a [`Creator`] and removed by a [`Destroyer`], in an order that the framework fixes.

mod cache;
mod client;
pub mod cloud;
pub mod crd;
pub mod doctor;
mod error;
mod kind;
mod lock;
mod metrics;
mod ownership;
mod plan;
mod process;
mod reconcile;
mod terminal;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod wake;

pub use cache::{Cache, Index, LazyCache, Source};
pub use client::{remote, untyped};
pub use doctor::{DoctorCheck, DoctorRun, Finding, Manifests};
pub use error::{Attempt, Error, Failure, Interruption, Result, Retry, describe};
pub use keelson_cloud::is_loopback;
pub use kind::{Key, Kind};
pub use lock::KeyedLock;
pub use ownership::{Claim, Record, Recorded};
pub use process::values;
pub use process::{About, Leases, Manager, Provider, run};
pub use reconcile::{
    Action, Admission, BookkeepingPermit, Change, CreatePermit, Creator, Defer, Deferred, DestroyPermit,
    Destroyer, Ensured, Executor, HasConditions, Locator, Observation, Outcome, Ownership, Pass, Permit,
    Reconciled, Reconciler, Report, SYNCED, Uncached, has_intent, merge_patch,
};
pub use terminal::counted;
pub use wake::Notifier;
