//! Frees the ephemeral IPs that other controllers allocate for a shoot, mostly for its Services.

use std::net::IpAddr;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, DestroyPermit, Destroyer, Failure, Locator, Ownership, Result};

use super::failure::{self, collect_failure};
use super::inventory::{self, Inventory};
use super::owner::Release;
use super::shoot::Shoot;
use crate::api::Infrastructure;
use crate::gardener::Pass;
use crate::metal::{Ip, IpFilter, if_found};

/// Removes the shoot's tags from shared IPs, and frees the IPs that only this shoot uses.
pub async fn release(pass: &mut Pass, shoot: &Shoot<'_>) -> Result<()> {
    let mut failures = Vec::new();
    for ip in ephemeral(shoot).await? {
        if matches!(shoot.owner.release_of(&ip), Some(Release::Keep(_))) {
            collect_failure(retag(pass, shoot, ip.address).await, &mut failures)?;
        }
    }
    collect_failure(pass.destroy(&mut Unshared(shoot)).await, &mut failures)?;
    Ok(failure::combine(failures)?)
}

/// Waits after a shared IP was retagged. The caller then reads the tags again.
///
/// An update replaces all tags and checks no version. Another seed that read the IP before our update would
/// restore our tags with its own update. That update arrives within two request timeouts.
pub fn await_other_seeds(pass: &Pass, shoot: &Shoot<'_>) -> Result<()> {
    let Some(retagged_at) = Inventory::of(pass.object()).retagged_at else { return Ok(()) };
    let period = shoot.stack.metal_timeout.saturating_mul(2).min(shoot.stack.settle_time);
    let waited = Duration::try_from(Timestamp::now().duration_since(retagged_at)).unwrap_or_default();
    pass.wait_for(period.saturating_sub(waited), "waiting to read back the tags of an IP that others use too")
}

/// Lists all ephemeral IPs of the project. A search matches only whole tags, and a Service's tag ends with
/// the Service's name.
async fn ephemeral(shoot: &Shoot<'_>) -> Result<Vec<Ip>, Failure> {
    let filter = IpFilter { kind: Some(Ip::EPHEMERAL), ..IpFilter::default() };
    shoot.metal.ips(&shoot.owner.project, filter).await.attempt("find the IPs of Services")
}

async fn retag(pass: &mut Pass, shoot: &Shoot<'_>, address: IpAddr) -> Result<()> {
    let attempt = format!("release IP {address}");
    let _lock = shoot.stack.ip_locks.lock(address).await;
    pass.save("record when a shared IP is retagged", |object| {
        Inventory::edit(object, |inventory| inventory.retagged_at = Some(Timestamp::now()));
    })
    .await?;
    let Some(ip) = shoot.metal.ip(address).await.attempt(&attempt)? else { return Ok(()) };
    let Some(Release::Keep(tags)) = shoot.owner.release_of(&ip) else { return Ok(()) };
    let change = Change::update(
        "IP",
        format!("{address}: remove this shoot's tags"),
        "the shoot is being deleted, and others use it",
    );
    let change = change.named(address).with_field("tags", &ip.tags, &tags).destructive();
    if_found(pass.change(change, async |permit| shoot.metal.set_tags(permit, &ip, &tags).await).await?)
        .attempt(attempt)?;
    Ok(())
}

/// Locates the IPs that only this shoot uses. They are not recorded, and are known only by their tags.
struct Unshared<'a>(&'a Shoot<'a>);

impl Unshared<'_> {
    fn includes(&self, ip: &Ip) -> bool {
        self.0.owner.release_of(ip) == Some(Release::Free)
    }
}

impl Locator<Infrastructure> for Unshared<'_> {
    type Resource = Ip;

    fn id(ip: &Ip) -> String {
        ip.address.to_string()
    }

    fn recorded_ids(&self, _: &Pass) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn read(&mut self, _: &mut Pass, address: &str) -> Result<Option<Ip>> {
        Ok(self.0.metal.ip(address).await.attempt(format!("read IP {address}"))?)
    }

    async fn search(&mut self, _: &mut Pass) -> Result<Vec<Ip>> {
        Ok(ephemeral(self.0).await?.into_iter().filter(|ip| self.includes(ip)).collect())
    }

    async fn check_ownership(&mut self, _: &mut Pass, ip: &Ip) -> Result<Ownership> {
        let taken = || {
            Failure::new(
                format!("free IP {}", ip.address),
                "another shoot or a machine has started to use it",
            )
        };
        Ok(if self.includes(ip) { Ownership::Ours } else { Ownership::Foreign(taken()) })
    }

    fn record(&self, _: &[Ip], _: &mut Infrastructure) {}

    fn covers_intent(&self, _: &str) -> bool {
        false
    }
}

impl Destroyer<Infrastructure> for Unshared<'_> {
    type Accepted = ();

    fn may_exist_unrecorded(&self, pass: &Pass) -> bool {
        !inventory::has_nothing(pass.object())
    }

    fn describe_destroy(&self, ip: &Ip) -> Change {
        Change::destroy("IP", ip.address.to_string(), "only this shoot used it").named(ip.address)
    }

    async fn destroy(&self, permit: DestroyPermit<'_>, ip: &Ip) -> Result<()> {
        Ok(self.0.metal.free_ip(permit, ip.address).await.attempt(format!("free IP {}", ip.address))?)
    }
}
