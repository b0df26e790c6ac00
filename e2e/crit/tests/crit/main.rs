//! Scenarios for `crit-controlplane`. They are modules of one binary so that they share one control plane.

mod admission;
mod bootstrap;
mod edits;
mod exercises;
mod fixture;
mod lifecycle;
mod preview;
mod running;
mod schemas;
mod start;
