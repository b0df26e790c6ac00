//! Each provider's components and metadata follow clusterctl's rules.

use std::collections::BTreeSet;

use anyhow::Result;
use keelson_harness::{Object, manifests};
use serde_json::{Value, json};

use crate::release::{self, REGISTRY};
use crate::values::Values;

/// The objects that `clusterctl init` would create.
pub fn of(label: &str) -> Result<Vec<Value>> {
    Values::new().fill(&release::components_file(label)?)
}

#[test]
fn each_provider_has_one_namespace_its_own_label_and_no_object_of_another() -> Result<()> {
    let mut seen = BTreeSet::new();
    for label in &release::labels()? {
        let objects: Vec<_> = of(label)?.into_iter().map(Object).collect();
        let only =
            |kind: &str| match objects.iter().filter(|object| object["kind"] == kind).collect::<Vec<_>>()[..]
            {
                [only] => Ok(only),
                _ => Err(anyhow::anyhow!("{label} must have one {kind}")),
            };
        let (namespace, deployment) = (only("Namespace")?.name(), only("Deployment")?);
        for object in &objects {
            assert_eq!(
                object["metadata"]["labels"]["cluster.x-k8s.io/provider"],
                *label,
                "{}",
                object.name()
            );
            assert!(["", namespace].contains(&object.text("/metadata/namespace")), "{}", object.name());
            let id =
                ["/kind", "/metadata/namespace", "/metadata/name"].map(|field| object.text(field).to_owned());
            assert!(seen.insert(id), "{} is shared", object.name());
        }
        // The Cluster API Operator customises only a Deployment with such a name.
        assert!(deployment.name().ends_with("-controller-manager"));
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["name"], "manager");
        assert!(container["image"].as_str().is_some_and(|image| image.starts_with(REGISTRY)));
    }
    Ok(())
}

#[test]
fn the_metadata_gives_the_released_series_the_contract_of_its_crds() -> Result<()> {
    for label in &release::labels()? {
        let folder = release::version_of(label)?;
        let version = folder.file_name().unwrap_or_default().to_string_lossy().replace('v', "");
        let numbers: Vec<u32> = version.split('.').map(str::parse).collect::<Result<_, _>>()?;
        let series = &manifests::read(&folder.join("metadata.yaml"))?[0]["releaseSeries"][0];

        assert_eq!(*series, json!({"major": numbers[0], "minor": numbers[1], "contract": "v1beta2"}));
        for crd in of(label)?.iter().filter(|object| object["kind"] == "CustomResourceDefinition") {
            assert!(crd["metadata"]["labels"]["cluster.x-k8s.io/v1beta2"].is_string());
        }
    }
    Ok(())
}

/// `clusterctl upgrade plan` and `clusterctl generate provider --raw` parse the file without replacing its
/// variables.
#[test]
fn the_components_are_valid_yaml_before_their_variables_are_replaced() -> Result<()> {
    for label in &release::labels()? {
        assert_eq!(manifests::read(&release::components_file(label)?)?.len(), of(label)?.len(), "{label}");
    }
    Ok(())
}
