//! A management cluster that the real clusterctl has set up, with the real core running.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelson_e2e_vsphere::{IP_ADDRESS, IP_ADDRESS_CLAIM};
use keelson_harness::capi::{CLUSTER, MACHINE};
use keelson_harness::manifests::{self, open_crd};
use keelson_harness::{
    Api, ControlPlane, Controller, Kind, Output, Process, cert_manager, eventually, leash, programs,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::deployments::pod_of;
use crate::release;
use crate::templates::FOREIGN;
use crate::values::Values;

const CORE: &str = "cluster.x-k8s.io/v1beta2";
const CORE_VERSION: &str = "v1.13.0";

pub struct Management {
    pub controllers: Vec<Controller>,
    pub core: Process,
    /// The objects of the namespace `default`.
    pub api: Api,
    pub plane: ControlPlane,
    values: Values,
    files: TempDir,
}

impl Management {
    /// `providers` are arguments of `clusterctl init`. `adjust` points each controller at its simulator.
    pub async fn init(providers: &[&str], values: &Values, adjust: impl Fn(&Controller)) -> Result<Self> {
        let (plane, files) = (ControlPlane::start().await?, leash::directory("clusterctl")?);
        // clusterctl takes cert-manager for installed if it can create these.
        let mut crds = cert_manager::crds().to_vec();
        crds.extend(core_crds()?);
        let plane = plane.install(crds).await?;
        write_config(&files)?;
        let core = start_core(&plane, &files).await?;
        let api = plane.api()?;
        let mut this = Self {
            controllers: Vec::new(),
            core,
            api: api.within("default"),
            plane,
            values: values.clone(),
            files,
        };

        this.clusterctl(&[&["init"], providers].concat()).await?;

        for deployment in api.list(Kind::DEPLOYMENT).await? {
            let controller = pod_of(&this.plane, &deployment).await?;
            adjust(&controller);
            this.controllers.push(controller);
        }
        for controller in &this.controllers {
            controller.start().await?;
            if providers.contains(&"vsphere") {
                cert_manager::route(&api, controller.address("webhook").await?).await?;
            }
        }
        Ok(this)
    }

    pub async fn clusterctl(&self, arguments: &[&str]) -> Result<Output> {
        let mut command = leash::command(&programs::named_by("KEELSON_CLUSTERCTL")?)?;
        command.args(arguments).arg("--config").arg(self.files.path().join("clusterctl.yaml"));
        command
            .envs(self.values.0.iter().map(|(name, value)| (name, value)))
            .env("KUBECONFIG", self.plane.kubeconfig());
        // With these it needs no network.
        command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true").env("GOPROXY", "off");
        Output::of(command).await?.success().with_context(|| format!("clusterctl {}", arguments.join(" ")))
    }

    /// The logs of core and of the providers, and what the latter were forbidden.
    pub fn logs(&self) -> Result<String> {
        let core = self.core.log()?;
        let errors: Vec<_> = core.lines().filter(|line| line.starts_with('E')).collect();
        let providers = self.controllers.iter().map(Controller::logs).collect::<Result<String>>()?;
        Ok(format!("{}\n{providers}", errors[errors.len().saturating_sub(20)..].join("\n")))
    }
}

/// Core's and kubeadm's, with the labels that their own installation gives them.
fn core_crds() -> Result<Vec<Value>> {
    let of_core = ["MachineSet", "MachinePool", "MachineHealthCheck"].map(|kind| Kind::new(CORE, kind));
    let kinds = [CLUSTER, MACHINE, IP_ADDRESS, IP_ADDRESS_CLAIM].into_iter().chain(of_core).chain(FOREIGN);
    let mut crds =
        kinds.map(|kind| manifests::foreign_crd("cluster-api", kind)).collect::<Result<Vec<_>>>()?;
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

/// The release's configuration, and a core provider that is only a namespace, since core runs as a process.
fn write_config(files: &TempDir) -> Result<()> {
    let folder = files.path().join("cluster-api").join(CORE_VERSION);
    fs::create_dir_all(&folder)?;
    let series = json!([{"major": 1, "minor": 13, "contract": "v1beta2"}]);
    let metadata = json!({"apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata", "releaseSeries": series});
    fs::write(folder.join("metadata.yaml"), metadata.to_string())?;
    let components = folder.join("core-components.yaml");
    fs::write(&components, "apiVersion: v1\nkind: Namespace\nmetadata: {name: capi-system}\n")?;
    let ours = fs::read_to_string(release::folder()?.join("clusterctl.yaml"))?;
    let core = json!({"name": "cluster-api", "type": "CoreProvider", "url": components});
    Ok(fs::write(files.path().join("clusterctl.yaml"), format!("{ours}  - {core}\n"))?)
}

async fn start_core(plane: &ControlPlane, files: &TempDir) -> Result<Process> {
    let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    fs::write(files.path().join("tls.crt"), serving.cert.pem())?;
    fs::write(files.path().join("tls.key"), serving.signing_key.serialize_pem())?;
    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
    let mut command = leash::command(&programs::named_by("KEELSON_CAPI_CORE")?)?;
    command.env("KUBECONFIG", plane.kubeconfig()).arg("--webhook-cert-dir").arg(files.path());
    command.args([
        &format!("--webhook-port={port}"),
        "--health-addr=0",
        "--diagnostics-address=0",
        "--feature-gates=ClusterTopology=true",
    ]);
    command.arg("--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields");
    let core = Process::spawn(&mut command, files.path().join("core.log"))?;
    let listens =
        async || core.ensure_running().and_then(|()| Ok(core.log()?.contains("Serving webhook server")));
    eventually("core serves its webhooks", listens, |does| *does).await?;

    for (type_, verb, kinds) in [
        ("Mutating", "mutate", &["cluster", "machine", "machineset", "machinedeployment"][..]),
        (
            "Validating",
            "validate",
            &["cluster", "machine", "machineset", "machinedeployment", "clusterclass"],
        ),
    ] {
        let hook = |kind: &&str| {
            let url = format!("https://127.0.0.1:{port}/{verb}-cluster-x-k8s-io-v1beta2-{kind}");
            json!({
                "name": format!("{kind}.cluster.x-k8s.io"),
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(serving.cert.pem())},
                "rules": [{
                    "apiGroups": ["cluster.x-k8s.io"],
                    "apiVersions": ["v1beta2"],
                    "operations": ["CREATE", "UPDATE"],
                    "resources": [format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" })],
                }],
            })
        };
        let configuration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{type_}WebhookConfiguration"),
            "metadata": {"name": "capi"},
            "webhooks": kinds.iter().map(hook).collect::<Value>(),
        });
        plane.apply(&[configuration]).await?;
    }
    Ok(core)
}
