//! Decides whether a run ended correctly, from the state of the API server and the simulators alone.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::life_cycle::{LifeCycle, Tally};
use crate::fault_proxy::FaultProxy;
use crate::{Object, eventually, witness};

/// Passes that are still running may write, so several rounds are allowed before the writes must stop.
const MAX_ROUNDS_UNTIL_QUIET: usize = 5;
const QUIET_TIME: Duration = Duration::from_millis(200);
/// These fields depend on how a state was reached, so they are not compared.
const HISTORICAL_FIELDS: [&str; 6] = [
    "managedFields",
    "generation",
    "observedGeneration",
    "resourceVersion",
    "message",
    "keelson.example/nudge",
];

/// The state of the API server and the cloud at the end of a stage.
#[derive(Debug)]
pub struct Snapshot {
    /// The sorted facts, without values that differ between runs.
    facts: Vec<String>,
    tally: Tally,
}

pub struct Oracle<'a, C: LifeCycle> {
    pub fixture: &'a C::Fixture,
    pub cycle: &'a C,
    pub proxy: &'a FaultProxy,
}

impl<C: LifeCycle> Oracle<'_, C> {
    pub async fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot { facts: self.facts().await?, tally: self.cycle.tally(self.fixture).await? })
    }

    async fn facts(&self) -> Result<Vec<String>> {
        let mut facts = self.cycle.cloud_state(self.fixture).await?;
        for &kind in C::RECONCILED.iter().chain(C::OTHERS) {
            for object in self.fixture.api.list(kind).await? {
                facts.extend(facts_of(&object));
            }
        }
        facts.sort();
        Ok(facts)
    }

    /// Waits until the state matches that of the undisturbed run. A leak or a stuck finalizer shows as an
    /// extra fact.
    pub async fn until_matches(&self, expected: &Snapshot) -> Result<()> {
        let differences = async || Ok(difference(&self.facts().await?, &expected.facts));
        eventually("the state is that of the undisturbed run", differences, Vec::is_empty).await.map(drop)
    }

    /// Checks that the undisturbed run leaks nothing, because all other runs are compared with it.
    pub async fn ensure_nothing_left(&self, end: &Snapshot, bystanders: &str) -> Result<()> {
        let left = self.cycle.cloud_state(self.fixture).await?;
        ensure!(left.is_empty(), "it leaves {left:?}");
        self.watching(end, bystanders, async { Ok(()) }).await
    }

    /// Runs `wait`, and fails early if a duplicate appears or a bystander is changed. Either could otherwise
    /// make the wait run until its timeout.
    pub async fn watching(
        &self,
        most: &Snapshot,
        bystanders: &str,
        wait: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let check = async || {
            ensure_no_duplicate(&self.cycle.tally(self.fixture).await?, &most.tally)?;
            let now = self.cycle.bystanders(self.fixture).await?;
            ensure!(
                now == bystanders,
                "another tenant's resources were touched:\n{bystanders}\nbecame\n{now}"
            );
            Ok(())
        };
        let monitor = async {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                check().await?;
            }
        };
        tokio::select! {
            waited = wait => waited?,
            failed = monitor => return failed,
        }
        check().await
    }

    /// Forces passes over every object, until a whole round of them writes nothing.
    pub async fn until_quiet(&self) -> Result<()> {
        let mut writes = Vec::new();
        for _ in 0..MAX_ROUNDS_UNTIL_QUIET {
            let (earlier, mut objects) = (self.proxy.writes().len(), Vec::new());
            for &kind in C::RECONCILED {
                let listed = self.fixture.api.list(kind).await?;
                objects.extend(listed.iter().map(|object| self.fixture.api.handle(object)));
            }
            witness::nudge(self.fixture, &objects.iter().collect::<Vec<_>>()).await?;
            tokio::time::sleep(QUIET_TIME).await;
            writes = self.proxy.writes().split_off(earlier);
            if writes.is_empty() {
                return Ok(());
            }
        }
        bail!("the writes do not stop: {writes:?}")
    }
}

/// The tallies count every resource that ever existed, so even a short-lived duplicate is caught.
fn ensure_no_duplicate(found: &Tally, expected: &Tally) -> Result<()> {
    for ((what, found), (_, expected)) in found.iter().zip(expected) {
        ensure!(
            found <= expected,
            "there was a duplicate: {found} {what}, where the undisturbed run had {expected}"
        );
    }
    Ok(())
}

/// `+` marks an extra fact, and `-` a missing one.
fn difference(found: &[String], expected: &[String]) -> Vec<String> {
    let (mut missing, mut lines) = (expected.to_vec(), Vec::new());
    for fact in found {
        match missing.iter().position(|it| it == fact) {
            Some(index) => drop(missing.remove(index)),
            None => lines.push(format!("+ {fact}")),
        }
    }
    lines.extend(missing.iter().map(|fact| format!("- {fact}")));
    lines
}

/// One fact for each field of an object, formatted as "Kind.path = value".
pub fn facts_of(object: &Object) -> Vec<String> {
    let mut facts = Vec::new();
    collect(object.text("/kind"), object, &mut facts);
    facts
}

fn collect(path: &str, value: &Value, facts: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(name, _)| !HISTORICAL_FIELDS.contains(&name.as_str()))
            {
                collect(&format!("{path}.{name}"), field, facts);
            }
        }
        Value::Array(items) => {
            for item in items {
                collect(&format!("{path}[{}]", item["type"].as_str().unwrap_or_default()), item, facts);
            }
        }
        _ if is_generated(path, value.as_str().unwrap_or_default()) => facts.push(format!("{path} is set")),
        other => facts.push(format!("{path} = {other}")),
    }
}

/// Whether a value differs between runs: an ID, address, time, key or generated name. Versions do not.
fn is_generated(path: &str, text: &str) -> bool {
    let is_random = [".port", "token-id"].iter().any(|end| path.ends_with(end));
    is_random
        || path.starts_with("Secret.data.")
        || !text.starts_with("v1.") && text.contains(|letter: char| letter.is_ascii_digit() || letter == '-')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn machine(id: &str, ready: &str) -> Vec<String> {
        let conditions = json!([{"type": "Ready", "status": ready, "message": id}]);
        facts_of(&Object(
            json!({"kind": "Machine", "spec": {"id": id}, "status": {"conditions": conditions}}),
        ))
    }

    #[test]
    fn an_id_makes_no_difference_and_a_condition_does() {
        assert_eq!(difference(&machine("7f3a", "True"), &machine("90ae", "True")), [""; 0]);
        assert_eq!(
            difference(&machine("7f3a", "False"), &machine("7f3a", "True")),
            [
                r#"+ Machine.status.conditions[Ready].status = "False""#,
                r#"- Machine.status.conditions[Ready].status = "True""#
            ]
        );
    }

    #[test]
    fn a_second_of_the_same_is_a_difference() {
        assert_eq!(difference(&["device".into(), "device".into()], &["device".into()]), ["+ device"]);
    }
}
