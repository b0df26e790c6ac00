//! A management cluster that the real clusterctl has set up, with Cluster API's real core controllers.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use keelson_harness::capi::{CLUSTER, MACHINE};
use keelson_harness::manifests::{self, open_crd};
use keelson_harness::{Api, ControlPlane, Controller, Kind, Output, cert_manager, leash};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::GoManager;
use crate::deployments::pod_of;
use crate::values::Values;
use crate::{release, templates};

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const CORE_VERSION: &str = "v1.13.0";

pub struct Management {
    controllers: Vec<Controller>,
    managers: Vec<GoManager>,
    /// The objects of the namespace `default`.
    pub api: Api,
    pub plane: ControlPlane,
    /// The environment of every clusterctl command.
    pub values: Values,
    files: TempDir,
}

impl Management {
    /// Starts the cluster, and installs and runs Keelson's providers. `providers` are arguments of
    /// `clusterctl init`. `adjust` points each controller at its simulator.
    pub async fn init(providers: &[&str], values: &Values, adjust: impl Fn(&Controller)) -> Result<Self> {
        let mut this = Self::start(values).await?;
        this.clusterctl(&[&["init"], providers].concat()).await?;
        this.run_deployments(adjust).await?;
        Ok(this)
    }

    /// Starts the cluster with no provider but core.
    pub async fn start(values: &Values) -> Result<Self> {
        // clusterctl does not install cert-manager if it can create cert-manager's kinds.
        let crds = [cert_manager::crds().to_vec(), cluster_api_crds()?].concat();
        let plane = ControlPlane::start().await?.install(crds).await?;
        let core =
            GoManager::start(&plane, "KEELSON_CAPI_CORE", &["--feature-gates=ClusterTopology=true"]).await?;
        let kinds = ["cluster", "machine", "machineset", "machinedeployment", "clusterclass"];
        core.register(&plane, "Mutating", "cluster.x-k8s.io", &kinds[..4]).await?;
        core.register(&plane, "Validating", "cluster.x-k8s.io", &kinds).await?;
        core.register(&plane, "Mutating", "addons.cluster.x-k8s.io", &["clusterresourceset"]).await?;
        let this = Self {
            controllers: Vec::new(),
            managers: vec![core],
            api: plane.api()?.within("default"),
            plane,
            values: values.clone(),
            files: leash::directory("clusterctl")?,
        };
        this.use_release()?;
        Ok(this)
    }

    /// Runs the controller of every Deployment that clusterctl has installed.
    pub async fn run_deployments(&mut self, adjust: impl Fn(&Controller)) -> Result<()> {
        let api = self.api.cluster_scope();
        for deployment in api.list(Kind::DEPLOYMENT).await? {
            let controller = pod_of(&self.plane, &deployment).await?;
            adjust(&controller);
            controller.start().await?;
            if deployment
                .items("/spec/template/spec/containers/0/ports")
                .any(|it| it["name"] == "webhook-server")
            {
                cert_manager::route(&api, controller.address("webhook").await?).await?;
            }
            self.controllers.push(controller);
        }
        Ok(())
    }

    pub async fn start_kubeadm_controllers(&mut self) -> Result<()> {
        let flags = ["--feature-gates=ClusterTopology=true,KubeadmBootstrapFormatIgnition=true"];
        for (variable, group, kind) in [
            ("KEELSON_KUBEADM_BOOTSTRAP", "bootstrap.cluster.x-k8s.io", "kubeadmconfig"),
            ("KEELSON_KUBEADM_CONTROL_PLANE", "controlplane.cluster.x-k8s.io", "kubeadmcontrolplane"),
        ] {
            let manager = GoManager::start(&self.plane, variable, &flags).await?;
            manager.register(&self.plane, "Validating", group, &[kind, &format!("{kind}template")]).await?;
            self.managers.push(manager);
        }
        Ok(())
    }

