//! Scenarios for `capv-vsphere`. They are modules of one binary so that they share one control plane.

mod admission;
mod at_rest;
mod cluster;
mod doctor;
mod edits;
mod exercises;
mod fixture;
mod following;
mod lifecycle;
mod machine;
mod older;
mod plan;
mod preview;
mod schemas;
mod simulator;
mod vm_lifecycle;
