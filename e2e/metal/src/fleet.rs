//! The benchmark fleet: shoots in one project, each with a network and a managed firewall.

use anyhow::Result;
use keelson_harness::bench::{CloudCalls, Fleet};
use keelson_harness::{Controller, Kind, Object};

use crate::metal_stack::Settings;
use crate::metal_stack::catalog::{INTERNET, SUPER_NETWORK, UNDERLAY};
use crate::{Gardener, INFRASTRUCTURE, Scenario, is_ready};

/// Larger prefixes for these networks. The default prefixes have room for only a few dozen shoots.
const WIDER: [(&str, &str); 3] =
    [(INTERNET, "198.18.0.0/15"), (UNDERLAY, "10.1.0.0/16"), (SUPER_NETWORK, "10.192.0.0/10")];

pub struct GardenerFleet;

impl Fleet for GardenerFleet {
    type Fixture = Gardener;

    const MEMBERS: &str = "shoots";
    const KIND: Kind<'static> = INFRASTRUCTURE;

    fn is_ready(infrastructure: &Object) -> bool {
        is_ready(infrastructure)
    }

    fn cloud_calls(gardener: &Gardener) -> Result<CloudCalls> {
        Ok(CloudCalls::default().and(&gardener.metal.requests(), |request| request.operation.is_write()))
    }

    fn scenario(&self, size: usize) -> Result<Scenario> {
        // Leave room for the fixture's own neighbour shoot, for one shoot that the benchmark adds later, and for
        // the free machine that `plan` looks for.
        let room = size + 3;
        Ok(Scenario::default().settings(Settings {
            machines: room,
            private_networks: room,
            ..Settings::default()
        }))
    }

    async fn prepare<'a>(&'a self, gardener: &'a Gardener) -> Result<&'a Controller> {
        for (network, prefix) in WIDER {
            gardener.metal.edit_network(network, |network| network.prefixes = vec![prefix.into()])?;
        }
        Ok(gardener.controller.run_as_installed())
    }

    async fn add_cluster(&self, gardener: &Gardener, name: &str, members: usize) -> Result<()> {
        for number in 0..members {
            gardener.shoot_in(&format!("shoot--{name}--{number}")).await?.create().await?;
        }
        Ok(())
    }
}
