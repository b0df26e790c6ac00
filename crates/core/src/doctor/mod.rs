//! `doctor`: what would keep the controller from working, or from taking over.

mod admission;
mod crds;
mod deployment;
mod diagnosis;
mod examination;
mod flags;
mod manifests;
mod permissions;
mod predecessor;
mod references;
mod repair;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::Client;

pub(crate) use self::diagnosis::Diagnosis;
pub use self::diagnosis::Finding;
pub use self::examination::{Examination, Examiner};
pub(crate) use self::examination::{Examine, Examining};
pub use self::manifests::Manifests;
use self::manifests::Rbac;
pub(crate) use self::repair::Backup;

/// The checks that need only Kubernetes, and are the same for every provider. Each module adds its own.
pub(crate) struct Survey<'a> {
    /// It cannot write.
    pub client: Client,
    /// The one namespace that is looked after, or empty for all.
    pub namespace: &'a str,
    pub lease: &'a str,
    /// The binary's command line.
    pub command: &'a clap::Command,
    pub crds: Vec<Crd>,
    pub rbac: Rbac,
    pub manifests: Manifests,
}

impl Survey<'_> {
    /// What a Go provider has left. One without CRDs of its own is part of a larger program, which stays.
    pub async fn hazards(&self) -> Diagnosis {
        let mut diagnosis = Diagnosis::default();
        if self.crds.is_empty() {
            return diagnosis;
        }
        let active = self.active_predecessors().await;
        let is_stopped = active.as_ref().is_ok_and(Vec::is_empty);
        diagnosis.note("whether the Go controller is active", active);
        diagnosis.note("the Go controller's flags", self.dropped_flags().await);
        let mut installed = Vec::new();
        for ours in &self.crds {
            let checked = self.check_crd(ours, &mut installed).await;
            diagnosis.note(&format!("the CRD of {}", ours.spec.names.plural), checked);
        }
        diagnosis.note("references to dropped versions", self.stale_references(&installed).await);
        diagnosis.note("admission webhooks", self.admission_webhooks(is_stopped).await);
        diagnosis.note("role bindings", self.conflicting_bindings(is_stopped).await);
        diagnosis
    }
}
