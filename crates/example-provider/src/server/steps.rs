//! Decides how to bring an existing instance to its spec, and carries that out.

use keelson_core::{Attempt, Change, Executor, Result};

use super::Pass;
use crate::api::{Server, ServerSpec};
use crate::cloud::{Cloud, Instance};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    PowerOff,
    Resize(u32),
    PowerOn,
}

/// An instance is resized only while it is powered off. The decision does no I/O.
pub fn decide(spec: &ServerSpec, instance: &Instance) -> Vec<Step> {
    let resizes = spec.cpus != instance.cpus;
    let powers_off = instance.running && (resizes || !spec.running);
    let powers_on = spec.running && (powers_off || !instance.running);
    [
        powers_off.then_some(Step::PowerOff),
        resizes.then_some(Step::Resize(spec.cpus)),
        powers_on.then_some(Step::PowerOn),
    ]
    .into_iter()
    .flatten()
    .collect()
}

pub struct Updater<'a> {
    pub cloud: &'a Cloud,
    pub id: &'a str,
}

impl Executor<Server> for Updater<'_> {
    type Step = Step;

    async fn execute(&self, pass: &mut Pass, step: &Step) -> Result<()> {
        let update =
            |what: &str| Change::update("instance", format!("{}: {what}", self.id), "the spec requires it");
        let change = match step {
            Step::PowerOff => update("power off").destructive(),
            Step::Resize(cpus) => update(&format!("resize to {cpus} CPUs")),
            Step::PowerOn => update("power on"),
        };
        let edit = |instance: &mut Instance| match *step {
            Step::PowerOff => instance.running = false,
            Step::Resize(cpus) => instance.cpus = cpus,
            Step::PowerOn => instance.running = true,
        };
        let updated = pass.change(change, async |permit| self.cloud.update(permit, self.id, edit)).await?;
        Ok(updated.attempt(format!("update instance {}", self.id))?)
    }
}
