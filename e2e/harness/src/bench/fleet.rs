//! The workload that the benchmark gives each provider.

use std::time::Duration;

use anyhow::{Result, bail};

use crate::{Controller, Fixture, Kind, Object, Scenario};

/// The objects that the benchmark gives a provider, and how it reads the provider's simulator.
#[expect(async_fn_in_trait, reason = "these futures never move to another thread")]
pub trait Fleet {
    /// The provider's fixture.
    type Fixture: Fixture;

    /// What the fleet consists of, in the plural, such as "machines".
    const MEMBERS: &str;
    /// The kind that has one object for each member of the fleet.
    const KIND: Kind<'static>;
    /// How many members each cluster has.
    const CLUSTER_SIZE: usize = 10;
    /// Whether each cluster is a server of its own, which [`Self::silence_clusters`] can make hang.
    const HAS_REMOTE_CLUSTERS: bool = false;
    /// Whether the controller is told of changes in its cloud, and [`Self::disrupt`] measures how soon.
    const FOLLOWS_CLOUD: bool = false;

    /// Whether an object of [`Self::KIND`] is ready.
    fn is_ready(member: &Object) -> bool;

    /// Counts the calls that the simulator has received so far.
    fn cloud_calls(fixture: &Self::Fixture) -> Result<CloudCalls>;

    /// The set-up for a fleet of this size.
    fn scenario(&self, _size: usize) -> Result<Scenario<Self::Fixture>> {
        Ok(Scenario::default())
    }

    /// Returns the controller that is to be measured.
    async fn prepare<'a>(&'a self, fixture: &'a Self::Fixture) -> Result<&'a Controller> {
        Ok(fixture.controller.run_as_installed())
    }

    /// Creates a cluster with this many members. It does not wait for them to be ready.
    async fn add_cluster(&self, fixture: &Self::Fixture, name: &str, members: usize) -> Result<()>;

    /// Like [`Self::add_cluster`], but the members' servers are running already.
    async fn add_ready_made_cluster(
        &self,
        _fixture: &Self::Fixture,
        _name: &str,
        _members: usize,
    ) -> Result<()> {
        bail!("this provider has no ready-made fleet")
    }

    /// Disturbs the servers of two ready members. Returns a label for each, and the time until it showed.
    async fn disrupt(
        &self,
        _fixture: &Self::Fixture,
        _members: [&Object; 2],
    ) -> Result<Vec<(&str, Duration)>> {
        Ok(Vec::new())
    }

    /// Makes this many of the oldest clusters accept connections, and never answer.
    async fn silence_clusters(&self, _fixture: &Self::Fixture, _count: usize) -> Result<()> {
        bail!("this provider has no remote clusters")
    }

    /// Runs after all objects are created and before the controller starts.
    async fn populated(&self) -> Result<()> {
        Ok(())
    }
}

/// Calls to the cloud and to other clusters.
#[derive(Default)]
pub struct CloudCalls {
    /// Reads and mutating calls together.
    pub all: usize,
    /// The mutating calls alone.
    pub mutating: usize,
}

impl CloudCalls {
    /// Adds these calls to the counts.
    pub fn and<Call>(self, calls: &[Call], is_mutating: impl Fn(&Call) -> bool) -> Self {
        let mutating = calls.iter().filter(|call| is_mutating(call)).count();
        Self { all: self.all + calls.len(), mutating: self.mutating + mutating }
    }
}
