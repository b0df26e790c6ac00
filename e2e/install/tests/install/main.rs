//! What `cargo xtask release` writes, used as a platform engineer would use it.

mod components;
mod deployments;
mod passwords;
mod real_core;
mod release;
mod takeover;
mod templates;
mod values;
