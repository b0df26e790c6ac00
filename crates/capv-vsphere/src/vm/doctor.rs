//! What `doctor` asks each vCenter: whether a cluster's credentials work, and whose its VMs are.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use keelson_capi_types::contract::WatchFilter;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Cache, DoctorCheck, DoctorRun, Failure, Finding, Pass};
use kube::api::DynamicObject;

use super::bootstrap::{METADATA_KEY, unwrap_base64};
use super::metadata;
use super::proof::OWNER_KEY;
use crate::api::{VSphereCluster, VSphereVM};
use crate::logins::{Access, Logins, servers_of};
use crate::vcenter::{Listed, Session};

pub struct VCenters {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
    pub vms: Cache<VSphereVM>,
}

impl DoctorCheck for VCenters {
    type Object = VSphereCluster;

    async fn check(&self, pass: &Pass<VSphereCluster>, examination: &DoctorRun) -> Result<(), Failure> {
        let cluster = &**pass.object();
        if self.filter.excludes(&cluster.metadata).is_some() {
            return Ok(());
        }
        for (server, thumbprint) in servers_of(pass, &self.vms)?.into_iter().collect::<BTreeMap<_, _>>() {
            let access =
                Access { server: &server, thumbprint: thumbprint.as_deref(), cluster: Some(cluster) };
            let session = self.logins.session(pass, access).await?;
            // Each account has one session, and may see other VMs than the next.
            if examination.is_first_visit(format!("{session:p}")) {
                examination.report(orphans(&session, &server, examination).await?);
            }
        }
        Ok(())
    }
}

async fn orphans(session: &Session, server: &str, examination: &DoctorRun) -> Result<Vec<Finding>, Failure> {
    let step = format!("list the VMs of {server}");
    let mut vms = session.all_vms().await.attempt(&step)?;
    let objects = examination.fetch_in_all_namespaces::<VSphereVM>("").await?;
    let claims: HashSet<_> = objects.iter().flat_map(claims_of).collect();
    vms.retain(|vm| !is_claimed(vm, &claims));
    let is_marked = |key: &str, value: &str| {
        key == OWNER_KEY || key == METADATA_KEY && metadata::is_providers(&unwrap_base64(value.as_bytes()))
    };
    let marked = session.vms_with(&vms, is_marked).await.attempt(&step)?;
    let orphan = |vm: &Listed| {
        let resource = format!("VM {} ({}) on {server}", vm.name, vm.moref.id);
        Finding::orphan(resource, format!("it has this provider's {OWNER_KEY} or {METADATA_KEY}"))
    };
    Ok(marked.into_iter().map(orphan).collect())
}

/// The BIOS UUID that an object has recorded or, until it has, its UID and its name.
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
