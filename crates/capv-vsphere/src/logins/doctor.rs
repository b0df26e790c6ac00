//! The `doctor` check for a cluster whose vCenter is not in the trusted list, or whose certificate cannot be
//! verified. For a provisioned cluster, `--fix` adds the server to the list. The check sends no password.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use keelson_capi_types::Initialization;
use keelson_capi_types::contract::{self, WatchFilter};
use keelson_core::{Cache, DoctorCheck, DoctorRun, Failure, Finding, Pass};
use kube::api::ObjectMeta;

use super::{Access, Logins};
use crate::api::{VSphereCluster, VSphereVM};

pub struct Untrusted {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
    pub vms: Cache<VSphereVM>,
    pub timeout: Duration,
}

impl DoctorCheck for Untrusted {
    type Object = VSphereCluster;

    async fn check(&self, pass: &Pass<VSphereCluster>, run: &DoctorRun) -> Result<(), Failure> {
        let cluster = &**pass.object();
        if self.filter.excludes(&cluster.metadata).is_some() {
            return Ok(());
        }
        for (server, thumbprint) in servers_of(pass, &self.vms)? {
            let access =
                Access { server: &server, thumbprint: thumbprint.as_deref(), cluster: Some(cluster) };
            run.report(self.finding(pass, access).await?);
        }
        Ok(())
    }
}

impl Untrusted {
    async fn finding(
        &self,
        pass: &Pass<VSphereCluster>,
        access: Access<'_>,
    ) -> Result<Option<Finding>, Failure> {
        let (endpoint, lookup) = self.logins.endpoint(pass, access).await?;
        let initialization = pass.status().initialization.as_ref();
        let (unlisted, is_provisioned) =
            (lookup.ensure_may_log_in(access).err(), initialization == Some(&Initialization::PROVISIONED));
        // An unreachable server is reported by the check that logs in.
        let observed = if is_provisioned || unlisted.is_none() {
            endpoint.inspect(self.timeout).await.ok()
        } else {
            None
        };
        let refusal = observed.as_ref().and_then(|observed| observed.refusal.as_ref());
        let Some(problem) = unlisted.or_else(|| refusal.map(|error| lookup.explain(access, error))) else {
            return Ok(None);
        };

        let (subject, address, list) =
            (format!("VSphereCluster {}", pass.key()), endpoint.address(), lookup.key());
        // A certificate that does not match a configured thumbprint may be an attacker's, so a person must
        // decide.
        let is_fixable = is_provisioned && (refusal.is_none() || endpoint.trust.is_empty());
        let Some(thumbprint) = observed.as_ref().filter(|_| is_fixable).map(|it| &it.thumbprint) else {
            let remedy = format!(
                "If {address} is your vCenter, give it an entry with its thumbprint in ConfigMap {list}."
            );
            return Ok(Some(Finding::credentials(subject, problem, remedy)));
        };
        let entry = format!("{address}, with the thumbprint {thumbprint}, to ConfigMap {list}");
        let remedy = format!("Check that this is your vCenter. `doctor --fix` then adds {entry}.");
        let finding = Finding::credentials(subject, problem, remedy);
        Ok(Some(finding.repaired_by_merging(&lookup.addition(address, thumbprint), format!("added {entry}"))))
    }
}

/// The cluster's vCenter and every other server that its VSphereVMs name, each with the thumbprints that are
/// given for it.
pub fn servers_of(
    pass: &Pass<VSphereCluster>,
    vms: &Cache<VSphereVM>,
) -> Result<BTreeSet<(String, Option<String>)>, Failure> {
    let cluster = pass.object();
    let name = contract::cluster_name(&cluster.metadata);
    let is_member = |meta: &ObjectMeta, vm: Option<&_>| vm.is_some() && contract::cluster_label(meta) == name;
    let vms = pass.list(vms, &pass.key().namespace, is_member)?;
    let of_vms =
        vms.iter().filter_map(|vm| Some((vm.spec.clone.server.clone()?, vm.spec.clone.thumbprint.clone())));
    Ok(of_vms.chain([(cluster.spec.server.clone(), cluster.spec.thumbprint.clone())]).collect())
}
