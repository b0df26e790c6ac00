//! The look-ups that a platform can make: in its cloud, in the cluster's Secret, and in the remote cluster.

use std::fmt::Display;

use k8s_openapi::api::core::v1::Secret;
use keelson_cloud::CloudError;
use keelson_core::{Failure, LazyCache, Pass, Reconciled};
use kube::ResourceExt;

use super::accounts::Accounts;
use super::fields::Source;
use crate::api::Reference;
use crate::api::remote::{Machine, TYPE_LABEL};
use crate::reason::{GENERATION_FAILED, SET_SYNC_FAILED, generation_failure};
use crate::remote::Remote;
use crate::rest::{azure, gcp, ibm};

/// The clients of all clouds. They live as long as the process.
pub struct Clouds {
    pub aws: Accounts,
    pub azure: azure::Compute,
    pub gcp: gcp::Compute,
    pub ibm: ibm::Vpc,
    pub secrets: LazyCache<Secret>,
}

impl Clouds {
    /// Parses one key of a Secret in the object's namespace. The error of `parse` follows the key's name.
    pub(super) async fn credentials<K: Reconciled, T>(
        &self,
        pass: &Pass<K>,
        secret: &Reference,
        data_key: &str,
        parse: fn(&[u8]) -> Result<T, String>,
    ) -> Result<T, Failure> {
        if secret.name.is_empty() {
            let cause = "the ClusterDeployment has no credentialsSecretRef";
            return Err(generation_failure("read the cloud credentials", cause).permanent());
        }
        let key = pass.key().sibling(&secret.name);
        // These failures are not retried, because a change to the Secret requeues the object.
        let unusable =
            |cause: &dyn Display| generation_failure(format!("use the Secret {key}"), cause).permanent();
        let secret = pass
            .get_lazy(&self.secrets, &key)
            .await
            .map_err(|failure| failure.with_reason(GENERATION_FAILED))?;
        let secret = secret.ok_or_else(|| unusable(&"it does not exist"))?;
        let value = secret.data.as_ref().and_then(|data| data.get(data_key));
        let value = value.ok_or_else(|| unusable(&format!("it lacks the key `{data_key}`")))?;
        parse(&value.0).map_err(|problem| unusable(&format!("`{data_key}` {problem}")))
    }
}

/// What one pass needs for its look-ups.
pub struct Lookups<'a, K: Reconciled> {
    pub pass: &'a mut Pass<K>,
    pub remote: &'a Remote,
    pub clouds: &'a Clouds,
}

impl<K: Reconciled> Lookups<'_, K> {
    /// The cluster's master Machines, sorted by name.
    pub(super) async fn masters(&self) -> Result<Vec<Machine>, Failure> {
        self.remote.machines(&format!("{TYPE_LABEL}=master")).await.map_err(|failure| {
            if failure.reason() == Some(SET_SYNC_FAILED) {
                failure.with_reason(GENERATION_FAILED)
            } else {
                failure
            }
        })
    }

    /// The first master Machine.
    pub(super) async fn master(&self) -> Result<Option<Machine>, Failure> {
        Ok(self.masters().await?.into_iter().next())
    }

    /// Warns that a look-up is not allowed, and that the pass goes on without it.
    pub(super) fn warn_of_denial(&mut self, text: String) {
        self.pass.emit_warning("LookupDenied", text);
    }
}

impl<'a> From<&'a Machine> for Source<'a> {
    fn from(machine: &'a Machine) -> Self {
        Self {
            spec: &machine.spec.provider_spec.value,
            description: format!("Machine {}", machine.name_any()),
        }
    }
}

/// A failed cloud call. It keeps the delay that the cloud has asked for.
pub(super) fn lookup_failure(attempt: &str, error: &impl CloudError) -> Failure {
    keelson_core::cloud::failure(attempt, error).with_reason(GENERATION_FAILED)
}
