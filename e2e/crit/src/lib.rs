//! The fixture, the demo, the sweep's life cycles and the benchmark's fleet for `crit-controlplane`.

mod demo;
mod etcd_cycle;
mod exercises;
mod fixture;
mod fleet;
mod life_cycle;

pub use fixture::*;
