//! The `doctor` check that logs in with each cluster's credentials, and lists the VMs that belong to no
//! object.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use keelson_capi_types::contract::WatchFilter;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Cache, DoctorCheck, DoctorRun, Failure, Finding, Pass};
use kube::api::DynamicObject;

use super::bootstrap::{METADATA_KEY, unwrap_base64};
use super::metadata;
use super::ownership::OWNER_KEY;
use crate::api::{VSphereCluster, VSphereVM};
use crate::logins::{Access, Logins, servers_of};
use crate::vcenter::{Listed, Session};

pub struct OrphanedVms {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
    pub vms: Cache<VSphereVM>,
}

impl DoctorCheck for OrphanedVms {
    type Object = VSphereCluster;

    async fn check(&self, pass: &Pass<VSphereCluster>, run: &DoctorRun) -> Result<(), Failure> {
        let cluster = &**pass.object();
        if self.filter.excludes(&cluster.metadata).is_some() {
            return Ok(());
        }
        for (server, thumbprint) in servers_of(pass, &self.vms)?.into_iter().collect::<BTreeMap<_, _>>() {
            let access =
                Access { server: &server, thumbprint: thumbprint.as_deref(), cluster: Some(cluster) };
            let session = self.logins.session(pass, access).await?;
            // Accounts may see different VMs. Each account has one session, so list the VMs once for each
            // session.
            if run.is_first_visit(format!("{session:p}")) {
                run.report(orphans(&session, &server, run).await?);
            }
        }
        Ok(())
    }
}

async fn orphans(session: &Session, server: &str, run: &DoctorRun) -> Result<Vec<Finding>, Failure> {
    let attempt = format!("list the VMs of {server}");
    let mut vms = session.all_vms().await.attempt(&attempt)?;
    let objects = run.fetch_in_all_namespaces::<VSphereVM>("").await?;
    let claims: HashSet<_> = objects.iter().flat_map(claims_of).collect();
    vms.retain(|vm| !is_claimed(vm, &claims));
    let is_marked = |key: &str, value: &str| {
        key == OWNER_KEY || key == METADATA_KEY && metadata::is_from_capv(&unwrap_base64(value.as_bytes()))
    };
    let marked = session.vms_with(&vms, is_marked).await.attempt(&attempt)?;
    let orphan = |vm: &Listed| {
        let resource = format!("VM {} ({}) on {server}", vm.name, vm.moref.id);
        Finding::orphan(resource, format!("it has this provider's {OWNER_KEY} or {METADATA_KEY}"))
    };
    Ok(marked.into_iter().map(orphan).collect())
}

/// What identifies an object's VM: the BIOS UUID, or the object's UID and name if there is none yet.
fn claims_of(object: &DynamicObject) -> Vec<String> {
    match object.data["spec"]["biosUUID"].as_str().filter(|uuid| !uuid.is_empty()) {
        Some(uuid) => vec![uuid.to_lowercase()],
        None => [&object.metadata.uid, &object.metadata.name].into_iter().flatten().cloned().collect(),
    }
}

fn is_claimed(vm: &Listed, claims: &HashSet<String>) -> bool {
    let marks = [vm.bios_uuid.as_ref(), vm.instance_uuid.as_ref(), Some(&vm.name)];
    marks.into_iter().flatten().any(|mark| claims.contains(&mark.to_lowercase()))
}
