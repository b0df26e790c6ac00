//! Invalid input is reported on its own object, and does not affect the others.

use anyhow::Result;
use keelson_e2e_vsphere::{Scenario, VSPHERE_MACHINE, VSPHERE_VM, scenario};
use keelson_harness::{Handle, Object};
use serde_json::{Value, json};

use super::{ensure_not_cloned, running, worker};

async fn until_error(object: &Handle, text: &str) -> Result<Object> {
    object
        .until(&format!("reports {text:?}"), |object| object.condition("Synced").message.contains(text))
        .await
}

#[tokio::test]
async fn a_bad_naming_template_or_provider_id_stops_only_its_own_machine() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let naming = |template| json!({"naming": {"template": template}});
        let cases = [
            (naming("{{ .machine.name"), "spec.naming.template"),
            (naming("{{ .machine.nmae }}"), "spec.naming.template"),
            (naming("{{ .machine.name }}_VM"), "not a valid object name"),
            (
                json!({"os": "Windows", "naming": {"template": "much-too-long-{{ .machine.name }}"}}),
                "at most 15",
            ),
            (json!({"providerID": "vsphere://nonsense"}), "spec.providerID"),
        ];

        ensure_not_cloned(vsphere, &cluster, &cases).await?;

        running(vsphere, &worker(vsphere, &cluster, "sound", json!({})).await?).await?;
        let unnamed = vsphere.api.object(VSPHERE_MACHINE, "refused-0");
        unnamed.delete().await?;
        unnamed.until_gone().await?;
        let left = vsphere.api.list(VSPHERE_VM).await?;
        assert!(matches!(&left[..], [vm] if vm.name() == "sound" && !vm.is_deleting()), "{left:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_object_that_cannot_be_decoded_says_so_and_keeps_its_vm() -> Result<()> {
    let loosen = |manifests: &mut Vec<Value>| {
        for crd in manifests {
            if matches!(crd["spec"]["names"]["kind"].as_str(), Some("VSphereMachine" | "VSphereVM")) {
                let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
                schema["properties"]["spec"] =
                    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
                schema["x-kubernetes-validations"] = json!([]);
            }
        }
    };
    let scenario = Scenario::default().private(loosen);
    scenario
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            let machine = worker(vsphere, &cluster, "bad-machine", json!({})).await?;
            let owner = worker(vsphere, &cluster, "bad-vm", json!({})).await?;
            running(vsphere, &machine).await?;
            running(vsphere, &owner).await?;
            let broken = [machine.infra.clone(), vsphere.vsphere_vm(&owner)];
            for object in &broken {
                object.patch(json!({"spec": {"numCPUs": "many"}})).await?;
            }
            machine.infra.delete().await?;
            // A restart makes the bad objects part of a list, too.
            vsphere.controller.restart().await?;

            for object in &broken {
                until_error(object, "\"many\"").await?;
            }
            until_error(&owner.infra, "failed to decode VSphereVM").await?;
            running(vsphere, &worker(vsphere, &cluster, "sound", json!({})).await?).await?;
            assert_eq!(vsphere.vcenter.vms().await?.iter().filter(|vm| vm.is_on()).count(), 3);

            for object in &broken {
                object.patch(json!({"spec": {"numCPUs": null}})).await?;
            }
            machine.infra.until_gone().await?;
            owner.infra.until_true("Synced").await?;
            assert_eq!((vsphere.vcenter.vms().await?.len(), vsphere.vcenter.vms_cloned()), (2, 3));
            Ok(())
        })
        .await
}
