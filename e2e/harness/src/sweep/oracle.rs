//! Decides whether a run ended correctly, from the state of the API server and the simulators alone.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::facts::{Masks, difference, facts_of};
use super::life_cycle::{LifeCycle, Tally};
use crate::fault_proxy::FaultProxy;
use crate::{eventually, witness};

/// Passes that are still running may write, so several rounds are allowed before the writes must stop.
const MAX_ROUNDS_UNTIL_QUIET: usize = 5;
const QUIET_TIME: Duration = Duration::from_millis(200);

/// The state of the API server and the cloud at the end of a stage.
#[derive(Debug)]
pub struct Snapshot {
    /// The facts, without values that differ between runs.
    facts: Vec<String>,
    tally: Tally,
}

pub struct Oracle<'a, C: LifeCycle> {
    pub fixture: &'a C::Fixture,
    pub cycle: &'a C,
    pub proxy: &'a FaultProxy,
    masks: Masks,
}

impl<'a, C: LifeCycle> Oracle<'a, C> {
    pub fn new(fixture: &'a C::Fixture, cycle: &'a C, proxy: &'a FaultProxy) -> Result<Self> {
        Ok(Self { fixture, cycle, proxy, masks: Masks::with(C::GENERATED)? })
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot { facts: self.facts().await?, tally: self.cycle.tally(self.fixture).await? })
    }

    async fn facts(&self) -> Result<Vec<String>> {
        let mut facts = self.cycle.cloud_state(self.fixture).await?;
        for &kind in C::RECONCILED.iter().chain(C::OTHERS) {
            for object in self.fixture.api.list(kind).await? {
                facts.extend(facts_of(&object));
            }
        }
        Ok(facts.into_iter().map(|fact| self.masks.apply(fact)).collect())
    }

    /// How the state differs from a snapshot. A leak or a stuck finalizer shows as an extra fact. Facts that
    /// contain one of the `ignored` texts are not compared.
    pub async fn differences(&self, expected: &Snapshot, ignored: &[&str]) -> Result<Vec<String>> {
        let mut lines = difference(&self.facts().await?, &expected.facts);
        lines.retain(|line| !ignored.iter().any(|part| line.contains(part)));
        Ok(lines)
    }

    /// Waits until there are no [differences](Self::differences).
    pub async fn until_matches(&self, expected: &Snapshot, ignored: &[&str]) -> Result<()> {
        let differences = async || self.differences(expected, ignored).await;
        eventually("the state is that of the undisturbed run", differences, Vec::is_empty).await.map(drop)
    }

    /// Checks that the undisturbed run leaks nothing, because all other runs are compared with it.
    pub async fn ensure_nothing_left(&self, end: &Snapshot, bystanders: &str) -> Result<()> {
        let left = self.cycle.cloud_state(self.fixture).await?;
        ensure!(left.is_empty(), "it leaves {left:?}");
        self.watching(end, bystanders, async { Ok(()) }).await
    }

    /// Runs `wait`, and fails early if a duplicate appears or a bystander is changed. Either could otherwise
    /// make the wait run until its timeout.
    pub async fn watching(
        &self,
        most: &Snapshot,
        bystanders: &str,
        wait: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let check = async || {
            ensure_no_duplicate(&self.cycle.tally(self.fixture).await?, &most.tally)?;
            let now = self.cycle.bystanders(self.fixture).await?;
            ensure!(
                now == bystanders,
                "another tenant's resources were touched:\n{bystanders}\nbecame\n{now}"
            );
            Ok(())
        };
        let monitor = async {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                check().await?;
            }
        };
        tokio::select! {
            waited = wait => waited?,
            failed = monitor => return failed,
        }
        check().await
    }

    /// Forces passes over every object, until a whole round of them writes nothing.
    pub async fn until_quiet(&self) -> Result<()> {
        let mut writes = Vec::new();
        for _ in 0..MAX_ROUNDS_UNTIL_QUIET {
            let (earlier, mut objects) = (self.proxy.writes().len(), Vec::new());
            for &kind in C::RECONCILED {
                let listed = self.fixture.api.list(kind).await?;
                objects.extend(listed.iter().map(|object| self.fixture.api.handle(object)));
            }
            witness::nudge(self.fixture, &objects.iter().collect::<Vec<_>>()).await?;
            tokio::time::sleep(QUIET_TIME).await;
            writes = self.proxy.writes().split_off(earlier);
            if writes.is_empty() {
                return Ok(());
            }
        }
        bail!("the writes do not stop: {writes:?}")
    }
}

/// The tallies count every resource that ever existed, so even a short-lived duplicate is caught.
fn ensure_no_duplicate(found: &Tally, expected: &Tally) -> Result<()> {
    for ((what, found), (_, expected)) in found.iter().zip(expected) {
        ensure!(found <= expected, "there were {found} {what}, where the undisturbed run had {expected}");
    }
    Ok(())
}
