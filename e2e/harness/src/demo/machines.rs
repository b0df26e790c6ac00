//! The demo for infrastructure providers. The provider builds a cluster, is killed in the middle of a create,
//! and still ends up with one server per machine.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::sleep;

use super::edit::{self, TemplateEdit};
use super::screen::{Columns, Row, Screen, Tone};
use super::sections::{self, CLUSTER};
use crate::Fixture;
use crate::capi::{BOOTSTRAP_DATA, Cluster, ClusterDraft, Machine, MachineDraft};

const MACHINES: [&str; 5] = ["control-plane-0", "control-plane-1", "control-plane-2", "worker-0", "worker-1"];
const CONTROL_PLANE_MACHINES: usize = 3;
/// The index of the machine whose create is interrupted.
const VICTIM: usize = 2;
/// Machines get their bootstrap data one after another, as they do from kubeadm's provider.
const BOOTSTRAP_INTERVAL: Duration = Duration::from_millis(900);

/// What differs between providers.
#[expect(async_fn_in_trait, reason = "these futures never move to another thread")]
pub trait MachineDemo: Fixture {
    /// The provider's binary.
    const BINARY: &str;
    /// The name of the simulated cloud.
    const CLOUD: &str;
    /// The provider's kinds, for `kubectl get`.
    const KINDS: &str;
    /// The columns of the table of machines.
    const COLUMNS: &Columns;
    /// The exit code of `plan` before the first start. It is 1 if the cluster itself needs a change.
    const FIRST_PLAN_CODE: i32 = 1;

    /// The injected fault that holds back the reply to the interrupted create.
    type Trap;

    /// Simulator settings that are slow enough for a person to follow.
    fn settings() -> Self::Settings;

    /// Finishes the set-up, and returns the simulator's address.
    fn prepare(&self) -> String;

    /// A cluster that is ready to be created.
    fn cluster_draft(&self, name: &str) -> ClusterDraft;

    /// A machine that is ready to be created.
    fn machine_draft(&self, cluster: &Cluster, name: &str) -> MachineDraft;

    /// The templates for the section that shows `plan -f`. It needs the CRD of MachineDeployments.
    fn template_edit(&self) -> Option<TemplateEdit> {
        None
    }

    /// How many mutating calls the simulator has received.
    fn changes_asked(&self) -> usize;

    /// The current rows of the table.
    async fn rows(&self, cluster: &Cluster, machines: &[&str]) -> Result<Vec<Row>>;

    /// Makes the simulator hold back its reply to the create of this machine.
    fn set_trap(&self, victim: &Machine) -> Self::Trap;

    /// Kills the controller once its create is held. Returns two sentences: what has happened, and why that
    /// is dangerous.
    async fn kill(&self, trap: &Self::Trap, victim: &Machine) -> Result<[String; 2]>;

    /// Runs after the controller has restarted. Returns a sentence about how it recovered.
    async fn recover(&self, trap: Self::Trap, victim: &Machine) -> Result<String>;

    /// Checks that each machine has one server. Returns a line for each, and the totals.
    async fn tally(&self, machines: &[Machine]) -> Result<(Vec<String>, String)>;

    /// Checks that no cloud resource is left. Returns a sentence that says so.
    async fn ensure_empty(&self) -> Result<&'static str>;

    /// The `NAME=value` pairs that the binary needs, beside a kubeconfig.
    fn environment(&self) -> Vec<String>;
}

struct Demo<'a, S> {
    screen: &'a Screen,
    fixture: S,
    cluster: Cluster,
    machines: Vec<Machine>,
}

/// Runs the demo of an infrastructure provider.
pub async fn run<S: MachineDemo>(screen: &Screen, keep: bool) -> Result<()> {
    screen.say(&format!("{}, a real Kubernetes API server, and a simulated {}", S::BINARY, S::CLOUD))?;
    let prepare = |fixture: &S| Ok((S::CLOUD, fixture.prepare()));
    let demo = Demo::apply(screen, sections::start(screen, S::BINARY, S::settings(), prepare).await?).await?;
    let sections_in_order = async {
        screen.section("Ask what the controller would do, before it has ever run").await?;
        demo.plan(S::FIRST_PLAN_CODE).await?;
        let trap = demo.provision_until_killed().await?;
        demo.recover(trap).await?;
        demo.count().await?;
        if let Some(templates) = demo.fixture.template_edit() {
            let workers = MACHINES.len() - CONTROL_PLANE_MACHINES;
            edit::show(screen, &demo.fixture, templates, workers, || demo.fixture.changes_asked()).await?;
        }
        if keep { demo.keep_running().await } else { demo.delete().await }
    };
    Box::pin(demo.fixture.explain_failure(sections_in_order, || demo.fixture.simulator_log())).await
}

