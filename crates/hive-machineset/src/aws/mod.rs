//! The read-only EC2 client. This module does not depend on Kubernetes.

mod catalogue;
mod config_file;
mod ec2;
mod error;
mod http;
mod identity;
mod invalid_secret;
mod reporter;

use std::sync::Arc;
use std::time::Duration;

use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region};
use aws_sdk_ec2::config::{Credentials, SharedHttpClient};
use keelson_cloud::TtlCache;

pub use self::catalogue::{Found, ResourceKind, Selector};
pub use self::ec2::{Ec2, RouteTable, Subnet};
pub use self::error::Error;
pub use self::identity::{Identity, Role};

/// How long a client is cached. This is shorter than the hour for which an assumed role's keys are valid. It
/// also limits how long rotated keys stay in memory.
const SESSION_LIFE: Duration = Duration::from_secs(45 * 60);

/// Settings from the command line. They never come from a ClusterDeployment or a Secret.
#[derive(Clone, Debug)]
pub struct Settings {
    pub endpoint: Option<String>,
    pub timeout: Duration,
    pub cache_ttl: Duration,
}

/// Caches one client for each identity and region, so that the clusters of an account share replies.
pub struct Aws {
    settings: Settings,
    http: SharedHttpClient,
    sessions: TtlCache<(Identity, String), Arc<Ec2>>,
}

impl Aws {
    pub fn new(settings: Settings) -> Self {
        Self { settings, http: http::client(), sessions: TtlCache::new(SESSION_LIFE) }
    }

    /// Returns the client for an identity and region. It connects on its first call.
    pub async fn ec2(&self, identity: &Identity, region: &str) -> Result<Arc<Ec2>, Error> {
        if !is_region(region) {
            return Err(Error::Region(region.into()));
        }
        let connect = async { Ok(Arc::new(Box::pin(self.connect(identity, region)).await)) };
        self.sessions.get((identity.clone(), region.into()), connect).await
    }

    async fn connect(&self, identity: &Identity, region: &str) -> Ec2 {
        let mut loader = self.loader(region);
        if let Some(keys) = &identity.keys {
            let credentials =
                Credentials::new(&keys.id, &keys.secret, keys.session_token.clone(), None, "secret");
            loader = loader.credentials_provider(credentials);
        }
        for role in &identity.roles {
            let session_name = role.session_name.as_deref().unwrap_or(env!("CARGO_PKG_NAME"));
            let mut assumed = AssumeRoleProvider::builder(&role.arn).session_name(session_name);
            if let Some(external_id) = &role.external_id {
                assumed = assumed.external_id(external_id);
            }
            loader = self
                .loader(region)
                .credentials_provider(assumed.configure(&loader.load().await).build().await);
        }
        Ec2::new(aws_sdk_ec2::Client::new(&loader.load().await), region, self.settings.cache_ttl)
    }

    fn loader(&self, region: &str) -> ConfigLoader {
        let loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(self.http.clone())
            .region(Region::new(region.to_owned()))
            .timeout_config(TimeoutConfig::builder().operation_timeout(self.settings.timeout).build());
        match &self.settings.endpoint {
            Some(endpoint) => loader.endpoint_url(endpoint),
            None => loader,
        }
    }
}

/// Checks the syntax of a region. The region becomes part of a host name, so it decides where signed requests
/// are sent.
pub fn is_region(region: &str) -> bool {
    let parts: Vec<&str> = region.split('-').collect();
    let [words @ .., number] = &parts[..] else { return false };
    let is_made_of = |part: &str, kind: fn(&u8) -> bool| !part.is_empty() && part.as_bytes().iter().all(kind);
    region.len() <= 32
        && words.len() >= 2
        && words.iter().all(|word| is_made_of(word, u8::is_ascii_lowercase))
        && is_made_of(number, u8::is_ascii_digit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_cannot_lead_to_another_host() {
        for region in ["us-east-1", "us-gov-west-1", "cn-northwest-1", "eusc-de-east-1"] {
            assert!(is_region(region), "{region}");
        }
        for region in
            ["", "east", "us-east-", "us--1", "US-EAST-1", "us-east-1a", "x.invalid/us-east-1", "us-east-1\n"]
        {
            assert!(!is_region(region), "{region:?}");
        }
    }
}
