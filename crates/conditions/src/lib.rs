//! Conditions and finalizers as plain data. Nothing here does I/O or reads a clock.

mod condition;
pub mod finalizers;
mod list;

pub use condition::Condition;
pub use list::Conditions;
