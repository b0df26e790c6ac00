//! Scenarios for `capp-packet`. They are modules of one binary so that they share one control plane.

mod at_rest;
mod cluster_address;
mod cluster_contract;
mod compatibility;
mod crds;
mod doctor;
mod fixture;
mod leadership;
mod lifecycle;
mod listeners;
mod machine;
mod plan;
mod repairs;
mod shards;
mod start_up;
