//! The Cluster API infrastructure provider for Equinix Metal.

mod api;
mod cluster;
mod doctor;
mod elastic_ip;
mod machine;
mod metal;
mod template;

use std::error::Error;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_capi_doctor::GoProvider;
use keelson_capi_types::contract::WatchFilter;
use keelson_capi_types::{ClusterApiRules, CoreKinds, TemplateUsers};
use keelson_cloud::secret_text;
use keelson_core::values::duration;
use keelson_core::{About, KeyedLock, Manager, Manifests, Provider};
use url::Url;

use crate::cluster::{BgpSettings, ClusterReconciler};
use crate::doctor::ProjectCheck;
use crate::machine::{Intervals, MachineReconciler};
use crate::metal::{ApiKey, Metal};
use crate::template::{Offers, TemplatePreflight};

const ENVIRONMENT: &str = "\
Environment:
  PACKET_API_KEY   The Equinix Metal API key, one for all clusters (required without --api-key-file)
  METAL_LOCAL_ASN  The ASN of a project's new BGP configuration [default: 65000]
  METAL_BGP_PASS   Its MD5 password [default: none]";

#[derive(clap::Args)]
#[command(after_help = ENVIRONMENT)]
struct Packet {
    /// Base URL of the Equinix Metal API
    #[arg(
        long,
        env = "METAL_API_URL",
        default_value = "https://api.equinix.com/metal/v1",
        value_name = "URL"
    )]
    metal_api_url: Url,
    /// File with the API key, in place of PACKET_API_KEY; a change takes effect without a restart
    #[arg(long, value_name = "FILE")]
    api_key_file: Option<PathBuf>,
    /// Timeout for one request to Equinix Metal
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    metal_timeout: Duration,
    /// How long to search for a device or address after a create whose outcome is unknown
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    create_settle_time: Duration,
    /// Projects in which doctor looks for orphans, in addition to the projects of PacketClusters
    #[arg(long = "project", env = "PROJECT_ID", value_delimiter = ',', value_name = "ID")]
    projects: Vec<String>,
    #[command(flatten)]
    intervals: Intervals,
    /// Maximum number of PacketClusters to reconcile concurrently [default: 10]
    #[arg(long, value_name = "N")]
    packetcluster_concurrency: Option<NonZeroUsize>,
    /// Maximum number of PacketMachines to reconcile concurrently [default: 10]
    #[arg(long, value_name = "N")]
    packetmachine_concurrency: Option<NonZeroUsize>,
    #[command(flatten)]
    filter: WatchFilter,
}

const GO_PROVIDER: GoProvider = GoProvider { container: "manager", api_versions: &["v1alpha3", "v1beta1"] };

impl Provider for Packet {
    const ABOUT: About = About {
        name: env!("CARGO_PKG_NAME"),
        version: env!("CARGO_PKG_VERSION"),
        description: env!("CARGO_PKG_DESCRIPTION"),
        lease: "controller-leader-election-capp",
        leader_elect: false,
    };
    const MANIFESTS: Manifests = Manifests {
        rbac: include_str!("../../../deploy/capp-packet/rbac.yaml"),
        namespace: "cluster-api-provider-packet-system",
        selector: "cluster.x-k8s.io/provider=infrastructure-packet",
    };

    fn crds() -> Vec<CustomResourceDefinition> {
        api::crds()
    }

    async fn setup(self, manager: &mut Manager) -> Result<(), Box<dyn Error + Send + Sync>> {
        manager.add_installation_check(GO_PROVIDER);
        manager.add_preview_rules(ClusterApiRules::default());
        let key = (self.api_key_file.map(ApiKey::File))
            .or_else(|| variable("PACKET_API_KEY").map(|key| ApiKey::Fixed(key.into())))
            .ok_or("PACKET_API_KEY is not set; it must hold an Equinix Metal API key")?;
        let metal = Arc::new(Metal::new(self.metal_api_url, key, self.metal_timeout)?);
        let core = CoreKinds::watch(manager);
        let (packet_clusters, packet_machines) = (manager.cache(), manager.cache());
        let projects =
            ProjectCheck { metal: Arc::clone(&metal), filter: self.filter.clone(), named: self.projects };
        manager.add_doctor_check(projects, &packet_clusters);
        let preflight = TemplatePreflight {
            filter: self.filter.clone(),
            offers: Offers::new(Arc::clone(&metal)),
            users: TemplateUsers {
                clusters: core.clusters.clone(),
                deployments: manager.inspection_cache(),
                control_planes: manager.inspection_cache(),
                machines: packet_machines.clone(),
            },
            packet_clusters: packet_clusters.clone(),
        };
        let templates = manager.inspection_cache();
        manager.add_preflight(preflight, &templates);

        let reconciler = ClusterReconciler {
            metal: Arc::clone(&metal),
            filter: self.filter.clone(),
            settle_time: self.create_settle_time,
            bgp: BgpSettings {
                asn: variable("METAL_LOCAL_ASN"),
                password: variable("METAL_BGP_PASS").map(Into::into),
            },
            core: core.clone(),
            packet_machines: packet_machines.clone(),
            choosing_address: KeyedLock::default(),
        };
        manager.add_controller(reconciler, &packet_clusters, self.packetcluster_concurrency);

        let reconciler = MachineReconciler {
            metal,
            filter: self.filter,
            settle_time: self.create_settle_time,
            intervals: self.intervals,
            core,
            packet_clusters,
            packet_machines: packet_machines.clone(),
            assigning_address: KeyedLock::default(),
        };
        manager.add_controller(reconciler, &packet_machines, self.packetmachine_concurrency);
        Ok(())
    }
}

/// Reads an environment variable. Its value may come from a Secret, so white space and a byte order mark are
/// removed.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    api::non_blank(secret_text(value.to_string_lossy().as_bytes()).ok()?).map(String::from)
}

fn main() -> ExitCode {
    keelson_core::run::<Packet>()
}
