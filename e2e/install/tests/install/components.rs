//! The rules that clusterctl has for a provider's files.

use std::collections::BTreeSet;

use anyhow::Result;
use keelson_harness::{Object, manifests};
use serde_json::{Value, json};

use crate::release::{self, REGISTRY};
use crate::values::{AWKWARD_PASSWORD, Values};

pub const LABELS: [&str; 4] =
    ["infrastructure-packet", "infrastructure-vsphere", "bootstrap-crit", "control-plane-crit"];

/// What `clusterctl init` would create.
pub fn of(label: &str) -> Result<Vec<Value>> {
    let role = label.rsplit_once('-').unwrap_or_default().0;
    Values::new().fill(&release::version_of(label)?.join(format!("{role}-components.yaml")))
}

#[test]
fn each_provider_has_one_namespace_its_own_label_and_no_object_of_another() -> Result<()> {
    let mut seen = BTreeSet::new();
    for label in LABELS {
        let objects: Vec<_> = of(label)?.into_iter().map(Object).collect();
        let only =
            |kind: &str| match objects.iter().filter(|object| object["kind"] == kind).collect::<Vec<_>>()[..]
            {
                [only] => Ok(only),
                _ => Err(anyhow::anyhow!("{label} must have one {kind}")),
            };
        let (namespace, deployment) = (only("Namespace")?.name(), only("Deployment")?);
        for object in &objects {
            assert_eq!(object["metadata"]["labels"]["cluster.x-k8s.io/provider"], label, "{}", object.name());
            assert!(["", namespace].contains(&object.text("/metadata/namespace")), "{}", object.name());
            let id =
                ["/kind", "/metadata/namespace", "/metadata/name"].map(|field| object.text(field).to_owned());
            assert!(seen.insert(id), "{} is shared", object.name());
        }
        // The Cluster API Operator customises no other Deployment.
        assert!(deployment.name().ends_with("-controller-manager"));
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["name"], "manager");
        assert!(container["image"].as_str().is_some_and(|image| image.starts_with(REGISTRY)));
    }
    Ok(())
}

#[test]
fn the_metadata_gives_the_released_series_the_contract_of_its_crds() -> Result<()> {
    for label in LABELS {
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

#[test]
fn credentials_stay_text_whatever_they_hold() -> Result<()> {
    let data = |label| -> Result<Value> {
        Ok(of(label)?.into_iter().find(|object| object["kind"] == "Secret").unwrap_or_default()["stringData"]
            .take())
    };
    assert_eq!(data("infrastructure-packet")?, json!({"PACKET_API_KEY": "0123456789"}));
    let file =
        manifests::parse(data("infrastructure-vsphere")?["credentials.yaml"].as_str().unwrap_or_default())?;
    assert_eq!(file, [json!({"username": "LAB\\admin", "password": AWKWARD_PASSWORD})]);
    Ok(())
}

/// `clusterctl upgrade` deletes every component, so the list itself must not be one.
#[test]
fn the_variables_for_the_first_trusted_vcenter_reach_the_controller_and_are_optional() -> Result<()> {
    let file = release::version_of("infrastructure-vsphere")?.join("infrastructure-components.yaml");
    let mut unset = Values::new();
    unset.0.retain(|(name, _)| !["VSPHERE_SERVER", "VSPHERE_TLS_THUMBPRINT"].contains(name));
    for (values, server, thumbprint) in [(Values::new(), "vcenter.invalid", "AB:CD:EF"), (unset, "", "")] {
        let objects = values.fill(&file)?;
        assert!(!objects.iter().any(|object| object["kind"] == "ConfigMap"));
        let deployment =
            Object(objects.into_iter().find(|it| it["kind"] == "Deployment").unwrap_or_default());
        let given: Vec<_> = deployment.items("/spec/template/spec/containers/0/env").collect();
        assert!(given.contains(&&json!({"name": "CAPV_INITIAL_VCENTER", "value": server})), "{given:?}");
        assert!(given.contains(&&json!({"name": "CAPV_INITIAL_VCENTER_THUMBPRINT", "value": thumbprint})));
    }
    Ok(())
}

/// Scenarios have no pod network, and so call the webhook by its address.
#[test]
fn the_conversion_webhook_of_each_crd_leads_to_the_pod_and_its_certificate() -> Result<()> {
    let objects: Vec<_> = of("infrastructure-vsphere")?.into_iter().map(Object).collect();
    let all = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let [service, certificate, issuer, deployment] =
        ["Service", "Certificate", "Issuer", "Deployment"].map(|kind| all(kind).next().unwrap());
    let (namespace, pod) =
        (service.text("/metadata/namespace"), Object(deployment["spec"]["template"].clone()));

    assert_eq!(all("CustomResourceDefinition").count(), 8);
    for crd in all("CustomResourceDefinition") {
        let called = &crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"];
        assert_eq!(*called, json!({"namespace": namespace, "name": service.name(), "path": "/convert"}));
        assert_eq!(
            crd.annotation("cert-manager.io/inject-ca-from"),
            Some(&*format!("{namespace}/{}", certificate.name()))
        );
    }
    assert_eq!(certificate.text("/spec/dnsNames/0"), format!("{}.{namespace}.svc", service.name()));
    assert_eq!(certificate.text("/spec/issuerRef/name"), issuer.name());
    assert!(
        pod.items("/spec/volumes").any(|it| it["secret"]["secretName"] == certificate["spec"]["secretName"])
    );
    for (label, value) in service["spec"]["selector"].as_object().unwrap() {
        assert_eq!(pod["metadata"]["labels"][label], *value);
    }
    let port = json!({"name": service["spec"]["ports"][0]["targetPort"], "containerPort": 9443});
    assert!(
        service["spec"]["ports"][0]["port"] == 443
            && pod.items("/spec/containers/0/ports").any(|it| *it == port)
    );
    Ok(())
}
