//! Computes the sets that a pool should have, and the writes that lead to them. This module does no I/O.

mod applied;
pub mod autoscalers;
mod claim;
mod diff;
mod generate;
mod merge;
mod pool;
mod step;

pub use self::claim::{Claimant, Conflict, fail_on_conflict};
pub use self::diff::{Diff, Rules};
pub use self::generate::{RoleLabels, Wanted, check_set_name, machine_set, owned_by};

pub use self::pool::{Cluster, Generation, Pool, Size};
pub use self::step::{Step, Target, Write};
