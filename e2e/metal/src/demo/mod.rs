//! In the demo, `metal-firewall` builds a shoot's infrastructure, is killed halfway, and later replaces the
//! firewall.

mod table;

use std::time::Duration;

use anyhow::{Result, ensure};
use keelson_harness::Fixture;
use keelson_harness::demo::{Screen, Tone, sections};
use serde_json::json;

use crate::metal_stack::Operation::AllocateFirewall;
use crate::metal_stack::catalog::{INTERNET, NEXT_IMAGE};
use crate::metal_stack::{Calls, Settings};
use crate::{Gardener, OPERATION, Shoot};

const BINARY: &str = "metal-firewall";
const BOOT_TIME: Duration = Duration::from_secs(3);

struct Story<'a> {
    screen: &'a Screen,
    gardener: &'a Gardener,
    shoot: Shoot,
}

pub async fn run(screen: &Screen, keep: bool) -> Result<()> {
    screen.say(&format!(
        "{BINARY} in managed mode, on a real Kubernetes API server and a simulated metal-api"
    ))?;
    screen.say("No machine boots, and gardenlet is simulated.")?;
    let prepare = |gardener: &Gardener| Ok(("metal-api", gardener.metal.url().to_owned()));
    let settings = Settings { boot_time: BOOT_TIME, ..Settings::default() };
    let gardener = sections::start(screen, BINARY, settings, prepare).await?;
    let telling = async {
        let story = Story::apply(screen, &gardener).await?;
        screen.section("Ask what the controller would do, before it has ever run").await?;
        story.plan(1).await?;
        story.provision_through_a_kill().await?;
        story.roll_over().await?;
        if keep {
            let poke = format!("annotate infrastructure {} {OPERATION}=reconcile", story.shoot.name());
            sections::keep_running(screen, &gardener, "infrastructures", &poke, Vec::new()).await
        } else {
            story.delete().await
        }
    };
    Box::pin(gardener.explain_failure(telling, || gardener.simulator_log())).await
}

impl<'a> Story<'a> {
    async fn apply(screen: &'a Screen, gardener: &'a Gardener) -> Result<Self> {
        screen.section("Apply a shoot's Infrastructure, with one egress IP").await?;
        let egress = gardener.add_static_ip(INTERNET, &[])?;
        let shoot = gardener.shoot().egress(&[&egress]).create().await?;
        let listed = gardener.kubectl(&["get", "clusters,infrastructures", "--output=name"]).await?;
        screen.note(Tone::Plain, &listed.success()?.stdout)?;
        Ok(Self { screen, gardener, shoot })
    }

    async fn plan(&self, expected_code: i32) -> Result<()> {
        sections::plan(self.screen, self.gardener, expected_code, || self.gardener.metal.writes().len()).await
    }

    async fn provision_through_a_kill(&self) -> Result<()> {
        self.screen.section("Start the controller, kill it during an allocation, and start it again").await?;
        let (metal, controller) = (&self.gardener.metal, &self.gardener.controller);
        let trap = metal.inject(Calls::to(AllocateFirewall).times(1).hold_reply());
        controller.start().await?;
        trap.wait_for_hits(1).await?;
        controller.kill().await?;
        self.screen.note(Tone::Bad, "SIGKILL, before the reply named the allocated machine.")?;
        self.follow(async {
            controller.start().await?;
            self.shoot.until_ready().await
        })
        .await?;
        let counts = [
            self.gardener.networks().len(),
            self.gardener.firewalls().len(),
            metal.requests_to(AllocateFirewall).len(),
        ];
        ensure!(counts == [1; 3], "networks, firewalls and requests: {counts:?}");
        let [networks, firewalls, requests] = counts;
        self.screen.note(
            Tone::Good,
            &format!("{networks} network, {firewalls} firewall, {requests} request for it: no duplicate."),
        )
    }

    async fn roll_over(&self) -> Result<()> {
        self.screen.section("Change the image, and ask for a reconcile").await?;
        self.shoot.patch(json!({"spec": {"providerConfig": {"firewall": {"image": NEXT_IMAGE}}}})).await?;
        self.plan(1).await?;
        self.screen.section("gardenlet asks for a reconcile").await?;
        self.follow(self.shoot.reconcile()).await?;
        let history = self.gardener.history();
        ensure!(history.order() == "+^+^-" && history.outages() == 0, "{history:#?}");
        self.screen.note(Tone::Good, "The old firewall was freed only after its successor had phoned home.")
    }

    async fn delete(&self) -> Result<()> {
        self.screen.section("Delete the Infrastructure").await?;
        self.follow(self.shoot.destroy()).await?;
        self.gardener.ensure_nothing_left()?;
        self.gardener.ensure_nothing_forbidden()?;
        self.gardener.run_closing_checks().await?;
        self.screen.note(
            Tone::Good,
            "No firewall, network or tag is left. Another shoot in the project is untouched.",
        )
    }

    async fn follow<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let rows = async || table::rows(self.gardener, &self.shoot).await;
        Box::pin(self.screen.follow(&table::COLUMNS, rows, work)).await
    }
}
