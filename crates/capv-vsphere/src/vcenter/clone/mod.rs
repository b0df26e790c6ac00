//! Clones a VM. [`CloneRequest::plan`] validates the request without calling vCenter, and
//! [`Session::clone_vm`] sends it.

mod disks;
mod spec;
mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use keelson_cloud::redact;
use keelson_core::cloud::Verb;
use keelson_core::{CreatePermit, Permit};
use serde::{Deserialize, Serialize};

pub use self::template::Template;
use super::wire::xml::Element;
use super::{Error, Fault, MoRef, Network, PolicyId, Result, Session};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CloneMode {
    #[default]
    Linked,
    Full,
}

/// A reservation, limit and shares. Amounts are in MHz for CPU and in MiB for memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub reservation: Option<i64>,
    pub limit: Option<i64>,
    pub shares: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provisioning {
    Thin,
    Thick,
    EagerlyZeroed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataDisk {
    /// Used only in error messages.
    pub name: String,
    pub size_gib: i32,
    /// `None` leaves the choice to vCenter.
    pub provisioning: Option<Provisioning>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewNic {
    pub network: Network,
    /// `None` lets vCenter assign the address.
    pub mac: Option<String>,
}

/// A VM to create. It does not implement `Debug`, because `extra_config` holds bootstrap data.
#[derive(Clone, Default)]
pub struct CloneRequest {
    pub name: String,
    pub instance_uuid: String,
    pub folder: MoRef,
    pub pool: MoRef,
    pub datastore: MoRef,
    /// A linked clone becomes a full one if the template has no snapshot.
    pub mode: CloneMode,
    /// `None` means the template's current snapshot.
    pub snapshot: Option<String>,
    pub cpus: i32,
    /// `None` keeps the template's value.
    pub cores_per_socket: Option<i32>,
    /// Zero means 2048.
    pub memory_mib: i64,
    pub cpu_allocation: Allocation,
    pub memory_allocation: Allocation,
    pub extra_config: BTreeMap<String, String>,
    /// The size of the first disk in a full clone. Zero keeps the template's size.
    pub disk_gib: i32,
    /// The sizes of the template's other disks, in the same way.
    pub additional_disks_gib: Vec<i32>,
    pub data_disks: Vec<DataDisk>,
    /// These replace the template's NICs.
    pub nics: Vec<NewNic>,
    /// PCI devices are added after the clone, but the clone must reserve all its memory for them.
    pub has_pci_devices: bool,
    pub nested_hv: Option<bool>,
    pub migrate_encryption: Option<String>,
    pub ft_encryption_mode: Option<String>,
    pub crypto_profile: Option<PolicyId>,
}

/// A clone that is ready to be sent.
pub struct ClonePlan {
    /// The mode that was chosen.
    pub mode: CloneMode,
    /// The snapshot that a linked clone starts from.
    pub snapshot: Option<MoRef>,
    source: MoRef,
    request: CloneRequest,
    device_changes: Vec<Element>,
    disk_locators: Vec<Element>,
}

/// The identifier of an encryption key. It is not secret.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct CryptoKey {
    id: String,
    provider: String,
}

impl Session {
    /// Starts the clone, and returns its task. The VM is encrypted if there is a `key`, and is not powered
    /// on.
    pub async fn clone_vm(
        &self,
        permit: CreatePermit<'_>,
        plan: &ClonePlan,
        key: Option<&CryptoKey>,
    ) -> Result<MoRef> {
        if !self.about().await?.is_vcenter {
            return Err(Error::Invalid("the server is an ESXi host, and only a vCenter can clone".into()));
        }
        let task = self.start_task(Verb::Post(&permit), &plan.to_request(key)).await;
        if matches!(task, Err(Error::Fault(_) | Error::Gone(_))) {
            self.forget_inventory();
        }
        task
    }

    /// Asks the key provider with this ID to generate a key.
    pub async fn generate_key(&self, permit: Permit<'_>, provider: &str) -> Result<CryptoKey> {
        let request = Element::method("GenerateKey", &self.service_object("cryptoManager").await?)
            .with(Element::new("keyProvider").field("id", provider));
        let response = self.mutate(Verb::Post(&permit), &request).await?;
        if !response.require::<bool>("returnval/success")? {
            let text = redact(response.text_at("returnval/reason").unwrap_or_default(), &[]);
            return Err(Error::Fault(Fault { kind: "KeyNotGenerated".into(), text }));
        }
        Ok(CryptoKey {
            id: response.require("returnval/keyId/keyId")?,
            provider: response.get("returnval/keyId/providerId/id").unwrap_or_else(|| provider.into()),
        })
    }
}
