//! What the scenarios, the demo, the sweep and the benchmark of `crit-controlplane` run on.

mod demo;
mod exercises;
mod fixture;
mod fleet;
mod life_cycle;

pub use fixture::*;
