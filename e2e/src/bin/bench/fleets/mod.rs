//! The work that each provider is given.

mod crit;
mod gardener;
mod hive;
mod packet;
mod vsphere;

use anyhow::Result;
use keelson_e2e::harness::{Controller, Fixture, Kind, Object, Scenario};

pub use self::crit::CritFleet;
pub use self::gardener::GardenerFleet;
pub use self::hive::HiveFleet;
pub use self::packet::PacketFleet;
pub use self::vsphere::{GoFleet, VsphereFleet};

pub trait Fleet {
    type Fixture: Fixture;

    /// What it consists of, in the plural.
    const MEMBERS: &str;
    /// The kind that has one object for each of those.
    const KIND: Kind<'static>;

    fn is_ready(member: &Object) -> bool;

    fn far_side_calls(fixture: &Self::Fixture) -> Result<FarSideCalls>;

    fn scenario(&self, _size: usize) -> Result<Scenario<Self::Fixture>> {
        Ok(Scenario::default())
    }

    /// Returns the controller that is to be measured.
    async fn prepare<'a>(&'a self, fixture: &'a Self::Fixture) -> Result<&'a Controller> {
        Ok(fixture.controller.run_as_installed())
    }

    /// Creates this many members and what they share, and waits for nothing.
    async fn add_cluster(&self, fixture: &Self::Fixture, name: &str, members: usize) -> Result<()>;

    /// The last step before the controller is started on the whole fleet.
    async fn populated(&self) -> Result<()> {
        Ok(())
    }
}

/// Calls to the cloud and to other clusters.
#[derive(Default)]
pub struct FarSideCalls {
    pub all: usize,
    pub changing: usize,
}

impl FarSideCalls {
    fn and<Call>(self, calls: &[Call], is_changing: impl Fn(&Call) -> bool) -> Self {
        let changing = calls.iter().filter(|call| is_changing(call)).count();
        Self { all: self.all + calls.len(), changing: self.changing + changing }
    }
}
