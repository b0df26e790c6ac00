//! What a shoot has on metal-stack: its node network, its egress IPs and its firewall.

mod allocation;
mod cidr;
mod deletion;
mod doctor;
mod egress;
mod failure;
mod firewall;
mod neighbours;
mod network;
mod owner;
mod shoot;

use std::net::IpAddr;

use keelson_core::{Error, Failure, KeyedLock, Outcome, Result};

pub use self::doctor::Projects;
use self::egress::Egress;
pub use self::firewall::FirewallSettings;
use self::firewall::Firewalls;
use self::shoot::Shoot;
use crate::api::documents::{Document, FirewallStatus, ProviderStatus};
use crate::api::{Cluster, Infrastructure};
use crate::gardener::{Actuator, Pass};
use crate::metal::Connections;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// This controller does, as provider-metal did up to v0.18
    Managed,
    /// firewall-controller-manager does, as with provider-metal v0.19 and later
    External,
}

pub struct MetalStack {
    pub mode: Mode,
    pub firewalls: FirewallSettings,
    pub connections: Connections,
    /// Shoots of one project can share an IP.
    pub ip_locks: KeyedLock<IpAddr>,
}

impl Actuator for MetalStack {
    const TYPE: &str = "metal";

    /// A partition belongs to one metal-api.
    fn lane(object: &Infrastructure) -> String {
        object.spec.provider_config["partitionID"].as_str().unwrap_or_default().into()
    }

    async fn reconcile(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Outcome> {
        let recorded = recorded_firewall(pass)?;
        let shoot = &Shoot::read(pass, cluster, self).await?;
        let wanted_ips = egress::wanted(&shoot.firewall.egress_rules);
        // A new shoot gets nothing until its configuration is sound. A running one is repaired regardless.
        let is_new = pass.status().nodes_cidr.is_none() && recorded.machine().is_none();
        if is_new {
            failure::all(wanted_ips.malformed.clone())?;
        }
        match self.mode {
            Mode::Managed => firewall::check_config(pass, shoot, is_new).await?,
            Mode::External => {
                recorded.without_readiness().write_into(&mut pass.status_mut().provider_status);
            }
        }

        let nodes = match network::ensure(pass, shoot).await {
            Err(Error::Planned) => None,
            ensured => Some(ensured?),
        };
        let Egress { tagged, mut failures } = egress::reconcile(pass, shoot, &wanted_ips).await?;
        // A bad egress IP must not keep the firewall from being repaired.
        let outcome = match (self.mode, nodes) {
            (Mode::Managed, Some(nodes)) => {
                let firewalls = Firewalls { settings: &self.firewalls, shoot, nodes, egress: tagged };
                firewalls.reconcile(pass, &recorded).await
            }
            (Mode::Managed, None) => Err(Error::Planned),
            (Mode::External, _) => {
                neighbours::permit_maintenance(pass, cluster).await.map(|()| Outcome::Done)
            }
        };
        match &outcome {
            Ok(Outcome::Waiting { poll: Some(delay), .. })
            | Err(Error::Waiting { poll: Some(delay), .. }) => {
                pass.look_again_in(*delay);
            }
            Err(Error::Failed(failure)) => failures.push(failure.clone()),
            Ok(_) | Err(Error::Planned) => {}
            Err(_) => return outcome,
        }
        failure::all(failures)?;
        if matches!(outcome, Ok(Outcome::Done)) {
            allocation::conclude(pass).await?;
        }
        outcome
    }

    async fn delete(&self, pass: &mut Pass, cluster: &Cluster) -> Result<()> {
        let shoot = Shoot::read(pass, cluster, self).await?;
        deletion::delete(pass, &shoot, self.mode).await
    }

    async fn migrate(&self, pass: &mut Pass) -> Result<()> {
        neighbours::release_machine_classes(pass).await
    }
}

fn recorded_firewall(pass: &Pass) -> Result<FirewallStatus, Failure> {
    let raw = &pass.status().provider_status;
    if raw.is_null() {
        return Ok(FirewallStatus::default());
    }
    ProviderStatus::decode(raw).map(|status| status.firewall).map_err(|fault| {
        Failure::new("read the status", format!("status.providerStatus {fault}; correct or remove it"))
    })
}
