//! The Cluster API infrastructure provider for vSphere.

mod api;
mod vcenter;

use std::error::Error;
use std::process::ExitCode;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use keelson_core::{About, Manager, Provider};

#[derive(clap::Args)]
struct VSphere {}

impl Provider for VSphere {
    const ABOUT: About = About {
        name: env!("CARGO_PKG_NAME"),
        version: env!("CARGO_PKG_VERSION"),
        description: env!("CARGO_PKG_DESCRIPTION"),
        lease: "capv-controller-manager-runtime",
        leader_elect: true,
    };

    fn crds() -> Vec<CustomResourceDefinition> {
        api::crds()
    }

    fn wire(self, _: &mut Manager) -> Result<(), Box<dyn Error + Send + Sync>> {
        Ok(())
    }
}

fn main() -> ExitCode {
    keelson_core::run::<VSphere>()
}
