//! The `doctor` checks for taking over from a Cluster API provider that is written in Go.
//!
//! A provider describes its predecessor in a [`GoProvider`], and passes that to
//! [`Manager::add_installation_check`](keelson_core::Manager::add_installation_check).

mod admission;
mod crds;
mod flags;
mod predecessor;
mod references;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use keelson_core::doctor::{Diagnosis, Installation, InstallationCheck};

/// The names that the Go provider uses.
#[derive(Clone, Copy)]
pub struct GoProvider {
    /// The name of the controller's container, in its Deployment and in ours.
    pub container: &'static str,
    /// Every API version that any of its releases has had. The paths of its admission webhooks contain them.
    pub api_versions: &'static [&'static str],
}

/// One run of the checks. Each module adds its own methods.
struct Takeover<'a> {
    installation: &'a Installation<'a>,
    go: GoProvider,
}

impl InstallationCheck for GoProvider {
    fn check<'a>(
        &'a self,
        installation: &'a Installation<'a>,
        diagnosis: &'a mut Diagnosis,
    ) -> LocalBoxFuture<'a, ()> {
        Takeover { installation, go: *self }.check(diagnosis).boxed_local()
    }
}

impl Takeover<'_> {
    async fn check(self, diagnosis: &mut Diagnosis) {
        let active = self.active_predecessors().await;
        let is_stopped = active.as_ref().is_ok_and(Vec::is_empty);
        diagnosis.note("whether the Go controller is active", active);
        diagnosis.note("the Go controller's flags", self.dropped_flags().await);
        let mut installed = Vec::new();
        for ours in &self.installation.crds {
            let checked = self.check_crd(ours, &mut installed).await;
            diagnosis.note(&format!("the CRD of {}", ours.spec.names.plural), checked);
        }
        diagnosis.note("references to dropped versions", self.stale_references(&installed).await);
        diagnosis.note("admission webhooks", self.admission_webhooks(is_stopped).await);
        diagnosis.note("role bindings", self.conflicting_bindings(is_stopped).await);
    }
}
