//! The fixture for `crit-controlplane`: a namespace, the controller, and all that surrounds it, played:
//! Cluster API's core, an infrastructure provider, the hosts, and the workload clusters that they form.

mod authority;
mod cluster;
mod document;
mod history;
mod hosts;
mod kinds;
mod legacy;
mod member;
mod plane;
mod player;
mod workload;

use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub use self::authority::Pair;
pub use self::cluster::{CERTIFICATES, Cluster, ClusterDraft};
pub use self::document::{CONTROL_PLANE_CONFIG, CloudConfig, WORKER_CONFIG};
use self::history::Recorder;
pub use self::history::{History, Step, Turn};
pub use self::hosts::{COMPONENTS, Hosts};
pub use self::kinds::*;
pub use self::legacy::GO_HASH;
pub use self::member::{Member, MemberDraft};
pub use self::plane::{Plane, PlaneDraft, spread};
use self::player::Player;
pub use self::workload::Workload;
use crate::capi::{CLUSTER, MACHINE};
use crate::harness::{Fixture, Handle, Installation, Kind, Object, Provider, Scene};
use crate::packet::{PACKET_MACHINE, PACKET_MACHINE_TEMPLATE, Packet};
use crate::{lock, metal};

/// The provider.
pub static PROVIDER: Provider = Provider::new("crit-controlplane", foreign_crds).along_with("capp-packet");

/// The Kubernetes version of the fixture's drafts.
pub const VERSION: &str = "v1.18.10";
/// A version that they can be upgraded to.
pub const NEXT_VERSION: &str = "v1.19.16";
/// The label whose presence makes a control-plane Machine.
pub const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";

const CALLS_SHOWN: usize = 15;

/// The controller's waits, shortened. Its timeouts stay long, because a busy machine would trip short ones.
const SHORT_WAITS: [(&str, &str); 6] = [
    ("--etcd-settle-time", "1s"),
    ("--replacement-backoff", "500ms"),
    ("--orphan-age", "3s"),
    ("--health-poll-interval", "400ms"),
    ("--error-backoff-min", "100ms"),
    ("--error-backoff-max", "1s"),
];

/// A scenario's set-up.
pub type Scenario = crate::harness::Scenario<Crit>;

/// Runs a scenario with the [default](Scenario) set-up.
pub async fn scenario(body: impl AsyncFnOnce(&Crit) -> Result<()>) -> Result<()> {
    Scenario::default().run(body).await
}

impl Scenario {
    /// Takes the infrastructure from `capp-packet`, running on a Metal simulator, in place of Rack.
    pub fn on_packet(self, metal: metal::Settings) -> Self {
        self.far_side(Some(metal))
    }
}

/// Everything that a scenario works with. The [`Scene`]'s `api` and `controller` are reached through it.
pub struct Crit {
    /// Decides when hosts boot, fail and go.
    pub hosts: Arc<Hosts>,
    packet: Option<Packet>,
    recorder: Recorder,
    player: Option<Player>,
    scene: Scene,
}

/// What differs between infrastructure providers.
struct Infrastructure {
    machine: Kind<'static>,
    template: Kind<'static>,
    spec: Value,
}

impl Crit {
    /// A handle on the Machine of this name.
    pub fn machine(&self, name: &str) -> Handle {
        self.api.object(MACHINE, name)
    }

    /// A handle on a Machine's CritConfig.
    pub fn config_of(&self, machine: &Object) -> Handle {
        self.api.object(CRIT_CONFIG, machine.text("/spec/bootstrap/configRef/name"))
    }

    /// A handle on a Machine's infrastructure object.
    pub fn infra_of(&self, machine: &Object) -> Handle {
        self.api.object(self.infrastructure().machine, machine.text("/spec/infrastructureRef/name"))
    }

    /// A handle on the Secret with a Machine's bootstrap data.
    pub fn data_of(&self, machine: &Object) -> Handle {
        self.api.object(Kind::SECRET, self.config_of(machine).name())
    }

    /// Asks a Machine's owner to replace it, as a MachineHealthCheck does.
    pub async fn flag_for_remediation(&self, machine: &str) -> Result<()> {
        let flags = [
            condition("HealthCheckSucceeded", "False", "UnhealthyNode"),
            condition("OwnerRemediated", "False", "WaitingForRemediation"),
        ];
        self.machine(machine).set_conditions(&flags).await
    }

    /// What has happened to control-plane Machines up to now.
    pub async fn history(&self) -> Result<History> {
        self.recorder.caught_up().await
    }

    /// The fixture of `capp-packet`, in a scenario that runs [on it](Scenario::on_packet).
    pub fn packet(&self) -> Result<&Packet> {
        self.packet.as_ref().context("this scenario does not run on capp-packet")
    }

