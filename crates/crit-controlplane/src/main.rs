//! The Cluster API control-plane and bootstrap provider for Crit.

mod api;
mod bootstrap;
mod certificates;
mod controlplane;
mod crit;
mod doctor;
mod kubeconfig;
mod secret;
mod views;

use std::error::Error;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_capi_doctor::GoProvider;
use keelson_capi_types::ClusterApiRules;
use keelson_capi_types::contract::WatchFilter;
use keelson_core::values::duration;
use keelson_core::{About, Manager, Manifests, Provider, remote};

use crate::bootstrap::{BootstrapReconciler, TemplatePreflight};
use crate::controlplane::{
    InfrastructureTemplates, ObservedSince, OrphanScanSchedule, PlanePreflight, PlaneReconciler, Waits,
};
use crate::doctor::Workloads;

const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
struct Crit {
    /// The controllers to run; clusterctl installs each as a provider of its own
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "controlplane,bootstrap",
        value_name = "NAMES"
    )]
    controllers: Vec<Controller>,
    #[command(flatten)]
    waits: Waits,
    /// Deadline for one request to a workload cluster
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    workload_timeout: Duration,
    /// Lifetime of a worker's bootstrap token, which is renewed until the Machine has joined
    #[arg(long, default_value = "15m", value_parser = duration, value_name = "DURATION")]
    token_ttl: Duration,
    /// How many CritControlPlanes are reconciled at once [default: 10]
    #[arg(long, value_name = "N")]
    critcontrolplane_concurrency: Option<NonZeroUsize>,
    /// How many CritConfigs are reconciled at once for each cluster, counted separately for workers and
    /// control-plane hosts
    #[arg(long, default_value = "2", value_name = "N")]
    critconfig_concurrency: NonZeroUsize,
    #[command(flatten)]
    filter: WatchFilter,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Controller {
    Controlplane,
    Bootstrap,
}

const GO_PROVIDER: GoProvider = GoProvider { container: "manager", api_versions: &["v1alpha1", "v1alpha2"] };

impl Provider for Crit {
    const ABOUT: About = About {
        name: env!("CARGO_PKG_NAME"),
        version: env!("CARGO_PKG_VERSION"),
        description: env!("CARGO_PKG_DESCRIPTION"),
        lease: "controller-leader-election-cabpc",
        leader_elect: false,
    };
    const MANIFESTS: Manifests = Manifests {
        rbac: include_str!("../../../deploy/crit-controlplane/rbac.yaml"),
        namespace: "cabpc-system",
        selector: "cluster.x-k8s.io/provider in (bootstrap-crit,control-plane-crit)",
    };

    fn crds() -> Vec<CustomResourceDefinition> {
        api::crds()
    }

    async fn setup(self, manager: &mut Manager) -> Result<(), Box<dyn Error + Send + Sync>> {
        manager.add_installation_check(GO_PROVIDER);
        let clients = Arc::new(remote::Clients::new(USER_AGENT, self.workload_timeout));
        let (clusters, machines, configs) = (manager.cache(), manager.cache(), manager.cache());
        let (pools, secrets) = (manager.optional_cache(), manager.lazy_cache(""));

        let runs_planes = self.controllers.contains(&Controller::Controlplane);
        manager.add_preview_rules(ClusterApiRules {
            own_control_plane: runs_planes.then_some("CritControlPlane"),
        });

        if runs_planes {
            manager.add_preview_rules(InfrastructureTemplates);
            let (planes, crds) = (manager.cache(), manager.lazy_cache(""));
            let preflight = PlanePreflight {
                filter: self.filter.clone(),
                crds: crds.clone(),
                machines: machines.clone(),
            };
            manager.add_preflight(preflight, &planes);
            let reconciler = PlaneReconciler {
                filter: self.filter.clone(),
                waits: self.waits,
                workload_clients: Arc::clone(&clients),
                secrets: secrets.clone(),
                crds,
                clusters: clusters.clone(),
                machines: machines.clone(),
                pools: pools.clone(),
                configs: configs.clone(),
                observed_since: ObservedSince::default(),
                orphan_schedule: OrphanScanSchedule::new(self.waits.orphan_age),
            };
            manager.add_controller(reconciler, &planes, self.critcontrolplane_concurrency);
            let (filter, clients, clusters) = (self.filter.clone(), Arc::clone(&clients), clusters.clone());
            manager.add_doctor_check(Workloads { filter, clients, clusters }, &planes);
        } else {
            manager.mark_role_unused("cabpc-controlplane-role");
        }
        if self.controllers.contains(&Controller::Bootstrap) {
            let templates = manager.inspection_cache();
            manager.add_preflight(TemplatePreflight(self.filter.clone()), &templates);
            let reconciler = BootstrapReconciler {
                filter: self.filter,
                token_ttl: self.token_ttl,
                configs: configs.clone(),
                clients,
                secrets,
                clusters,
                machines,
                pools,
            };
            manager.add_controller(reconciler, &configs, Some(self.critconfig_concurrency));
        } else {
            manager.mark_role_unused("cabpc-bootstrap-role");
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    keelson_core::run::<Crit>()
}
