//! The fixture for `metal-firewall`: a shoot's namespace on a seed, a simulated metal-api, and the
//! controller between them. gardenlet is played by the methods of a [`Shoot`].

mod draft;
mod ignition;
mod kinds;
mod pki;
mod seeds;
mod shoot;
mod trail;

use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde_json::json;

pub use self::draft::{DOMAIN, SSH_KEY, ShootDraft};
pub use self::ignition::{ClientAccess, KUBECONFIG_PATH, kubeconfig_in};
pub use self::kinds::*;
pub use self::pki::{Authority, Layout, ShootApiServer};
pub use self::shoot::{Shoot, is_ready, machine_id, operation};
pub use self::trail::Trail;
use crate::harness::{Fixture, Installation, Kind, Provider, Scene, eventually};
use crate::metal_stack::catalog::PROJECT;
use crate::metal_stack::{Firewall, HMAC_KEY, History, Network, Operation, Settings, Simulator, TOKEN};

/// The provider.
pub static PROVIDER: Provider = Provider::new("metal-firewall", foreign_crds);

/// The shoot's name, and that of its Infrastructure.
pub const SHOOT: &str = "alpha";
/// The shoot's UID. Every scenario has its own simulator, so all can use the same.
pub const UID: &str = "7c9e6679-7425-40de-944b-e07fc1f90ae7";
/// The UID of another shoot in the same project, which starts like [`UID`].
pub const NEIGHBOUR_UID: &str = "7c9e6679-7425-40de-944b-e07fc1f90ae7-b";
/// The key of the tag and the label that say whose a firewall or a network is.
pub const CLUSTER_LABEL: &str = "cluster.metal-stack.io/id";

const REQUESTS_SHOWN: usize = 40;

/// The controller's waits, shortened. Its timeouts stay long, because a busy machine would trip short ones.
const SHORT_WAITS: [(&str, &str); 4] = [
    ("--retry-interval", "200ms"),
    ("--firewall-poll-interval", "100ms"),
    ("--create-settle-time", "1s"),
    ("--error-backoff-min", "100ms"),
];

/// A scenario's set-up. The mode is `managed` by default.
pub type Scenario = crate::harness::Scenario<Gardener>;

/// Runs a scenario with the [default](Scenario) set-up.
pub async fn scenario(body: impl AsyncFnOnce(&Gardener) -> Result<()>) -> Result<()> {
    Scenario::default().run(body).await
}

impl Scenario {
    /// Sets how the simulator behaves.
    pub fn metal(self, metal: Settings) -> Self {
        self.far_side(metal)
    }

    /// Runs the controller in `external` mode.
    pub fn external(self) -> Self {
        self.flag("--firewall-mode", "external")
    }
}

/// Everything that a scenario works with. The [`Scene`]'s `api` and `controller` are reached through it.
pub struct Gardener {
    /// The simulated metal-api. The [neighbour](NEIGHBOUR_UID) has a firewall, a network and IPs in it,
    /// and a write to one of them fails the scenario.
    pub metal: Simulator,
    copies_node_cidr: bool,
    scene: Scene,
}

