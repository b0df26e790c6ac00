//! vSphere's cluster templates, with Cluster API's controllers faked.

use anyhow::{Context, Result};
use keelson_e2e_vsphere::{CONFIG_MAP, Scenario};
use keelson_harness::compatibility::with_their_crds;
use keelson_harness::{Kind, Object, Scene, manifests};
use serde_json::Value;

use super::{LABEL, values, values_on};
use crate::release;
use crate::templates::{KUBEADM_CONTROL_PLANE, create, provision, with_foreign_crds};
use crate::values::{AWKWARD_PASSWORD, Values};

/// The variables that upstream's guide tells users to set to "" if they do not need them.
fn without_optional_values() -> Values {
    let names =
        ["FOLDER", "STORAGE_POLICY", "DATASTORE", "RESOURCE_POOL", "TLS_THUMBPRINT", "SSH_AUTHORIZED_KEY"];
    names.iter().fold(values(), |values, name| values.with(&format!("VSPHERE_{name}"), ""))
}

fn object_in(flavor_file: &str, values: &Values, kind: &str) -> Result<Object> {
    let objects = values.fill(&release::version_of(LABEL)?.join(flavor_file))?;
    objects
        .into_iter()
        .find(|object| object["kind"] == kind)
        .map(Object)
        .with_context(|| format!("no {kind}"))
}

/// The content of the file that kube-vip's pod mounts at `/etc/hosts`, given a kubeadm config's spec.
pub fn hosts_of_kube_vip(config: &Value) -> Result<String> {
    let config = Object(config.clone());
    let content = |path: &Value| {
        let file = config.items("/files").find(|file| file["path"] == *path);
        file.and_then(|file| file["content"].as_str()).with_context(|| format!("no file {path} is written"))
    };
    let pod =
        Object(manifests::parse(content(&"/etc/kubernetes/manifests/kube-vip.yaml".into())?)?.remove(0));
    let mount = pod.items("/spec/containers/0/volumeMounts").find(|mount| mount["mountPath"] == "/etc/hosts");
    let name = &mount.context("kube-vip mounts nothing at /etc/hosts")?["name"];
    let volume = pod.items("/spec/volumes").find(|volume| volume["name"] == *name).context("no volume")?;
    content(&volume["hostPath"]["path"]).map(String::from)
}

#[test]
fn kube_vip_mounts_a_hosts_file_that_names_the_local_api_server() -> Result<()> {
    for file in ["cluster-template.yaml", "cluster-template-ignition.yaml", "cluster-template-node-ipam.yaml"]
    {
        let plane = object_in(file, &values(), KUBEADM_CONTROL_PLANE.kind)?;
        assert_eq!(
            hosts_of_kube_vip(&plane["spec"]["kubeadmConfigSpec"])?,
            "127.0.0.1 localhost kubernetes\n"
        );
    }
    Ok(())
}

/// Such a class may exist already, and clusterctl then does not replace it.
#[test]
fn under_a_class_that_writes_no_hosts_file_kube_vip_keeps_its_host_alias() -> Result<()> {
    let cluster = object_in("cluster-template-topology.yaml", &values(), "Cluster")?;
    let variable = cluster.items("/spec/topology/variables").find(|it| it["name"] == "kubeVipPodManifest");
    let pod = variable.and_then(|variable| variable["value"].as_str()).context("no pod")?;
    let pod = Object(manifests::parse(pod)?.remove(0));

    assert_eq!(pod.text("/spec/hostAliases/0/hostnames/0"), "kubernetes");
    let mounts: Vec<_> = pod.items("/spec/containers/0/volumeMounts").map(|it| &it["mountPath"]).collect();
    assert_eq!(mounts, ["/etc/kubernetes/admin.conf", "/etc/hosts.unused"]);
    assert_eq!(pod.text("/spec/volumes/1/hostPath/type"), "FileOrCreate");
    Ok(())
}

#[test]
fn the_clusterclass_flavor_is_the_class_that_the_topology_flavor_uses_under_any_name() -> Result<()> {
    let values = values().with("CLUSTER_CLASS_NAME", "100");
    let class = object_in("cluster-template-clusterclass.yaml", &values, "ClusterClass")?;
    let topology = &object_in("cluster-template-topology.yaml", &values, "Cluster")?["spec"]["topology"];

    assert_eq!([class.name(), "100"], [&topology["classRef"]["name"]; 2].map(|name| name.as_str().unwrap()));
    let workers = "/workers/machineDeployments/0/class";
    assert_eq!([class["spec"].pointer(workers), topology.pointer(workers)], [Some(&"100-worker".into()); 2]);
    Ok(())
}

#[test]
fn an_empty_value_leaves_its_field_out() -> Result<()> {
    for file in release::templates_of(LABEL)? {
        // A Cluster passes empty variables to its class, whose patches skip them.
        for object in without_optional_values().fill(&file)?.iter().filter(|it| it["kind"] != "Cluster") {
            assert!(
                !object.to_string().contains(":\"\"") && !object.to_string().contains("[\"\"]"),
                "{object}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_crds_of_the_go_provider_accept_every_template() -> Result<()> {
    let (foreign, theirs) = (with_foreign_crds()?, with_their_crds("vsphere/crds")?);
    let edit = |manifests: &mut Vec<Value>| {
        foreign(manifests);
        theirs(manifests);
    };
    (Scenario::default().private(edit).stopped().without_core())
        .run(async |vsphere| apply_every_template(vsphere, &without_optional_values()).await)
        .await
}

/// The cluster of each template is named after its file, such as `cluster-template-ignition`.
async fn apply_every_template(scene: &Scene, values: &Values) -> Result<()> {
    let files = release::templates_of(LABEL)?;
    assert_eq!(files.len(), 7, "{files:?}");
    for file in files {
        let name = file.file_stem().unwrap_or_default().to_string_lossy();
        for object in values.clone().with("CLUSTER_NAME", &name).fill(&file)? {
            scene.api.apply(object).await.with_context(|| name.to_string())?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_template_applies_and_the_default_one_gets_ready_machines() -> Result<()> {
    (Scenario::default().private(with_foreign_crds()?).stopped())
        .run(async |vsphere| {
            apply_every_template(vsphere, &values()).await?;
            ensure_addons_apply(vsphere, "cluster-template").await?;

            vsphere.controller.unset_flag("--watch-filter").start().await?;
            let values = values_on(&vsphere.vcenter).with("VSPHERE_RESOURCE_POOL", "*_C0/Resources");
            provision(vsphere, &create(vsphere, LABEL, "cluster-template.yaml", &values).await?).await
        })
        .await
}

/// Applies the manifests that are meant for the workload cluster. The management cluster stands in for it.
async fn ensure_addons_apply(scene: &Scene, cluster: &str) -> Result<()> {
    let plane = &scene.installation.plane;
    let secret = scene.api.object(Kind::SECRET, &format!("{cluster}-vsphere-credentials")).get().await?;
    let manifest = scene.api.object(CONFIG_MAP, &format!("{cluster}-cloud-provider")).get().await?;
    let control_plane =
        scene.api.object(KUBEADM_CONTROL_PLANE, &format!("{cluster}-control-plane")).get().await?;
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
