//! The fixture, the demo, the sweep's life cycle and the benchmark's fleet for `crit-controlplane`.

mod demo;
mod exercises;
mod fixture;
mod fleet;
mod life_cycle;

pub use fixture::*;
