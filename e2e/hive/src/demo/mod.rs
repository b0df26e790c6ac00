//! `hive-machineset` spreads a pool over a remote cluster, is killed halfway, repairs drift and autoscales.

mod table;

use anyhow::{Result, ensure};
use keelson_harness::api_fault::nth_create;
use keelson_harness::demo::sections::{self, CLUSTER};
use keelson_harness::demo::{Screen, Tone};
use keelson_harness::{Fixture, Object};
use serde_json::json;

use crate::{Generation, Hive, Pool};

const BINARY: &str = "hive-machineset";
const SPREAD: &str = "a=2 b=2 c=1";

struct Demo<'a> {
    screen: &'a Screen,
    hive: &'a Hive,
    pool: Pool,
    /// A set that an administrator created, as it was before the controller started.
    foreign_set: Object,
}

pub async fn run(screen: &Screen, keep: bool) -> Result<()> {
    screen
        .say(&format!("{BINARY} on two real Kubernetes API servers, a hub and a remote, with moto as EC2"))?;
    screen.say("No instance starts: the remote has the Machine API's kinds, but not its controllers.")?;
    let prepare = |hive: &Hive| Ok(("EC2", hive.aws.url().to_owned()));
    let hive = sections::start(screen, BINARY, Generation::V1, prepare).await?;
    let telling = async {
        let demo = Demo::apply(screen, &hive).await?;
        screen.section("Ask what the controller would do, before it has ever run").await?;
        demo.plan(1).await?;
        demo.provision_through_a_kill().await?;
        demo.repair().await?;
        demo.autoscale().await?;
        if keep { demo.keep_running().await } else { demo.delete().await }
    };
    Box::pin(hive.explain_failure(telling, || hive.simulator_log())).await
}

impl<'a> Demo<'a> {
    async fn apply(screen: &'a Screen, hive: &'a Hive) -> Result<Self> {
        screen.section("Apply a pool of five workers that names no zones").await?;
        let cluster = hive.cluster(CLUSTER).create().await?;
        let name = format!("{}-worker-by-hand", cluster.infra);
        let foreign_set = cluster.add_set(&name, "worker", "a", json!({})).await?.get().await?;
        let pool = cluster.pool("worker").create().await?;
        let listed = hive.kubectl(&["get", "clusterdeployments,machinepools", "--output=name"]).await?;
        screen.note(Tone::Plain, &listed.success()?.stdout)?;
        Ok(Self { screen, hive, pool, foreign_set })
    }

    async fn plan(&self, expected_code: i32) -> Result<()> {
        sections::plan(self.screen, self.hive, expected_code, || self.pool.cluster.remote.writes().len())
            .await
    }

    async fn provision_through_a_kill(&self) -> Result<()> {
        self.screen.section("Start the controller, kill it between two creates, and start it again").await?;
        let (remote, controller) = (&self.pool.cluster.remote, &self.hive.controller);
        let trap = remote.inject(nth_create("machinesets", 2).hold_reply());
        self.follow(async {
            controller.start().await?;
            trap.wait_for_hits(1).await?;
            controller.kill().await
        })
        .await?;
        self.screen.note(Tone::Bad, "SIGKILL, before it heard that the second set was created.")?;
        self.screen.linger().await;
        let sets = self
            .follow(async {
                controller.start().await?;
                self.pool.until_spread(SPREAD).await
            })
            .await?;
        let (sets, requests) = (sets.len(), remote.writes().len());
        ensure!(sets == requests, "{sets} sets for {:?}", remote.changes());
        self.screen.note(Tone::Good, &format!("{sets} sets, {requests} create requests: no duplicate."))
    }

    async fn repair(&self) -> Result<()> {
        self.screen.section("In the remote cluster, someone scales one set to 9 and deletes another").await?;
        self.follow(async {
            self.pool.set("a").patch(json!({"spec": {"replicas": 9}})).await?;
            self.pool.set("b").delete().await?;
            self.pool.until_spread(SPREAD).await
        })
        .await?;
        self.screen.note(Tone::Good, "Both are repaired at once: the sets are watched, not polled.")
    }

    async fn autoscale(&self) -> Result<()> {
        self.screen.section("Let the pool autoscale from 3 to 12").await?;
        let range = json!({"minReplicas": 3, "maxReplicas": 12});
        self.follow(async {
            self.pool.edit(json!({"replicas": null, "autoscaling": range})).await?;
            self.pool.until_bounds("a=1..4 b=1..4 c=1..4").await?;
            self.pool.until("reports it", |pool| pool["status"]["machineSets"][0]["maxReplicas"] == 4).await
        })
        .await?;
        self.plan(0).await
    }

    async fn keep_running(&self) -> Result<()> {
        let changes = json!({"spec": {"autoscaling": null, "replicas": 7}});
        let poke = format!("patch machinepool {} --type=merge --patch='{changes}'", self.pool.name());
        let environment = vec![format!("AWS_ENDPOINT_URL={}", self.hive.aws.url())];
        sections::keep_running(self.screen, self.hive, "machinepools --output=yaml", &poke, environment).await
    }

    async fn delete(&self) -> Result<()> {
        self.screen.section("Delete the pool").await?;
        self.follow(async {
            self.pool.remove().await?;
            self.pool.until_gone().await?;
            self.pool.until_bounds("").await
        })
        .await?;
        let left = self.pool.cluster.sets().await?;
        ensure!(left == [self.foreign_set.clone()], "the remote has {left:?}");
        self.hive.ensure_nothing_forbidden()?;
        self.hive.run_closing_checks().await?;
        self.screen
            .note(Tone::Good, "Nothing of the pool is left. The set that was never its own is untouched.")
    }

    async fn follow<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut names = ["a", "b", "c"].map(|zone| self.pool.set(zone).name().to_owned()).to_vec();
        names.push(self.foreign_set.name().to_owned());
        let rows = async || table::rows(&self.pool.cluster, &names).await;
        Box::pin(self.screen.follow(&table::COLUMNS, rows, work)).await
    }
}
