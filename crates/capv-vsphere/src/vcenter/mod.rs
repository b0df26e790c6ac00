//! A small typed client for vCenter: SOAP for VMs and storage policies, REST for tags and modules.
//!
//! [`Sessions`] returns one shared [`Session`] for each server and account, and every call is a method of
//! that session. A mutating method takes a [`keelson_core::Permit`]. Its request is sent a second time only
//! if vCenter refused it because the login had expired.

mod clone;
mod collector;
mod devices;
mod digest;
mod endpoint;
mod error;
mod events;
mod groups;
mod inventory;
mod lifecycle;
mod login;
mod moref;
mod policy;
mod properties;
mod readiness;
mod refusals;
mod rest;
mod sessions;
mod settings;
mod task;
#[cfg(test)]
mod testing;
mod trust;
mod vm;
mod vm_list;
mod wire;

pub use self::clone::{
    Allocation, CloneMode, ClonePlan, CloneRequest, CryptoKey, DataDisk, NewNic, Provisioning, Template,
};
pub use self::devices::{Disk, PciDevice};
pub use self::endpoint::{Credentials, Endpoint};
pub use self::error::{Error, Fault, Result};
pub use self::events::{Attribution, VmAction};
pub use self::inventory::{Datacenter, Network, ResourcePool};
pub use self::login::About;
pub use self::moref::MoRef;
pub use self::policy::PolicyId;
pub use self::readiness::Host;
pub use self::refusals::Refusals;
pub use self::rest::ModuleClusters;
pub use self::sessions::{Session, Sessions};
pub use self::settings::Settings;
pub use self::task::{Task, TaskState};
pub use self::trust::{ObservedCertificate, Thumbprint, Trust};
pub use self::vm::{GuestNic, PowerState, Vm};
pub use self::vm_list::Listed;
