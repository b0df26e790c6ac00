//! The `doctor` command, which reports what would keep the controller from working or from taking over.
//!
//! The framework checks permissions, and makes the repairs. A provider adds a [`DoctorCheck`] for each
//! kind that leads to a cloud, and [`InstallationCheck`]s for what is installed in the cluster.

mod deployment;
mod diagnosis;
mod fix;
mod manifests;
mod permissions;
mod provider_checks;
mod repair;

use futures::future::LocalBoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::Client;

pub use self::deployment::Deployment;
pub use self::diagnosis::{Diagnosis, Finding};
pub(crate) use self::fix::Backup;
pub use self::manifests::{Manifests, Rbac, RbacObject, Right};
pub(crate) use self::provider_checks::{AnyDoctorCheck, CheckedCache};
pub use self::provider_checks::{DoctorCheck, DoctorRun};
pub use self::repair::{Repair, Stage};

/// What this binary expects to be installed, and a client to see what is.
pub struct Installation<'a> {
    /// A client that cannot write.
    pub client: Client,
    /// The value of `--namespace`. Empty means all namespaces.
    pub namespace: &'a str,
    /// The default name of the leader election lease.
    pub lease: &'a str,
    /// The flags that the binary accepts.
    pub command: &'a clap::Command,
    /// The CRDs that the binary owns.
    pub crds: Vec<Crd>,
    /// The roles and bindings that the binary needs.
    pub rbac: Rbac,
    /// Where the binary is installed.
    pub manifests: Manifests,
    pub(crate) checks: &'a [Box<dyn InstallationCheck>],
}

/// Checks what is installed in the cluster. It runs before any object is read, and again after each
/// stage of repairs.
pub trait InstallationCheck {
    /// Adds its findings to `diagnosis`.
    fn check<'a>(
        &'a self,
        installation: &'a Installation<'a>,
        diagnosis: &'a mut Diagnosis,
    ) -> LocalBoxFuture<'a, ()>;
}

impl Installation<'_> {
    pub(crate) async fn diagnose(&self) -> Diagnosis {
        let mut diagnosis = Diagnosis::default();
        for check in self.checks {
            check.check(self, &mut diagnosis).await;
        }
        diagnosis
    }
}
