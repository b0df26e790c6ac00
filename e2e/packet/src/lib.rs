//! What the scenarios, the demo, the sweep and the benchmark of `capp-packet` run on.

pub mod demo;
mod exercises;
mod fixture;
mod fleet;
mod life_cycle;
pub mod metal;

pub use fixture::*;
