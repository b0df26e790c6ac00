//! Manages a shoot's resources on metal-stack: its node network, its egress IPs and its firewall.

mod cidr;
mod claim;
mod deletion;
mod doctor;
mod egress;
mod failure;
mod firewall;
mod go_controller;
mod inventory;
mod network;
mod other_controllers;
mod owner;
mod preflight;
mod service_ips;
mod shoot;

use std::net::IpAddr;
use std::time::Duration;

use keelson_core::{Defer, Error, Failure, KeyedLock, Outcome, PreflightReport, Result, has_intent};

pub use self::doctor::ProjectCheck;
use self::egress::Egress;
use self::firewall::FirewallReconciler;
pub use self::firewall::FirewallSettings;
use self::inventory::Inventory;
use self::network::NodeNetwork;
use self::shoot::Shoot;
use crate::api::documents::{Document, FirewallStatus, ProviderStatus};
use crate::api::{Cluster, Infrastructure, InfrastructureStatus};
use crate::gardener::{Actuator, Pass, code};
use crate::metal::Connections;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// This controller allocates and frees them, as provider-metal did up to v0.18
    Managed,
    /// firewall-controller-manager allocates and frees them, as with provider-metal v0.19 and later
    External,
}

pub struct MetalStack {
    pub mode: Mode,
    pub firewalls: FirewallSettings,
    pub connections: Connections,
    /// Locked by address, because shoots in one project can share an IP.
    pub ip_locks: KeyedLock<IpAddr>,
    pub metal_timeout: Duration,
    pub settle_time: Duration,
}

impl Actuator for MetalStack {
    const TYPE: &str = "metal";

    /// Each partition belongs to one metal-api, so a slow metal-api delays only its own shoots.
    fn concurrency_key(object: &Infrastructure) -> String {
        object.spec.provider_config["partitionID"].as_str().unwrap_or_default().into()
    }

    async fn other_controller(&self, pass: &Pass) -> Result<Option<String>, Failure> {
        Ok(go_controller::running(pass).await?.first().map(|key| {
            format!(
                "Deployment {key} runs provider-metal's own infrastructure controller; {}",
                go_controller::REMEDY
            )
        }))
    }

    fn initialise_record(&self, object: &mut Infrastructure, was_managed_before: bool) {
        inventory::initialise(object, was_managed_before, self.mode);
    }

    fn needs_discovery(object: &Infrastructure) -> bool {
        inventory::is_incomplete(object)
    }

    async fn discover(&self, pass: &mut Pass, cluster: &Cluster) -> Result<()> {
        let shoot = &self.claim(pass, cluster).await?;
        egress::find(pass, shoot).await?;
        pass.observe(&mut NodeNetwork::new(pass, shoot)).await?;
        if self.mode == Mode::Managed {
            firewall::find(pass, shoot).await?;
        }
        inventory::export(pass);
        Ok(())
    }

    /// A rollover must be finished, because until then two machines attract the shoot's traffic.
    fn is_mid_change(object: &Infrastructure) -> bool {
        Inventory::of(object).resources.firewalls.len() + usize::from(has_intent(object)) > 1
    }

    async fn reconcile(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Outcome> {
        let outcome = self.build(pass, cluster).await;
        inventory::export(pass);
        outcome
    }

    async fn preflight(
        &self,
        pass: &Pass,
        cluster: &Cluster,
        report: &mut PreflightReport,
    ) -> Result<(), Failure> {
        preflight::check(pass, &Shoot::read(pass, cluster, self).await?, report).await
    }

    async fn delete(&self, pass: &mut Pass, cluster: Result<&Cluster, Failure>) -> Result<()> {
        deletion::delete(pass, cluster, self).await
    }

    async fn migrate(&self, pass: &mut Pass) -> Result<()> {
        inventory::export(pass);
        other_controllers::release_machine_classes(pass).await
    }
}

impl MetalStack {
    /// Reads the shoot, and fails unless this object owns the shoot's resources.
    async fn claim<'a>(&'a self, pass: &mut Pass, cluster: &'a Cluster) -> Result<Shoot<'a>> {
        if let Some(claimant) = claim::other_claimant(pass, cluster).await? {
            let cause =
                format!("they belong to Infrastructure {claimant}; delete this copy, which frees nothing");
            return Err(failure::with_code(code::DEPENDENCIES, "adopt the shoot's resources", cause).into());
        }
        let shoot = Shoot::read(pass, cluster, self).await?;
        inventory::bind_owner(pass, &shoot.owner).await?;
        Ok(shoot)
    }

    async fn build(&self, pass: &mut Pass, cluster: &Cluster) -> Result<Outcome> {
        let recorded = recorded_firewall(pass.status())?;
        let shoot = &self.claim(pass, cluster).await?;
        let wanted_ips = egress::wanted(&shoot.firewall.egress_rules);
        // Nothing is allocated for a new shoot until its configuration is valid. A running shoot is repaired
        // in any case.
        let is_new = Inventory::of(pass.object()).nodes().is_none() && recorded.machine().is_none();
        if is_new {
            failure::combine(wanted_ips.malformed.clone())?;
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
                let firewalls =
                    FirewallReconciler { settings: &self.firewalls, shoot, nodes, egress: tagged };
                firewalls.reconcile(pass, &recorded).await
            }
            (Mode::Managed, Err(_)) => firewall::foresee_first(pass, shoot).await.map(|()| Outcome::Done),
            (Mode::External, _) => {
                other_controllers::permit_maintenance(pass, cluster).await.map(|()| Outcome::Done)
            }
        };
        match &outcome {
            Ok(Outcome::Waiting { poll: Some(delay), .. })
            | Err(Error::Waiting { poll: Some(delay), .. }) => {
                pass.requeue_after(*delay);
            }
            Err(Error::Failed(failure)) => failures.push(failure.clone()),
            Err(Error::Stale | Error::Waiting { .. }) => return outcome,
            _ => {}
        }
        failure::combine(failures)?;
        if matches!(outcome, Ok(Outcome::Done)) {
            // Do not report success while an intent is pending. An allocation that is no longer wanted may
            // still appear.
            pass.after_changes(async |pass| {
                pass.ensure_no_pending_intent()?;
                pass.clear_intent().await
            })
            .await?;
        }
        outcome
    }
}

fn recorded_firewall(status: &InfrastructureStatus) -> Result<FirewallStatus, Failure> {
    if status.provider_status.is_null() {
        return Ok(FirewallStatus::default());
    }
    ProviderStatus::decode(&status.provider_status).map(|status| status.firewall).map_err(|problem| {
        Failure::new("read the status", format!("status.providerStatus {problem}; correct or remove it"))
    })
}

/// The machine that the status names. `None` if there is none or the status cannot be decoded.
fn machine_in(status: &InfrastructureStatus) -> Option<String> {
    recorded_firewall(status).ok()?.machine().map(String::from)
}
