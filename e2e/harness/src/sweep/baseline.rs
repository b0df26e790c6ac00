//! How a run starts, and the undisturbed run with which all others are compared.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::life_cycle::{LifeCycle, Stage};
use super::oracle::{Oracle, Snapshot};
use super::replicas::Replicas;
use crate::fault_proxy::{FaultProxy, Write};
use crate::read_faults::ReadPoint;

/// Who builds what the first stage of a life cycle ends with.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    /// The controller under test.
    Fresh,
    /// The Go controller. In the first stage, our controller takes over.
    GoController,
    /// The binary in `KEELSON_LAST_RELEASE`. In the first stage, the controller under test takes over.
    LastRelease,
}

/// What an undisturbed run does.
pub struct Baseline {
    pub origin: Origin,
    pub writes: Vec<(Stage, Write)>,
    pub reads: Vec<ReadPoint>,
    snapshots: Vec<(Stage, Snapshot)>,
}

impl Origin {
    /// Once a fleet has been taken over, a change to it is like any other. That stage is then left out.
    pub fn stages(self) -> &'static [Stage] {
        if self == Self::Fresh { &Stage::ALL } else { &[Stage::Create, Stage::Delete] }
    }

    /// Sets up everything that exists before the controller under test starts.
    pub async fn prepare<C: LifeCycle>(self, fixture: &C::Fixture, proxy: &FaultProxy) -> Result<C> {
        let cycle = C::prepare(fixture, proxy).await?;
        match self {
            Self::Fresh => return Ok(cycle),
            Self::GoController => cycle.leave_as_go_did(fixture).await?,
            Self::LastRelease => {
                cycle.begin(fixture, Stage::Create).await?;
                // Timestamps have whole seconds, and a resource must look newer than its object.
                sleep(Duration::from_secs(1)).await;
                let old = fixture.controller.replica();
                for flag in C::NEW_FLAGS {
                    old.unset_flag(flag);
                }
                old.start_last_release().await?;
                cycle.finish(fixture, Stage::Create).await?;
                old.terminate()?;
                old.exit_code().await?;
            }
        }
        proxy.reset();
        // The controller finds its work as it starts.
        proxy.reads().stage = format!("{:?}", Stage::Create);
        Ok(cycle)
    }

    /// Makes the edits that begin a stage.
    pub async fn begin<C: LifeCycle>(self, oracle: &Oracle<'_, C>, stage: Stage) -> Result<()> {
        oracle.proxy.reads().stage = format!("{stage:?}");
        if self != Self::Fresh && stage == Stage::Create {
            return Ok(());
        }
        oracle.cycle.begin(oracle.fixture, stage).await
    }
}

impl Baseline {
    pub async fn record<C: LifeCycle>(origin: Origin) -> Result<Self> {
        let mut baseline = Self { origin, writes: Vec::new(), reads: Vec::new(), snapshots: Vec::new() };
        let record = async |fixture: &C::Fixture| {
            let proxy = &FaultProxy::default();
            let cycle = &origin.prepare::<C>(fixture, proxy).await?;
            let (bystanders, inherited) = (cycle.bystanders(fixture).await?, cycle.tally(fixture).await?);
            let oracle = Oracle::new(fixture, cycle, proxy)?;
            let _replicas = Replicas::start(fixture, proxy, false).await?;
            for &stage in origin.stages() {
                origin.begin(&oracle, stage).await?;
                cycle.finish(fixture, stage).await?;
                // An inherited fleet is ready from the start. A forced pass would only make its writes conflict.
                if origin != Origin::Fresh {
                    until_idle(proxy).await;
                }
                let unforced = proxy.reads().points.len();
                oracle.until_quiet().await?;
                proxy.reads().drop_repeats_from(unforced);
                baseline.snapshots.push((stage, oracle.snapshot().await?));
                let new = proxy.writes().split_off(baseline.writes.len());
                baseline.writes.extend(new.into_iter().map(|write| (stage, write)));
            }
            baseline.reads = std::mem::take(&mut proxy.reads().points);
            let built = cycle.tally(fixture).await?;
            ensure!(origin == Origin::Fresh || built == inherited, "it turned {inherited:?} into {built:?}");
            oracle.ensure_nothing_left(baseline.after(Stage::Delete)?, &bystanders).await
        };
        Box::pin(C::scenario().stopped().on_recent_plane().run(record)).await?;
        Ok(baseline)
    }

    /// The state at the end of a stage.
    pub fn after(&self, stage: Stage) -> Result<&Snapshot> {
        let found = self.snapshots.iter().find(|(its_stage, _)| *its_stage == stage);
        Ok(&found.with_context(|| format!("the undisturbed run has no stage {stage:?}"))?.1)
    }
}

/// Waits for a second without a write.
async fn until_idle(proxy: &FaultProxy) {
    let mut earlier = None;
    while earlier != Some(proxy.writes().len()) {
        earlier = Some(proxy.writes().len());
        sleep(Duration::from_secs(1)).await;
    }
}
