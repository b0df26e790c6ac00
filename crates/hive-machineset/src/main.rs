//! Syncs Hive's worker pools to MachineSets in remote OpenShift clusters.

mod api;
mod aws;
mod compute;
mod platform;
mod pool;
mod preview;
mod reason;
mod remote;
mod remote_watch;
mod rest;
mod services;
mod sets;
mod write_limit;

use std::error::Error;
use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_cloud::{read_text_file, secret_bytes};
use keelson_core::remote::{Authorities, Clients};
use keelson_core::values::{Switch, duration, duration_or_never};
use keelson_core::{About, Key, Manager, Manifests, Provider};
use url::Url;

use crate::api::config::DEFAULT_NAMESPACE;
use crate::api::{v1, v1alpha1};
use crate::aws::Aws;
use crate::compute::ComputeReconciler;
use crate::platform::{Accounts, Clouds};
use crate::pool::{Clusters, Hub, Interlock, PoolReconciler};
use crate::preview::HiveRules;
use crate::remote::Remotes;
use crate::rest::{azure, gcp, ibm};
use crate::services::Services;
use crate::write_limit::WriteLimit;

const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

// Settings that can come from the environment are strings, because a Deployment often sets a variable to ""
// to mean "not set".
#[derive(clap::Args)]
struct MachinePools {
    /// Timeout for one request to a remote cluster
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    remote_timeout: Duration,
    /// Watch each remote cluster's MachineSets; without this, only polling finds drift
    #[arg(long, default_value = "true", switch = ())]
    watch_remotes: bool,
    /// Hive's name for --sync-period, which wins if both are non_empty; 0 turns it off [default: 30m]
    #[arg(long, env = "MACHINEPOOL_POLL_INTERVAL", value_name = "DURATION")]
    poll_interval: Option<String>,
    /// How often a pool is checked while one of its sets is not ready
    #[arg(long, default_value = "10m", value_parser = duration, value_name = "DURATION")]
    unready_poll_interval: Duration,
    /// Longest delay after a failed generation or sync
    #[arg(long, default_value = "1m", value_parser = duration, value_name = "DURATION")]
    retry_interval: Duration,
    /// How many pools of one cluster may be reconciled at once
    #[arg(long, default_value = "1", value_name = "N")]
    machinepool_concurrency: NonZeroUsize,
    /// Timeout for one look-up in AWS, including its retries
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    aws_timeout: Duration,
    /// How long EC2's replies are cached, for each identity and region
    #[arg(long, default_value = "1m", value_parser = duration, value_name = "DURATION")]
    aws_cache_ttl: Duration,
    /// Server for EC2 and STS [default: AWS's own]
    #[arg(long, env = "AWS_ENDPOINT_URL", value_name = "URL")]
    aws_endpoint_url: Option<String>,
    /// Timeout for one request to Azure, GCP or IBM Cloud
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    cloud_timeout: Duration,
    /// How long the zones and VM sizes of Azure, GCP and IBM Cloud are cached, for each Secret and region
    #[arg(long, default_value = "10m", value_parser = duration, value_name = "DURATION")]
    cloud_cache_ttl: Duration,
    /// Server for Azure's tokens and API [default: those of the cluster's cloudName]
    #[arg(long, env = "AZURE_ENDPOINT_URL", value_name = "URL")]
    azure_endpoint_url: Option<String>,
    /// Server for GCP's tokens and API [default: Google's own]
    #[arg(long, env = "GCP_ENDPOINT_URL", value_name = "URL")]
    gcp_endpoint_url: Option<String>,
    /// Server for IBM Cloud's tokens and API [default: IBM's own]
    #[arg(long, env = "IBMCLOUD_ENDPOINT_URL", value_name = "URL")]
    ibmcloud_endpoint_url: Option<String>,
    /// Use this process's AWS identity for clusters without credentials, and to assume roles
    #[arg(long, default_value = "false", switch = ())]
    allow_own_aws_identity: bool,
    /// Secret in Hive's namespace with the identity that assumes clusters' roles
    #[arg(long, env = "HIVE_AWS_SERVICE_PROVIDER_CREDENTIALS_SECRET", value_name = "NAME")]
    service_provider_secret: Option<String>,
    /// The namespace that Hive runs in [default: hive]
    #[arg(long, env = "HIVE_NS", value_name = "NAMESPACE")]
    hive_namespace: Option<String>,
    /// PEM file with additional CAs for remote clusters; v1alpha1 only
    #[arg(long, env = "ADDITIONAL_CA", value_name = "FILE")]
    additional_ca: Option<String>,
}

impl Provider for MachinePools {
    const ABOUT: About = About {
        name: env!("CARGO_PKG_NAME"),
        version: env!("CARGO_PKG_VERSION"),
        description: env!("CARGO_PKG_DESCRIPTION"),
        lease: env!("CARGO_PKG_NAME"),
        leader_elect: true,
    };
    const MANIFESTS: Manifests = Manifests {
        rbac: include_str!("../../../deploy/hive-machineset/rbac.yaml"),
        namespace: "hive-machineset",
        selector: "app.kubernetes.io/name=hive-machineset",
    };

