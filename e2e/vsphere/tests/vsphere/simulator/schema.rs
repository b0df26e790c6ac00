//! The check of SOAP requests against VMware's schema finds each kind of violation.

use anyhow::Result;
use keelson_e2e_vsphere::Scenario;
use keelson_e2e_vsphere::vcsim::{Ref, SoapRequest, Xml, schema_violations};

use super::client::spec;

const VIM: &str = "urn:vim25";

fn on_vm(method: &str) -> Xml {
    Xml::call(method, &Ref::new("VirtualMachine", "vm-1"))
}

fn reconfigure(fields: &[(&str, &str)]) -> Xml {
    let spec = fields.iter().fold(Xml::new("spec"), |spec, (name, value)| spec.leaf(name, value));
    on_vm("ReconfigVM_Task").with(spec)
}

async fn violations(version: &str, call: &Xml) -> Result<Vec<String>> {
    let namespace = if call.name.starts_with("Pbm") { "urn:pbm" } else { VIM };
    let request = SoapRequest { action: format!("{namespace}/{version}"), body: call.to_envelope(namespace) };
    Ok(schema_violations([request].into()).await?.into_iter().collect())
}

#[tokio::test]
async fn a_valid_request_passes_and_each_kind_of_mistake_is_named() -> Result<()> {
    let valid =
        reconfigure(&[("numCPUs", "2"), ("memoryMB", "2048"), ("ftEncryptionMode", "ftEncryptionDisabled")]);
    assert_eq!(violations("7.0.3.0", &valid).await?, [""; 0]);

    let folder = Ref::new("Folder", "group-1");
    let filter = spec("VirtualMachine", &["config.uuuid"], &folder, None);
    let filter = Xml::call("CreateFilter", &Ref::new("PropertyCollector", "pc")).with(filter);
    let untyped = Xml::new("spec").with(Xml::new("extraConfig").leaf("key", "k").leaf("value", "v"));
    for (version, call, expected) in [
        ("6.5", reconfigure(&[("memoryMB", "1"), ("numCPUs", "2")]), "must have the order numCPUs, memoryMB"),
        ("6.5", on_vm("ReconfigVM_Task"), "spec is required"),
        ("6.5", reconfigure(&[("numCpus", "2")]), "numCpus is not in the schema"),
        ("6.5", reconfigure(&[("numCPUs", "2"), ("numCPUs", "2")]), "may occur only once"),
        ("6.5", reconfigure(&[("numCPUs", "4294967296")]), "is not a valid int"),
        ("6.5", on_vm("ReconfigVM_Task").with(untyped), "value needs an xsi:type"),
        ("6.5", Xml::call("PowerOnVM_Task", &folder), "must be of the type VirtualMachine, not Folder"),
        ("6.5", on_vm("PowerOn"), "is not a method"),
        ("6.5", filter.leaf("partialUpdates", false), "config.uuuid, which is not a property"),
        ("6.5", valid.clone(), "ftEncryptionMode needs vim25/7.0.2.0"),
        ("6.6", valid, "is not a version"),
        ("2.0", Xml::call("PbmCheckRequirements", &Ref::new("PbmPlacementSolver", "s")), "needs pbm/6.5"),
    ] {
        let found = violations(version, &call).await?;
        assert!(matches!(&found[..], [only] if only.contains(expected)), "{expected}: {found:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_request_that_vcsim_accepts_but_the_schema_does_not_fails_the_scenario() {
    let outcome = Scenario::default().stopped().run(async |vsphere| {
        let root = reqwest::Certificate::from_der(&vsphere.vcenter.certificate())?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([root]).build()?;
        let call = Xml::call("RetrieveServiceContent", &Ref::new("ServiceInstance", "ServiceInstance"));
        let post = http.post(format!("https://{}/sdk", vsphere.vcenter.server()));
        let post = post.header("soapaction", "urn:vim25/6.5").body(call.leaf("extra", 1).to_envelope(VIM));
        post.send().await?.error_for_status()?;
        Ok(())
    });
    let failure = outcome.await.err().map(|error| format!("{error:#}")).unwrap_or_default();
    assert!(failure.contains("RetrieveServiceContent/extra is not in the schema"), "{failure}");
}
