//! Scenarios for `capv-vsphere`. They are modules of one binary so that they share one control plane.

mod admission;
mod fixture;
mod lifecycle;
mod schemas;
