//! The Go controller's CRDs and objects.

use anyhow::{Context, Result};
use keelson_e2e_crit::PROVIDER;
use keelson_harness::compatibility::{fields, files};
use keelson_harness::{Kind, Object, Scene, manifests, merge};
use serde_json::{Value, json};

async fn installed(name: &str) -> Result<Object> {
    PROVIDER.shared().await?.plane.api()?.object(Kind::CRD, name).get().await
}

fn v1alpha2(crd: &Object) -> Result<Object> {
    let version = crd.items("/spec/versions").find(|version| version["name"] == "v1alpha2");
    version.cloned().map(Object).context("no v1alpha2")
}

/// Pairs of our CRD and the Go controller's CRD for the same kind.
async fn pairs() -> Result<Vec<(Object, Object)>> {
    let mut pairs = Vec::new();
    for file in files("crit/crds")? {
        let theirs = Object(manifests::read(&file)?.pop().context("no CRD")?);
        let name = format!("{}.{}", theirs.text("/spec/names/plural"), theirs.text("/spec/group"));
        pairs.push((installed(&name).await?, theirs));
    }
    Ok(pairs)
}

/// The intended differences from the Go controller's schema.
fn difference(path: &str) -> Value {
    match path {
        ".spec" => json!({"required": true}),
        ".spec.replicas" => json!({"format": "int32", "minimum": 0.0}),
        ".spec.infrastructureTemplate" => json!({"required": false}),
        _ => json!({}),
    }
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn every_field_of_the_go_controller_is_kept_and_no_addition_is_required() -> Result<()> {
    for (ours, theirs) in pairs().await? {
        let kind = ours.text("/spec/names/kind");
        let (ours, mut theirs) = (fields(&*v1alpha2(&ours)?), fields(&*v1alpha2(&theirs)?));
        for (path, facts) in &mut theirs {
            merge(facts, difference(path));
            assert_eq!(ours.get(path), Some(&*facts), "{kind}{path}");
        }
        for (path, facts) in ours.iter().filter(|(path, _)| !theirs.contains_key(*path)) {
            let parent = path.rsplit_once('.').unwrap().0;
            assert!(facts["required"] == false || !theirs.contains_key(parent), "{kind}{path} is required");
        }
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn names_subresources_and_columns_are_the_go_controllers() -> Result<()> {
    let columns = |version: &Object| -> Vec<Value> {
        let facts = |column: &Value| json!(["name", "type", "jsonPath"].map(|fact| &column[fact]));
        version.items("/additionalPrinterColumns").map(facts).collect()
    };
    for (ours, theirs) in pairs().await? {
        let kind = ours.text("/spec/names/kind");
        assert_eq!(ours["spec"]["scope"], theirs["spec"]["scope"], "{kind}");
        for name in ["kind", "singular", "shortNames", "categories"] {
            assert_eq!(ours["spec"]["names"][name], theirs["spec"]["names"][name], "{kind}");
        }
        let (ours, theirs) = (v1alpha2(&ours)?, v1alpha2(&theirs)?);
        for name in ["status", "scale"] {
            assert_eq!(ours["subresources"][name], theirs["subresources"][name], "{kind}");
        }
        let mut shared = columns(&ours);
        shared.retain(|column| columns(&theirs).contains(column));
        assert_eq!(shared, columns(&theirs), "{kind}");
    }
    Ok(())
}

#[tokio::test]
async fn the_plane_is_labelled_for_one_contract_and_the_bootstrap_kinds_for_both() -> Result<()> {
    for (name, provider, v1beta1) in [
        ("critcontrolplanes.controlplane", "control-plane-crit", None),
        ("critconfigs.bootstrap", "bootstrap-crit", Some("v1alpha2")),
        ("critconfigtemplates.bootstrap", "bootstrap-crit", Some("v1alpha2")),
    ] {
        let crd = installed(&format!("{name}.cluster.x-k8s.io")).await?;
        let label = |name| crd["metadata"]["labels"][format!("cluster.x-k8s.io/{name}")].as_str();
        assert_eq!(
            ["provider", "v1beta1", "v1beta2"].map(label),
            [Some(provider), v1beta1, Some("v1alpha2")]
        );
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_UPSTREAM"]
async fn objects_written_for_the_go_controller_are_stored_with_no_field_lost() -> Result<()> {
    let scene = Scene::new(PROVIDER.shared().await?, None).await?;
    let mut files = files("crit/samples")?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    let mut applied = 0;
    for file in files {
        for mut object in manifests::read(&file)? {
            object["metadata"]["namespace"] = json!(scene.namespace);
            let stored = scene.api.apply(object.clone()).await?.get().await?;
            assert_eq!(stored["spec"], object["spec"], "{}", file.display());
            applied += 1;
        }
    }
    assert_eq!(applied, 2);
    Ok(())
}
