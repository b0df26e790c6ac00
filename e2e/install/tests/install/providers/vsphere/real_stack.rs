//! vSphere's release under the real clusterctl and the real controllers of Cluster API.

use anyhow::{Context, Result};
use keelson_e2e_vsphere::vcsim::{self, Calls, Method, Vcenter};
use keelson_e2e_vsphere::{CONFIG_MAP, TRUSTED_VCENTERS, VSPHERE_CLUSTER, VSPHERE_VM};
use keelson_harness::capi::{CLUSTER, MACHINE};
use keelson_harness::{Kind, Object, manifests, plain_http};
use serde_json::json;

use super::templates::hosts_of_kube_vip;
use super::values_on;
use crate::kubeadm;
use crate::real_stack::{
    Boot, Management, NO_KUBEADM, create, create_move_and_delete, move_and_delete, until_provisioned,
    without_kubeadm,
};
use crate::templates::{KUBEADM_CONTROL_PLANE, MACHINE_DEPLOYMENT};

fn changes(vcenter: &Vcenter) -> Vec<String> {
    vcenter.changes().into_iter().map(|call| call.name).collect()
}

async fn management(vcenter: &Vcenter) -> Result<Management> {
    let providers = [&["--infrastructure", "vsphere"][..], &NO_KUBEADM].concat();
    Management::init(&providers, &values_on(vcenter), |_| {}).await
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL and KEELSON_CAPI_CORE"]
async fn a_cluster_is_provisioned_and_moved_with_no_vm_touched_and_the_class_is_accepted() -> Result<()> {
    let vcenter = Vcenter::start(vcsim::Settings::default()).await?;
    let (source, target) = (management(&vcenter).await?, management(&vcenter).await?);
    for flavor in ["external-loadbalancer", "ignition", "node-ipam"] {
        source.generate(&["--flavor", flavor]).await?;
    }
    let objects = without_kubeadm(source.generate(&[]).await?)?;

    create_move_and_delete(&source, &target, objects, Boot::all_at_once(), || changes(&vcenter)).await?;

    assert_eq!((vcenter.vms_cloned(), vcenter.vms().await?.len()), (3, 0));

    source.plane.apply(&source.generate(&["--flavor=topology"]).await?).await?;
    source.api.object(CLUSTER, "alpha").until_true("TopologyReconciled").await?;
    let infra = source.api.list(VSPHERE_CLUSTER).await?.pop().context("no VSphereCluster")?;
    source.api.handle(&infra).until_true("Ready").await?;
    let plane = source.api.list(KUBEADM_CONTROL_PLANE).await?.pop().context("no control plane")?;
    assert!(hosts_of_kube_vip(&plane["spec"]["kubeadmConfigSpec"])?.contains("kubernetes"));
    assert!(plane.to_string().contains("vip_arp") && plane.to_string().contains("admin:laptop"), "{plane:?}");

    // `clusterctl upgrade` starts with the same deletion.
    target.clusterctl(&["delete", "--infrastructure", "vsphere"]).await?;
    let list = target.api.within("capv-system").object(CONFIG_MAP, TRUSTED_VCENTERS).get().await?;
    assert!(list.text("/data/initial").contains(&vcenter.thumbprint_sha256()), "{list:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL and KEELSON_CAPI_CORE"]
async fn a_machine_that_is_moved_in_mid_clone_gets_that_vm_and_no_other() -> Result<()> {
    let vcenter =
        Vcenter::start(vcsim::Settings { allow_duplicate_names: true, ..Default::default() }).await?;
    let (source, target) = (management(&vcenter).await?, management(&vcenter).await?);
    create(&source, without_kubeadm(source.generate(&[]).await?)?, Boot::all_at_once()).await?;
    let clone = vcenter.hold_tasks(Calls::to(Method::CloneVm).times(1));
    let workers = source.api.list(MACHINE_DEPLOYMENT).await?.pop().context("no MachineDeployment")?;
    source.api.handle(&workers).patch(json!({"spec": {"replicas": 3}})).await?;
    clone.wait_for_tasks(1).await?;
    let name = vcenter.running_tasks().pop().context("no clone")?.xml.text("name").to_owned();
    // clusterctl refuses to start while a Machine has no Node.
    source.api.object(MACHINE, &name).patch_status(json!({"nodeRef": {"name": name}})).await?;

    source.clusterctl(&["move", "--to-kubeconfig", &target.plane.kubeconfig().to_string_lossy()]).await?;

    target.api.object(VSPHERE_VM, &name).until_reason("VirtualMachineProvisioned", "WaitingForClone").await?;
    clone.release().await?;
    until_provisioned(&target, 4).await?;
    target.delete_cluster().await?;
    assert_eq!((vcenter.calls_to(Method::CloneVm).len(), vcenter.vms().await?.len()), (4, 0));
    Ok(())
}

/// Validates the `kubeadm.yaml` in the bootstrap data of every Machine that has any. Returns their formats.
async fn validate_bootstrap_data(management: &Management) -> Result<Vec<String>> {
    let mut formats = Vec::new();
    for machine in management.api.list(MACHINE).await? {
        let name = machine.text("/spec/bootstrap/dataSecretName");
        if name.is_empty() {
            continue;
        }
        let secret = management.api.object(Kind::SECRET, name).get().await?;
        let text = secret.secret_value("value")?.replace("{{ local_hostname }}", "node-0");
        let data = Object(manifests::parse(&text)?.remove(0));
        let keys =
            data.items("/users/0/ssh_authorized_keys").chain(data.items("/passwd/users/0/sshAuthorizedKeys"));
        assert_eq!(keys.collect::<Vec<_>>(), ["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 admin:laptop"]);
        let mut files = data.items("/write_files").chain(data.items("/storage/files")).cloned().map(Object);
        let is_kubeadms = |path: &str| path.starts_with("/run/kubeadm/") || path == "/etc/kubeadm.yml";
        let file = files.find(|file| is_kubeadms(file.text("/path"))).context("no kubeadm.yaml")?;
        let content = match file.text("/contents/source").strip_prefix("data:,") {
            Some(encoded) => plain_http::percent_decoded(encoded),
            None => file.text("/content").to_owned(),
        };
        kubeadm::validate(manifests::parse(&content)?).await?;
        formats.push(secret.secret_value("format")?);
    }
    Ok(formats)
}

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL, KEELSON_CAPI_CORE, KEELSON_KUBEADM_BOOTSTRAP and KEELSON_KUBEADM_CONTROL_PLANE"]
async fn under_the_kubeadm_controllers_a_cluster_of_a_renamed_class_is_provisioned_moved_and_deleted()
-> Result<()> {
    let vcenter = Vcenter::start(vcsim::Settings::default()).await?;
    let (mut source, mut target) = (management(&vcenter).await?, management(&vcenter).await?);
    source.start_kubeadm_controllers().await?;
    target.start_kubeadm_controllers().await?;
    source.values = source.values.with("CLUSTER_CLASS_NAME", "100");
    source.plane.apply(&source.generate(&["--flavor=clusterclass"]).await?).await?;
    create(&source, source.generate(&["--flavor=topology"]).await?, Boot::kubeadm()).await?;
    assert_eq!(validate_bootstrap_data(&source).await?, ["cloud-config"; 3]);

    move_and_delete(&source, &target, || changes(&vcenter)).await?;

    assert_eq!((vcenter.vms_cloned(), vcenter.vms().await?.len()), (3, 0));
    Ok(())
}

/// kubeadm's bootstrap provider translates the flavor's Container Linux Config, and validates the result
/// with Ignition's own library.
#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL, KEELSON_CAPI_CORE, KEELSON_KUBEADM_BOOTSTRAP and KEELSON_KUBEADM_CONTROL_PLANE"]
async fn under_the_kubeadm_controllers_the_default_and_ignition_flavors_get_valid_bootstrap_data()
-> Result<()> {
    let vcenter = Vcenter::start(vcsim::Settings::default()).await?;
    for (arguments, format) in [(&[][..], "cloud-config"), (&["--flavor=ignition"], "ignition")] {
        let mut management = management(&vcenter).await?;
        management.start_kubeadm_controllers().await?;

        create(&management, management.generate(arguments).await?, Boot::kubeadm()).await?;

        assert_eq!(validate_bootstrap_data(&management).await?, [format; 3]);
        management.delete_cluster().await?;
        assert_eq!(vcenter.vms().await?.len(), 0);
    }
    Ok(())
}
