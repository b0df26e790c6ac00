//! Destroying a VM when other objects are already gone, and deleting its Node.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_e2e_vsphere::vcsim::{Calls, Method, MethodFault, PASSWORD, USERNAME};
use keelson_e2e_vsphere::{Scenario, Vsphere, scenario};
use keelson_harness::witness::stop;
use keelson_harness::{Handle, Kind};
use serde_json::{Value, json};

use super::{changes_to, running, until_ready, until_shown, vm_names};

#[tokio::test]
async fn the_vm_is_destroyed_whichever_object_is_deleted_first() -> Result<()> {
    scenario(async |vsphere| {
        for first in ["machine", "secret", "cluster", "vspherecluster", "vspherevm", "foreground"] {
            let cluster = vsphere.ready_cluster(first).await?;
            let (machine, _) = running(vsphere, &cluster, first).await?;
            let (object, secret) = (vsphere.vsphere_vm(&machine), vsphere.api.object(Kind::SECRET, first));
            match first {
                "machine" => machine.core.delete().await?,
                "secret" => secret.delete().await?,
                "cluster" => cluster.core.delete().await?,
                "vspherecluster" => cluster.infra.delete().await?,
                "vspherevm" => {
                    object.delete().await?;
                    until_shown(vsphere, &machine, "no replacement is cloned").await?;
                }
                _ => {
                    let arguments = [
                        "delete",
                        "clusters.cluster.x-k8s.io",
                        first,
                        "--cascade=foreground",
                        "--wait=false",
                    ];
                    vsphere.kubectl(&arguments).await?.success()?;
                }
            }

            for rest in [&machine.bootstrap, &cluster.core, &machine.core, &cluster.infra, &machine.infra] {
                rest.delete().await?;
            }

            for gone in [&object, &machine.infra, &cluster.infra, &secret] {
                gone.until_gone().await?;
            }
            assert_eq!(vsphere.vcenter.vms().await?.len(), 0, "{first}");
        }
        assert_eq!(vsphere.vcenter.vms_cloned(), 6);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_search_of_a_deletion_does_not_read_the_recorded_vm_again() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let (machine, vm) = running(vsphere, &cluster, "worker").await?;
        let object = vsphere.vsphere_vm(&machine);
        stop(vsphere).await?;
        object.delete().await?;
        let before = vsphere.vcenter.calls().len();

        vsphere.controller.start().await?;

        vsphere.until_vms("the VM is gone", <[_]>::is_empty).await?;
        let calls = vsphere.vcenter.calls().split_off(before);
        let until_power_off = calls.iter().take_while(|call| call.method != Method::PowerOffVm);
        let reads =
            until_power_off.filter(|call| call.contains("config.instanceUuid") && call.contains(&vm.id.id));
        assert_eq!(reads.count(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn deleting_the_namespace_destroys_its_vms() -> Result<()> {
    // A namespace that is terminating takes no more events.
    Scenario::default()
        .allow_forbidden()
        .run(async |vsphere| {
            let cluster = vsphere.ready_cluster("alpha").await?;
            running(vsphere, &cluster, "worker").await?;
            let namespace = vsphere.cluster_scope.object(Kind::new("v1", "Namespace"), &vsphere.namespace);

            namespace.delete().await?;

            cluster.infra.until_gone().await?;
            assert_eq!(vsphere.vcenter.vms().await?.len(), 0);
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_deletion_needs_no_machine_zone_or_folder() -> Result<()> {
    scenario(async |vsphere| {
        vsphere.write_credentials_file(USERNAME, PASSWORD)?;
        let cluster = vsphere.ready_cluster("alpha").await?;
        let domain = vsphere.failure_domain("east", json!({})).await?;
        let zone = vsphere.zone("east", json!({})).await?;
        let zoned = vsphere.machine(&cluster, "zoned").core(json!({"spec": {"failureDomain": zone.name()}}));
        let zoned = zoned.create().await?;
        let folder = vsphere.vcenter.add_folder("/DC0/vm/nodes").await?;
        let filed = vsphere.machine(&cluster, "filed").spec(json!({"folder": "nodes"})).create().await?;
        let lost = vsphere.machine(&cluster, "lost").spec(json!({"datacenter": "DC9"})).create().await?;
        until_shown(vsphere, &lost, "found no datacenter").await?;
        until_ready(vsphere, &zoned).await?;
        let vm = until_ready(vsphere, &filed).await?;

        vsphere.controller.kill().await?;
        vsphere.vcenter.power_off(&vm.id).await?;
        vsphere.vcenter.destroy(&vm.id).await?;
        vsphere.vcenter.destroy(&folder).await?;
        for object in [&zone, &domain, &zoned.core, &filed.core, &lost.core] {
            object.patch(json!({"metadata": {"finalizers": null}})).await?;
            object.delete().await?;
        }
        vsphere.controller.start().await?;

        for machine in [&zoned, &filed, &lost] {
            machine.infra.until_gone().await?;
        }
        assert_eq!(vsphere.vcenter.vms().await?.len(), 0);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_destroy_that_fails_or_is_forgotten_keeps_the_finalizer() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let (machine, vm) = running(vsphere, &cluster, "worker").await?;
        let destroys = || Calls::to(Method::Destroy);
        let locked = vsphere
            .vcenter
            .fail_tasks(destroys(), MethodFault::new("FileLocked", "A backup holds the disk."));
        machine.infra.delete().await?;
        until_shown(vsphere, &machine, "A backup holds the disk.").await?;

        let held = vsphere.vcenter.hold_tasks(destroys().times(1));
        locked.clear();
        vsphere.vcenter.hide(&held.wait_for_tasks(1).await?[0]);

        machine.infra.until_gone().await?;
        assert_eq!(vsphere.vcenter.vms().await?.len(), 0, "{:?}", changes_to(vsphere, &vm));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_node_is_deleted_after_its_vm_unless_it_is_foreign_or_unreachable() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        // Nodes have no namespace.
        let [own, other, denied] = ["own", "other", "denied"].map(|name| vsphere.unique(name));
        for name in [&own, &other, &denied] {
            let (machine, vm) = running(vsphere, &cluster, name).await?;
            let uuid = if *name == other { "42000000-0000-4000-8000-000000000001" } else { &vm.bios_uuid };
            let node = add_node(vsphere, name, uuid).await?;
            write_kubeconfig(vsphere, (*name == denied).then_some("expired")).await?;

            machine.delete().await?;

            assert_eq!(node.find().await?.is_none(), *name == own, "{name}");
        }
        assert_eq!(vm_names(vsphere).await?.len(), 0);
        Ok(())
    })
    .await
}

async fn add_node(vsphere: &Vsphere, name: &str, uuid: &str) -> Result<Handle> {
    let spec = json!({"providerID": format!("vsphere://{uuid}")});
    vsphere
        .cluster_scope
        .create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec}))
        .await
}

/// Makes the control plane the workload cluster of `alpha`, with the administrator's token or another.
async fn write_kubeconfig(vsphere: &Vsphere, token: Option<&str>) -> Result<()> {
    let mut config: Value = serde_json::from_slice(&std::fs::read(vsphere.installation.plane.kubeconfig())?)?;
    let cluster = &mut config["clusters"][0]["cluster"];
    let authority = std::fs::read(cluster["certificate-authority"].as_str().unwrap_or_default())?;
    *cluster =
        json!({"server": cluster["server"], "certificate-authority-data": BASE64_STANDARD.encode(authority)});
    let stored = &mut config["users"][0]["user"]["token"];
    vsphere.keep_secret("the workload cluster's token", stored.as_str().unwrap_or_default());
    if let Some(token) = token {
        *stored = token.into();
    }
    let (name, data) = (json!({"name": "alpha-kubeconfig"}), json!({"value": config.to_string()}));
    vsphere
        .api
        .apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": name, "stringData": data}))
        .await
        .map(drop)
}
