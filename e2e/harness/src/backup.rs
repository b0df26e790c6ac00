//! Backs up, deletes and restores objects without the controller's involvement.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Api, Handle, Object, merge};

impl Object {
    /// The manifest as Velero restores it. It keeps the name, labels, annotations and finalizers. It has no
    /// UID, owner references or status.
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
    /// Deletes the object and removes its finalizers. No controller may be reconciling it.
    pub async fn force_out(&self) -> Result<()> {
        self.delete().await?;
        super::unless_absent(self.patch(json!({"metadata": {"finalizers": null}})).await)?;
        self.until_gone().await
    }
}

/// Some objects as they were at one moment.
pub struct Backup(Vec<Object>);

impl Backup {
    /// Reads the objects. List owners before their dependents.
    pub async fn of(objects: &[&Handle]) -> Result<Self> {
        let mut saved = Vec::new();
        for object in objects {
            saved.push(object.get().await?);
        }
        Ok(Self(saved))
    }

    /// Deletes the current objects, and creates them again [as restored](Object::as_restored). The controller
    /// must be stopped, as it would be if the management cluster were lost.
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