    fn infrastructure(&self) -> Infrastructure {
        if self.packet.is_some() {
            let spec = json!({"os": "ubuntu_22_04", "machineType": "c3.small.x86", "billingCycle": "hourly"});
            Infrastructure { machine: PACKET_MACHINE, template: PACKET_MACHINE_TEMPLATE, spec }
        } else {
            Infrastructure {
                machine: RACK_MACHINE,
                template: RACK_MACHINE_TEMPLATE,
                spec: json!({"size": "small"}),
            }
        }
    }

    /// The workload clusters of all Clusters.
    pub fn workloads(&self) -> Vec<Arc<Workload>> {
        lock(&self.hosts.workloads).values().cloned().collect()
    }

    async fn keep_keys_secret(&self) -> Result<()> {
        for secret in self.api.list(Kind::SECRET).await? {
            // Earlier lines of a key hold its public part.
            let key = secret.secret_value("tls.key").unwrap_or_default();
            if let Some(line) = key.lines().rfind(|line| line.len() == 64) {
                self.keep_secret(&format!("the key in {}", secret.name()), line);
                self.packet.iter().for_each(|packet| packet.keep_secret("a private key", line));
            }
        }
        Ok(())
    }
}

impl Fixture for Crit {
    type Settings = Option<metal::Settings>;

    fn provider() -> &'static Provider {
        &PROVIDER
    }

    async fn new(
        installation: Arc<Installation>,
        namespace: Option<&str>,
        metal: Self::Settings,
    ) -> Result<Self> {
        let scene = Scene::new(installation, namespace).await?;
        scene.controller.shorten_waits(&SHORT_WAITS);
        let mut packet = None;
        if let Some(metal) = metal {
            let beside = Packet::new(scene.installation.companion()?, Some(&scene.namespace), metal).await?;
            packet.insert(beside).controller.start().await?;
        }
        let (hosts, recorder) = (Arc::new(Hosts::new(&scene.api)), Recorder::start(&scene.api).await?);
        Ok(Self { hosts, packet, recorder, player: None, scene })
    }

    fn play_core(&mut self) {
        self.packet.iter_mut().for_each(Packet::play_core);
        self.player = Some(Player::start(&self.api, self.infrastructure().machine, Arc::clone(&self.hosts)));
    }

    async fn ensure_good_conduct(&self) -> Result<()> {
        self.player.iter().try_for_each(Player::ensure_no_failure)?;
        self.ensure_no_panic()?;
        // RBAC has to allow this, for changes of a Secret's owner.
        let calls = self.controller.api_calls()?;
        if let Some(call) = calls.iter().find(|call| call.verb == "delete" && call.resource == "secrets") {
            bail!("the controller deleted the Secret {}", call.name);
        }
        self.keep_keys_secret().await?;
        for workload in self.workloads() {
            workload.ensure_only_expected_calls()?;
            for token in workload.issued_tokens() {
                self.keep_secret("a bootstrap token", &token);
            }
        }
        if let Some(packet) = &self.packet {
            packet.ensure_nothing_forbidden()?;
            packet.ensure_good_conduct().await?;
        }
        self.ensure_nothing_leaked(&[CRIT_CONTROL_PLANE, CRIT_CONFIG, CLUSTER, MACHINE, MACHINE_POOL], &[])
            .await
    }

    fn far_side_log(&self) -> String {
        let mut lines = vec!["--- The Machines:".to_owned()];
        lines.extend(self.recorder.so_far().0.iter().map(|step| format!("{step:?}")));
        for workload in self.workloads() {
            let calls = workload.calls().unwrap_or_default();
            lines.push(format!("--- The log of the workload cluster at {} ends:", workload.address()));
            let shown = &calls[calls.len().saturating_sub(CALLS_SHOWN)..];
            lines.extend(shown.iter().map(|call| format!("{} {} -> {}", call.verb, call.uri, call.code)));
        }
        lines.extend(self.packet.iter().map(Packet::far_side_log));
        let failure = self.player.iter().find_map(|player| player.ensure_no_failure().err());
        lines.extend(failure.map(|failure| format!("--- {failure:#}")));
        lines.join("\n")
    }
}

impl Deref for Crit {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

/// Whether a Machine has a `nodeRef`.
pub fn has_node(machine: &Object) -> bool {
    !machine.text("/status/nodeRef/name").is_empty()
}

fn is_control_plane(machine: &Object) -> bool {
    !machine["metadata"]["labels"][CONTROL_PLANE_LABEL].is_null()
}

fn condition(type_: &str, status: &str, reason: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    json!({"type": type_, "status": status, "reason": reason, "message": "", "lastTransitionTime": now})
}
