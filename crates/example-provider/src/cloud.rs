//! The client for the cloud. This cloud exists only in memory, so that the example needs no account.
//!
//! A real client has the same signatures, and sends its requests with `keelson_core::cloud::Http`.

use std::sync::Arc;

use keelson_core::{CreatePermit, DestroyPermit, Permit};
use parking_lot::Mutex;

const MAX_CPUS: u32 = 64;

/// A server in the cloud.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: String,
    /// A tag with the namespace and name of the Server that it was created for.
    pub owner: String,
    pub cpus: u32,
    pub running: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the cloud allows at most {MAX_CPUS} CPUs")]
pub struct TooManyCpus;

#[derive(Clone, Default)]
pub struct Cloud(Arc<Mutex<Account>>);

#[derive(Default)]
struct Account {
    instances: Vec<Instance>,
    created: u32,
}

impl Cloud {
    pub fn get(&self, id: &str) -> Option<Instance> {
        self.0.lock().instances.iter().find(|instance| instance.id == id).cloned()
    }

    pub fn tagged(&self, owner: &str) -> Vec<Instance> {
        self.0.lock().instances.iter().filter(|instance| instance.owner == owner).cloned().collect()
    }

    /// Each call creates another instance, which is powered off.
    pub fn create(&self, _: CreatePermit<'_>, owner: &str, cpus: u32) -> Result<Instance, TooManyCpus> {
        if cpus > MAX_CPUS {
            return Err(TooManyCpus);
        }
        let mut account = self.0.lock();
        account.created += 1;
        let instance =
            Instance { id: format!("i-{}", account.created), owner: owner.into(), cpus, running: false };
        account.instances.push(instance.clone());
        Ok(instance)
    }

    pub fn update(
        &self,
        _: Permit<'_>,
        id: &str,
        edit: impl FnOnce(&mut Instance),
    ) -> Result<(), TooManyCpus> {
        let mut account = self.0.lock();
        let Some(stored) = account.instances.iter_mut().find(|instance| instance.id == id) else {
            return Ok(());
        };
        let mut edited = stored.clone();
        edit(&mut edited);
        if edited.cpus > MAX_CPUS {
            return Err(TooManyCpus);
        }
        *stored = edited;
        Ok(())
    }

    pub fn destroy(&self, _: DestroyPermit<'_>, id: &str) {
        self.0.lock().instances.retain(|instance| instance.id != id);
    }
}
