//! Tests of what `cargo xtask release` writes, used the way a platform engineer would use it.
//!
//! The modules outside `providers` find the providers by their folders in `deploy/`. A new provider needs no
//! edit here; `setup` describes the optional file in which it can state what it needs.

mod alerts;
mod components;
mod deployments;
mod kubeadm;
mod metadata_keys;
mod providers;
mod real_stack;
mod release;
mod setup;
mod takeover;
mod templates;
mod values;
mod variables;
