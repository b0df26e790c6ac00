//! The Go controller's CRDs and cluster templates.

use anyhow::{Context, Result};
use keelson_e2e_vsphere::{PROVIDER, VSPHERE_CLUSTER, VSPHERE_MACHINE_TEMPLATE};
use keelson_harness::compatibility::{fields, files, generate};
use keelson_harness::{Kind, Object, Scene, manifests, merge};
use serde_json::{Value, json};

/// What the Go controller's webhooks fill in.
const DEFAULTS: [(&str, &str, &str); 3] = [
    ("VSphereDeploymentZone", ".spec.controlPlane", "true"),
    ("VSphereMachine", ".spec.datacenter", r#""*""#),
    ("VSphereVM", ".spec.os", r#""Linux""#),
];

/// Where our v1beta2 accepts more than the Go controller's: the ends of paths, and a patch for their facts.
fn relaxations() -> [(&'static [&'static str], Value); 3] {
    [
        // An unset variable of a cluster template leaves these empty. A zone may supply the network.
        (
            &[
                ".spec.folder",
                ".spec.datastore",
                ".spec.storagePolicyName",
                ".spec.resourcePool",
                ".devices[].networkName",
            ],
            json!({"minLength": null}),
        ),
        // v1beta1 accepted the longest spelling of an IPv6 address.
        (&[".devices[].ipAddrs[]", ".routes[].to"], json!({"maxLength": 49})),
        // A ClusterClass may patch the server in.
        (&[".template.spec.server"], json!({"required": false})),
    ]
}

async fn installed(plural: &str) -> Result<Object> {
    let api = PROVIDER.shared().await?.plane.api()?;
    api.object(Kind::CRD, &format!("{plural}.infrastructure.cluster.x-k8s.io")).get().await
}

fn version(crd: &Object, name: &str) -> Option<Object> {
    crd.items("/spec/versions").find(|version| version["name"] == name).cloned().map(Object)
}

fn v1beta2(crd: &Object) -> Result<Object> {
    version(crd, "v1beta2").context("no v1beta2")
}

/// Each of their CRDs, after ours of the same kind.
async fn pairs() -> Result<Vec<(Object, Object)>> {
    let mut pairs = Vec::new();
    for file in files("vsphere/crds")? {
        let theirs = Object(manifests::read(&file)?.pop().context("no CRD")?);
        pairs.push((installed(theirs.text("/spec/names/plural")).await?, theirs));
    }
    Ok(pairs)
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_schemas_equal_the_go_controllers_but_for_defaults_relaxations_and_a_template_status()
-> Result<()> {
    for (ours, theirs) in pairs().await? {
        let kind = ours.text("/spec/names/kind");
        let (mut ours, mut theirs) = (fields(&*v1beta2(&ours)?), fields(&*v1beta2(&theirs)?));

        for (_, path, default) in DEFAULTS.into_iter().filter(|(owner, ..)| *owner == kind) {
            theirs.get_mut(path).unwrap()["default"] = serde_json::from_str(default)?;
        }
        for (path, facts) in &mut theirs {
            for (ends, patch) in relaxations() {
                if ends.iter().any(|end| path.ends_with(end)) {
                    merge(facts, patch);
                }
            }
        }
        if kind == VSPHERE_MACHINE_TEMPLATE.kind {
            ours.retain(|path, _| !path.starts_with(".status"));
        }

        for path in ours.keys().chain(theirs.keys()) {
            assert_eq!(ours.get(path), theirs.get(path), "{kind}{path}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn v1beta1_has_the_go_controllers_fields_and_demands_no_more_of_them() -> Result<()> {
    for (ours, theirs) in pairs().await? {
        let kind = ours.text("/spec/names/kind");
        let [ours, theirs] =
            [&ours, &theirs].map(|crd| version(crd, "v1beta1").map(|it| fields(&it)).unwrap());

        assert_eq!(ours.keys().collect::<Vec<_>>(), theirs.keys().collect::<Vec<_>>(), "{kind}");
        for (path, facts) in &ours {
            assert_eq!(facts["type"], theirs[path]["type"], "{kind}{path}");
            assert!(facts["required"] == false || theirs[path]["required"] == true, "{kind}{path}");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn names_scopes_subresources_and_columns_are_the_go_controllers() -> Result<()> {
    let columns = |version: &Object| -> Vec<Value> {
        let facts =
            |column: &Value| json!(["name", "type", "jsonPath", "priority"].map(|fact| &column[fact]));
        version.items("/additionalPrinterColumns").map(facts).collect()
    };
    for (ours, theirs) in pairs().await? {
        let kind = ours.text("/spec/names/kind");
        assert_eq!(ours["spec"]["scope"], theirs["spec"]["scope"], "{kind}");
        for name in ["kind", "singular", "shortNames", "categories"] {
            assert_eq!(ours["spec"]["names"][name], theirs["spec"]["names"][name], "{kind}");
        }

        let (ours, theirs) = (v1beta2(&ours)?, v1beta2(&theirs)?);
        let has_status = |version: &Object| version["subresources"]["status"].is_object();
        assert_eq!(has_status(&ours), has_status(&theirs) || kind == VSPHERE_MACHINE_TEMPLATE.kind, "{kind}");
        let mut shared = columns(&ours);
        shared.retain(|column| columns(&theirs).contains(column));
        assert_eq!(shared, columns(&theirs), "{kind}");
    }
    Ok(())
}

#[tokio::test]
async fn all_eight_kinds_are_labelled_for_both_contracts() -> Result<()> {
    let mut crds = PROVIDER.shared().await?.plane.api()?.list(Kind::CRD).await?;
    crds.retain(|crd| crd.text("/spec/names/kind").starts_with("VSphere"));

    assert_eq!(crds.len(), 8);
    for crd in crds {
        let labels = &crd["metadata"]["labels"];
        assert_eq!(labels["cluster.x-k8s.io/v1beta1"], "v1beta1");
        assert_eq!(labels["cluster.x-k8s.io/v1beta2"], "v1beta2");
        assert_eq!(labels["cluster.x-k8s.io/provider"], "infrastructure-vsphere");
        assert_eq!(crd["status"]["storedVersions"], json!(["v1beta2"]));
    }
    Ok(())
}

pub fn template_values<'a>(namespace: &'a str, policy: &'a str) -> [(&'a str, &'a str); 24] {
    [
        ("NAMESPACE", namespace),
        ("CLUSTER_NAME", "alpha"),
        ("CLUSTER_CLASS_NAME", "standard"),
        ("KUBERNETES_VERSION", "v1.34.3"),
        ("CPI_IMAGE_K8S_VERSION", "v1.34.0"),
        ("CONTROL_PLANE_ENDPOINT_IP", "127.0.0.9"),
        ("CONTROL_PLANE_MACHINE_COUNT", "1"),
        ("WORKER_MACHINE_COUNT", "1"),
        ("NAMESERVER", "127.0.0.53"),
        ("NODE_IPAM_POOL_API_GROUP", "ipam.cluster.x-k8s.io"),
        ("NODE_IPAM_POOL_KIND", "InClusterIPPool"),
        ("NODE_IPAM_POOL_NAME", "nodes"),
        ("VSPHERE_SERVER", "127.0.0.1:1"),
        ("VSPHERE_TLS_THUMBPRINT", "AB:CD:EF"),
        ("VSPHERE_USERNAME", "admin"),
        ("VSPHERE_PASSWORD", "secret"),
        ("VSPHERE_DATACENTER", "DC0"),
        ("VSPHERE_DATASTORE", "LocalDS_0"),
        ("VSPHERE_FOLDER", "/DC0/vm"),
        ("VSPHERE_NETWORK", "VM Network"),
        ("VSPHERE_RESOURCE_POOL", "/DC0/host/DC0_C0/Resources"),
        ("VSPHERE_STORAGE_POLICY", policy),
        ("VSPHERE_TEMPLATE", "ubuntu"),
        ("VSPHERE_SSH_AUTHORIZED_KEY", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 admin"),
    ]
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn the_objects_of_the_templates_are_stored_with_no_field_lost() -> Result<()> {
    let mut applied = 0;
    for file in files("vsphere/templates/v1.16.1")? {
        let scene = Scene::new(PROVIDER.shared().await?, None).await?;
        let mut objects = generate(&file, &template_values(&scene.namespace, "gold"))?;
        objects.retain(|object| object["apiVersion"] == VSPHERE_CLUSTER.api_version);
        for object in objects {
            let stored = scene.api.apply(object.clone()).await?.get().await?;
            assert_eq!(stored["spec"], object["spec"], "{}", file.display());
            applied += 1;
        }
    }
    assert!(applied >= 3, "only {applied} objects are ours");
    Ok(())
}

#[tokio::test]
async fn a_machine_template_has_a_status_for_the_autoscaler() -> Result<()> {
    let scene = Scene::new(PROVIDER.shared().await?, None).await?;
    let Kind { api_version, kind } = VSPHERE_MACHINE_TEMPLATE;
    let template =
        scene.api.create(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}));
    let status = json!({
        "capacity": {"cpu": 4, "memory": "8Gi", "nvidia.com/gpu": "1"},
        "nodeInfo": {"architecture": "amd64", "operatingSystem": "linux"},
    });

    assert_eq!(template.await?.patch_status(status.clone()).await?["status"], status);
    Ok(())
}
