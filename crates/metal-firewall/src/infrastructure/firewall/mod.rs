//! Manages the firewall machine in the managed mode. Each pass searches, decides on one step and carries it
//! out.

mod access;
mod changes;
mod decision;
mod drift;
mod ignition;
mod machines;
#[cfg(test)]
mod model;
mod order;
mod preflight;
mod readiness;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;
use keelson_core::values::duration;
use keelson_core::{Defer, Deferred, Failure, Outcome, Result};

use self::decision::{Roles, Rollover, Step};
use self::drift::{Drift, Wanted};
use self::machines::{ATTEMPT, free};
pub use self::machines::{find, free_all, search};
use self::order::{Order, Role};
pub use self::preflight::preflight;
use super::failure::{comma_list, with_code};
use super::shoot::{Shoot, require};
use crate::api::documents::FirewallStatus;
use crate::gardener::{Pass, code};
use crate::metal::Firewall;

#[derive(clap::Args)]
pub struct FirewallSettings {
    /// The order in which a firewall is replaced
    #[arg(long = "firewall-rollover", value_enum, default_value = "create-first", value_name = "ORDER")]
    rollover: Rollover,
    /// How often a firewall is read until it has phoned home
    #[arg(long = "firewall-poll-interval", default_value = "10s", value_parser = duration, value_name = "DURATION")]
    poll_interval: Duration,
    /// How long after its allocation a firewall that has not phoned home is an error
    #[arg(long = "firewall-ready-timeout", default_value = "20m", value_parser = duration, value_name = "DURATION")]
    ready_timeout: Duration,
}

/// Validates the firewall configuration. For a new shoot it also looks up the size, the image and the
/// networks, so that nothing is allocated or tagged for a bad configuration.
pub async fn check_config(pass: &mut Pass, shoot: &Shoot<'_>, is_new: bool) -> Result<()> {
    let config = &shoot.firewall;
    require(&[("firewall.size", &config.size), ("firewall.image", &config.image)])?;
    config.networks.iter().try_for_each(|id| require(&[("ID in an item of firewall.networks", id)]))?;
    if !is_new {
        return Ok(());
    }
    match order::check(pass, shoot).await {
        // The shoot may only look new because its status was lost. A running firewall is kept even if its
        // image has left the catalogue.
        Err(failure) if search(shoot).await?.is_empty() => Err(failure.into()),
        _ => Ok(()),
    }
}

/// Lists the firewall that will follow a node network which `plan` has not allocated, and its kubeconfig.
pub async fn foresee_first(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<()> {
    access::kubeconfig(pass, shoot.cluster).await?;
    let name = changes::name_pattern(pass);
    pass.foresee(|| [changes::allocation(shoot, &name, None)]);
    Ok(())
}

/// A firewall gets its SSH key when it is allocated, and a new key is not worth a replacement.
fn warn_of_other_ssh_key(pass: &mut Pass, firewall: &Firewall) {
    let Ok(Some(wanted)) = order::ssh_key(pass.object().spec.ssh_public_key.as_deref()) else { return };
    let keys = firewall.allocation.as_ref().map_or(&[][..], |allocation| &allocation.ssh_pub_keys);
    if !keys.is_empty() && keys.iter().all(|key| key.trim() != wanted.trim()) {
        let note =
            format!("Firewall {firewall} keeps its SSH key. Only its successor will get spec.sshPublicKey");
        pass.emit_warning("SpecNotApplied", note);
    }
}

/// The inputs for reconciling a shoot's firewalls in one pass.
pub struct FirewallReconciler<'a> {
    pub settings: &'a FirewallSettings,
    pub shoot: &'a Shoot<'a>,
    pub nodes: IpNet,
    /// The tagged egress IPs, if they are known.
    pub egress: Option<BTreeSet<IpAddr>>,
}

