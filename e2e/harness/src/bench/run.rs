//! The phases of a measurement: idle, building the fleet, a restart, a resync, a preview, changes in the
//! cloud, and clusters that hang.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use super::Arguments;
use super::figures::{Figures, Unit};
use super::fleet::{CloudCalls, Fleet};
use super::readiness::Readiness;
use super::subject::Subject;
use super::usage::{Cpu, program_size};
use crate::Api;
use crate::merge;
use crate::preview::preview;

/// How many objects are created at once.
const WRITERS: usize = 8;

/// Measures a controller while it is idle, builds the fleet, restarts, and resyncs.
pub async fn measure<F: Fleet>(fleet: &F, arguments: &Arguments) -> Result<Figures> {
    let mut figures = Figures::default();
    let phases = async |fixture: &F::Fixture| {
        let mut run = Run {
            subject: Subject::new(fleet.prepare(fixture).await?)?,
            size: arguments.machines.get(),
            figures: &mut figures,
            fleet,
            fixture,
        };
        run.idle(arguments.secrets).await?;
        let mut readiness = run.build(arguments.ready_made).await?;
        // Long enough that the passes of the restart are over well before the first resync.
        let period = arguments.resync.map_or((run.size / 15).max(20), NonZeroUsize::get);
        run.subject.controller.set_flag("--sync-period", &format!("{period}s"));
        run.restart(&mut readiness).await?;
        run.resync(Duration::from_secs(period.try_into()?)).await?;
        run.preview().await?;
        run.disrupt().await?;
        run.restart_with_hanging_clusters(&mut readiness).await
    };
    let scenario = fleet.scenario(arguments.machines.get())?.stopped();
    // A run must not find the objects of the one before it.
    let scenario = if arguments.runs.get() > 1 { scenario.unshared() } else { scenario };
    Box::pin(scenario.run(phases)).await?;
    Ok(figures)
}

struct Run<'a, F: Fleet> {
    fleet: &'a F,
    fixture: &'a F::Fixture,
    subject: Subject<'a>,
    size: usize,
    figures: &'a mut Figures,
}

/// The cumulative usage at one moment.
struct Usage {
    cpu: Cpu,
    reads: usize,
    writes: usize,
    cloud: CloudCalls,
}

