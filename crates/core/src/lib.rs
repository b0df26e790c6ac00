//! The reconcile framework and the process around it. It knows no provider and no Cluster API.
//!
//! A provider implements [`Reconciler`] for each of its kinds and [`Provider`] for its flags, and
//! calls [`run`] from `main`. A reconciler sees the world through a [`Pass`], whose gate is the only
//! source of the [`Permit`] that a changing call needs. What the object has in a cloud is found by a
//! [`Locator`], made by a [`Creator`] and removed by a [`Destroyer`], in an order that the framework fixes.

mod cache;
mod client;
pub mod cloud;
mod conversion;
pub mod crd;
mod doctor;
mod error;
mod kind;
mod lock;
mod metrics;
mod ownership;
mod plan;
mod process;
mod reconcile;
pub mod template;
mod terminal;
#[cfg(test)]
mod testing;
mod wake;

pub use cache::{Cache, Index, OnDemand, Source};
pub use client::remote;
pub use conversion::{Conversion, WebhookFlags};
pub use doctor::{Examination, Examiner, Finding, Manifests};
pub use error::{Error, Failure, Result, Retry, Step, describe};
pub use keelson_cloud::is_loopback;
pub use kind::{Key, Kind};
pub use lock::KeyedLock;
pub use ownership::{Claim, Record, Recorded};
pub use process::values;
pub use process::{About, Leases, Manager, Provider, run};
pub use reconcile::{
    Action, Admission, BookkeepingPermit, Change, CreatePermit, Creator, DestroyPermit, Destroyer, Ensured,
    HasConditions, Locator, Observation, Outcome, Ownership, Pass, Permit, Reconciled, Reconciler, Report,
    SYNCED, Uncached, has_intent, merge_patch, past_plan,
};
pub use wake::Notifier;
