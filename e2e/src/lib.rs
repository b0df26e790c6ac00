//! x
pub mod metal;
