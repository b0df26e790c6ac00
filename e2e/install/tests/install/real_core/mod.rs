//! The real clusterctl and the real core controllers, which `KEELSON_CLUSTERCTL` and `KEELSON_CAPI_CORE` name.
//!
//! kubeadm's controllers do not run, so its Machines get their bootstrap data from the scenario. Each
//! cluster's Nodes live in the first management cluster's own API server.

mod management;

use anyhow::{Context, Result, ensure};
use keelson_e2e_crit as crit;
use keelson_e2e_packet::metal;
use keelson_e2e_vsphere::vcsim::{Calls, Method, Vcenter};
use keelson_e2e_vsphere::{
    CONFIG_MAP, KUBEADM_CONTROL_PLANE, MACHINE_DEPLOYMENT, TRUSTED_VCENTERS, VSPHERE_CLUSTER, VSPHERE_VM,
    vcsim,
};
use keelson_harness::capi::{CLUSTER, CLUSTER_NAME_LABEL, MACHINE};
use keelson_harness::{Controller, Object, eventually, manifests, merge};
use serde_json::{Value, json};

use self::management::Management;
use crate::release;
use crate::templates::bootstrap_data;
use crate::values::Values;

const NO_KUBEADM: [&str; 4] = ["--bootstrap", "-", "--control-plane", "-"];

async fn generate(management: &Management, arguments: &[&str]) -> Result<Vec<Value>> {
    let common = ["generate", "cluster", "alpha", "--target-namespace=default"];
    manifests::parse(&management.clusterctl(&[&common, arguments].concat()).await?.stdout)
}

/// Does the work of kubeadm's two controllers, for a control plane of one.
fn without_kubeadm(mut objects: Vec<Value>) -> Result<Vec<Value>> {
    let plane = objects
        .iter()
        .find(|object| object["kind"] == KUBEADM_CONTROL_PLANE.kind)
        .context("no plane")?["spec"]
        .clone();
    let mut reference = plane["machineTemplate"]["spec"]["infrastructureRef"].clone();
    let template = objects.iter().find(|object| {
        object["kind"] == reference["kind"] && object["metadata"]["name"] == reference["name"]
    });
    let mut infra = template.context("no machine template")?.clone();
    reference["kind"] = json!(reference["kind"].as_str().unwrap_or_default().trim_end_matches("Template"));
    (infra["kind"], infra["spec"]) = (reference["kind"].clone(), infra["spec"]["template"]["spec"].take());
    let labels = json!({CLUSTER_NAME_LABEL: "alpha", crit::CONTROL_PLANE_LABEL: ""});
    let bootstrap = json!({"dataSecretName": "alpha-bootstrap"});
    let spec = json!({"clusterName": "alpha", "version": plane["version"], "bootstrap": bootstrap, "infrastructureRef": reference});
    let metadata = json!({"name": reference["name"], "namespace": "default", "labels": labels});
    let machine =
        json!({"apiVersion": MACHINE.api_version, "kind": MACHINE.kind, "metadata": metadata, "spec": spec});

    objects.retain(|object| {
        !object["kind"]
            .as_str()
            .is_some_and(|kind| kind.starts_with("Kubeadm") || kind == "ClusterResourceSet")
    });
    for object in &mut objects {
        if object["kind"] == CLUSTER.kind {
            merge(object, json!({"spec": {"controlPlaneRef": null}}));
        } else if object["kind"] == "MachineDeployment" {
            object["spec"]["template"]["spec"]["bootstrap"] = bootstrap.clone();
        }
    }
    objects.extend([secret("alpha-bootstrap", &bootstrap_data(&plane["kubeadmConfigSpec"])), infra, machine]);
    Ok(objects)
}

/// By its name and label, clusterctl moves it with the Cluster.
fn secret(name: &str, value: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "default", "labels": {CLUSTER_NAME_LABEL: "alpha", "clusterctl.cluster.x-k8s.io/move": ""}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": value, "format": "cloud-config"}})
}

async fn until_machines(management: &Management, count: usize, phase: &str) -> Result<Vec<Object>> {
    let list = async || management.api.list(MACHINE).await;
    let has_reached = |machine: &Object| {
        machine["status"]["initialization"]["infrastructureProvisioned"] == true
            && (phase == "Provisioned" || machine["status"]["phase"] == phase)
    };
    let what = format!("{count} Machines are {phase}");
    let reached = eventually(&what, list, |all| all.len() == count && all.iter().all(has_reached));
    reached.await.with_context(|| management.logs().unwrap_or_default())
}

