//! What the scenarios, the demo, the sweep and the benchmark of `capv-vsphere` run on.

mod demo;
mod exercises;
mod fixture;
mod fleet;
mod life_cycle;
pub mod vcsim;

pub use fixture::*;
