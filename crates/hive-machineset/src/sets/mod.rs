//! Computes the sets that a pool should have, and the writes that lead to them. This module does no I/O.

mod applied;
pub mod autoscalers;
mod claim;
mod diff;
mod generate;
mod merge;
mod platform_override;
mod pool;
pub mod provider_spec;
mod step;
#[cfg(test)]
pub mod tests;

pub use self::claim::{Claimant, Conflict, fail_on_conflict};
pub use self::diff::{Diff, Rules};
pub use self::generate::{Wanted, generate, owned_by, set_name};
pub use self::platform_override::normalised;
pub use self::pool::{Cluster, Generation, Pool, Resources, Size, ZoneSubnet};
pub use self::step::{Step, Target, Write};
