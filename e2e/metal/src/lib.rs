//! What the scenarios, the demo, the sweep and the benchmark of `metal-firewall` run on.

mod demo;
mod exercises;
mod fixture;
mod fleet;
mod life_cycle;
pub mod metal_stack;
mod migration_cycle;

pub use fixture::*;
