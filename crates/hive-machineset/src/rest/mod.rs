//! Read-only clients for Azure, GCP and IBM Cloud. This module does not depend on Kubernetes.
//!
//! Each client exchanges its credentials for a bearer token, and then fetches one list. The credentials come
//! from untrusted Secrets, so they never choose a host, a file or a program.

pub mod azure;
mod client;
pub mod gcp;
pub mod ibm;
mod secret;

pub use self::client::{Settings, is_denial};

/// A zone of a GCP or IBM Cloud region.
#[derive(Clone, Debug)]
pub struct Zone {
    pub name: String,
    /// Whether a pool that lists no zones may get a new set here.
    pub takes_new_sets: bool,
}
