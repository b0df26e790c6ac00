//! One run of a life cycle with faults, from an empty namespace to an empty namespace.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result};

use super::actors::Actor;
use super::baseline::Baseline;
use super::cases::{Aim, Case};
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
    cases: &'a [&'a Case],
    /// The faults at writes, in the order of the proxy's aims.
    aims: &'a RefCell<Vec<Aim>>,
    latest_built: Cell<Stage>,
}

/// Runs these cases together, and fails if the oracle finds a problem. Returns for each case whether a fault of
/// it was triggered.
pub async fn disturbed<C: LifeCycle>(cases: &[&Case], baseline: &Baseline) -> Result<Vec<bool>> {
    let (aims, proxy) = (&RefCell::<Vec<Aim>>::default(), &FaultProxy::default());
    let run_stages = async |fixture: &C::Fixture| {
        let cycle = &baseline.origin.prepare::<C>(fixture, proxy).await?;
        // The writes of the start count towards the first stage.
        for aim in write_faults(cases).filter(|aim| aim.stage == Stage::Create) {
            proxy.aim(aim.write.clone(), aim.fault.disruption());
            aims.borrow_mut().push(aim);
        }
        proxy.reads().aims = cases.iter().flat_map(|case| case.read_faults()).collect();
        let needs_standby = write_faults(cases).any(|aim| aim.fault.needs_standby());
        let run = Run {
            bystanders: cycle.bystanders(fixture).await?,
            replicas: Replicas::start(fixture, proxy, needs_standby).await?,
            oracle: Oracle::new(fixture, cycle, proxy)?,
            latest_built: Cell::new(Stage::Create),
            baseline,
            cases,
            aims,
        };
        match cases {
            [Case::AtRest(fault)] => run.through_api_server_fault(*fault).await,
            _ => run.through_faults().await,
        }
    };
    let outcome = Box::pin(scenario_for::<C>(cases).run(run_stages)).await;

    let at_writes = proxy.hits().into_iter().map(|aim| aims.borrow()[aim].to_string());
    let hits: Vec<_> = at_writes.chain(proxy.reads().hits().iter().map(ToString::to_string)).collect();
    outcome.with_context(|| format!("after the faults {hits:?}"))?;
    let was_triggered = |case: &&Case| match case {
        Case::AtRest(_) => true,
        Case::Storm { .. } => !hits.is_empty(),
        Case::At(_) | Case::AtRead(_) => hits.contains(&case.to_string()),
    };
    Ok(cases.iter().map(was_triggered).collect())
}

fn write_faults(cases: &[&Case]) -> impl Iterator<Item = Aim> {
    cases.iter().flat_map(|case| case.write_faults())
}

fn scenario_for<C: LifeCycle>(cases: &[&Case]) -> Scenario<C::Fixture> {
    let mut scenario = C::scenario().stopped().on_recent_plane();
    for Aim { fault, .. } in write_faults(cases) {
        if fault.needs_resyncs() {
            scenario = scenario.flag("--sync-period", RESYNC);
        }
        // Nothing may be created in a namespace that is being deleted, not even an event.
        if fault == Fault::By(Actor::NamespaceDeleted) {
            scenario = scenario.allow_forbidden();
        }
    }
    match cases {
        [Case::AtRest(ApiServerFault::EtcdCompacted)] => scenario.api_server_flags(&EXPIRING_WATCHES),
        // An API server that is starting refuses requests until it has loaded its roles.
        [Case::AtRest(ApiServerFault::ApiServerRestarted)] => scenario.private(|_| {}).allow_forbidden(),
        _ => scenario,
    }
}

impl<C: LifeCycle> Run<'_, C> {
    /// After a fault, the state matches the undisturbed run again at the end of that stage. Only the deletion
    /// can reveal more, so a stage in between is left out unless faults are still to come.
    async fn through_faults(&self) -> Result<()> {
        let proxy = self.oracle.proxy;
        let is_disturbed = || !proxy.hits().is_empty() || !proxy.reads().hits().is_empty();
        let read_stages: Vec<_> = proxy.reads().aims.iter().filter_map(Stage::of).collect();
        let has_later_faults = (write_faults(self.cases).map(|aim| aim.stage).chain(read_stages.clone()))
            .any(|stage| stage != Stage::Create);
        for &(mut stage) in self.baseline.origin.stages() {
            if stage == Stage::Change && is_disturbed() && !has_later_faults {
                continue;
            }
            self.begin(stage).await?;
            // Some reads happen only in the forced passes at the end of a stage.
            let awaits_read = read_stages.contains(&stage);
            loop {
                let until_quiet = awaits_read || is_disturbed() || stage == Stage::Delete;
                tokio::select! {
                    finished = self.finish(stage, until_quiet) => break finished?,
                    aim = proxy.until_triggered() => {
                        stage = Box::pin(self.apply_fault(self.fault_of(aim), stage)).await?;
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

    fn fault_of(&self, aim: usize) -> Fault {
        self.aims.borrow()[aim].fault
    }

    pub async fn begin(&self, stage: Stage) -> Result<()> {
        // Deleting creates nothing, so the previous stage's tally remains the upper bound, even if that stage
        // did not finish.
        if stage != Stage::Delete {
            self.latest_built.set(stage);
        }
        if stage != Stage::Create {
            self.aim_at_writes_of(stage);
        }
        self.baseline.origin.begin(&self.oracle, stage).await
    }

    /// Counts each write from the start of its stage, because the faults of an earlier stage may have added some.
    fn aim_at_writes_of(&self, stage: Stage) {
        let (proxy, so_far) = (self.oracle.proxy, self.oracle.proxy.writes());
        for aim in write_faults(self.cases).filter(|aim| aim.stage == stage) {
            let is_alike = |write: &Write| write.what == aim.write.what;
            let undisturbed =
                self.baseline.writes.iter().filter(|(its, write)| *its < stage && is_alike(write));
            let nth = aim.write.nth - undisturbed.count() + so_far.iter().filter(|it| is_alike(it)).count();
            proxy.aim(Write { nth, ..aim.write.clone() }, aim.fault.disruption());
            self.aims.borrow_mut().push(aim);
        }
    }

    pub async fn run_stage(&self, stage: Stage) -> Result<()> {
        self.begin(stage).await?;
        self.finish(stage, true).await
    }

    /// Waits for the end of a stage. No pass is forced until the expected state is reached, so a controller
    /// that misses a requeue fails.
    pub async fn finish(&self, stage: Stage, until_quiet: bool) -> Result<()> {
        let (oracle, expected) = (&self.oracle, self.baseline.after(stage)?);
        let was_restored = oracle.proxy.hits().into_iter().any(|aim| self.fault_of(aim).is_restore());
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
