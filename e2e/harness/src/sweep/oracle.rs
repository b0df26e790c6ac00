//! Judges a run from the records of the API server and the simulators. It asks the controller nothing.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::life_cycle::{LifeCycle, Tally};
use crate::fault_proxy::FaultProxy;
use crate::{Object, eventually, witness};

/// Passes that are under way may still write, so the first rounds need not be quiet.
const ROUNDS_TO_FALL_QUIET: usize = 5;
const QUIET_TIME: Duration = Duration::from_millis(200);
/// These tell how a state was reached.
const HISTORICAL_FIELDS: [&str; 6] = [
    "managedFields",
    "generation",
    "observedGeneration",
    "resourceVersion",
    "message",
    "keelson.example/nudge",
];

/// The world at the end of a stage.
#[derive(Debug)]
pub struct Snapshot {
    /// Sorted, and without what differs from run to run.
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

    /// Waits until the world is as in the undisturbed run. A leak or a stuck finalizer is a fact too many.
    pub async fn until_as(&self, expected: &Snapshot) -> Result<()> {
        let differences = async || Ok(difference(&self.facts().await?, &expected.facts));
        eventually("the state is that of the undisturbed run", differences, Vec::is_empty).await.map(drop)
    }

    /// The undisturbed run is the measure of all others, so it must itself leave nothing.
    pub async fn ensure_nothing_left(&self, end: &Snapshot, bystanders: &str) -> Result<()> {
        let left = self.cycle.cloud_state(self.fixture).await?;
        ensure!(left.is_empty(), "it leaves {left:?}");
        self.watching(end, bystanders, async { Ok(()) }).await
    }

    /// Runs a wait that a duplicate or a harmed bystander might keep from ever ending, and fails at once on either.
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
        let vigil = async {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                check().await?;
            }
        };
        tokio::select! {
            waited = wait => waited?,
            failed = vigil => return failed,
        }
        check().await
    }

    /// Forces passes over every object, until a whole round of them writes nothing.
    pub async fn until_quiet(&self) -> Result<()> {
        let mut writes = Vec::new();
        for _ in 0..ROUNDS_TO_FALL_QUIET {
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

/// The tallies count all that ever existed, so a duplicate shows however briefly it lived.
fn ensure_no_duplicate(found: &Tally, expected: &Tally) -> Result<()> {
    for ((what, found), (_, expected)) in found.iter().zip(expected) {
        ensure!(
            found <= expected,
            "there was a duplicate: {found} {what}, where the undisturbed run had {expected}"
        );
    }
    Ok(())
}

/// `+` marks a fact too many, and `-` a missing one.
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

/// One for each field of an object, as "Kind.path = value".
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

/// IDs, addresses, times, keys and generated names, but not versions.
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
