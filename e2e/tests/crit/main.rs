//! Scenarios for `crit-controlplane`. They are modules of one binary so that they share one control plane.

mod lifecycle;
