//! Scenarios for `capp-packet`. They are modules of one binary so that they share one control plane.

mod fixture;
mod lifecycle;
