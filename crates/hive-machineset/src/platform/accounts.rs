//! Chooses the identity with which a cluster's AWS account is read.

use std::fmt::Display;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_core::{Failure, Key, LazyCache, Pass, Reconciled};

use crate::api::platform::{AssumeRole, AwsCluster};
use crate::aws::{Aws, Ec2, Identity, Role};
use crate::reason::{GENERATION_FAILED, generation_failure};

/// The credentials that a ClusterDeployment names. The Secret wins over the role.
#[derive(Clone, Copy)]
pub struct Credentials<'a> {
    pub secret: &'a str,
    pub role: Option<&'a AssumeRole>,
}

impl<'a> Credentials<'a> {
    /// The credentials of a v1 cluster.
    pub fn of(cluster: &'a AwsCluster) -> Self {
        Self { secret: &cluster.credentials_secret_ref.name, role: Some(&cluster.credentials_assume_role) }
    }
}

pub struct Accounts {
    pub aws: Aws,
    pub secrets: LazyCache<Secret>,
    /// The Secret of the identity that assumes clusters' roles.
    pub service_provider: Option<Key>,
    pub allows_own_identity: bool,
}

impl Accounts {
    pub(super) async fn ec2<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        credentials: Credentials<'_>,
        region: &str,
    ) -> Result<Arc<Ec2>, Failure> {
        let identity = self.identity(pass, credentials).await?;
        self.aws
            .ec2(&identity, region)
            .await
            .map_err(|error| generation_failure("reach EC2", error).permanent())
    }

    /// Checks the credentials with one EC2 call. A cluster that names no credentials passes, because its
    /// pools may not need any.
    pub async fn check_credentials<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        credentials: Credentials<'_>,
        region: &str,
    ) -> Result<(), Failure> {
        if !self.has_identity(credentials) {
            return Ok(());
        }
        let zones = self.ec2(pass, credentials, region).await?.zones().await;
        zones.map(drop).map_err(|error| generation_failure("ask EC2 for the zones", error))
    }

    /// Whether there is any identity to try.
    pub(super) fn has_identity(&self, credentials: Credentials<'_>) -> bool {
        let has_role = credentials.role.is_some_and(|role| !role.role_arn.is_empty());
        !credentials.secret.is_empty() || has_role || self.allows_own_identity
    }

    async fn identity<K: Reconciled>(
        &self,
        pass: &Pass<K>,
        credentials: Credentials<'_>,
    ) -> Result<Identity, Failure> {
        if !credentials.secret.is_empty() {
            return self.read(pass, &pass.key().sibling(credentials.secret)).await;
        }
        let Some(role) = credentials.role.filter(|role| !role.role_arn.is_empty()) else {
            return self.own("the ClusterDeployment names no credentials; add some");
        };
        let source = match &self.service_provider {
            Some(key) => self.read(pass, key).await?,
            None => self.own(
                "there is no identity to assume the cluster's role with; set --service-provider-secret",
            )?,
        };
        let external_id = Some(role.external_id.clone()).filter(|id| !id.is_empty());
        Ok(source.assuming(Role { arn: role.role_arn.clone(), external_id, session_name: None }))
    }

    /// The process's own identity. It needs a flag, because anyone who can write a ClusterDeployment could
    /// otherwise use this pod's permissions.
    fn own(&self, problem: &str) -> Result<Identity, Failure> {
        if self.allows_own_identity {
            return Ok(Identity::own());
        }
        let cause = format!("{problem}, or run the controller with --allow-own-aws-identity");
        Err(generation_failure("choose an AWS identity", cause).permanent())
    }

    async fn read<K: Reconciled>(&self, pass: &Pass<K>, key: &Key) -> Result<Identity, Failure> {
        let unusable =
            |cause: &dyn Display| generation_failure(format!("use the AWS Secret {key}"), cause).permanent();
        let secret = pass
            .get_lazy(&self.secrets, key)
            .await
            .map_err(|failure| failure.with_reason(GENERATION_FAILED))?;
        let secret = secret.ok_or_else(|| unusable(&"it does not exist"))?;
        let data = secret.data.iter().flatten().map(|(key, value)| (key.as_str(), value.0.as_slice()));
        Identity::from_secret(&data.collect()).map_err(|refused| unusable(&refused))
    }
}
