//! Clones a VM: [`CloneRequest::plan`] checks a description without any call, and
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

/// In MHz for CPU and in MiB for memory.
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
    /// Only for error messages.
    pub name: String,
    pub size_gib: i32,
    /// `None` leaves the choice to vCenter.
    pub provisioning: Option<Provisioning>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewNic {
    pub network: Network,
    /// `None` has vCenter make one up.
    pub mac: Option<String>,
}

/// A VM to be made. It cannot be printed, as `extra_config` holds bootstrap data.
#[derive(Clone, Default)]
pub struct CloneRequest {
    pub name: String,
    pub instance_uuid: String,
    pub folder: MoRef,
    pub pool: MoRef,
    pub datastore: MoRef,
    /// A linked clone becomes a full one if the template has no snapshot.
    pub mode: CloneMode,
    /// `None` is the current one.
    pub snapshot: Option<String>,
    /// Raised to 2.
    pub cpus: i32,
    /// `None` keeps the template's.
    pub cores_per_socket: Option<i32>,
    /// Zero is 2048.
    pub memory_mib: i64,
    pub cpu_allocation: Allocation,
    pub memory_allocation: Allocation,
    pub extra_config: BTreeMap<String, String>,
    /// The size of the first disk, in a full clone. Zero keeps it.
    pub disk_gib: i32,
    /// The same for the template's later disks.
    pub additional_disks_gib: Vec<i32>,
    pub data_disks: Vec<DataDisk>,
    /// These replace the template's.
    pub nics: Vec<NewNic>,
    /// PCI devices are added later, but need all memory reserved.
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

/// The name of a key, which is no secret.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct CryptoKey {
    id: String,
    provider: String,
}

impl Session {
    /// Starts the clone, encrypted if there is a `key`. The VM is left off.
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

    /// Has the key provider with this id make a new key.
    pub async fn generate_key(&self, permit: Permit<'_>, provider: &str) -> Result<CryptoKey> {
        let request = Element::method("GenerateKey", &self.well_known("cryptoManager").await?)
            .with(Element::new("keyProvider").field("id", provider));
        let response = self.change(Verb::Post(&permit), &request).await?;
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
