//! Gardener Infrastructure controller for metal-stack.

fn main() {}
