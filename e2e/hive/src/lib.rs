//! What the scenarios, the demo, the sweep and the benchmark of `hive-machineset` run on.

mod demo;
mod discovery_cycle;
mod edit_cycle;
mod exercises;
mod fixture;
mod fleet;
mod lease_life_cycle;
mod life_cycle;

pub use fixture::*;
