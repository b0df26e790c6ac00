//! Runs a built provider against a real Kubernetes control plane. It knows no particular provider.
//!
//! Each provider has a package beside this one. That package implements [`Fixture`] for its scenarios, and
//! [`Exercises`] for the [`demo`], the [`sweep`] and the [benchmark](mod@bench). See `docs/development.md`.

mod api;
pub mod api_fault;
mod api_proxy;
mod audit;
pub mod authority;
pub mod backup;
pub mod bench;
pub mod capi;
pub mod cert_manager;
pub mod compatibility;
mod control_plane;
mod controller;
pub mod demo;
mod exercises;
pub mod fault;
pub mod fault_proxy;
pub mod go_provider;
pub mod guest;
pub mod hostile;
pub mod https;
pub mod inspection;
mod installation;
pub mod leash;
pub mod manifests;
mod object;
pub mod openapi;
pub mod plain_http;
pub mod pod;
pub mod preview;
mod process;
pub mod programs;
pub mod read_faults;
pub mod relay;
mod scenario;
mod scene;
pub mod sweep;
mod wait;
pub mod witness;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use api::{Api, Handle, Kind, ensure_refused, is_conflict, unless_absent};
pub use api_proxy::ApiProxy;
pub use audit::ApiCall;
pub use control_plane::{ControlPlane, Identity, free_port, reserve_port};
pub use controller::Controller;
pub use exercises::{Exercises, run_exercise};
pub use https::Presence;
pub use installation::{Installation, Provider};
pub use object::{Condition, Event, Object, merge, replacing};
pub use process::{Output, Process};
pub use scenario::{Fixture, Scenario};
pub use scene::Scene;
pub use wait::{consistently, eventually};

/// Locks a mutex and ignores poisoning, so that one failed scenario does not fail the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
