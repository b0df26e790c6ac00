//! The fixture for `capv-vsphere`: a namespace, a simulated vCenter, and the controller between them.
//!
//! Every controller process sees all zones, failure domains and identities. So each runs with a
//! `--watch-filter` of its own, all that the fixture makes has [that label](Vsphere::labelled), and
//! cluster-scoped objects get [unique names](Vsphere::unique).

mod go;
mod ipam;
mod kinds;
mod objects;
mod older;

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::go::GoProvider;
pub use self::ipam::IpPool;
pub use self::kinds::*;
pub use self::older::{V1BETA1, as_in_v1_15, at_v1beta1};
use crate::capi::{self, Machine, Player};
pub use crate::capi::{BOOTSTRAP_DATA, BOOTSTRAP_MARKER};
use crate::harness::{
    Api, Fixture, Handle, Installation, Kind, Provider, Scene, cert_manager, eventually, leash, manifests,
    unless_absent,
};
use crate::lock;
use crate::vcsim::{Settings, Vcenter, Vm};

/// The provider.
pub static PROVIDER: Provider = Provider::new("capv-vsphere", foreign_crds);

/// The name of the list of trusted vCenters.
pub const TRUSTED_VCENTERS: &str = "capv-trusted-vcenters";

const CALLS_SHOWN: usize = 60;

/// The controller's waits, shortened. Its timeouts stay long, because a busy machine would trip short ones.
const SHORT_WAITS: [(&str, &str); 7] = [
    ("--create-settle-time", "2s"),
    ("--poll-interval", "500ms"),
    ("--task-retry-interval", "1s"),
    ("--soft-power-off-poll-interval", "300ms"),
    ("--login-retry-interval", "500ms"),
    ("--error-backoff-min", "100ms"),
    ("--error-backoff-max", "1s"),
];

/// A scenario's set-up.
pub type Scenario = crate::harness::Scenario<Vsphere>;

/// Runs a scenario with the [default](Scenario) set-up.
pub async fn scenario(body: impl AsyncFnOnce(&Vsphere) -> Result<()>) -> Result<()> {
    Scenario::default().run(body).await
}

impl Scenario {
    /// Sets how the vCenter is set up.
    pub fn vcenter(self, settings: Settings) -> Self {
        self.far_side(settings)
    }
}

/// Everything that a scenario works with. The [`Scene`]'s `api` and `controller` are reached through it.
pub struct Vsphere {
    /// The vCenter that clusters use.
    pub vcenter: Vcenter,
    /// The objects that have no namespace.
    pub cluster_scope: Api,
    more_vcenters: Mutex<Vec<Arc<Vcenter>>>,
    player: Option<Player>,
    files: TempDir,
    scene: Scene,
}

impl Vsphere {
    /// Starts another vCenter, with the same account.
    pub async fn add_vcenter(&self, settings: Settings) -> Result<Arc<Vcenter>> {
        let vcenter = Arc::new(Vcenter::start(settings).await?);
        lock(&self.more_vcenters).push(Arc::clone(&vcenter));
        Ok(vcenter)
    }

    /// The controller's `--credentials-file`, which does not exist at first.
    pub fn credentials_file(&self) -> PathBuf {
        self.files.path().join("credentials.yaml")
    }

    /// Replaces the credentials file in one step, as the kubelet does.
    pub fn write_credentials_file(&self, username: &str, password: &str) -> Result<()> {
        let draft = self.files.path().join("draft");
        fs::write(&draft, serde_saphyr::to_string(&json!({"username": username, "password": password}))?)?;
        Ok(fs::rename(draft, self.credentials_file())?)
    }

    /// The controller's list of trusted vCenters. At first its entry `main` names the vCenter, with no pin.
    pub fn trusted_vcenters(&self) -> Handle {
        self.api.object(CONFIG_MAP, TRUSTED_VCENTERS)
    }

    /// Sets one entry of [that list](Self::trusted_vcenters).
    pub async fn trust(&self, name: &str, entry: Value) -> Result<()> {
        self.trusted_vcenters()
            .patch(json!({"data": {name: serde_saphyr::to_string(&entry)?}}))
            .await
            .map(drop)
    }

    /// Gives the vCenter's entry its present thumbprint, which a zone needs if no cluster has one.
    pub async fn pin_vcenter(&self) -> Result<()> {
        self.trust(
            "main",
            json!({"server": self.vcenter.server(), "thumbprint": self.vcenter.thumbprint_sha256()}),
        )
        .await
    }

    /// The VSphereVM that has the Machine's name.
    pub fn vsphere_vm(&self, machine: &Machine) -> Handle {
        self.api.object(VSPHERE_VM, machine.name())
    }

    /// Waits for the VM that has the Machine's name. Two such VMs are an error.
    pub async fn vm_of(&self, machine: &Machine) -> Result<Vm> {
        self.until_vm(machine, "exists", |_| true).await
    }

