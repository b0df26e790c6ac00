//! A minimal provider, which `docs/new-provider.md` walks through. It is not released.

mod api;
mod cloud;
mod server;

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_core::values::duration;
use keelson_core::{About, Manager, Manifests, Provider, crd};

use crate::cloud::Cloud;
use crate::server::ServerReconciler;

#[derive(clap::Args)]
struct Example {
    /// How long to search for a server after a create whose result is unknown
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "DURATION")]
    create_settle_time: Duration,
}

impl Provider for Example {
    const ABOUT: About = About {
        name: env!("CARGO_PKG_NAME"),
        version: env!("CARGO_PKG_VERSION"),
        description: env!("CARGO_PKG_DESCRIPTION"),
        lease: "example-provider",
        leader_elect: false,
    };
    const MANIFESTS: Manifests = Manifests {
        rbac: include_str!("../rbac.yaml"),
        namespace: "example-provider",
        selector: "app.kubernetes.io/name=example-provider",
    };

    fn crds() -> Vec<CustomResourceDefinition> {
        vec![crd::of::<api::Server>()]
    }

    async fn setup(self, manager: &mut Manager) -> Result<(), Box<dyn Error + Send + Sync>> {
        let servers = manager.cache();
        let reconciler = ServerReconciler { cloud: Cloud::default(), settle_time: self.create_settle_time };
        manager.add_controller(reconciler, &servers, None);
        Ok(())
    }
}

fn main() -> ExitCode {
    keelson_core::run::<Example>()
}
