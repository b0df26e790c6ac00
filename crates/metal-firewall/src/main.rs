//! Gardener's Infrastructure controller for metal-stack.

mod api;
mod gardener;
mod infrastructure;
mod metal;

use std::error::Error;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Arg;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_core::values::duration;
use keelson_core::{About, KeyedLock, Manager, Manifests, Provider};

use crate::gardener::heartbeat::Heartbeat;
use crate::gardener::{Extension, GardenerRules};
use crate::infrastructure::{FirewallSettings, MetalStack, Mode, ProjectCheck};
use crate::metal::Connections;

const LEASE_NAMESPACE: &str = "LEADER_ELECTION_NAMESPACE";

#[derive(clap::Args)]
struct MetalFirewall {
    /// Who allocates and frees the firewalls (required)
    #[arg(long, value_enum, value_name = "MODE")]
    firewall_mode: Option<Mode>,
    #[command(flatten)]
    firewalls: FirewallSettings,
    /// Timeout for one request to metal-api
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    metal_timeout: Duration,
    /// Maximum number of Infrastructures to reconcile concurrently in each partition [default: 5]
    #[arg(long, value_name = "N")]
    infrastructure_max_concurrent_reconciles: Option<NonZeroUsize>,
    #[command(flatten)]
    contract: gardener::Settings,
    #[command(flatten)]
    heartbeat: Heartbeat,
}

impl Provider for MetalFirewall {
    const ABOUT: About = About {
        name: env!("CARGO_PKG_NAME"),
        version: env!("CARGO_PKG_VERSION"),
        description: env!("CARGO_PKG_DESCRIPTION"),
        // This differs from the Go extension's lease, because that extension's other controllers must keep
        // running.
        lease: "metal-firewall-leader-election",
        leader_elect: true,
    };
    const MANIFESTS: Manifests = Manifests {
        rbac: include_str!("../../../deploy/metal-firewall/rbac.yaml"),
        namespace: "extension-metal-firewall",
        selector: "app.kubernetes.io/name=metal-firewall",
    };

    fn crds() -> Vec<CustomResourceDefinition> {
        Vec::new()
    }

    fn adapt_flag(flag: Arg) -> Arg {
        match flag.get_long() {
            Some("health-addr") => flag.alias("health-bind-address"),
            Some("metrics-bind-addr") => flag.alias("metrics-bind-address"),
            Some("leader-elect") => flag.alias("leader-election"),
            Some("leader-election-id") => {
                flag.help("The lease, as NAME or NAMESPACE/NAME [default: metal-firewall-leader-election]")
            }
            Some("leader-election-namespace") if std::env::var_os(LEASE_NAMESPACE).is_some() => {
                flag.env(LEASE_NAMESPACE)
            }
            Some("max-concurrent-reconciles") => flag.default_value("5"),
            Some("reconcile-timeout") => flag.default_value("20m"),
            _ => flag,
        }
    }

    async fn setup(self, manager: &mut Manager) -> Result<(), Box<dyn Error + Send + Sync>> {
        let mode = self.firewall_mode.ok_or(
            "--firewall-mode is required: external beside firewall-controller-manager (provider-metal v0.19 or \
             later), managed without it",
        )?;
        let connections = Connections::new(self.metal_timeout)?;
        let actuator = Arc::new(MetalStack {
            mode,
            firewalls: self.firewalls,
            connections,
            ip_locks: KeyedLock::default(),
            metal_timeout: self.metal_timeout,
            settle_time: self.contract.create_settle_time,
        });
        let (infrastructures, clusters) = (manager.cache(), manager.cache());
        manager.add_doctor_check(ProjectCheck(Arc::clone(&actuator)), &infrastructures);
        let extension = Extension { actuator, settings: self.contract, clusters };
        manager.add_preflight(extension.clone(), &infrastructures);
        manager.add_preview_rules(GardenerRules);
        manager.add_controller(extension, &infrastructures, self.infrastructure_max_concurrent_reconciles);
        self.heartbeat.start(manager);
        Ok(())
    }
}

fn main() -> ExitCode {
    keelson_core::run::<MetalFirewall>()
}
