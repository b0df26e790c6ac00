//! One run of a life cycle, from an empty namespace to an empty namespace.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::actors::{self, Actor};
use super::fault::{ApiServerFault, Case, Fault};
use super::life_cycle::{LifeCycle, Stage};
use super::oracle::{Oracle, Snapshot};
use super::replicas::Replicas;
use crate::fault_proxy::{FaultProxy, Side, Write};
use crate::read_faults::ReadPoint;
use crate::{Kind, Presence, eventually};

/// How long watches stay frozen. This spans several resyncs.
const STALE_TIME: Duration = Duration::from_millis(1500);
const RESYNC: &str = "400ms";
const OUTAGE: Duration = Duration::from_secs(3);
/// The shortest retry delay is 100 ms, and doubles. A loop without a delay sends hundreds.
const MOST_REQUESTS_PER_SECOND_OF_OUTAGE: u128 = 20;
/// Flags that make watches expire quickly. Without its watch cache, the API server serves watches from etcd.
const EXPIRING_WATCHES: [&str; 2] = ["--watch-cache=false", "--etcd-compaction-interval=1s"];

/// What an undisturbed run does.
#[derive(Default)]
pub struct Baseline {
    pub writes: Vec<(Stage, Write)>,
    pub reads: Vec<ReadPoint>,
    /// One for each stage.
    snapshots: Vec<Snapshot>,
}

pub async fn undisturbed<C: LifeCycle>() -> Result<Baseline> {
    let mut baseline = Baseline::default();
    let record = async |fixture: &C::Fixture| {
        let proxy = &FaultProxy::default();
        let cycle = &C::prepare(fixture, proxy).await?;
        let bystanders = cycle.bystanders(fixture).await?;
        let (oracle, _replicas) =
            (Oracle { fixture, cycle, proxy }, Replicas::start(fixture, proxy, false).await?);
        for stage in Stage::ALL {
            proxy.reads().stage = format!("{stage:?}");
            cycle.begin(fixture, stage).await?;
            cycle.finish(fixture, stage).await?;
            oracle.until_quiet().await?;
            baseline.snapshots.push(oracle.snapshot().await?);
            let new = proxy.writes().split_off(baseline.writes.len());
            baseline.writes.extend(new.into_iter().map(|write| (stage, write)));
        }
        baseline.reads = std::mem::take(&mut proxy.reads().points);
        oracle.ensure_nothing_left(&baseline.snapshots[Stage::Delete as usize], &bystanders).await
    };
    Box::pin(C::scenario().stopped().run(record)).await?;
    Ok(baseline)
}

/// Runs one case, and fails if the oracle finds a problem. Returns whether the fault was triggered.
pub async fn disturbed<C: LifeCycle>(case: &Case, baseline: &Baseline) -> Result<bool> {
    let (mut scenario, mut was_triggered) = (C::scenario().stopped(), false);
    match case {
        Case::At(_, fault) if fault.needs_resyncs() => scenario = scenario.flag("--sync-period", RESYNC),
        // Nothing may be created in a namespace that is being deleted, not even an event.
        Case::At(_, Fault::By(Actor::NamespaceDeleted)) => scenario = scenario.allow_forbidden(),
        Case::At(..) | Case::AtRead(_) => {}
        Case::AtRest(ApiServerFault::EtcdCompacted) => {
            scenario = scenario.api_server_flags(&EXPIRING_WATCHES);
        }
        // An API server that is starting refuses requests until it has loaded its roles.
        Case::AtRest(ApiServerFault::ApiServerRestarted) => {
            scenario = scenario.private(|_| {}).allow_forbidden();
        }
    }
    let run_stage = async |fixture: &C::Fixture| {
        let proxy = &FaultProxy::default();
        let cycle = &C::prepare(fixture, proxy).await?;
        let mut fault = None;
        match case {
            Case::At(write, its_fault) => proxy.aim(write.clone(), fault.insert(*its_fault).disruption()),
            Case::AtRead(point) => proxy.reads().aim = Some(point.clone()),
            Case::AtRest(_) => {}
        }
        let run = Run {
            bystanders: cycle.bystanders(fixture).await?,
            replicas: Replicas::start(fixture, proxy, fault.is_some_and(Fault::needs_standby)).await?,
            oracle: Oracle { fixture, cycle, proxy },
            pending: Cell::new(fault),
            latest_built: Cell::new(Stage::Create),
            ignored_facts: match fault {
                Some(Fault::By(Actor::Restored | Actor::Moved)) => C::LOST_IN_RESTORE,
                _ => &[],
            },
            baseline,
        };
        match case {
            Case::At(..) => run.through_fault().await?,
            Case::AtRead(point) => run.through_read_fault(point).await?,
            Case::AtRest(fault) => run.through_api_server_fault(*fault).await?,
        }
        was_triggered = match case {
            Case::AtRead(_) => proxy.reads().was_triggered(),
            _ => run.pending.get().is_none(),
        };
        Ok(())
    };
    Box::pin(scenario.run(run_stage)).await?;
    Ok(was_triggered)
}

