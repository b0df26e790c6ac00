//! `crit-controlplane` builds a plane on `capp-packet`, is killed halfway, upgrades it and heals it.

mod table;

use anyhow::{Context, Result, ensure};
use keelson_e2e_packet::Packet;
use keelson_harness::api_fault::nth_create;
use keelson_harness::demo::sections::{self, CLUSTER};
use keelson_harness::demo::{MachineDemo, Screen, Tone};
use keelson_harness::{ApiProxy, Fixture, Kind, Object};

use crate::{Crit, NEXT_VERSION, Plane, Transition, VERSION, spread};

const BINARY: &str = "crit-controlplane";
const KINDS: &str = "critcontrolplanes,machines,critconfigs,packetmachines";
const ZONES: [&str; 3] = ["a", "b", "c"];

struct Story<'a> {
    screen: &'a Screen,
    crit: &'a Crit,
    plane: Plane,
    proxy: ApiProxy,
}

pub async fn run(screen: &Screen, keep: bool) -> Result<()> {
    screen.say(&format!(
        "{BINARY} on capp-packet, a real Kubernetes API server, and a simulated Equinix Metal"
    ))?;
    screen.say("No server boots: the hosts and the workload cluster are simulated.")?;
    let prepare = |crit: &Crit| Ok((Packet::CLOUD, crit.packet()?.metal.url().to_owned()));
    let crit = sections::start(screen, BINARY, Some(Packet::settings()), prepare).await?;
    let telling = async {
        let story = Story::apply(screen, &crit).await?;
        screen.section("Ask what the controller would do, before it has ever run").await?;
        story.plan(1).await?;
        story.provision_until_killed().await?;
        story.recover().await?;
        story.upgrade().await?;
        let newest = story.heal().await?;
        if keep {
            let poke = format!("delete machine {}", newest.name());
            sections::keep_running(screen, &crit, KINDS, &poke, Vec::new()).await
        } else {
            story.delete().await
        }
    };
    Box::pin(crit.explain_failure(telling, || crit.simulator_log())).await
}

impl<'a> Story<'a> {
    async fn apply(screen: &'a Screen, crit: &'a Crit) -> Result<Self> {
        screen.section(&format!("Apply a plane of three replicas of {VERSION}, over three zones")).await?;
        let cluster = crit.cluster(CLUSTER).failure_domains(&ZONES).create().await?;
        cluster.until_provisioned().await?;
        let plane = crit.plane(&cluster).create().await?;
        plane.until("belongs to the Cluster", |plane| plane.owner("Cluster").is_some()).await?;
        let kinds = "clusters,critcontrolplanes,packetclusters,packetmachinetemplates";
        screen.note(Tone::Plain, &crit.kubectl(&["get", kinds, "--output=name"]).await?.success()?.stdout)?;
        Ok(Self { screen, crit, plane, proxy: ApiProxy::interpose(crit).await? })
    }

    async fn plan(&self, expected_code: i32) -> Result<()> {
        let creates = || {
            let writes = self.crit.controller.api_writes().unwrap_or_default();
            writes.iter().filter(|call| call.verb == "create" && call.resource != "events").count()
        };
        sections::plan(self.screen, self.crit, expected_code, creates).await
    }

    async fn provision_until_killed(&self) -> Result<()> {
        self.screen.section("Start the controller, and kill it between two creates").await?;
        let trap = self.proxy.inject(nth_create("machines", 2).hold_reply());
        let provision = async {
            self.crit.controller.start().await?;
            trap.wait_for_hits(1).await?;
            self.crit.controller.kill().await
        };
        self.follow(provision).await?;
        ensure!(self.plane.machines().await?.len() == 2, "the kill came too late");
        self.screen.note(Tone::Bad, "SIGKILL, just after the second Machine was created.")?;
        self.screen.note(
            Tone::Plain,
            "etcd starts with three hosts or not at all. Starting over would make five.",
        )?;
        self.screen.linger().await;
        Ok(())
    }

    async fn recover(&self) -> Result<()> {
        self.screen.section("Start the controller again").await?;
        let provision = async {
            self.crit.controller.start().await?;
            self.plane.until_converged().await
        };
        self.tally(&self.follow(provision).await?, "+++", "no duplicate").await
    }

    async fn upgrade(&self) -> Result<()> {
        self.screen
            .section(&format!("Upgrade to {NEXT_VERSION}: add one, wait for its health, remove one"))
            .await?;
        let roll = async {
            self.plane.set_version(NEXT_VERSION).await?;
            self.plane.until_converged().await
        };
        self.tally(&self.follow(roll).await?, "+-x+-x+-x", "never fewer than 3, nor more than 4").await
    }

    /// Returns one of the Machines that are left.
    async fn heal(&self) -> Result<Object> {
        self.screen.section("A host fails, and a health check flags its Machine").await?;
        let victim = self.plane.machines().await?.into_iter().next().context("the plane has no Machine")?;
        let heal = async {
            self.crit.hosts.break_node(victim.name()).await?;
            self.crit.flag_for_remediation(victim.name()).await?;
            self.crit.machine(victim.name()).until_gone().await?;
            self.plane.until_converged().await
        };
        let mut machines = self.follow(heal).await?;
        self.tally(&machines, "-x+", "the failed one was deleted first").await?;
        self.screen.say("")?;
        self.plan(0).await?;
        machines.pop().context("the plane has no Machine")
    }

    async fn delete(&self) -> Result<()> {
        self.screen.section("Delete the plane, and then the cluster").await?;
        let delete = async {
            self.plane.delete().await?;
            self.plane.until_gone().await?;
            self.plane.cluster.delete().await?;
            self.crit.packet()?.ensure_empty().await
        };
        let left = self.follow(delete).await?;
        for secret in self.crit.api.list(Kind::SECRET).await? {
            self.crit.api.object(Kind::SECRET, secret.name()).until_gone().await?;
        }
        self.crit.ensure_nothing_forbidden()?;
        self.crit.run_closing_checks().await?;
        self.screen.note(Tone::Good, &format!("{left}, and no Secret is left: nothing leaked."))
    }

    /// Checks the Machines against the Equinix Metal simulator's records. Also checks that the history's
    /// [order](crate::History::order) ends with `ending`.
    async fn tally(&self, machines: &[Object], ending: &str, conclusion: &str) -> Result<()> {
        let (packet, history) = (self.crit.packet()?, self.crit.history().await?);
        let devices =
            packet.until_devices("old devices have gone", |devices| devices.len() <= 3).await?.len();
        let (created, ordered) = (history.names(Transition::Created).len(), packet.metal.devices_created());
        ensure!(
            history.order().ends_with(ending) && ordered == created,
            "{ordered} devices for {history:#?}"
        );
        ensure!(spread(machines) == ZONES.map(|zone| (zone, 1)), "the spread is {:?}", spread(machines));
        let totals = format!("{} Machines, {devices} devices, one in each zone", machines.len());
        self.screen.note(Tone::Good, &format!("{totals}: {conclusion}."))
    }

    async fn follow<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let before = self.crit.history().await?;
        let gone = before.names(Transition::Gone);
        let rows = async || table::rows(self.crit, &self.plane, &gone).await;
        Box::pin(self.screen.follow(&table::COLUMNS, rows, work)).await
    }
}
