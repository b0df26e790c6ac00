//! The cluster templates, with core played.

use anyhow::{Context, Result};
use keelson_e2e_crit as crit;
use keelson_e2e_packet as packet;
use keelson_e2e_packet::metal;
use keelson_e2e_vsphere as vsphere;
use keelson_e2e_vsphere::{KUBEADM_CONTROL_PLANE, MACHINE_DEPLOYMENT};
use keelson_harness::capi::{self, CLUSTER, CLUSTER_NAME_LABEL, Cluster, MACHINE, MachineDraft};
use keelson_harness::{Kind, Object, Scene, eventually, manifests};
use serde_json::{Value, json};

use crate::release;
use crate::values::{AWKWARD_PASSWORD, Values};

/// The kinds of core and kubeadm that templates have.
pub const FOREIGN: [Kind; 6] = [
    MACHINE_DEPLOYMENT,
    KUBEADM_CONTROL_PLANE,
    Kind::new("controlplane.cluster.x-k8s.io/v1beta2", "KubeadmControlPlaneTemplate"),
    Kind::new("bootstrap.cluster.x-k8s.io/v1beta2", "KubeadmConfigTemplate"),
    Kind::new("cluster.x-k8s.io/v1beta2", "ClusterClass"),
    Kind::new("addons.cluster.x-k8s.io/v1beta2", "ClusterResourceSet"),
];

fn with_foreign_crds() -> Result<impl FnOnce(&mut Vec<Value>)> {
    let crds = FOREIGN
        .map(|kind| manifests::foreign_crd("cluster-api", kind))
        .into_iter()
        .collect::<Result<Vec<_>>>()?;
    Ok(move |manifests: &mut Vec<Value>| {
        manifests.retain(|manifest| !crds.contains(manifest));
        manifests.extend(crds);
    })
}

/// Applies a template, and gives its Cluster's objects their owner as core does.
async fn create(scene: &Scene, label: &str, file: &str, values: &Values) -> Result<(Cluster, Vec<Object>)> {
    let mut objects = Vec::new();
    for object in values.fill(&release::version_of(label)?.join(file))? {
        objects.push(scene.api.apply(object).await?.get().await?);
    }
    let core = objects.iter().find(|object| object["kind"] == CLUSTER.kind).context("no Cluster")?;
    let infra = scene.api.handle(referred(&objects, &core["spec"]["infrastructureRef"])?);
    infra.patch(json!({"metadata": {"ownerReferences": [core.as_owner()], "labels": {CLUSTER_NAME_LABEL: core.name()}}})).await?;
    let cluster = Cluster { core: scene.api.handle(core), infra };
    cluster.until_provisioned().await.map(|_| (cluster, objects))
}

fn referred<'a>(objects: &'a [Object], reference: &Value) -> Result<&'a Object> {
    let found = objects
        .iter()
        .find(|object| object["kind"] == reference["kind"] && reference["name"] == object.name());
    found.with_context(|| format!("the template lacks {reference}"))
}

