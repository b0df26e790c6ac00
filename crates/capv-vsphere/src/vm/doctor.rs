//! What `doctor` asks each vCenter: whether a cluster's credentials work, and whose its VMs are.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use keelson_capi_types::contract::{self, WatchFilter};
use keelson_core::{Cache, Examination, Examiner, Failure, Finding, Pass};
use kube::api::{DynamicObject, ObjectMeta};

use super::bootstrap::{METADATA_KEY, unwrap_base64};
use super::metadata;
use super::proof::OWNER_KEY;
use crate::api::{VSphereCluster, VSphereVM};
use crate::logins::{Access, Logins};
use crate::step::VCenterStep;
use crate::vcenter::{Listed, Session};

pub struct VCenters {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
    pub vms: Cache<VSphereVM>,
}

impl Examiner for VCenters {
    type Object = VSphereCluster;

    async fn examine(&self, pass: &Pass<VSphereCluster>, examination: &Examination) -> Result<(), Failure> {
        let cluster = &**pass.object();
        if self.filter.excludes(&cluster.metadata).is_some() {
            return Ok(());
        }
        // A zone or a template can put a cluster's VMs on another vCenter.
        let name = contract::cluster_name(&cluster.metadata);
        let is_member =
            |meta: &ObjectMeta, vm: Option<&_>| vm.is_some() && contract::cluster_label(meta) == name;
        let vms = pass.list(&self.vms, &pass.key().namespace, is_member)?;
        let mut servers: BTreeMap<_, _> = (vms.iter().map(|vm| &vm.spec.clone))
            .filter_map(|spec| Some((spec.server.as_deref()?, spec.thumbprint.as_deref())))
            .collect();
        servers.insert(&cluster.spec.server, cluster.spec.thumbprint.as_deref());

        for (server, thumbprint) in servers {
            let session =
                self.logins.session(pass, Access { server, thumbprint, cluster: Some(cluster) }).await?;
            // Each account has one session, and may see other VMs than the next.
            if examination.is_first_at(format!("{session:p}")) {
                examination.report(orphans(&session, server, examination).await?);
            }
        }
        Ok(())
    }
}

async fn orphans(
    session: &Session,
    server: &str,
    examination: &Examination,
) -> Result<Vec<Finding>, Failure> {
    let step = format!("list the VMs of {server}");
    let mut vms = session.all_vms().await.step(&step)?;
    let objects = examination.everywhere::<VSphereVM>("").await?;
    let claims: HashSet<_> = objects.iter().flat_map(claims_of).collect();
    vms.retain(|vm| !is_claimed(vm, &claims));
    let is_marked = |key: &str, value: &str| {
        key == OWNER_KEY || key == METADATA_KEY && metadata::is_providers(&unwrap_base64(value.as_bytes()))
    };
    let marked = session.vms_with(&vms, is_marked).await.step(&step)?;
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