    fn crds() -> Vec<CustomResourceDefinition> {
        Vec::new()
    }

    async fn setup(self, manager: &mut Manager) -> Result<(), Box<dyn Error + Send + Sync>> {
        let poll_interval = duration_or_never(non_empty(self.poll_interval.as_ref()).unwrap_or("30m"));
        manager.default_sync_period(
            poll_interval.map_err(|cause| format!("cannot use --poll-interval: {cause}"))?,
        );
        let hive_namespace = non_empty(self.hive_namespace.as_ref()).unwrap_or(DEFAULT_NAMESPACE);
        let services = Arc::new(self.services(manager, hive_namespace)?);
        manager.add_preview_rules(HiveRules);

        if manager.serves::<v1::MachinePool>().await? {
            let (deployments, pools) = (manager.cache(), manager.cache());
            let interlock = Interlock {
                configs: manager.optional_cache(),
                stateful_sets: manager.lazy_cache(hive_namespace),
                hive_namespace: hive_namespace.into(),
            };
            let clusters = Clusters {
                services: Arc::clone(&services),
                pools: pools.clone(),
                interlock: interlock.clone(),
            };
            manager.add_doctor_check(clusters, &deployments);
            let reconciler = PoolReconciler {
                services,
                hub: Hub { deployments, pools: pools.clone() },
                interlock,
                unready_poll_interval: self.unready_poll_interval,
            };
            manager.add_preflight(reconciler.clone(), &pools);
            manager.add_controller(reconciler, &pools, Some(self.machinepool_concurrency));
        } else if manager.serves::<v1alpha1::ClusterDeployment>().await? {
            let file = non_empty(self.additional_ca.as_ref()).map(Path::new);
            let additional_authorities = file.map(read_authorities).transpose()?.unwrap_or_default();
            let deployments = manager.cache();
            let reconciler =
                ComputeReconciler { services, deployments: deployments.clone(), additional_authorities };
            manager.add_doctor_check(reconciler.clone(), &deployments);
            manager.add_controller(reconciler, &deployments, None);
        } else {
            return Err(
                "this cluster is not a Hive hub: it serves neither MachinePools (v1) nor ClusterDeployments (v1alpha1)"
                    .into(),
            );
        }
        Ok(())
    }
}

impl MachinePools {
    fn services(&self, manager: &mut Manager, hive_namespace: &str) -> Result<Services, String> {
        let endpoint = endpoint_url("--aws-endpoint-url", self.aws_endpoint_url.as_ref())?;
        let endpoint = endpoint.map(|url| url.as_str().trim_end_matches('/').to_owned());
        let settings = |flag, url: &Option<String>| {
            let (timeout, cache_ttl) = (self.cloud_timeout, self.cloud_cache_ttl);
            endpoint_url(flag, url.as_ref()).map(|endpoint| rest::Settings {
                user_agent: USER_AGENT,
                endpoint,
                timeout,
                cache_ttl,
            })
        };
        let service_provider =
            non_empty(self.service_provider_secret.as_ref()).map(|name| Key::new(hive_namespace, name));
        let secrets = manager.lazy_cache(if service_provider.is_some() { hive_namespace } else { "" });
        let clients = Clients::new(USER_AGENT, self.remote_timeout);
        let aws =
            Aws::new(aws::Settings { endpoint, timeout: self.aws_timeout, cache_ttl: self.aws_cache_ttl });
        Ok(Services {
            remotes: Remotes {
                secrets: secrets.clone(),
                clients,
                watches: self.watch_remotes.then(Arc::default),
            },
            clouds: Clouds {
                aws: Accounts {
                    aws,
                    secrets: secrets.clone(),
                    service_provider,
                    allows_own_identity: self.allow_own_aws_identity,
                },
                azure: azure::Compute::new(settings("--azure-endpoint-url", &self.azure_endpoint_url)?),
                gcp: gcp::Compute::new(settings("--gcp-endpoint-url", &self.gcp_endpoint_url)?),
                ibm: ibm::Vpc::new(settings("--ibmcloud-endpoint-url", &self.ibmcloud_endpoint_url)?),
                secrets,
            },
            write_limit: WriteLimit::new(self.retry_interval),
            retry_interval: self.retry_interval,
        })
    }
}

fn non_empty(setting: Option<&String>) -> Option<&str> {
    setting.map(|text| text.trim()).filter(|text| !text.is_empty())
}

fn endpoint_url(flag: &str, setting: Option<&String>) -> Result<Option<Url>, String> {
    let Some(text) = non_empty(setting) else { return Ok(None) };
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
    url.map(Some).ok_or_else(|| format!("{flag} must be a URL that starts with https:// or http://"))
}

fn read_authorities(file: &Path) -> Result<Authorities, String> {
    const MAX_KIB: u32 = 1024;
    let pem = read_text_file(file, MAX_KIB).map_err(|error| format!("{} {error}", file.display()))?;
    Authorities::from_pem(secret_bytes(pem.as_bytes()).unwrap_or_default())
        .ok_or_else(|| format!("{} holds no PEM certificates", file.display()))
}

fn main() -> ExitCode {
    keelson_core::run::<MachinePools>()
}