impl FirewallReconciler<'_> {
    pub async fn reconcile(&self, pass: &mut Pass, recorded: &FirewallStatus) -> Result<Outcome> {
        let found = find(pass, self.shoot).await?;
        let roles = Roles::of(&found).ok_or_else(|| too_many(&found, recorded))?;
        let was_ready = roles.was_ready(recorded);
        report_adoption(pass, roles.serving(), recorded);
        self.record(pass, roles, was_ready);

        let image = self.resolve_image(roles).await?;
        let wanted = Wanted { config: &self.shoot.firewall, image: &image, nodes: self.nodes };
        match decision::decide(roles, &wanted, was_ready, self.settings.rollover) {
            Step::Keep(firewall) => {
                if !readiness::is_ready(firewall) {
                    let state = readiness::describe(firewall);
                    pass.emit_warning(
                        "FirewallUnhealthy",
                        format!("Firewall {firewall} is unhealthy, and is kept: {state}"),
                    );
                }
                warn_of_other_ssh_key(pass, firewall);
                Ok(Outcome::Done)
            }
            Step::Await(firewall) => {
                if let Roles::Pair { old, .. } = roles {
                    pass.foresee(|| [changes::retirement(old)]);
                }
                self.wait_for(firewall)
            }
            Step::Create => {
                if recorded.machine().is_some() {
                    // Store the cleared status first. The same machine may be allocated again, and must not
                    // inherit `succeeded`.
                    pass.save_status().await?;
                }
                let order = Order::prepare(pass, self.shoot, self.nodes).await?;
                let new = order.place(pass, Role::First).await.defer()?;
                self.await_new(pass, new, None, false)
            }
            Step::AddSuccessor { old, drift } => {
                let order = Order::prepare(pass, self.shoot, self.nodes).await?;
                let successor = order.place(pass, Role::SuccessorOf(old, &drift)).await.defer()?;
                pass.foresee(|| [changes::retirement(old)]);
                self.await_new(pass, successor, Some(old), was_ready)
            }
            Step::Retire { old, successor } => {
                free(pass, self.shoot, old, &format!("{successor} has taken over")).await?;
                self.record(pass, Roles::One(successor), true);
                Ok(Outcome::Done)
            }
            Step::Discard { old, successor, drift } => {
                free(pass, self.shoot, successor, &format!("it is out of date before it took over: {drift}"))
                    .await?;
                self.record(pass, Roles::One(old), was_ready);
                if let Some(drift) = wanted.drift_of(old) {
                    self.foresee_replacement(pass, old, &drift);
                }
                Ok(Outcome::polling(
                    "the configuration changed during a rollover",
                    self.settings.poll_interval,
                ))
            }
            Step::Replace { old, drift } => {
                let order = Order::prepare(pass, self.shoot, self.nodes).await?;
                if drift.size.is_some() {
                    order::ensure_spare_machine(self.shoot).await?;
                }
                free(pass, self.shoot, old, &drift.to_string()).await?;
                self.record(pass, Roles::Empty, false);
                pass.save_status().await?;
                let new = order.place(pass, Role::InPlaceOf(old, &drift)).await.defer()?;
                self.await_new(pass, new, None, false)
            }
        }
    }

    /// Records a firewall that has just been allocated, and waits for it. `old` serves in the meantime.
    fn await_new(
        &self,
        pass: &mut Pass,
        new: Deferred<Firewall>,
        old: Option<&Firewall>,
        was_ready: bool,
    ) -> Result<Outcome> {
        // `plan` has allocated nothing, and has listed all that follows.
        let Ok(new) = new.require() else { return Ok(Outcome::Done) };
        self.record(
            pass,
            old.map_or(Roles::One(&new), |old| Roles::Pair { old, successor: &new }),
            was_ready,
        );
        self.wait_for(&new)
    }

    fn foresee_replacement(&self, pass: &mut Pass, old: &Firewall, drift: &Drift) {
        let allocation = changes::allocation(self.shoot, &changes::name_pattern(pass), Some((old, drift)));
        pass.foresee(|| match self.settings.rollover {
            Rollover::CreateFirst => [allocation, changes::retirement(old)],
            Rollover::DeleteFirst => [changes::freeing(old, &drift.to_string()), allocation],
        });
    }

    /// The ID of the wanted image. No lookup is needed if the newest firewall's image has exactly the
    /// configured name.
    async fn resolve_image(&self, roles: Roles<'_>) -> Result<String, Failure> {
        let name = &self.shoot.firewall.image;
        if roles.newest().and_then(drift::image_of).is_none_or(|current| current == name) {
            return Ok(name.clone());
        }
        order::find_image(self.shoot).await.map(|image| image.id)
    }

    fn wait_for(&self, firewall: &Firewall) -> Result<Outcome> {
        let FirewallSettings { poll_interval, ready_timeout, .. } = *self.settings;
        let state = readiness::describe(firewall);
        match readiness::reason_to_give_up(firewall, ready_timeout, Timestamp::now()) {
            Some(why) => {
                let cause = format!("{why}; {state}; the machine is kept, so free it to get another");
                Err(Failure::new(format!("start firewall {firewall}"), cause).into())
            }
            None => Ok(Outcome::polling(
                format!("waiting for firewall {firewall} to phone home; {state}"),
                poll_interval,
            )),
        }
    }

    /// Writes the serving firewall and the egress addresses into the status.
    fn record(&self, pass: &mut Pass, roles: Roles<'_>, was_ready: bool) {
        let status = pass.status_mut();
        let serving = roles.serving().map_or_else(FirewallStatus::cleared, |firewall| {
            let partition = Some(&firewall.partition.id).filter(|id| !id.is_empty());
            FirewallStatus::of(partition.unwrap_or(&self.shoot.owner.partition), &firewall.id, was_ready)
        });
        serving.write_into(&mut status.provider_status);

        // Keep the old list. The ACL extension would block egress IPs that are missing from it.
        let Some(egress) = &self.egress else { return };
        let networks = roles.serving().into_iter().chain(roles.newest()).flat_map(Firewall::networks);
        let external = networks.filter(|network| network.kind == "external").flat_map(|network| &network.ips);
        let addresses = external.filter_map(|ip| ip.parse().ok()).chain(egress.iter().copied());
        let cidrs: BTreeSet<String> = addresses.map(|address| IpNet::from(address).to_string()).collect();
        status.egress_cidrs = (!cidrs.is_empty()).then(|| cidrs.into_iter().collect());
    }
}

fn too_many(found: &[Firewall], recorded: &FirewallStatus) -> Failure {
    let named = recorded.machine().map_or("none".into(), |machine| format!("machine {machine}"));
    let cause = format!(
        "the shoot has several firewalls: {}; the status names {named}; free all but one",
        comma_list(found)
    );
    with_code(code::DEPENDENCIES, ATTEMPT, cause)
}

fn report_adoption(pass: &mut Pass, serving: Option<&Firewall>, recorded: &FirewallStatus) {
    match (serving, recorded.machine()) {
        (Some(firewall), None) => pass.emit_event("FirewallAdopted", format!("Adopted firewall {firewall}")),
        (Some(firewall), Some(machine)) if firewall.id != machine => {
            pass.emit_warning(
                "FirewallMismatch",
                format!("Adopted firewall {firewall}; the status named machine {machine}"),
            );
        }
        (None, Some(machine)) => {
            pass.emit_warning("FirewallLost", format!("The firewall on machine {machine} is gone"));
        }
        _ => {}
    }
}