struct Run<'a, C: LifeCycle> {
    oracle: Oracle<'a, C>,
    replicas: Replicas<'a>,
    baseline: &'a Baseline,
    bystanders: String,
    /// The fault, until it has been triggered.
    pending: Cell<Option<Fault>>,
    latest_built: Cell<Stage>,
    ignored_facts: &'static [&'static str],
}

impl<C: LifeCycle> Run<'_, C> {
    async fn through_fault(&self) -> Result<()> {
        for stage in Stage::ALL {
            self.begin(stage).await?;
            tokio::select! {
                finished = self.finish(stage, stage == Stage::Delete) => finished?,
                () = self.oracle.proxy.until_triggered() => {
                    let fault = self.pending.take().context("the fault was triggered twice")?;
                    let finished = Box::pin(self.apply_fault(fault, stage)).await?;
                    // The state matches the undisturbed run again, so only the deletion stage can reveal
                    // more.
                    return if finished == Stage::Delete { Ok(()) } else { self.run_stage(Stage::Delete).await };
                }
            }
        }
        Ok(())
    }

    /// The proxy injects the fault by itself. As with a write, only the deletion follows the disturbed stage.
    async fn through_read_fault(&self, point: &ReadPoint) -> Result<()> {
        for stage in [Stage::Create, Stage::Change] {
            let is_disturbed = ["Start", &format!("{stage:?}")].contains(&&*point.stage);
            self.begin(stage).await?;
            self.finish(stage, is_disturbed).await?;
            if is_disturbed {
                break;
            }
        }
        self.run_stage(Stage::Delete).await
    }

    async fn begin(&self, stage: Stage) -> Result<()> {
        self.oracle.proxy.reads().stage = format!("{stage:?}");
        // Deleting creates nothing, so the previous stage's tally remains the upper bound, even if that stage
        // did not finish.
        if stage != Stage::Delete {
            self.latest_built.set(stage);
        }
        self.oracle.cycle.begin(self.oracle.fixture, stage).await
    }

    async fn run_stage(&self, stage: Stage) -> Result<()> {
        self.begin(stage).await?;
        self.finish(stage, true).await
    }

    /// Applies the fault to the held write, and then finishes a stage. Returns the stage that it finished.
    async fn apply_fault(&self, fault: Fault, mut stage: Stage) -> Result<Stage> {
        let (Oracle { fixture, cycle, proxy }, Replicas { first, link, .. }) = (&self.oracle, &self.replicas);
        match fault {
            Fault::KilledBefore | Fault::KilledAfter | Fault::KilledThenDeleted => {
                first.kill().await?;
                proxy.release();
                if fault == Fault::KilledThenDeleted && stage != Stage::Delete {
                    stage = Stage::Delete;
                    self.begin(stage).await?;
                } else if fault == Fault::KilledBefore {
                    // The closing checks search this output for secrets, now that the work is half done.
                    first.run(&["plan"]).await?;
                }
                first.start().await?;
            }
            Fault::ReplyLost | Fault::Refused(_) => proxy.release(),
            Fault::Stale | Fault::StaleAndReplyLost => {
                link.freeze_watches();
                proxy.set_watches_frozen(true);
                proxy.release();
                sleep(STALE_TIME).await;
                proxy.set_watches_frozen(false);
                link.thaw_watches();
            }
            Fault::LeaderKilled => first.kill().await.map(|()| proxy.release())?,
            Fault::LeaderFrozen => first.freeze().map(|()| proxy.release())?,
            Fault::LeaderCutOff => {
                link.set_presence(Presence::Silent).await?;
                proxy.release();
                self.replicas.until_lease_lost().await?;
            }
            Fault::CloudUnreachable => {
                proxy.set_cloud_unreachable(true);
                proxy.release();
                self.without_retry_storm(Side::Cloud, async {
                    sleep(OUTAGE).await;
                    Ok(())
                })
                .await?;
                proxy.set_cloud_unreachable(false);
            }
            Fault::By(actor) => stage = Box::pin(self.let_act(actor, stage)).await?,
            Fault::CredentialsRotated => cycle.rotate_credentials(fixture).await.map(|()| proxy.release())?,
        }
        self.finish(stage, true).await?;
        if fault == Fault::LeaderFrozen {
            // The standby is idle, so any write from here on comes from the old leader.
            let earlier = proxy.writes().len();
            first.thaw()?;
            self.replicas.until_lease_lost().await?;
            let writes = proxy.writes().split_off(earlier);
            ensure!(writes.is_empty(), "the old leader wrote after it was thawed: {writes:?}");
        }
        Ok(stage)
    }

    /// Lets someone else act while the reply to a write is held. Returns the stage that must then be finished.
    async fn let_act(&self, actor: Actor, stage: Stage) -> Result<Stage> {
        let Oracle { fixture, cycle, proxy } = self.oracle;
        match actor {
            Actor::Restored | Actor::Moved => {
                self.replicas.first.kill().await?;
                proxy.release();
                let ownerless = actors::recreate::<C>(&fixture.api, actor == Actor::Moved).await?;
                self.replicas.first.start().await?;
                ownerless.adopt(fixture).await.map(|()| stage)
            }
            Actor::Copied => {
                let copies = actors::copy::<C>(&fixture.api).await?;
                proxy.release();
                actors::delete_copies(fixture, &copies).await.map(|()| stage)
            }
            Actor::NamespaceDeleted => {
                let namespace =
                    fixture.api.cluster_scope().object(Kind::new("v1", "Namespace"), &fixture.namespace);
                namespace.delete().await?;
                proxy.release();
                namespace.until_gone().await.map(|()| Stage::Delete)
            }
            // The machines stay as they were changed, so only the deletion can end as the undisturbed run does.
            Actor::Machines(meddling) => {
                cycle.meddle(fixture, meddling).await?;
                proxy.release();
                actors::until_all_reconciled::<C>(fixture).await?;
                self.begin(Stage::Delete).await.map(|()| Stage::Delete)
            }
        }
    }

    async fn through_api_server_fault(&self, fault: ApiServerFault) -> Result<()> {
        let (fixture, Replicas { link, .. }) = (self.oracle.fixture, &self.replicas);
        self.run_stage(Stage::Create).await?;
        if fault == ApiServerFault::ApiServerRestarted {
            self.without_retry_storm(Side::Management, fixture.installation.plane.restart_api_server(&[]))
                .await?;
            self.begin(Stage::Change).await?;
        } else {
            link.set_presence(Presence::Refusing).await?;
            self.begin(Stage::Change).await?;
            self.until_compacted().await?;
            link.set_presence(Presence::Up).await?;
        }
        self.finish(Stage::Change, true).await?;
        self.run_stage(Stage::Delete).await
    }

    /// Waits until etcd has compacted the current revision.
    async fn until_compacted(&self) -> Result<()> {
        let get = async |query: &str| {
            self.oracle.fixture.kubectl(&["get", "--raw", &format!("/api/v1/namespaces?{query}")]).await
        };
        let now = get("").await?.json()?["metadata"]["resourceVersion"].take();
        let query =
            format!("resourceVersionMatch=Exact&resourceVersion={}", now.as_str().unwrap_or_default());
        eventually("etcd is compacted", async || get(&query).await, |reply| reply.stderr.contains("Expired"))
            .await
            .map(drop)
    }

    async fn without_retry_storm(&self, side: Side, outage: impl Future<Output = Result<()>>) -> Result<()> {
        let (start, earlier) = (Instant::now(), self.oracle.proxy.requests_to(side));
        outage.await?;
        let (time, requests) = (start.elapsed(), self.oracle.proxy.requests_to(side) - earlier);
        let most = time.max(OUTAGE).as_millis() * MOST_REQUESTS_PER_SECOND_OF_OUTAGE / 1000;
        ensure!(requests as u128 <= most, "a storm of retries: {requests} requests in an outage of {time:?}");
        Ok(())
    }

    /// Waits for the end of a stage. No pass is forced until the expected state is reached, so a controller
    /// that misses a requeue fails.
    async fn finish(&self, stage: Stage, until_quiet: bool) -> Result<()> {
        let (oracle, expected) = (&self.oracle, &self.baseline.snapshots[stage as usize]);
        let most = &self.baseline.snapshots[self.latest_built.get() as usize];
        let wait = async {
            oracle.cycle.finish(oracle.fixture, stage).await?;
            oracle.until_matches(expected, self.ignored_facts).await?;
            if until_quiet {
                oracle.until_quiet().await?;
                oracle.until_matches(expected, self.ignored_facts).await?;
            }
            Ok(())
        };
        Box::pin(oracle.watching(most, &self.bystanders, wait))
            .await
            .with_context(|| format!("in the stage {stage:?}"))
    }
}
