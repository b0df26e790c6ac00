//! What a host is given: crit's configuration, and the cloud-config around it. Nothing here does I/O.

pub mod cloud_config;
mod document;
mod settings;
#[cfg(test)]
mod tests;
mod yaml;

pub use document::{Document, Role};
pub use settings::{Setting, Settings};