impl Gardener {
    /// A shoot with a token, today's CAs, and a firewall that is attached to the internet.
    pub fn shoot(&self) -> ShootDraft<'_> {
        ShootDraft::new(self, &self.namespace)
    }

    /// Another such shoot, with a UID of its own, in a namespace that this creates.
    pub async fn shoot_in(&self, namespace: &str) -> Result<ShootDraft<'_>> {
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        let created = self.api.cluster_scope().create(manifest).await?.get().await?;
        Ok(ShootDraft::new(self, namespace).shoot(json!({"metadata": {"uid": created["metadata"]["uid"]}})))
    }

    /// The shoot's firewalls, oldest first.
    pub fn firewalls(&self) -> Vec<Firewall> {
        self.metal.firewalls(&cluster_tag(UID))
    }

    /// The shoot's firewall, of which there must be exactly one.
    pub fn firewall(&self) -> Result<Firewall> {
        match self.firewalls().as_slice() {
            [firewall] => Ok(firewall.clone()),
            _ => bail!("expected one firewall, after {:#?}", self.history()),
        }
    }

    /// Waits until the shoot has this many firewalls, and returns them, oldest first.
    pub async fn until_firewalls<const COUNT: usize>(&self) -> Result<[Firewall; COUNT]> {
        let what = format!("the shoot has {COUNT} firewalls");
        let all = eventually(&what, async || Ok(self.firewalls()), |all| all.len() == COUNT).await?;
        all.try_into().or_else(|_| bail!(what))
    }

    /// Waits for `count` more requests to an operation, as proof that the controller has looked again.
    pub async fn until_more(&self, operation: Operation, count: usize) -> Result<()> {
        let so_far = || self.metal.requests_to(operation).len();
        let (wanted, what) = (so_far() + count, format!("metal-api has had {count} more {operation:?}"));
        eventually(&what, async || Ok(so_far()), |now| *now >= wanted).await.map(drop)
    }

    /// What has happened to the shoot's firewalls.
    pub fn history(&self) -> History {
        self.metal.history(&cluster_tag(UID))
    }

    /// The networks with the shoot's label.
    pub fn networks(&self) -> Vec<Network> {
        let mut networks = self.metal.networks();
        networks.retain(|network| network.labels.get(CLUSTER_LABEL).is_some_and(|uid| uid == UID));
        networks
    }

    /// The shoot's network, of which there must be exactly one.
    pub fn network(&self) -> Result<Network> {
        match self.networks().as_slice() {
            [network] => Ok(network.clone()),
            networks => bail!("expected one network: {networks:#?}"),
        }
    }

    /// The tags of an IP, which must exist.
    pub fn tags_of(&self, address: &str) -> Result<Vec<String>> {
        self.metal.edit_ip(address, |ip| ip.tags.clone())
    }

    /// Fails if a firewall, a network or a tag of the shoot is left, or an IP that a firewall of it had.
    pub fn ensure_nothing_left(&self) -> Result<()> {
        ensure!(self.firewalls().is_empty(), "a firewall is left, after {:#?}", self.history());
        ensure!(self.networks().is_empty(), "left: {:#?}", self.networks());
        let (names, service) = (self.history().0, format!("={UID}/"));
        for ip in self.metal.ips().iter().filter(|ip| ip.project == PROJECT) {
            let is_tagged =
                ip.tags.iter().any(|tag| tag.ends_with(&format!("={UID}")) || tag.contains(&service));
            // The services of a static IP are not the controller's to untag.
            let is_ours = if ip.is_static { ip.tags.contains(&egress_tag(UID)) } else { is_tagged };
            ensure!(!is_ours && names.iter().all(|step| step.name != ip.name), "left: {ip:#?}");
        }
        Ok(())
    }

    async fn keep_keys_secret(&self) -> Result<()> {
        let mut keys = Vec::new();
        for secret in self.api.list(Kind::SECRET).await? {
            keys.extend(["ca.key", "firewall-controller.key"].map(|key| secret.secret_value(key).ok()));
        }
        for request in self.metal.requests_to(Operation::AllocateFirewall) {
            let user_data = request.body["user_data"].as_str().unwrap_or_default();
            keys.push(Some(ClientAccess::of(&kubeconfig_in(user_data)?)?.key));
        }
        for key in keys.iter().flatten() {
            // Earlier lines of a key hold its public part.
            if let Some(line) = key.lines().rfind(|line| line.len() == 64) {
                self.keep_secret("a private key", line);
            }
        }
        Ok(())
    }
}

impl Fixture for Gardener {
    type Settings = Settings;

    fn provider() -> &'static Provider {
        &PROVIDER
    }

    async fn new(installation: Arc<Installation>, namespace: Option<&str>, metal: Settings) -> Result<Self> {
        let scene = Scene::new(installation, namespace).await?;
        scene.controller.shorten_waits(&SHORT_WAITS);
        scene.controller.set_flag("--firewall-mode", "managed");
        scene.keep_secret("the token", TOKEN);
        scene.keep_secret("the HMAC key", HMAC_KEY);
        scene.keep_secret("a kubeconfig", "client-key-data");
        scene.keep_secret("user data", KUBECONFIG_PATH);
        let gardener = Self { metal: Simulator::start(metal).await?, copies_node_cidr: false, scene };
        gardener.add_neighbour()?;
        Ok(gardener)
    }

    /// All that gardenlet does unasked is to copy the node CIDR into the shoot; see [`Shoot::until_ready`].
    fn play_core(&mut self) {
        self.copies_node_cidr = true;
    }

    async fn ensure_good_conduct(&self) -> Result<()> {
        let violations = self.metal.violations();
        ensure!(violations.is_empty(), "the traffic broke metal-api's rules:\n{}", violations.join("\n"));
        self.ensure_no_panic()?;
        let writes = self.controller.api_writes()?;
        let is_stray =
            |name: &str| !["", "firewall-controller"].contains(&name) && !name.starts_with("shoot--");
        if let Some(call) = writes.iter().find(|call| call.resource == "secrets" && is_stray(&call.name)) {
            bail!("the controller wrote the Secret {}", call.name);
        }
        self.keep_keys_secret().await?;
        self.ensure_nothing_leaked(&[INFRASTRUCTURE], &[]).await
    }

    fn far_side_log(&self) -> String {
        let requests = self.metal.requests();
        let lines = requests[requests.len().saturating_sub(REQUESTS_SHOWN)..].iter().map(|request| {
            let status = request.status.map_or("no reply".to_owned(), |status| status.to_string());
            format!("{} {} -> {status}", request.method, request.path)
        });
        let (log, order) = (lines.collect::<Vec<_>>().join("\n"), self.history().order());
        format!("--- metal-api's log ends:\n{log}\n--- The shoot's firewalls: {order}")
    }
}

impl Deref for Gardener {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

/// The tag of a shoot's firewalls.
pub fn cluster_tag(uid: &str) -> String {
    format!("{CLUSTER_LABEL}={uid}")
}

/// The tag of a shoot's egress IPs.
pub fn egress_tag(uid: &str) -> String {
    format!("{CLUSTER_LABEL}/egress={uid}")
}

/// The tag of an IP that a LoadBalancer Service holds.
pub fn service_tag(uid: &str, service: &str) -> String {
    format!("{CLUSTER_LABEL}/namespace/service={uid}/default/{service}")
}
