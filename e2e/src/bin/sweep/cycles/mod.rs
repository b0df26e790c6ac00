//! Each provider's life cycle, and what the oracle may know of its far side.

mod crit;
mod gardener;
mod hive;
mod packet;
mod vsphere;

use anyhow::Result;
use keelson_e2e::harness::fault_proxy::FaultProxy;
use keelson_e2e::harness::{Api, Fixture, Kind, Scenario, eventually};

pub use self::crit::CritCycle;
pub use self::gardener::GardenerCycle;
pub use self::hive::HiveCycle;
pub use self::packet::PacketCycle;
pub use self::vsphere::VsphereCycle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Create,
    Change,
    Delete,
}

impl Stage {
    pub const ALL: [Self; 3] = [Self::Create, Self::Change, Self::Delete];
}

/// How many of each resource have ever been made.
pub type Tally = Vec<(&'static str, usize)>;

pub trait Cycle: Sized {
    type Fixture: Fixture;

    const NAME: &str;
    /// The kinds that the controller makes passes over.
    const RECONCILED: &[Kind<'static>];
    /// The other kinds that it writes.
    const OTHERS: &[Kind<'static>];

    fn scenario() -> Scenario<Self::Fixture>;

    /// Connects the far side to the proxy, and gives another tenant resources that look much like ours.
    async fn prepare(fixture: &Self::Fixture, proxy: &FaultProxy) -> Result<Self>;

    /// Makes the edits that begin a stage, and waits for nothing. Deletion may begin at any time.
    async fn ask_for(&self, fixture: &Self::Fixture, stage: Stage) -> Result<()>;

    /// Plays core or gardenlet until the stage has ended. It may be dropped at any point, and begun again.
    async fn see_through(&self, fixture: &Self::Fixture, stage: Stage) -> Result<()>;

    /// Revokes the credentials in use, and puts new ones where the controller looks for them.
    async fn rotate_credentials(&self, fixture: &Self::Fixture) -> Result<()>;

    /// Facts about all on the far side that is not a bystander's, in words that are the same in every run.
    async fn far_side(&self, fixture: &Self::Fixture) -> Result<Vec<String>>;

    async fn tally(&self, fixture: &Self::Fixture) -> Result<Tally>;

    /// All that there is to say of the other tenant's resources.
    async fn bystanders(&self, fixture: &Self::Fixture) -> Result<String>;
}

async fn delete_all(api: &Api, kind: Kind<'_>) -> Result<()> {
    for object in api.list(kind).await? {
        api.handle(&object).delete().await?;
    }
    Ok(())
}

/// Deletes each kind once the one before it has gone, as core does.
async fn delete_in_order(api: &Api, kinds: &[Kind<'_>]) -> Result<()> {
    for &kind in kinds {
        delete_all(api, kind).await?;
        until_none(api, kind).await?;
    }
    Ok(())
}

async fn until_none(api: &Api, kind: Kind<'_>) -> Result<()> {
    eventually(&format!("no {} is left", kind.kind), async || api.list(kind).await, Vec::is_empty)
        .await
        .map(drop)
}
