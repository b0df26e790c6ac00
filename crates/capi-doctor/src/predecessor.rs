//! Finds out whether the Go controller is still running.

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;

use crate::Takeover;
use keelson_core::doctor::Deployment;
use keelson_core::untyped::Collection;
use keelson_core::{Failure, Finding, Key};

impl Takeover<'_> {
    /// Checks the Go controller's Deployment and its lease. The lease also reveals a controller that runs
    /// outside the cluster.
    pub(super) async fn active_predecessors(&self) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        for deployment in
            self.installation.deployments().await?.iter().filter(|it| !it.is_keelson() && has_pods(it))
        {
            let key = Key::of(&deployment.metadata);
            let scale =
                format!("kubectl --namespace {} scale deployment {} --replicas 0", key.namespace, key.name);
            let remedy = format!("Once plan shows what you expect, stop it: {scale}");
            findings.push(Finding::go_controller(
                format!("Deployment {key}"),
                "it wants or has replicas",
                remedy,
            ));
        }
        let named = ListParams::default().fields(&format!("metadata.name={}", self.installation.lease));
        for lease in Collection::of::<Lease>().list::<Lease>(&self.installation.client, "", named).await? {
            findings.extend(foreign_holder(&lease, Timestamp::now()).map(|holder| {
                Finding::go_controller(
                    format!("Lease {}", Key::of(&lease.metadata)),
                    format!("it is held by {holder}, which is not Keelson"),
                    "Once plan shows what you expect, stop that process, and wait until its lease has run out.",
                )
            }));
        }
        Ok(findings)
    }
}

fn has_pods(deployment: &Deployment) -> bool {
    deployment.spec["replicas"] != 0 || deployment.status["replicas"].as_u64().is_some_and(|count| count > 0)
}

/// The holder of a current lease, unless that is Keelson. A Go controller's identity ends in a UUID, and ours
/// in 16 hex digits.
fn foreign_holder(lease: &Lease, now: Timestamp) -> Option<&str> {
    let spec = lease.spec.as_ref()?;
    let holder = spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())?;
    let is_ours = holder
        .rsplit_once('_')
        .is_some_and(|(_, id)| id.len() == 16 && id.bytes().all(|digit| digit.is_ascii_hexdigit()));
    let age = now.as_second() - spec.renew_time.as_ref()?.0.as_second();
    (!is_ours && age <= spec.lease_duration_seconds?.into()).then_some(holder)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_is_reported_while_another_program_renews_it() {
        let counts = |holder: &str, now: &str| {
            let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "2026-01-01T00:00:00.000000Z"});
            let lease = serde_json::from_value(json!({"spec": spec})).unwrap();
            foreign_holder(&lease, format!("2026-01-01T00:00:{now}Z").parse().unwrap()).is_some()
        };
        let go = "capv-5d9_0a1b2c3d-0000-4000-8000-000000000001";
        assert_eq!([counts(go, "15"), counts(go, "16")], [true, false]);
        assert_eq!([counts("capv-5d9_0123456789abcdef", "01"), counts("", "01")], [false, false]);
    }
}
