//! `clusterctl upgrade apply` replaces the real Go provider v1.15 with Keelson.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use keelson_e2e_vsphere::vcsim::{self, Vcenter};
use keelson_e2e_vsphere::{CONFIG_MAP, TRUSTED_VCENTERS, VSPHERE_CLUSTER, VSPHERE_VM};
use keelson_harness::inspection::Diagnosis;
use keelson_harness::{Output, eventually, leash, merge, programs};
use serde_json::json;

use super::{LABEL, values_on};
use crate::real_stack::{
    Boot, GoManager, Management, NO_KUBEADM, create, until_provisioned, without_kubeadm,
};
use crate::release;
use crate::templates::MACHINE_DEPLOYMENT;

const GO_VERSION: &str = "v1.15.3";

#[tokio::test]
#[ignore = "needs KEELSON_CLUSTERCTL, KEELSON_CAPI_CORE, KEELSON_GO_CAPV and KEELSON_GO_CAPV_RELEASE"]
async fn the_vms_and_the_trusted_vcenters_are_kept_and_the_cluster_can_then_be_scaled_and_deleted()
-> Result<()> {
    let (vcenter, files) =
        (Vcenter::start(vcsim::Settings::default()).await?, leash::directory("go-provider")?);
    let values = values_on(&vcenter).with("VSPHERE_FOLDER", "").with("VSPHERE_STORAGE_POLICY", "");
    let mut management = Management::start(&values).await?;

    // clusterctl reads the provider's label and version from the path.
    let source =
        PathBuf::from(env::var_os("KEELSON_GO_CAPV_RELEASE").context("KEELSON_GO_CAPV_RELEASE is not set")?);
    let repository = files.path().join(LABEL).join(GO_VERSION);
    fs::create_dir_all(&repository)?;
    for file in ["infrastructure-components.yaml", "metadata.yaml", "cluster-template.yaml"] {
        fs::copy(source.join(file), repository.join(file)).context(file)?;
    }
    let components = repository.join("infrastructure-components.yaml");
    management.use_repository("vsphere", "InfrastructureProvider", &components)?;
    management.clusterctl(&[&["init", "--infrastructure", "vsphere"][..], &NO_KUBEADM].concat()).await?;
    let credentials = files.path().join("credentials.yaml");
    fs::write(&credentials, json!({"username": vcsim::USERNAME, "password": vcsim::PASSWORD}).to_string())?;
    let credentials = format!("--credentials-file={}", credentials.display());
    let go = GoManager::start(&management.plane, "KEELSON_GO_CAPV", &[&credentials]).await?;
    go.replace_webhook_service(&management.plane).await?;

    // Without an identity the cluster uses the shared credentials, which Keelson sends only to trusted vCenters.
    let mut objects = without_kubeadm(management.generate(&[]).await?)?;
    for cluster in objects.iter_mut().filter(|object| object["kind"] == VSPHERE_CLUSTER.kind) {
        merge(cluster, json!({"spec": {"identityRef": null}}));
    }
    create(&management, objects, Boot::all_at_once())
        .await
        .with_context(|| go.errors().unwrap_or_default())?;
    let mut doctor = leash::command(&programs::built("capv-vsphere")?)?;
    doctor.env("KUBECONFIG", management.plane.kubeconfig()).current_dir(&files);
    doctor.args(["doctor", "--fix", "-o", "json", &credentials]);
    let diagnosis = Diagnosis::of(&Output::of(doctor).await?)?;
    let trusted = management.api.within("capv-system").object(CONFIG_MAP, TRUSTED_VCENTERS);
    let trusted_before = trusted.get().await.with_context(|| format!("{:?}", diagnosis.0))?;
    assert!(trusted_before["data"].to_string().contains(&vcenter.server()), "{trusted_before:?}");
    // clusterctl scales the Deployment to zero, but no kubelet runs here to stop the process.
    drop(go);
    let mutating_calls = vcenter.changes().len();

    // If the list were lost, the controller would create it again with this server alone.
    management.values = management.values.with("VSPHERE_SERVER", "other.invalid");
    management.use_release()?;
    let version = release::version_of(LABEL)?.file_name().unwrap_or_default().to_string_lossy().into_owned();
    management.clusterctl(&["upgrade", "apply", "--infrastructure", &format!("vsphere:{version}")]).await?;
    management.run_deployments(|_| {}).await?;

    // The API server needs a moment to notice the conversion webhook's new address.
    let list = async || Ok(management.api.list(VSPHERE_VM).await.ok());
    let vms = eventually("the VSphereVMs can be converted", list, Option::is_some).await?.unwrap_or_default();
    for vm in &vms {
        management.api.handle(vm).until_true("Synced").await?;
    }
    assert_eq!(
        (vms.len(), vcenter.changes().len(), trusted.get().await?),
        (3, mutating_calls, trusted_before)
    );

    let workers = management.api.list(MACHINE_DEPLOYMENT).await?.pop().context("no MachineDeployment")?;
    management.api.handle(&workers).patch(json!({"spec": {"replicas": 3}})).await?;
    until_provisioned(&management, 4).await?;
    management.delete_cluster().await?;
    assert_eq!((vcenter.vms_cloned(), vcenter.vms().await?.len()), (4, 0));
    management.ensure_nothing_was_forbidden()
}