/// The files and commands of a kubeadm config, all of which end up in the bootstrap data.
pub fn bootstrap_data(config: &Value) -> String {
    format!("#cloud-config\n{}", texts(config).concat())
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![format!("{text}\n")],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// Makes a Machine for the control plane and one for the workers, and waits until both are ready.
async fn provision(scene: &Scene, (cluster, objects): &(Cluster, Vec<Object>)) -> Result<()> {
    let plane = &referred(objects, &cluster.core.get().await?["spec"]["controlPlaneRef"])?["spec"];
    let workers =
        objects.iter().find(|object| object["kind"] == MACHINE_DEPLOYMENT.kind).context("no workers")?;
    let worker = &workers["spec"]["template"]["spec"];
    let roles = [
        ("leader", &plane["machineTemplate"]["spec"], &plane["kubeadmConfigSpec"]),
        ("worker", worker, &referred(objects, &worker["bootstrap"]["configRef"])?["spec"]),
    ];
    for (role, machine, config) in roles {
        let template = referred(objects, &machine["infrastructureRef"])?;
        let kind =
            Kind::new(template.text("/apiVersion"), template.text("/kind").trim_end_matches("Template"));
        let name = format!("{}-{role}", cluster.name());
        let draft =
            MachineDraft::new(&scene.api, cluster, &name, kind, &template["spec"]["template"]["spec"]);
        let draft = if role == "leader" { draft.control_plane() } else { draft };
        draft.bootstrap_data(&bootstrap_data(config)).create().await?.infra.until_true("Ready").await?;
    }
    Ok(())
}

#[tokio::test]
async fn both_packet_flavors_get_ready_machines_whose_scripts_are_filled_in() -> Result<()> {
    (packet::Scenario::default().private(with_foreign_crds()?))
        .run(async |packet| {
            packet.metal.set_ssh_keys(&packet.project, &["admin"])?;
            for (name, file) in [("cpem", "cluster-template.yaml"), ("bgp", "cluster-template-kube-vip.yaml")]
            {
                let values = Values::on_metal(packet).with("CLUSTER_NAME", name);
                provision(packet, &create(packet, "infrastructure-packet", file, &values).await?).await?;
            }

            assert_eq!(packet.devices().len(), 4);
            for device in packet.devices() {
                let unfilled = device.userdata.replace("{{ v1.instance_id }}", "");
                assert!(!unfilled.contains("{{") && !unfilled.contains("<no value>"), "{unfilled}");
                assert_eq!(unfilled.contains(&packet.metal.api_key()), device.hostname.ends_with("leader"));
                assert_eq!(unfilled.contains("kube-vip"), device.hostname == "bgp-leader");
            }
            Ok(())
        })
        .await
}

#[tokio::test]
async fn every_vsphere_template_applies_and_the_default_one_gets_ready_machines() -> Result<()> {
    (vsphere::Scenario::default().private(with_foreign_crds()?).stopped())
        .run(async |vsphere| {
            let folder = release::version_of("infrastructure-vsphere")?;
            let mut files = release::names_in(&folder)?;
            files.retain(|file| file.starts_with("cluster"));
            assert_eq!(files.len(), 6, "{files:?}");
            for (index, file) in files.iter().enumerate() {
                for object in
                    Values::new().with("CLUSTER_NAME", &format!("flavor-{index}")).fill(&folder.join(file))?
                {
                    vsphere.api.apply(object).await.context(file.clone())?;
                }
            }
            ensure_addons_apply(vsphere, "flavor-0").await?;

            vsphere.controller.unset_flag("--watch-filter").start().await?;
            let values = Values::on_vcenter(&vsphere.vcenter);
            provision(
                vsphere,
                &create(vsphere, "infrastructure-vsphere", "cluster-template.yaml", &values).await?,
            )
            .await
        })
        .await
}

/// The management cluster stands in for the workload cluster.
async fn ensure_addons_apply(scene: &Scene, cluster: &str) -> Result<()> {
    let plane = &scene.installation.plane;
    let secret = scene.api.object(Kind::SECRET, &format!("{cluster}-vsphere-credentials")).get().await?;
    let manifest = scene.api.object(crit::CONFIG_MAP, &format!("{cluster}-cloud-provider")).get().await?;
    let control_plane = scene.api.object(KUBEADM_CONTROL_PLANE, "flavor-1-control-plane").get().await?;
    let kube_vip = control_plane.text("/spec/kubeadmConfigSpec/files/0/content");
    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: kube-system}}";
    let (provider, driver) = (secret.secret_value("cloud-provider")?, secret.secret_value("storage-driver")?);
    for text in [&provider, &driver, manifest.text("/data/cloud-provider.yaml"), account, kube_vip] {
        plane.apply(&manifests::parse(text)?).await?;
    }
    let stored = plane
        .api()?
        .within("kube-system")
        .object(Kind::SECRET, "cloud-provider-vsphere-credentials")
        .get()
        .await?;
    assert_eq!(stored.secret_value("vcenter.invalid.password")?, AWKWARD_PASSWORD);
    Ok(())
}

#[tokio::test]
async fn the_crit_template_gets_three_provisioned_machines_on_packet() -> Result<()> {
    (crit::Scenario::default().settings(Some(metal::Settings::default())).private(with_foreign_crds()?))
        .run(async |crit| {
            let packet = crit.packet()?;
            packet.metal.set_ssh_keys(&packet.project, &["admin"])?;
            let values = Values::on_metal(packet)
                .with("KUBERNETES_VERSION", crit::NEXT_VERSION)
                .with("CONTROL_PLANE_MACHINE_COUNT", "3");

            create(crit, "control-plane-crit", "cluster-template.yaml", &values).await?;

            let are_ready = |all: &Vec<Object>| {
                all.len() == 3 && all.iter().all(|infra| capi::is_provisioned(infra) && infra.is("Ready"))
            };
            eventually(
                "three machines are ready",
                async || crit.api.list(packet::PACKET_MACHINE).await,
                are_ready,
            )
            .await?;
            assert_eq!(crit.api.list(MACHINE).await?.len(), 3);
            for device in packet.devices() {
                let config = &manifests::parse(&device.userdata)?[0];
                let scripts = texts(&config["write_files"]).concat();
                assert!(
                    scripts.contains("/release/v1.19.16/bin/")
                        && scripts.contains("size=$(cat /var/lib/crit/e2d-size)")
                        && crit::CloudConfig::parse(&device.userdata)?.file("/var/lib/crit/e2d-size")? == "3"
                        && !scripts.contains("{{"),
                    "{scripts}"
                );
            }
            Ok(())
        })
        .await
}
