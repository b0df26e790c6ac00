//! Creates and destroys modules in step with `spec.clusterModules`.
//!
//! A module bears no mark, so that list is all that leads to it.

use keelson_core::{Change, Failure, Result};
use kube::ResourceExt;

use super::plan::{Group, title};
use crate::api::{ClusterModule, VSphereCluster};
use crate::cluster::Pass;
use crate::conditions::MISCONFIGURED;
use crate::step::VCenterStep;
use crate::vcenter::{MoRef, Session};

/// Holds a new entry of the list that lost a race with another writer. Unlike a list, an annotation can
/// be stored whatever else has changed.
const PENDING: &str = "keelson/pending-cluster-module";
/// What the schema accepts.
const MAX_MODULES: usize = 512;
const RESOURCE: &str = "cluster module";

/// All the cluster's modules, once a pending one has been moved into the list.
pub async fn all(pass: &mut Pass) -> Result<Vec<ClusterModule>> {
    pass.save("record a cluster module", |object| {
        let pending = object.metadata.annotations.as_mut().and_then(|all| all.remove(PENDING));
        if let Some(module) = pending.and_then(|text| serde_json::from_str(&text).ok()) {
            add(object, module);
        }
    })
    .await?;
    Ok(pass.object().spec.cluster_modules.clone())
}

fn add(object: &mut VSphereCluster, module: ClusterModule) {
    if !object.spec.cluster_modules.contains(&module) {
        object.spec.cluster_modules.push(module);
    }
}

pub async fn create(pass: &mut Pass, session: &Session, group: &Group, compute: &MoRef) -> Result<()> {
    let owner = title(group.control_plane, &group.name);
    let step = format!("create a cluster module for {owner}");
    if pass.object().spec.cluster_modules.len() >= MAX_MODULES {
        let cause = format!("a cluster can have at most {MAX_MODULES}");
        return Err(Failure::new(step, cause).with_reason(MISCONFIGURED).into());
    }
    // A stale copy may lack the record of this very module, or the news of a deletion.
    pass.ensure_current().await?;
    let change = Change::create(RESOURCE, format!("for {owner}"), "it has none");
    let module = ClusterModule {
        module_uuid: pass
            .change(change, async |permit| session.create_module(permit, compute).await)
            .await?
            .step(step)?,
        control_plane: group.control_plane,
        target_object_name: group.name.clone(),
    };
    let what = format!("record the cluster module of {owner}");
    let Err(unsaved) = pass.save(&what, |object| add(object, module.clone())).await else { return Ok(()) };
    let text = serde_json::json!(module).to_string();
    if pass
        .record(&what, |object| drop(object.annotations_mut().insert(PENDING.into(), text.clone())))
        .await
        .is_err()
    {
        // Nobody would find it again. Should a write have landed after all, the module is made anew.
        delete(pass, session, &module).await?;
    }
    Err(unsaved)
}

/// The record stays until the module is gone.
pub async fn destroy(pass: &mut Pass, session: &Session, module: &ClusterModule) -> Result<()> {
    delete(pass, session, module).await?;
    forget(pass, module).await
}

pub async fn forget(pass: &mut Pass, module: &ClusterModule) -> Result<()> {
    let what = format!("drop the record of cluster module {}", module.module_uuid);
    pass.save(&what, |object| object.spec.cluster_modules.retain(|other| other != module)).await
}

async fn delete(pass: &mut Pass, session: &Session, module: &ClusterModule) -> Result<()> {
    let id = &module.module_uuid;
    let detail = format!("{id} of {}", title(module.control_plane, &module.target_object_name));
    let step = format!("destroy cluster module {detail}");
    let change = Change::destroy(RESOURCE, detail, "its machines are gone");
    Ok(pass.change(change, async |permit| session.delete_module(permit, id).await).await?.step(step)?)
}
