//! What `clusterctl init` installs for vSphere.

use anyhow::Result;
use keelson_harness::Object;
use serde_json::json;

use super::LABEL;
use crate::values::Values;
use crate::{components, release};

/// `clusterctl upgrade` deletes every component, so the ConfigMap of trusted vCenters must not be a component.
#[test]
fn the_variables_for_the_first_trusted_vcenter_reach_the_controller_and_are_optional() -> Result<()> {
    let file = release::components_file(LABEL)?;
    let set =
        Values::new().with("VSPHERE_SERVER", "vcenter.invalid").with("VSPHERE_TLS_THUMBPRINT", "AB:CD:EF");
    for (values, server, thumbprint) in [(set, "vcenter.invalid", "AB:CD:EF"), (Values::new(), "", "")] {
        let objects = values.fill(&file)?;
        assert!(!objects.iter().any(|object| object["kind"] == "ConfigMap"));
        let deployment =
            Object(objects.into_iter().find(|it| it["kind"] == "Deployment").unwrap_or_default());
        let environment = deployment.items("/spec/template/spec/containers/0/env").cloned().map(Object);
        let given: Vec<_> =
            environment.map(|it| format!("{}={}", it.text("/name"), it.text("/value"))).collect();
        assert!(given.contains(&format!("CAPV_INITIAL_VCENTER={server}")), "{given:?}");
        assert!(given.contains(&format!("CAPV_INITIAL_VCENTER_THUMBPRINT={thumbprint}")), "{given:?}");
    }
    Ok(())
}

/// The other scenarios have no pod network and call the webhook by URL, so they do not test this wiring.
#[test]
fn the_conversion_webhook_of_each_crd_leads_to_the_pod_and_its_certificate() -> Result<()> {
    let objects: Vec<_> = components::of(LABEL)?.into_iter().map(Object).collect();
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