impl<'a, S: MachineDemo> Demo<'a, S> {
    async fn apply(screen: &'a Screen, fixture: S) -> Result<Self> {
        screen.section("Apply a cluster of three control-plane machines and two workers").await?;
        let cluster = fixture.cluster_draft(CLUSTER).create().await?;
        let mut machines = Vec::new();
        for (index, name) in MACHINES.into_iter().enumerate() {
            let draft = fixture.machine_draft(&cluster, name).without_bootstrap_data();
            machines.push(
                if index < CONTROL_PLANE_MACHINES { draft.control_plane() } else { draft }.create().await?,
            );
        }
        let listed = fixture.kubectl(&["get", S::KINDS, "--output=name"]).await?.success()?;
        screen.note(Tone::Plain, &listed.stdout)?;
        Ok(Self { screen, fixture, cluster, machines })
    }

    async fn plan(&self, expected_code: i32) -> Result<()> {
        sections::plan(self.screen, &self.fixture, expected_code, || self.fixture.changes_asked()).await
    }

    async fn provision_until_killed(&self) -> Result<S::Trap> {
        let victim = &self.machines[VICTIM];
        self.screen.section("Start the controller, and kill it at the worst moment").await?;
        let trap = self.fixture.set_trap(victim);
        let provision = async {
            self.fixture.controller.start().await?;
            self.cluster.until_provisioned().await?;
            bootstrap(&self.machines[..=VICTIM]).await?;
            self.fixture.kill(&trap, victim).await
        };
        let [news, danger] = self.follow(provision).await?;
        self.screen.note(Tone::Bad, &news)?;
        self.screen.note(Tone::Plain, &danger)?;
        self.screen.linger().await;
        Ok(trap)
    }

    async fn recover(&self, trap: S::Trap) -> Result<()> {
        self.screen.section("Start the controller again").await?;
        let provision = async {
            sleep(BOOTSTRAP_INTERVAL).await;
            self.fixture.controller.start().await?;
            bootstrap(&self.machines[VICTIM + 1..]).await?;
            let how = self.fixture.recover(trap, &self.machines[VICTIM]).await?;
            try_join_all(self.machines.iter().map(Machine::until_provisioned)).await.map(|_| how)
        };
        self.screen.note(Tone::Plain, &self.follow(provision).await?)
    }

    async fn count(&self) -> Result<()> {
        self.screen.section("Check the simulator's own records").await?;
        let (lines, totals) = self.fixture.tally(&self.machines).await?;
        self.screen.note(Tone::Plain, &lines.join("\n"))?;
        self.screen.note(Tone::Good, &format!("{totals}: no duplicate.\n\n"))?;
        self.plan(0).await
    }

    async fn delete(&self) -> Result<()> {
        self.screen.section("Delete the workers, the control plane, and then the cluster").await?;
        let delete = async {
            for machine in self.machines.iter().rev() {
                sleep(BOOTSTRAP_INTERVAL / 2).await;
                machine.delete().await?;
            }
            self.cluster.delete().await?;
            self.fixture.ensure_empty().await
        };
        let left = self.follow(delete).await?;
        self.fixture.ensure_nothing_forbidden()?;
        self.fixture.run_closing_checks().await?;
        self.screen.note(Tone::Good, &format!("{left}: nothing leaked."))
    }

    async fn keep_running(&self) -> Result<()> {
        let example_command = format!("delete machine {}", MACHINES[MACHINES.len() - 1]);
        sections::keep_running(
            self.screen,
            &self.fixture,
            S::KINDS,
            &example_command,
            self.fixture.environment(),
        )
        .await
    }

    async fn follow<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let rows = async || self.fixture.rows(&self.cluster, &MACHINES).await;
        Box::pin(self.screen.follow(S::COLUMNS, rows, work)).await
    }
}

async fn bootstrap(machines: &[Machine]) -> Result<()> {
    for machine in machines {
        sleep(BOOTSTRAP_INTERVAL).await;
        machine.provide_bootstrap_data(BOOTSTRAP_DATA).await?;
    }
    Ok(())
}
