//! The fixture and the simulator for the scenarios, the demo, the sweep and the benchmark of `capv-vsphere`.

mod demo;
mod exercises;
mod fixture;
mod fleet;
mod life_cycle;
mod ready_made;
pub mod vcsim;

pub use fixture::*;
