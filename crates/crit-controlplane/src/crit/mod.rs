//! crit's configuration, and the cloud-config that delivers it to a host. This module does no I/O.

pub mod cloud_config;
mod document;
mod settings;
#[cfg(test)]
mod tests;
mod yaml;

pub use document::{Document, Role};
pub use settings::{Setting, Settings};
