//! Updates and cleans up objects that belong to the other controllers of a shoot's control plane.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use keelson_conditions::finalizers;
use keelson_core::{Defer, Key, Kind, Result, Uncached};
use kube::{Resource, ResourceExt};

use crate::api::{Cluster, FirewallDeployment, Metadata};
use crate::gardener::{Pass, maintenance};

const DEPLOYMENT: &str = "shoot-firewall";
const MAINTAIN: &str = "firewall.metal-stack.io/maintain";
const MACHINE_CLASSES: &str = "garden.sapcloud.io/purpose=machineclass";
const MACHINE_CONTROLLER: &str = "machine.sapcloud.io/machine-controller";

/// During the maintenance window, allows firewall-controller-manager to update the firewall's image.
pub async fn permit_maintenance(pass: &mut Pass, cluster: &Cluster) -> Result<()> {
    if !maintenance::may_begin(cluster.maintenance_window(), Timestamp::now()) {
        return Ok(());
    }
    let deployments = pass.fetch_all_if_installed::<Metadata<FirewallDeployment>>().await?;
    let Some(deployment) = deployments.iter().find(|deployment| deployment.name_any() == DEPLOYMENT) else {
        return Ok(());
    };
    let what = format!("annotate FirewallDeployment {DEPLOYMENT} for maintenance");
    pass.edit_metadata::<Metadata<FirewallDeployment>>(&Uncached, deployment.meta(), &what, |meta| {
        meta.annotations.get_or_insert_default().insert(MAINTAIN.into(), "true".into());
    })
    .await
}

/// Removes the machine controller's finalizer from machine-class Secrets. That controller is already gone, so
/// its finalizer would block the namespace's deletion forever.
pub async fn release_machine_classes(pass: &mut Pass) -> Result<()> {
    for secret in pass.fetch_labelled::<Metadata<Secret>>(MACHINE_CLASSES).await? {
        if secret.name_any().starts_with("shoot--") {
            let what = format!("remove the machine controller's finalizer from Secret {}", secret.name_any());
            let release = |meta: &mut _| finalizers::remove(meta, MACHINE_CONTROLLER);
            pass.edit_metadata::<Metadata<Secret>>(&Uncached, secret.meta(), &what, release).await?;
        }
    }
    Ok(())
}

/// Deletes firewall-controller-manager's webhook configurations. They are cluster-scoped, so they are not
/// deleted with the namespace.
pub async fn delete_webhooks(pass: &mut Pass) -> Result<()> {
    let key = Key::new("", format!("firewall-controller-manager-{}", pass.key().namespace));
    delete::<Metadata<MutatingWebhookConfiguration>>(pass, &key).await?;
    delete::<Metadata<ValidatingWebhookConfiguration>>(pass, &key).await
}

async fn delete<K: Kind>(pass: &mut Pass, key: &Key) -> Result<()> {
    match pass.fetch::<K>(key).await? {
        Some(object) => {
            pass.delete::<K>(&Uncached, object.meta(), "the shoot is being deleted").await.defer().map(drop)
        }
        None => Ok(()),
    }
}
