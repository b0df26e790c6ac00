//! A small typed client for vCenter: SOAP for VMs and storage policies, REST for tags and modules.
//!
//! [`Sessions`] hands out one shared [`Session`] for each server and account, and every call is a
//! method of that. A method that changes anything takes a [`keelson_core::Permit`], and its request
//! is sent again only after vCenter has refused it for want of a login.

mod census;
mod clone;
mod collector;
mod devices;
mod endpoint;
mod error;
mod groups;
mod inventory;
mod lifecycle;
mod login;
mod moref;
mod policy;
mod properties;
mod refusals;
mod rest;
mod sessions;
mod task;
#[cfg(test)]
mod testing;
mod trust;
mod vm;
mod wire;

pub use self::census::Listed;
pub use self::clone::{
    Allocation, CloneMode, ClonePlan, CloneRequest, CryptoKey, DataDisk, NewNic, Provisioning,
};
pub use self::devices::{Disk, PciDevice};
pub use self::endpoint::{Credentials, Endpoint, Sighting};
pub use self::error::{Error, Fault, Result};
pub use self::inventory::{Datacenter, Network, ResourcePool};
pub use self::login::About;
pub use self::moref::MoRef;
pub use self::policy::PolicyId;
pub use self::refusals::Refusals;
pub use self::rest::ModuleClusters;
pub use self::sessions::{Session, Sessions, Settings};
pub use self::task::{Task, TaskState};
pub use self::trust::Trust;
pub use self::vm::{GuestNic, PowerState, Vm};
