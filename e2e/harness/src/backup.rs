//! What people do with objects behind a controller's back: copy them, lose them, and restore them.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Api, Handle, Object, merge};

impl Object {
    /// The manifest that Velero restores: of the metadata only the name, the labels, the annotations and
    /// the finalizers, so no UID and no owners, and no status.
    pub fn as_restored(&self) -> Value {
        let kept = ["name", "labels", "annotations", "finalizers"];
        let metadata = kept.map(|field| (field, self["metadata"][field].clone()));
        let mut manifest = self.0.clone();
        merge(&mut manifest, json!({"metadata": null, "status": null}));
        merge(&mut manifest, json!({"metadata": Value::from_iter(metadata)}));
        manifest
    }
}

impl Handle {
    /// Removes the object without its finalizers having their say. No controller may be at work on it.
    pub async fn force_out(&self) -> Result<()> {
        self.delete().await?;
        super::unless_absent(self.patch(json!({"metadata": {"finalizers": null}})).await)?;
        self.until_gone().await
    }
}

/// Some objects as they were at one moment.
pub struct Backup(Vec<Object>);

impl Backup {
    /// Reads the objects. Name owners before what they own.
    pub async fn of(objects: &[&Handle]) -> Result<Self> {
        let mut saved = Vec::new();
        for object in objects {
            saved.push(object.get().await?);
        }
        Ok(Self(saved))
    }

    /// Loses whatever has these names now, and creates the objects [anew](Object::as_restored). The
    /// controller must be stopped, as it would be on a management cluster that is lost.
    pub async fn restore(&self, api: &Api) -> Result<()> {
        for object in self.0.iter().rev() {
            api.handle(object).force_out().await?;
        }
        for object in &self.0 {
            api.create(object.as_restored()).await?;
        }
        Ok(())
    }
}

/// Makes `owner` the controller of `object` again, as Cluster API's core does after a restore.
pub async fn set_controller(object: &Handle, owner: &Handle) -> Result<()> {
    let owners = json!({"metadata": {"ownerReferences": [owner.get().await?.as_controller()]}});
    object.patch(owners).await.map(drop)
}
