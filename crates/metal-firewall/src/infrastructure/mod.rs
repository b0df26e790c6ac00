//! What a shoot has on metal-stack: its node network, its egress IPs and its firewall.

mod cidr;
mod claim;
mod deletion;
mod doctor;
mod egress;
mod failure;
mod firewall;
mod inventory;
mod neighbours;
mod network;
mod owner;
mod predecessor;
mod service_ips;
mod shoot;

use std::net::IpAddr;
use std::time::Duration;

use keelson_core::{Defer, Error, Failure, KeyedLock, Outcome, Result, has_intent};

pub use self::doctor::Projects;
use self::egress::Egress;
pub use self::firewall::FirewallSettings;
use self::firewall::Firewalls;
use self::inventory::Inventory;
use self::network::NodeNetwork;
use self::shoot::Shoot;
use crate::api::documents::{Document, FirewallStatus, ProviderStatus};
use crate::api::{Cluster, Infrastructure, InfrastructureStatus};
use crate::gardener::{Actuator, Pass, code};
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
    pub metal_timeout: Duration,
    pub settle_time: Duration,
}

impl Actuator for MetalStack {
    const TYPE: &str = "metal";

    /// A partition belongs to one metal-api.
    fn lane(object: &Infrastructure) -> String {
        object.spec.provider_config["partitionID"].as_str().unwrap_or_default().into()
    }

    async fn other_controller(&self, pass: &Pass) -> Result<Option<String>, Failure> {
        Ok(predecessor::running(pass).await?.first().map(|key| {
            format!(
                "Deployment {key} runs provider-metal's own infrastructure controller; {}",
                predecessor::REMEDY
            )
        }))
    }

    fn open_record(&self, object: &mut Infrastructure, has_past: bool) {
        inventory::open(object, has_past, self.mode);
    }

    fn needs_survey(object: &Infrastructure) -> bool {
        inventory::is_incomplete(object)
    }

    async fn survey(&self, pass: &mut Pass, cluster: &Cluster) -> Result<()> {
        let shoot = &self.claim(pass, cluster).await?;
        egress::find(pass, shoot).await?;
        pass.observe(&mut NodeNetwork::new(pass, shoot)).await?;
        if self.mode == Mode::Managed {
            firewall::find(pass, shoot).await?;
        }
        inventory::export(pass);
        Ok(())
    }

    /// A rollover has two machines attract the shoot's traffic.
    fn is_midway(object: &Infrastructure) -> bool {
        Inventory::of(object).resources.firewalls.len() + usize::from(has_intent(object)) > 1
    }

    async fn reconcile(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Outcome> {
        let outcome = self.build(pass, cluster).await;
        inventory::export(pass);
        outcome
    }

    async fn delete(&self, pass: &mut Pass, cluster: Result<&Cluster, Failure>) -> Result<()> {
        deletion::delete(pass, cluster, self).await
    }

    async fn migrate(&self, pass: &mut Pass) -> Result<()> {
        inventory::export(pass);
        neighbours::release_machine_classes(pass).await
    }
}

impl MetalStack {
    /// Reads the shoot, provided that its resources are this object's to look after.
    async fn claim<'a>(&'a self, pass: &mut Pass, cluster: &'a Cluster) -> Result<Shoot<'a>> {
        if let Some(rival) = claim::rival(pass, cluster).await? {
            let cause =
                format!("they are those of Infrastructure {rival}; delete this copy, which frees nothing");
            return Err(failure::coded(code::DEPENDENCIES, "adopt the shoot's resources", cause).into());
        }
        let shoot = Shoot::read(pass, cluster, self).await?;
        inventory::bind(pass, &shoot.owner).await?;
        Ok(shoot)
    }

    async fn build(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Outcome> {
        let recorded = recorded_firewall(pass.status())?;
        let shoot = &self.claim(pass, cluster).await?;
        let wanted_ips = egress::wanted(&shoot.firewall.egress_rules);
        // A new shoot gets nothing until its configuration is sound. A running one is repaired regardless.
        let is_new = Inventory::of(pass.object()).nodes().is_none() && recorded.machine().is_none();
        if is_new {
            failure::all(wanted_ips.malformed.clone())?;
        }
        match self.mode {
            Mode::Managed => firewall::check_config(pass, shoot, is_new).await?,
            Mode::External => {
                recorded.without_readiness().write_into(&mut pass.status_mut().provider_status);
            }
        }

        let nodes = network::ensure(pass, shoot).await.defer()?;
        let Egress { tagged, mut failures } = egress::reconcile(pass, shoot, &wanted_ips).await?;
        // A bad egress IP must not keep the firewall from being repaired.
        let outcome = match (self.mode, nodes.require()) {
            (Mode::Managed, Ok(nodes)) => {
                let firewalls = Firewalls { settings: &self.firewalls, shoot, nodes, egress: tagged };
                firewalls.reconcile(pass, &recorded).await
            }
            (Mode::Managed, Err(error)) => Err(error),
            (Mode::External, _) => {
                neighbours::permit_maintenance(pass, cluster).await.map(|()| Outcome::Done)
            }
        };
        match &outcome {
            Ok(Outcome::Waiting { poll: Some(delay), .. })
            | Err(Error::Waiting { poll: Some(delay), .. }) => {
                pass.requeue_after(*delay);
            }
            Err(Error::Failed(failure)) => failures.push(failure.clone()),
            Ok(_) | Err(Error::Interrupted(_)) => {}
            Err(_) => return outcome,
        }
        failure::all(failures)?;
        if matches!(outcome, Ok(Outcome::Done)) {
            // An allocation that is no longer wanted may still appear.
            pass.ensure_no_pending_intent()?;
            pass.clear_intent().await?;
        }
        outcome
    }
}

fn recorded_firewall(status: &InfrastructureStatus) -> Result<FirewallStatus, Failure> {
    if status.provider_status.is_null() {
        return Ok(FirewallStatus::default());
    }
    ProviderStatus::decode(&status.provider_status).map(|status| status.firewall).map_err(|fault| {
        Failure::new("read the status", format!("status.providerStatus {fault}; correct or remove it"))
    })
}

/// The machine that the status names, if it can be read.
fn machine_in(status: &InfrastructureStatus) -> Option<String> {
    recorded_firewall(status).ok()?.machine().map(String::from)
}