impl<F: Fleet> Run<'_, F> {
    async fn idle(&mut self, secrets: Option<NonZeroUsize>) -> Result<()> {
        self.figures.heading("Idle".into());
        self.subject.start(0).await?;
        self.subject.until_quiet().await?;
        let idle = self.subject.memory()?;
        self.figures.add("Binary", program_size(self.subject.id()?)?, Unit::Mebibytes);
        self.figures.add("Memory", idle.now, Unit::Mebibytes);

        if let Some(count) = secrets {
            add_secrets(&self.fixture.api, count.get()).await?;
            let watching = self.subject.memory()?.peak;
            self.subject.controller.kill().await?;
            self.subject.start(0).await?;
            self.subject.until_quiet().await?;
            let added = watching.max(self.subject.memory()?.peak) - idle.peak;
            self.figures.add(&format!("Added by {count} Secrets"), added, Unit::Mebibytes);
        }
        self.subject.controller.kill().await
    }

    async fn build(&mut self, is_ready_made: bool) -> Result<Readiness> {
        let work = if is_ready_made { "Taking over" } else { "Building" };
        self.figures.heading(format!("{work} {} {}", self.size, F::MEMBERS));
        let clusters = (0..self.size).step_by(F::CLUSTER_SIZE).map(async |first| {
            let name = format!("cluster-{}", first / F::CLUSTER_SIZE);
            let members = F::CLUSTER_SIZE.min(self.size - first);
            if is_ready_made {
                self.fleet.add_ready_made_cluster(self.fixture, &name, members).await
            } else {
                self.fleet.add_cluster(self.fixture, &name, members).await
            }
        });
        stream::iter(clusters).buffer_unordered(WRITERS).try_collect::<()>().await?;
        self.fleet.populated().await?;

        let mut readiness = Readiness::watch(&self.fixture.api, F::KIND, F::is_ready);
        let (before, start) = (self.usage()?, Instant::now());
        self.subject.controller.spawn()?;
        readiness.until(self.size, self.subject.controller).await?;
        self.figures.add("Time until all are ready", start.elapsed().as_secs_f64(), Unit::Seconds);
        self.subject.until_quiet().await?;
        self.report_since(&before).map(|()| readiness)
    }

    /// Measures how long a new object waits after a restart. A start queues every object at once, which is
    /// the worst case for a new object.
    async fn restart(&mut self, readiness: &mut Readiness) -> Result<()> {
        self.figures.heading("One more, just after a restart".into());
        self.subject.controller.kill().await?;
        let restarted = Instant::now();
        self.subject.start(1).await?;
        self.figures.add("Time until the first pass", restarted.elapsed().as_secs_f64(), Unit::Seconds);
        // This object sorts last, both by name and by age.
        self.fleet.add_cluster(self.fixture, "zz-newcomer", 1).await?;
        let start = Instant::now();
        readiness.until(self.size + 1, self.subject.controller).await?;
        self.figures.add("Time until it is ready", start.elapsed().as_secs_f64(), Unit::Seconds);
        self.figures.count("Objects still queued then", self.subject.queued().await?);
        self.subject.until_quiet().await?;
        self.figures.add("Time until the queues are empty", restarted.elapsed().as_secs_f64(), Unit::Seconds);
        self.figures.count("Most passes at once", self.subject.most_passes_at_once());
        Ok(())
    }

    /// Repeats the restart while a tenth of the clusters hang. A new process does not know yet which those are.
    async fn restart_with_hanging_clusters(&mut self, readiness: &mut Readiness) -> Result<()> {
        if !F::HAS_REMOTE_CLUSTERS {
            return Ok(());
        }
        let hanging = self.size / F::CLUSTER_SIZE / 10;
        self.figures.heading(format!("A restart while {hanging} clusters hang"));
        self.subject.controller.kill().await?;
        self.fleet.silence_clusters(self.fixture, hanging).await?;
        self.subject.controller.set_flag("--sync-period", "24h");
        let restarted = Instant::now();
        self.subject.start(1).await?;
        self.fleet.add_cluster(self.fixture, "zz-second-newcomer", 1).await?;
        let start = Instant::now();
        readiness.until(self.size + 2, self.subject.controller).await?;
        self.figures.add("Time until one more is ready", start.elapsed().as_secs_f64(), Unit::Seconds);
        self.subject.until_queued_at_most(hanging * F::CLUSTER_SIZE).await?;
        self.figures.add(
            "Time until the others are served",
            restarted.elapsed().as_secs_f64(),
            Unit::Seconds,
        );
        self.figures.count("Most passes at once", self.subject.most_passes_at_once());
        self.figures.add("Peak memory", self.subject.memory()?.peak, Unit::Mebibytes);
        Ok(())
    }

    async fn resync(&mut self, period: Duration) -> Result<()> {
        self.figures.heading(format!("At rest, over one resync of {period:?}"));
        let (before, passes) = (self.usage()?, self.subject.passes().await?);
        // Jitter makes each object's period up to a tenth longer.
        sleep(period.mul_f64(1.1)).await;
        self.figures.count("Passes", self.subject.passes().await? - passes);
        self.report_since(&before)
    }

    /// Times `plan -f` on a file that labels one member. A Go controller has no such command.
    async fn preview(&mut self) -> Result<()> {
        if !std::ptr::eq(self.subject.controller, &raw const self.fixture.controller) {
            return Ok(());
        }
        self.figures.heading("Planning one file".into());
        let member =
            self.fixture.api.cluster_scope().list(F::KIND).await?.pop().context("the fleet is empty")?;
        let mut manifest = member.as_restored();
        let metadata =
            json!({"namespace": member["metadata"]["namespace"], "labels": {"example.com/tier": "edited"}});
        merge(&mut manifest, json!({"metadata": metadata}));
        let start = Instant::now();
        let planned = preview(self.fixture, &[manifest], &[]).await?;
        self.figures.add("Time", start.elapsed().as_secs_f64(), Unit::Seconds);
        ensure!(planned.code < 2, "{planned:?}");
        self.figures.count("Objects planned", planned.plan.items("/objects").count());
        Ok(())
    }

    /// Measures how soon a change in the cloud shows, with a sync period that is too long to find it.
    async fn disrupt(&mut self) -> Result<()> {
        if !F::FOLLOWS_CLOUD {
            return Ok(());
        }
        self.figures.heading("Changed behind its back".into());
        self.subject.controller.kill().await?;
        self.subject.controller.set_flag("--sync-period", "24h");
        self.subject.start(1).await?;
        self.subject.until_quiet().await?;
        let members = self.fixture.api.cluster_scope().list(F::KIND).await?;
        // A simulator may go on working through the new subscription, and report no change until it is done.
        let start = Instant::now();
        self.subject.until_simulators_rest().await?;
        self.figures.add("Time until the simulators rest", start.elapsed().as_secs_f64(), Unit::Seconds);
        let before = self.usage()?;
        let [first, .., last] = members.as_slice() else { bail!("the fleet has fewer than two members") };
        for (label, time) in self.fleet.disrupt(self.fixture, [first, last]).await? {
            self.figures.add(label, time.as_secs_f64(), Unit::Seconds);
        }
        self.report_since(&before)
    }

    fn usage(&self) -> Result<Usage> {
        let mut calls = self.subject.controller.api_calls()?;
        // Gardener's heartbeat lease is not work on the fleet.
        calls.retain(|call| call.resource != "leases");
        let writes = calls.iter().filter(|call| call.is_write()).count();
        let cloud = F::cloud_calls(self.fixture)?;
        Ok(Usage { cpu: Cpu::now(self.subject.id()?)?, reads: calls.len() - writes, writes, cloud })
    }

    fn report_since(&mut self, before: &Usage) -> Result<()> {
        let (memory, now) = (self.subject.memory()?, self.usage()?);
        let figures = &mut *self.figures;
        figures.add("Controller CPU", now.cpu.controller - before.cpu.controller, Unit::Seconds);
        figures.add("Peak memory", memory.peak, Unit::Mebibytes);
        figures.count("Kubernetes reads", now.reads - before.reads);
        figures.count("Kubernetes writes", now.writes - before.writes);
        figures.count("Cloud calls", now.cloud.all - before.cloud.all);
        figures.count("Cloud calls that change", now.cloud.mutating - before.cloud.mutating);
        figures.add("CPU of the API servers", now.cpu.servers - before.cpu.servers, Unit::Seconds);
        figures.add("CPU of the simulators", now.cpu.simulators - before.cpu.simulators, Unit::Seconds);
        Ok(())
    }
}

/// Creates unrelated Secrets, each about the size of a certificate with its key.
async fn add_secrets(api: &Api, count: usize) -> Result<()> {
    let secrets = (0..count).map(async |number| {
        let (metadata, data) =
            (json!({"name": format!("other-{number}")}), json!({"value": "x".repeat(4096)}));
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
        api.create(secret).await.map(drop)
    });
    stream::iter(secrets).buffer_unordered(WRITERS).try_collect().await
}
