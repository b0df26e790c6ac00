//! Clusters and machines come and go, with nothing going wrong.

use anyhow::Result;
use keelson_e2e_vsphere::vcsim::Method;
use keelson_e2e_vsphere::{BOOTSTRAP_DATA, scenario};
use keelson_harness::Kind;
use serde_json::json;

#[tokio::test]
async fn a_cluster_becomes_ready_and_its_deletion_takes_its_secret_along() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.cluster("alpha").create().await?;

        cluster.until_provisioned().await?;

        let infra = cluster.infra.until_true("Ready").await?;
        assert!(infra.is("VCenterAvailable"), "{infra:?}");
        assert_eq!(infra.text("/status/vCenterVersion"), "7.0.3");
        let secret = vsphere.api.object(Kind::SECRET, "alpha");
        assert_eq!(secret.get().await?.owner("VSphereCluster"), Some("alpha"));

        cluster.delete().await?;

        secret.until_gone().await?;
        assert!(vsphere.vcenter.changes().is_empty(), "{:#?}", vsphere.vcenter.changes());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_machine_becomes_a_running_vm_and_is_deleted_again() -> Result<()> {
    scenario(async |vsphere| {
        let cluster = vsphere.ready_cluster("alpha").await?;
        let machine = vsphere.machine(&cluster, "worker").create().await?;

        let core = machine.until_provisioned().await?;

        let vm = vsphere.vm_of(&machine).await?;
        assert!(vm.is_on(), "{vm:?}");
        assert_eq!(vm.decoded("guestinfo.userdata")?, BOOTSTRAP_DATA);
        assert_eq!(vm.metadata()?["local-hostname"], "worker");
        assert_eq!(core.text("/spec/providerID"), format!("vsphere://{}", vm.bios_uuid));
        assert_eq!(core.text("/status/addresses/0/address"), vm.addresses[0]);
        let vsphere_vm = vsphere.vsphere_vm(&machine).until_true("Ready").await?;
        assert_eq!(vsphere_vm.text("/metadata/uid"), vm.instance_uuid);
        machine.infra.until_true("Ready").await?;

        machine.delete().await?;

        assert_eq!(vsphere.vsphere_vm(&machine).find().await?, None);
        assert_eq!(vsphere.vcenter.vms().await?.len(), 0);
        assert_eq!(vsphere.vcenter.calls_to(Method::CloneVm).len(), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_thumbprint_that_the_cloud_provider_would_refuse_is_reported_with_its_canonical_form() -> Result<()>
{
    const CANONICAL: &str = "ThumbprintCanonical";
    scenario(async |vsphere| {
        let canonical = vsphere.vcenter.thumbprint_sha256();
        let spellings = [("lower-case", canonical.to_lowercase()), ("no-colons", canonical.replace(':', ""))];
        for (name, thumbprint) in spellings {
            let cluster = vsphere.cluster(name).spec(json!({"thumbprint": thumbprint})).create().await?;

            let condition = cluster.infra.until_true("Ready").await?.condition(CANONICAL);

            assert!(condition.status == "False" && condition.message.contains(&canonical), "{condition:?}");
            cluster.infra.patch(json!({"spec": {"thumbprint": canonical}})).await?;
            cluster.infra.until("drops the warning", |it| it.condition(CANONICAL).status.is_empty()).await?;
        }
        Ok(())
    })
    .await
}
