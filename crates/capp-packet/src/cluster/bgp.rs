//! The project's BGP configuration, which kube-vip needs. Other clusters share it, so it is never removed.

use std::sync::Arc;

use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, Failure, Permit, Result};
use secrecy::SecretString;

use super::{ClusterReconciler, Pass};

const DEFAULT_ASN: u32 = 65000;

/// The settings for a project that has no BGP configuration yet.
pub struct BgpSettings {
    /// The unparsed value. An invalid value fails the clusters that need it, and does not stop the process.
    pub asn: Option<String>,
    pub password: Option<SecretString>,
}

impl ClusterReconciler {
    pub(super) async fn ensure_bgp(&self, pass: &mut Pass) -> Result<()> {
        const ATTEMPT: &str = "enable BGP in the project";
        let object = Arc::clone(pass.object());
        let project = object.spec.project();
        if self.metal.project_has_bgp(project).await.attempt("read the project's BGP configuration")? {
            return Ok(());
        }
        let asn = self.bgp.asn.as_ref().map_or(Ok(DEFAULT_ASN), |asn| {
            let invalid = format!("METAL_LOCAL_ASN is {asn:?}, but must be a number up to {}", u32::MAX);
            asn.parse().map_err(|_| Failure::new(ATTEMPT, invalid).permanent())
        })?;
        let change = Change::create(
            "BGP configuration",
            format!("for project {project}, with local ASN {asn}"),
            "kube-vip needs one",
        )
        .with_field("asn", (), asn);
        let enable = async |permit: Permit<'_>| {
            self.metal.enable_project_bgp(permit, project, asn, self.bgp.password.as_ref()).await
        };
        Ok(pass.change(change, enable).await?.attempt(ATTEMPT)?)
    }
}