    /// Writes clusterctl's configuration: the release's, and a core provider. That provider has only a
    /// namespace, because core runs as a process.
    pub fn use_release(&self) -> Result<()> {
        fs::copy(release::folder()?.join("clusterctl.yaml"), self.config())?;
        let folder = self.files.path().join("cluster-api").join(CORE_VERSION);
        fs::create_dir_all(&folder)?;
        let series = json!([{"major": 1, "minor": 13, "contract": "v1beta2"}]);
        let metadata = json!({"apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata", "releaseSeries": series});
        fs::write(folder.join("metadata.yaml"), metadata.to_string())?;
        let components = folder.join("core-components.yaml");
        fs::write(&components, "apiVersion: v1\nkind: Namespace\nmetadata: {name: capi-system}\n")?;
        self.use_repository("cluster-api", "CoreProvider", &components)
    }

    /// Makes clusterctl take a provider from this components file, instead of from the release.
    pub fn use_repository(&self, name: &str, type_: &str, components: &Path) -> Result<()> {
        let entry = json!({"name": name, "type": type_, "url": components});
        Ok(writeln!(fs::File::options().append(true).open(self.config())?, "  - {entry}")?)
    }

    pub async fn clusterctl(&self, arguments: &[&str]) -> Result<Output> {
        let mut command = self.values.clusterctl()?;
        command.args(arguments).arg("--config").arg(self.config()).env("KUBECONFIG", self.plane.kubeconfig());
        Output::of(command).await?.success().with_context(|| format!("clusterctl {}", arguments.join(" ")))
    }

    /// Runs `clusterctl generate cluster alpha`.
    pub async fn generate(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        let common = ["generate", "cluster", "alpha", "--target-namespace=default"];
        manifests::parse(&self.clusterctl(&[&common, arguments].concat()).await?.stdout)
    }

    pub async fn delete_cluster(&self) -> Result<()> {
        let cluster = self.api.object(CLUSTER, "alpha");
        cluster.delete().await?;
        cluster.until_gone().await.with_context(|| self.logs().unwrap_or_default())
    }

    /// Fails if RBAC has refused a request of one of Keelson's controllers.
    pub fn ensure_nothing_was_forbidden(&self) -> Result<()> {
        for controller in &self.controllers {
            let forbidden = controller.api_calls()?.into_iter().find(|call| call.code == 403);
            ensure!(forbidden.is_none(), "{forbidden:?}");
        }
        Ok(())
    }

    /// The last errors of Cluster API's controllers, and the logs of Keelson's.
    pub fn logs(&self) -> Result<String> {
        self.managers
            .iter()
            .map(GoManager::errors)
            .chain(self.controllers.iter().map(Controller::logs))
            .collect()
    }

    fn config(&self) -> PathBuf {
        self.files.path().join("clusterctl.yaml")
    }
}

/// The CRDs of core and of kubeadm's providers, with the labels that clusterctl would give them.
fn cluster_api_crds() -> Result<Vec<Value>> {
    let of_core = ["MachineSet", "MachinePool", "MachineHealthCheck"].map(|kind| Kind::new(CORE, kind));
    let of_ipam =
        ["IPAddress", "IPAddressClaim"].map(|kind| Kind::new("ipam.cluster.x-k8s.io/v1beta2", kind));
    let kinds = [CLUSTER, MACHINE].into_iter().chain(of_core).chain(of_ipam);
    let mut crds =
        kinds.map(|kind| manifests::foreign_crd("cluster-api", kind)).collect::<Result<Vec<_>>>()?;
    crds.extend(templates::foreign_crds()?);
    let bindings = Kind::new("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSetBinding");
    let configs = Kind::new("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfig");
    crds.extend([Kind::new(CORE, "MachineDrainRule"), bindings, configs].map(open_crd));
    let mut extensions = open_crd(Kind::new("runtime.cluster.x-k8s.io/v1beta2", "ExtensionConfig"));
    extensions["spec"]["scope"] = json!("Cluster");
    crds.push(extensions);
    for crd in &mut crds {
        crd["metadata"]["labels"] = json!({"clusterctl.cluster.x-k8s.io": "", CORE: "v1beta2"});
    }
    Ok(crds)
}
