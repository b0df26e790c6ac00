//! Asks a pool's cloud whether the things that its machines need exist. Nutanix, OpenStack and vSphere are
//! never asked.
//!
//! The first call to each cloud is the one with which `doctor` checks the credentials. If it fails, and not for
//! lack of a permission, its error ends the checks.

use keelson_cloud::{Error, Service};
use keelson_core::{Failure, PreflightReport};
use serde_json::Value;

use super::clouds::{Clouds, lookup_failure};
use super::zones::report_unoffered;
use super::{aws, azure};
use crate::api::platform::{AzureCluster, AzurePool, RegionalCluster};
use crate::api::v1::{ClusterDeployment, MachinePool};
use crate::rest::azure::ServicePrincipal;
use crate::rest::gcp::CredentialsFile;
use crate::rest::ibm::ApiKey;
use crate::rest::is_denial;

type Pass = keelson_core::Pass<MachinePool>;

const ZONES: &str = "its zones";
const LIST_ZONES: &str = "list the region's zones";

/// `specs` are the providerSpecs of the pool's sets, if they are known.
pub async fn check_in_cloud(
    pass: &Pass,
    clouds: &Clouds,
    deployment: &ClusterDeployment,
    object: &MachinePool,
    specs: &[&Value],
    report: &mut PreflightReport,
) -> Result<(), Failure> {
    let (clusters, pools) = (&deployment.spec.platform, &object.spec.platform);
    if let (Some(cluster), Some(pool)) = (&clusters.aws, &pools.aws) {
        let needs = aws::Needs::of(object, pool, specs);
        aws::check_needs(pass, &clouds.aws, cluster, &needs, report).await
    } else if let (Some(cluster), Some(pool)) = (&clusters.azure, &pools.azure) {
        check_azure(pass, clouds, cluster, pool, report).await
    } else if let (Some(cluster), Some(pool)) = (&clusters.gcp, &pools.gcp) {
        check_gcp(pass, clouds, cluster, &pool.zones, report).await
    } else if let (Some(cluster), Some(pool)) = (&clusters.ibmcloud, &pools.ibmcloud) {
        check_ibm(pass, clouds, cluster, &pool.zones, report).await
    } else {
        Ok(())
    }
}

async fn check_azure(
    pass: &Pass,
    clouds: &Clouds,
    cluster: &AzureCluster,
    pool: &AzurePool,
    report: &mut PreflightReport,
) -> Result<(), Failure> {
    let (secret, region) = (&cluster.credentials_secret_ref, &cluster.region);
    let principal =
        clouds.credentials(pass, secret, ServicePrincipal::SECRET_KEY, ServicePrincipal::parse).await?;
    let sizes = clouds.azure.sizes(&principal, &cluster.cloud_name, region).await;
    let sizes = unless_denied(sizes, "its VM size and its zones", "list the region's VM sizes", report)?;
    let Some(size) =
        sizes.as_ref().and_then(|sizes| report.passed(azure::find_size(sizes, &pool.vm_size, region)))
    else {
        return Ok(());
    };
    report_unoffered(&pool.zones, &format!("{} in {region}", size.name), &size.zones, report);
    for zone in pool.zones.iter().filter(|zone| size.restricted_zones.contains(zone)) {
        report
            .problem(format!("the subscription may not use {} in the zone {zone:?} of {region}", size.name));
    }
    Ok(())
}

async fn check_gcp(
    pass: &Pass,
    clouds: &Clouds,
    cluster: &RegionalCluster,
    zones: &[String],
    report: &mut PreflightReport,
) -> Result<(), Failure> {
    let (secret, region) = (&cluster.credentials_secret_ref, &cluster.region);
    let file = clouds.credentials(pass, secret, CredentialsFile::SECRET_KEY, CredentialsFile::parse).await?;
    let (Ok(account), Some(project)) = (file.account, file.project) else {
        report.not_checked(ZONES, "the cluster's Secret is not a service account's key with a project");
        return Ok(());
    };
    let offered = clouds.gcp.zones(&account, &project, region).await;
    if let Some(offered) = unless_denied(offered, ZONES, LIST_ZONES, report)? {
        let offered: Vec<_> = offered.iter().map(|zone| zone.name.clone()).collect();
        report_unoffered(zones, &format!("the region {region}"), &offered, report);
    }
    Ok(())
}

async fn check_ibm(
    pass: &Pass,
    clouds: &Clouds,
    cluster: &RegionalCluster,
    zones: &[String],
    report: &mut PreflightReport,
) -> Result<(), Failure> {
    let (secret, region) = (&cluster.credentials_secret_ref, &cluster.region);
    let key = clouds.credentials(pass, secret, ApiKey::SECRET_KEY, ApiKey::parse).await?;
    if let Some(offered) = unless_denied(clouds.ibm.zones(&key, region).await, ZONES, LIST_ZONES, report)? {
        let offered: Vec<_> = offered.iter().map(|zone| zone.name.clone()).collect();
        report_unoffered(zones, &format!("the region {region}"), &offered, report);
    }
    Ok(())
}

/// The reply to a look-up. If the account may not make it, `what` is listed as not checked.
fn unless_denied<T, S: Service>(
    reply: Result<T, Error<S>>,
    what: &str,
    attempt: &str,
    report: &mut PreflightReport,
) -> Result<Option<T>, Failure> {
    match reply {
        Err(error) if is_denial(&error) => {
            report.not_checked(what, error);
            Ok(None)
        }
        reply => reply.map(Some).map_err(|error| lookup_failure(attempt, &error)),
    }
}
