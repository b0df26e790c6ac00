//! Scenarios for `capp-packet`. They are modules of one binary so that they share one control plane.

mod client;
mod cluster_address;
mod cluster_contract;
mod cluster_release;
mod compatibility;
mod crds;
mod doctor;
mod edits;
mod exercises;
mod fixture;
mod idle;
mod last_release;
mod leadership;
mod lifecycle;
mod listeners;
mod machine;
mod namespaces;
mod plan;
mod preview;
mod repairs;
mod restores;
mod shards;
mod simulator;
mod start_up;
