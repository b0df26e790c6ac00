//! What people and other programs do to objects while the controller is in the middle of its work.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::life_cycle::LifeCycle;
use crate::{Api, Handle, Kind, Object, Scene, merge, unless_absent, witness};

const OWNERS: &str = "/metadata/ownerReferences";

/// Something that someone else does, right after one of the controller's writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor {
    /// The controller is lost, and its objects come back as Velero restores them.
    Restored,
    /// A backup is taken, and is restored in that way when the stage has ended.
    RolledBack,
    /// As with [`Self::Restored`], but with their owner references, as `clusterctl move` recreates them.
    Moved,
    /// Each object is copied under another name. The copies are reconciled, and then deleted.
    Copied,
    /// The namespace is deleted.
    NamespaceDeleted,
    /// The machines in the cloud are changed by hand.
    Machines(Meddling),
}

/// What an administrator of the cloud does to a machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meddling {
    /// It gets another name.
    Renamed,
    /// It is moved to another folder.
    Relocated,
    /// A backup tool makes a replica with the same name and BIOS UUID, which must survive.
    Replicated,
    /// It is powered off.
    Stopped,
    /// It is destroyed.
    Removed,
}

/// The reconciled objects, each with the owner references that Cluster API or Hive will set again.
pub struct Ownerless(Vec<(Handle, Vec<Value>)>);

/// The reconciled objects as they are now.
pub async fn back_up<C: LifeCycle>(api: &Api) -> Result<Vec<Object>> {
    let mut objects = list_all(api, C::RECONCILED).await?;
    objects.retain(C::is_restorable);
    Ok(objects)
}

/// Replaces the reconciled objects by those of a backup, without their status. The controller must be stopped.
pub async fn restore<C: LifeCycle>(api: &Api, objects: &[Object], keeps_owners: bool) -> Result<Ownerless> {
    let is_recreated = |owner: &Value| objects.iter().any(|object| object["metadata"]["uid"] == owner["uid"]);
    let mut current = list_all(api, C::RECONCILED).await?;
    // The objects that the controller itself has created since the backup are lost, and so is what they own.
    let is_lost = |object: &mut Object| {
        !is_recreated(&object["metadata"])
            && object.items(OWNERS).any(is_recreated)
            && object.items(OWNERS).all(is_recreated)
    };
    for lost in current.extract_if(.., is_lost).collect::<Vec<_>>() {
        api.handle(&lost).force_out().await?;
        for other in list_all(api, C::OTHERS).await? {
            if other.items(OWNERS).any(|owner| owner["uid"] == lost["metadata"]["uid"]) {
                api.handle(&other).force_out().await?;
            }
        }
    }
    let foreign_owners =
        |object: &Object| object.items(OWNERS).filter(|it| !is_recreated(it)).cloned().collect::<Vec<_>>();
    // Without their references, the garbage collector leaves these alone.
    let mut dependents = [current, list_all(api, C::OTHERS).await?].concat();
    dependents.retain(|object| object.items(OWNERS).any(is_recreated));
    for dependent in &dependents {
        set_owners(&api.handle(dependent), foreign_owners(dependent)).await?;
    }

    let (mut new_uids, mut ownerless) = (HashMap::new(), Vec::new());
    for object in objects {
        api.handle(object).force_out().await?;
        let recreated = api.create(object.as_restored()).await?;
        new_uids.insert(object.text("/metadata/uid"), recreated.get().await?["metadata"]["uid"].clone());
        ownerless.push((recreated, foreign_owners(object)));
    }
    if keeps_owners {
        for object in objects.iter().chain(&dependents) {
            let mut owners: Vec<_> = object.items(OWNERS).cloned().collect();
            for owner in &mut owners {
                owner["uid"] =
                    owner["uid"].as_str().and_then(|uid| new_uids.get(uid)).unwrap_or(&owner["uid"]).clone();
            }
            set_owners(&api.handle(object), owners).await?;
        }
        ownerless.clear();
    }
    // Whoever wanted an object gone asks again.
    for object in objects.iter().filter(|object| object.is_deleting()) {
        api.handle(object).delete().await?;
    }
    Ok(Ownerless(ownerless))
}

impl Ownerless {
    /// Lets the controller see the objects without their owners, and then adds those.
    pub async fn adopt(self, scene: &Scene) -> Result<()> {
        for (object, owners) in self.0.into_iter().filter(|(_, owners)| !owners.is_empty()) {
            until_reconciled(scene, &object).await?;
            if let Some(current) = object.find().await? {
                let known = |owner: &Value| current.items(OWNERS).any(|it| it["uid"] == owner["uid"]);
                let missing = owners.into_iter().filter(|owner| !known(owner));
                set_owners(&object, missing.chain(current.items(OWNERS).cloned()).collect()).await?;
            }
        }
        Ok(())
    }
}

/// Copies each reconciled object, as applying an edited `kubectl get -o yaml` does.
pub async fn copy<C: LifeCycle>(api: &Api) -> Result<Vec<Handle>> {
    let mut copies = Vec::new();
    for object in list_all(api, C::RECONCILED).await? {
        let mut manifest = object.as_restored();
        let metadata =
            json!({"name": format!("{}-copy", object.name()), "ownerReferences": object.pointer(OWNERS)});
        merge(&mut manifest, json!({"metadata": metadata}));
        copies.push(api.create(manifest).await?);
    }
    Ok(copies)
}

/// Deletes the copies once the controller has seen them, and waits until they are gone.
pub async fn delete_copies(scene: &Scene, copies: &[Handle]) -> Result<()> {
    for copy in copies {
        until_reconciled(scene, copy).await?;
    }
    for copy in copies {
        copy.delete().await?;
    }
    for copy in copies {
        copy.until_gone().await?;
    }
    Ok(())
}

/// Waits until each reconciled object has had a pass, or is gone.
pub async fn until_all_reconciled<C: LifeCycle>(scene: &Scene) -> Result<()> {
    for object in list_all(&scene.api, C::RECONCILED).await? {
        until_reconciled(scene, &scene.api.handle(&object)).await?;
    }
    Ok(())
}

async fn until_reconciled(scene: &Scene, object: &Handle) -> Result<()> {
    unless_absent(witness::nudge(scene, &[object]).await).map(drop)
}

async fn list_all(api: &Api, kinds: &[Kind<'_>]) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for &kind in kinds {
        objects.extend(api.list(kind).await?);
    }
    Ok(objects)
}

async fn set_owners(object: &Handle, owners: Vec<Value>) -> Result<()> {
    unless_absent(object.patch(json!({"metadata": {"ownerReferences": owners}})).await).map(drop)
}
