//! The reconcile framework and the process around it. It knows no provider and no Cluster API.
//!
//! A provider implements [`Reconciler`] for each of its kinds and [`Provider`] for its flags, and
//! calls [`run`] from `main`. A reconciler sees the world through a [`Pass`], whose gate is the only
//! source of the [`Permit`] that a changing call needs.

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
mod plan;
mod process;
mod reconcile;
pub mod template;
mod terminal;
#[cfg(test)]
mod testing;
mod wake;

pub use cache::{Cache, Index, OnDemand, Source};
pub use client::{is_loopback, remote};
pub use conversion::{Conversion, WebhookFlags};
pub use doctor::{Examination, Examiner, Finding, Manifests};
pub use error::{Error, Failure, Result, Retry, Step, describe};
pub use kind::{Key, Kind};
pub use lock::KeyedLock;
pub use process::values;
pub use process::{About, Manager, Provider, run};
pub use reconcile::{
    Action, Admission, Change, HasConditions, Outcome, Pass, Permit, Reconciled, Reconciler, Report, SYNCED,
    Uncached, has_intent, merge_patch, past_plan,
};
pub use wake::Notifier;