/// Creates a cluster of three Machines, and waits until they run.
async fn create(source: &Management, mut objects: Vec<Value>) -> Result<()> {
    let kubeconfig = source.plane.kubectl(&["config", "view", "--flatten"]).await?.success()?.stdout;
    objects.insert(0, secret("alpha-kubeconfig", &kubeconfig));
    source.plane.apply(&objects).await?;
    let provisioned = until_machines(source, 3, "Provisioned").await?;
    // Crit's first host would upload it.
    let config = json!({"name": "crit-config", "namespace": "kube-system"});
    let data = json!({"config": crit::CONTROL_PLANE_CONFIG});
    source
        .plane
        .apply(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": config, "data": data})])
        .await?;
    for machine in provisioned {
        let spec = json!({"providerID": machine["spec"]["providerID"]});
        source.plane.apply(&[json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": machine.name()}, "spec": spec})]).await?;
    }
    // Core watches no Nodes until the control plane is initialised; kubeadm's controller would wake it.
    source.plane.kubectl(&["annotate", "machines", "--all", "keelson.example/nudge=1"]).await?.success()?;
    until_machines(source, 3, "Running").await?;
    source.api.object(CLUSTER, "alpha").until_true("ControlPlaneInitialized").await.map(drop)
}

/// `changes` counts what the cloud was asked to do.
async fn create_move_and_delete(
    source: &Management,
    target: &Management,
    objects: Vec<Value>,
    changes: impl Fn() -> usize,
) -> Result<()> {
    create(source, objects).await?;
    let before = changes();

    source.clusterctl(&["move", "--to-kubeconfig", &target.plane.kubeconfig().to_string_lossy()]).await?;

    for machine in until_machines(target, 3, "Running").await? {
        target.api.handle(&machine).until_true("InfrastructureReady").await?;
    }
    assert_eq!((changes(), source.api.list(MACHINE).await?), (before, vec![]));
    let cluster = target.api.object(CLUSTER, "alpha");
    cluster.delete().await?;
    cluster.until_gone().await.with_context(|| target.logs().unwrap_or_default())?;
    for controller in source.controllers.iter().chain(&target.controllers) {
        let forbidden = controller.api_calls()?.into_iter().find(|call| call.code == 403);
        ensure!(forbidden.is_none(), "{forbidden:?}");
    }
    Ok(())
}

async fn on_metal(providers: &[&str], version: &str) -> Result<(metal::Simulator, String, [Management; 2])> {
    let metal = metal::Simulator::start(metal::Settings::default()).await?;
    let project = metal.add_project();
    metal.set_ssh_keys(&project, &["admin"])?;
    let values = Values::new()
        .with("PROJECT_ID", &project)
        .with("PACKET_API_KEY", &metal.api_key())
        .with("KUBERNETES_VERSION", version);
    let adjust = |controller: &Controller| {
        controller.set_env("METAL_API_URL", metal.url());
    };
    let providers = [&["--infrastructure", "packet"], providers].concat();
    let pair = [
        Management::init(&providers, &values, adjust).await?,
        Management::init(&providers, &values, adjust).await?,
    ];
    Ok((metal, project, pair))
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL and KEELSON_CAPI_CORE"]
async fn a_packet_cluster_is_provisioned_and_moved_with_no_device_created_or_destroyed() -> Result<()> {
    let (metal, project, [source, target]) = on_metal(&NO_KUBEADM, "v1.34.3").await?;
    generate(&source, &["--flavor=kube-vip"]).await?;
    let objects = without_kubeadm(generate(&source, &[]).await?)?;

    create_move_and_delete(&source, &target, objects, || {
        metal.requests().iter().filter(|call| call.is_mutating()).count()
    })
    .await?;

    assert_eq!((metal.devices_created(), metal.devices(&project).len()), (3, 0));
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL and KEELSON_CAPI_CORE"]
async fn a_crit_cluster_is_provisioned_and_moved_with_no_device_created_or_destroyed() -> Result<()> {
    let (metal, project, [source, target]) =
        on_metal(&["--bootstrap", "crit", "--control-plane", "crit"], crit::NEXT_VERSION).await?;
    let template = release::version_of("control-plane-crit")?.join("cluster-template.yaml");
    let objects = generate(
        &source,
        &[
            "--from",
            &template.to_string_lossy(),
            "--control-plane-machine-count=3",
            "--worker-machine-count=0",
        ],
    )
    .await?;
    create_move_and_delete(&source, &target, objects, || {
        metal.requests().iter().filter(|call| call.is_mutating()).count()
    })
    .await?;

    assert_eq!((metal.devices_created(), metal.devices(&project).len()), (3, 0));
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL and KEELSON_CAPI_CORE"]
async fn a_vsphere_cluster_is_provisioned_and_moved_with_no_vm_touched_and_the_class_is_accepted()
-> Result<()> {
    let vcenter = Vcenter::start(vcsim::Settings::default()).await?;
    let (providers, values) =
        ([&["--infrastructure", "vsphere"][..], &NO_KUBEADM].concat(), Values::on_vcenter(&vcenter));
    let (source, target) = (
        Management::init(&providers, &values, |_| {}).await?,
        Management::init(&providers, &values, |_| {}).await?,
    );
    for flavor in ["external-loadbalancer", "ignition", "node-ipam"] {
        generate(&source, &["--flavor", flavor]).await?;
    }
    let objects = without_kubeadm(generate(&source, &[]).await?)?;

    create_move_and_delete(&source, &target, objects, || vcenter.changes().len()).await?;

    assert_eq!((vcenter.vms_cloned(), vcenter.vms().await?.len()), (3, 0));

    source.plane.apply(&generate(&source, &["--flavor=topology"]).await?).await?;
    source.api.object(CLUSTER, "alpha").until_true("TopologyReconciled").await?;
    let infra = source.api.list(VSPHERE_CLUSTER).await?.pop().context("no VSphereCluster")?;
    source.api.handle(&infra).until_true("Ready").await?;
    let plane = source.api.list(KUBEADM_CONTROL_PLANE).await?.pop().context("no control plane")?.to_string();
    assert!(plane.contains("vip_arp") && plane.contains("admin: laptop"), "{plane}");

    // An upgrade begins with this very deletion.
    target.clusterctl(&["delete", "--infrastructure", "vsphere"]).await?;
    let list = target.api.within("capv-system").object(CONFIG_MAP, TRUSTED_VCENTERS).get().await?;
    assert!(list.text("/data/initial").contains(&vcenter.thumbprint_sha256()), "{list:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL and KEELSON_CAPI_CORE"]
async fn a_vsphere_machine_that_is_moved_in_mid_clone_gets_that_vm_and_no_other() -> Result<()> {
    let vcenter =
        Vcenter::start(vcsim::Settings { allow_duplicate_names: true, ..Default::default() }).await?;
    let (providers, values) =
        ([&["--infrastructure", "vsphere"][..], &NO_KUBEADM].concat(), Values::on_vcenter(&vcenter));
    let (source, target) = (
        Management::init(&providers, &values, |_| {}).await?,
        Management::init(&providers, &values, |_| {}).await?,
    );
    create(&source, without_kubeadm(generate(&source, &[]).await?)?).await?;
    let clone = vcenter.hold_tasks(Calls::to(Method::CloneVm).times(1));
    let workers = source.api.list(MACHINE_DEPLOYMENT).await?.pop().context("no MachineDeployment")?;
    source.api.handle(&workers).patch(json!({"spec": {"replicas": 3}})).await?;
    clone.wait_for_tasks(1).await?;
    let name = vcenter.running_tasks().pop().context("no clone")?.xml.text("name").to_owned();
    // clusterctl refuses to start while a Machine has no Node.
    source.api.object(MACHINE, &name).patch_status(json!({"nodeRef": {"name": name}})).await?;

    source.clusterctl(&["move", "--to-kubeconfig", &target.plane.kubeconfig().to_string_lossy()]).await?;

    target.api.object(VSPHERE_VM, &name).until_reason("VirtualMachineProvisioned", "WaitingForClone").await?;
    clone.release().await?;
    until_machines(&target, 4, "Provisioned").await?;
    let cluster = target.api.object(CLUSTER, "alpha");
    cluster.delete().await?;
    cluster.until_gone().await.with_context(|| target.logs().unwrap_or_default())?;
    assert_eq!((vcenter.calls_to(Method::CloneVm).len(), vcenter.vms().await?.len()), (4, 0));
    Ok(())
}