    /// Waits until the VM that has the Machine's name is as described: "is on".
    pub async fn until_vm(&self, machine: &Machine, what: &str, holds: impl Fn(&Vm) -> bool) -> Result<Vm> {
        let (name, what) = (machine.name(), format!("the VM {} {what}", machine.name()));
        let mut vms = self.until_vms(&what, |vms| vms.iter().any(|vm| vm.name == name && holds(vm))).await?;
        vms.retain(|vm| vm.name == name);
        ensure!(vms.len() == 1, "{name} has several VMs: {vms:#?}");
        vms.pop().context(what)
    }

    /// Waits until vCenter's VMs are as described.
    pub async fn until_vms(&self, what: &str, holds: impl Fn(&[Vm]) -> bool) -> Result<Vec<Vm>> {
        eventually(what, async || self.vcenter.vms().await, |vms| holds(vms)).await
    }

    fn ensure_sound(&self, vcenter: &Vcenter) -> Result<()> {
        for secret in vcenter.secrets() {
            self.keep_secret("a password or session of vCenter", &secret);
        }
        vcenter.ensure_sound()
    }
}

impl Fixture for Vsphere {
    type Settings = Settings;

    fn provider() -> &'static Provider {
        &PROVIDER
    }

    async fn new(
        installation: Arc<Installation>,
        namespace: Option<&str>,
        settings: Settings,
    ) -> Result<Self> {
        let cluster_scope = installation.plane.api()?;
        let (scene, vcenter) =
            tokio::try_join!(Scene::new(installation, namespace), Vcenter::start(settings))?;
        let files = leash::directory("credentials")?;
        let vsphere =
            Self { vcenter, cluster_scope, more_vcenters: Mutex::default(), player: None, files, scene };
        vsphere
            .controller
            .set_env("POD_NAMESPACE", &vsphere.namespace)
            .set_flag("--leader-election-namespace", &vsphere.installation.namespace)
            .set_flag("--watch-filter", &vsphere.namespace)
            .set_flag("--webhook-cert-dir", &vsphere.files.path().to_string_lossy())
            .set_flag("--webhook-host", "127.0.0.1")
            .set_flag("--webhook-port", "0")
            .set_flag("--credentials-file", &vsphere.credentials_file().to_string_lossy());
        vsphere.controller.shorten_waits(&SHORT_WAITS);
        vsphere.keep_secret("the bootstrap data", BOOTSTRAP_MARKER);
        let (metadata, entry) =
            (json!({"name": TRUSTED_VCENTERS}), format!("server: {}", vsphere.vcenter.server()));
        let list =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"main": entry}});
        vsphere.api.apply(list).await?;
        Ok(vsphere)
    }

    fn play_core(&mut self) {
        self.player = Some(Player::start(&self.api, VSPHERE_CLUSTER, VSPHERE_MACHINE));
    }

    async fn ensure_good_conduct(&self) -> Result<()> {
        self.ensure_sound(&self.vcenter)?;
        lock(&self.more_vcenters).iter().try_for_each(|vcenter| self.ensure_sound(vcenter))?;
        self.player.iter().try_for_each(Player::ensure_no_failure)?;
        self.ensure_no_panic()?;
        // Events about cluster-scoped objects go to `default`.
        let mut others = self.api.within("default").list(Kind::EVENT).await?;
        others.retain(|event| event.text("/regarding/name").starts_with(&self.namespace));
        // The Go provider's CRDs have only the older version.
        let is_older = unless_absent(self.cluster_scope.list(VSPHERE_CLUSTER_IDENTITY).await)?.is_none();
        let served = |kind| if is_older { at_v1beta1(kind) } else { kind };
        for kind in [VSPHERE_CLUSTER_IDENTITY, VSPHERE_DEPLOYMENT_ZONE].map(served) {
            let objects = self.cluster_scope.list(kind).await?;
            others.extend(objects.into_iter().filter(|object| object.name().starts_with(&self.namespace)));
        }
        let own = [VSPHERE_CLUSTER, VSPHERE_MACHINE, VSPHERE_VM].map(served);
        self.ensure_nothing_leaked(&[&own[..], &[capi::CLUSTER, capi::MACHINE]].concat(), &others).await
    }

    fn far_side_log(&self) -> String {
        let calls = self.vcenter.calls();
        let lines = calls[calls.len().saturating_sub(CALLS_SHOWN)..].iter().map(|call| {
            let subject = call.xml.reference("specSet/objectSet/obj").unwrap_or_else(|| call.this());
            let status = call.status.map_or("no reply".to_owned(), |status| status.to_string());
            let fault = if call.faulted { " (fault)" } else { "" };
            format!("{} {} -> {status}{fault}", call.name, subject.id)
        });
        let trouble = self.vcenter.ensure_sound().err().map(|error| format!("--- {error:#}"));
        format!("--- vCenter's log ends:\n{}", lines.chain(trouble).collect::<Vec<_>>().join("\n"))
    }
}

impl Deref for Vsphere {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

fn foreign_crds() -> Result<Vec<Value>> {
    let kinds = [
        capi::CLUSTER,
        capi::MACHINE,
        MACHINE_DEPLOYMENT,
        KUBEADM_CONTROL_PLANE,
        IP_ADDRESS_CLAIM,
        IP_ADDRESS,
    ];
    let of_core = kinds.into_iter().map(|kind| manifests::foreign_crd("cluster-api", kind));
    of_core.chain(cert_manager::crds().map(Ok)).collect()
}
