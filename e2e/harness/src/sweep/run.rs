//! One run of a life cycle with faults, from an empty namespace to an empty namespace.

use std::cell::Cell;

use anyhow::{Context, Result};

use super::actors::Actor;
use super::baseline::Baseline;
use super::cases::Case;
use super::fault::{ApiServerFault, Fault};
use super::life_cycle::{LifeCycle, Stage};
use super::oracle::Oracle;
use super::replicas::Replicas;
use crate::Scenario;
use crate::fault_proxy::{FaultProxy, Write};

const RESYNC: &str = "400ms";
/// Flags that make watches expire quickly. Without its watch cache, the API server serves watches from etcd.
const EXPIRING_WATCHES: [&str; 2] = ["--watch-cache=false", "--etcd-compaction-interval=1s"];

pub struct Run<'a, C: LifeCycle> {
    pub oracle: Oracle<'a, C>,
    pub replicas: Replicas<'a>,
    baseline: &'a Baseline,
    bystanders: String,
    /// The faults at writes, in the order of the proxy's aims.
    faults: &'a [(Write, Fault)],
    latest_built: Cell<Stage>,
}

/// Runs one case, and fails if the oracle finds a problem. Returns whether a fault was triggered.
pub async fn disturbed<C: LifeCycle>(case: &Case, baseline: &Baseline) -> Result<bool> {
    let (faults, proxy) = (&case.write_faults(), &FaultProxy::default());
    let run_stages = async |fixture: &C::Fixture| {
        let cycle = &baseline.origin.prepare::<C>(fixture, proxy).await?;
        for (write, fault) in faults {
            proxy.aim(write.clone(), fault.disruption());
        }
        proxy.reads().aims = case.read_faults();
        let needs_standby = faults.iter().any(|(_, fault)| fault.needs_standby());
        let run = Run {
            bystanders: cycle.bystanders(fixture).await?,
            replicas: Replicas::start(fixture, proxy, needs_standby).await?,
            oracle: Oracle::new(fixture, cycle, proxy)?,
            latest_built: Cell::new(Stage::Create),
            baseline,
            faults,
        };
        match case {
            Case::AtRest(fault) => run.through_api_server_fault(*fault).await,
            _ => run.through_faults(case).await,
        }
    };
    let outcome = Box::pin(scenario_for::<C>(case).run(run_stages)).await;

    let at_writes = proxy.hits().into_iter().map(|aim| format!("{},{}", faults[aim].0, faults[aim].1));
    let hits: Vec<_> = at_writes.chain(proxy.reads().hits().iter().map(ToString::to_string)).collect();
    outcome.with_context(|| format!("after the faults {hits:?}"))?;
    Ok(matches!(case, Case::AtRest(_)) || !hits.is_empty())
}

fn scenario_for<C: LifeCycle>(case: &Case) -> Scenario<C::Fixture> {
    let mut scenario = C::scenario().stopped().on_recent_plane();
    for (_, fault) in case.write_faults() {
        if fault.needs_resyncs() {
            scenario = scenario.flag("--sync-period", RESYNC);
        }
        // Nothing may be created in a namespace that is being deleted, not even an event.
        if fault == Fault::By(Actor::NamespaceDeleted) {
            scenario = scenario.allow_forbidden();
        }
    }
    match case {
        Case::AtRest(ApiServerFault::EtcdCompacted) => scenario.api_server_flags(&EXPIRING_WATCHES),
        // An API server that is starting refuses requests until it has loaded its roles.
        Case::AtRest(ApiServerFault::ApiServerRestarted) => scenario.private(|_| {}).allow_forbidden(),
        _ => scenario,
    }
}

impl<C: LifeCycle> Run<'_, C> {
    /// After a single fault, the state matches the undisturbed run again at the end of that stage. Only the
    /// deletion can reveal more, so any stage in between is left out.
    async fn through_faults(&self, case: &Case) -> Result<()> {
        let (proxy, is_storm) = (self.oracle.proxy, matches!(case, Case::Storm { .. }));
        let is_disturbed = || !proxy.hits().is_empty() || !proxy.reads().hits().is_empty();
        for &(mut stage) in self.baseline.origin.stages() {
            if stage == Stage::Change && is_disturbed() && !is_storm {
                continue;
            }
            self.begin(stage).await?;
            // Some reads happen only in the forced passes at the end of a stage.
            let awaits_read = case.read_faults().iter().any(|point| point.stage == format!("{stage:?}"));
            loop {
                let until_quiet = awaits_read || is_disturbed() || stage == Stage::Delete;
                tokio::select! {
                    finished = self.finish(stage, until_quiet) => break finished?,
                    aim = proxy.until_triggered() => {
                        stage = Box::pin(self.apply_fault(self.faults[aim].1, stage)).await?;
                        proxy.rearm();
                    }
                }
            }
            if stage == Stage::Delete {
                break;
            }
        }
        Ok(())
    }

    pub async fn begin(&self, stage: Stage) -> Result<()> {
        // Deleting creates nothing, so the previous stage's tally remains the upper bound, even if that stage
        // did not finish.
        if stage != Stage::Delete {
            self.latest_built.set(stage);
        }
        self.baseline.origin.begin(&self.oracle, stage).await
    }

    pub async fn run_stage(&self, stage: Stage) -> Result<()> {
        self.begin(stage).await?;
        self.finish(stage, true).await
    }

    /// Waits for the end of a stage. No pass is forced until the expected state is reached, so a controller
    /// that misses a requeue fails.
    pub async fn finish(&self, stage: Stage, until_quiet: bool) -> Result<()> {
        let (oracle, expected) = (&self.oracle, self.baseline.after(stage)?);
        let was_restored = oracle.proxy.hits().into_iter().any(|aim| self.faults[aim].1.is_restore());
        let ignored = if was_restored { C::LOST_IN_RESTORE } else { &[] };
        let wait = async {
            oracle.cycle.finish(oracle.fixture, stage).await?;
            oracle.until_matches(expected, ignored).await?;
            if until_quiet {
                oracle.until_quiet().await?;
                oracle.until_matches(expected, ignored).await?;
            }
            Ok(())
        };
        let most = self.baseline.after(self.latest_built.get())?;
        Box::pin(oracle.watching(most, &self.bystanders, wait))
            .await
            .with_context(|| format!("in the stage {stage:?}"))
    }
}
