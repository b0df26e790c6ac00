//! The reconcile framework, and the process that runs it. It does not depend on any provider or on Cluster
//! API.
//!
//! A provider implements [`Reconciler`] for each of its kinds and [`Provider`] for its flags, and calls
//! [`run`] from `main`. A reconciler reads and writes through a [`Pass`], which is one reconcile of one
//! object. Every mutating call needs a [`Permit`], and only the gate of a pass issues permits.
//!
//! For a cloud resource, a provider implements [`Locator`], [`Creator`] and [`Destroyer`]. The framework
//! calls them in an order that neither leaks nor duplicates the resource.
//!
//! `crates/example-provider` is a complete small provider, and `docs/new-provider.md` walks through it.

mod backoff;
mod cache;
mod change;
mod client;
pub mod cloud;
pub mod crd;
pub mod doctor;
mod error;
mod kind;
mod leadership;
mod lock;
mod metrics;
mod outcome;
mod ownership;
mod permit;
mod plan;
mod preflight;
pub mod preview;
mod process;
mod queue;
mod reconcile;
mod terminal;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod wake;

pub use cache::{Cache, Index, LazyCache, Source};
pub use change::{Action, Change};
pub use client::{remote, untyped};
pub use doctor::{DoctorCheck, DoctorRun, Finding, Manifests};
pub use error::{Attempt, Error, Failure, Interruption, Result, Retry, describe};
pub use keelson_cloud::is_loopback;
pub use kind::{Key, Kind};
pub use lock::KeyedLock;
pub use outcome::Outcome;
pub use ownership::{Claim, Record, Recorded};
pub use permit::{BookkeepingPermit, CreatePermit, DestroyPermit, Permit};
pub use preflight::{Preflight, PreflightReport};
pub use process::values;
pub use process::{About, Leases, Manager, Provider, add_log_fields, run};
pub use reconcile::{
    Admission, Creator, Defer, Deferred, Destroyer, Ensured, Executor, HasConditions, Locator, Observation,
    Ownership, Pass, Reconciled, Reconciler, Report, SYNCED, Uncached, has_intent, merge_patch,
};
pub use terminal::counted;
pub use wake::Notifier;
