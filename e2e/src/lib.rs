//! Drives the built providers from outside, against a real API server and simulated clouds.
//!
//! [`harness`] serves every provider, and [`capi`] those of Cluster API. Each provider then has a far side
//! and a fixture: for Packet, [`metal`] and [`packet`]; for vSphere, [`vcsim`] and [`vsphere`];
//! for metal-stack, [`metal_stack`] and [`gardener`].
//! [`crit`] is both for Crit, and [`hive`] for Hive. See `docs/development.md`.

pub mod capi;
pub mod crit;
pub mod gardener;
pub mod harness;
pub mod hive;
pub mod metal;
pub mod metal_stack;
pub mod packet;
pub mod vcsim;
pub mod vsphere;

use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::ValueEnum;

/// One of the five, as the demo, the sweep and the benchmark are told it.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[expect(missing_docs, reason = "clap would repeat the names in its help")]
pub enum Operator {
    CappPacket,
    CapvVsphere,
    CritControlplane,
    HiveMachineset,
    MetalFirewall,
}

impl Operator {
    /// The name of its binary.
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

/// Ignores poisoning, so that one failed scenario does not fail the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
