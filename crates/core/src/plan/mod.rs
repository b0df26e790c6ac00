//! The result of `plan`: a dry run that shows what the controllers would do.

mod rounds;
mod text;

use std::collections::HashSet;

use serde::Serialize;

pub(crate) use self::rounds::{Rounds, Visit};
use crate::client::ClusterName;
use crate::outcome::Ending;
use crate::preflight::Checked;
use crate::preview::{Edit, EditSummary, Edits};
use crate::process::FailOn;
use crate::{Change, Key, Outcome};

/// The result of `plan`. Its JSON form is a stable interface.
#[derive(Serialize)]
pub(crate) struct Plan {
    cluster: ClusterName,
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<Files>,
    objects: Vec<Entry>,
    problems: Vec<Problem>,
    /// What could not be checked, each with the cause.
    unchecked: Vec<String>,
    summary: Summary,
}

/// What applying the files does to Kubernetes objects.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Files {
    objects: Vec<EditSummary>,
    left_out: usize,
}

/// Why an object's next machine cannot be built.
#[derive(Serialize)]
struct Problem {
    kind: String,
    namespace: String,
    name: String,
    #[serde(rename = "problem")]
    message: String,
}

/// What would happen to one object.
#[derive(Debug, Serialize)]
pub(crate) struct Entry {
    kind: String,
    namespace: String,
    name: String,
    state: State,
    /// Why the object is waiting, is skipped or could not be evaluated.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    changes: Vec<Change>,
    /// Whether later steps are missing, because they depend on the result of a listed change.
    partial: bool,
    /// Writes of status and metadata, which do not count as changes.
    bookkeeping: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    #[serde(rename = "settled")]
    Converged,
    Changing,
    Waiting,
    Skipped,
    Error,
}

#[derive(Serialize)]
struct Summary {
    objects: usize,
    changes: usize,
    destructive: usize,
    waiting: usize,
    skipped: usize,
    errors: usize,
    problems: usize,
}

impl Entry {
    pub fn new(kind: &str, key: Key, ending: Ending, changes: Vec<Change>, bookkeeping: Vec<String>) -> Self {
        let (state, reason) = match ending {
            Ending::Planned => (State::Changing, None),
            // Only changes of later passes are listed.
            Ending::Reached(Outcome::Done) if !changes.is_empty() => (State::Changing, None),
            Ending::Reached(Outcome::Done) => (State::Converged, None),
            Ending::Reached(Outcome::Waiting { reason, .. }) => (State::Waiting, Some(reason)),
            Ending::Skipped(reason) => (State::Skipped, Some(reason)),
            Ending::Failed(failure) => (State::Error, Some(failure.to_string())),
            Ending::Stale => (State::Error, Some("it changed while it was evaluated; plan again".into())),
        };
        let mut seen = HashSet::new();
        let bookkeeping = bookkeeping.into_iter().filter(|write| seen.insert(write.clone())).collect();
        Self {
            kind: kind.into(),
            namespace: key.namespace.into(),
            name: key.name.into(),
            state,
            reason,
            changes,
            partial: false,
            bookkeeping,
        }
    }

    /// The changes that another controller will make because of an edit.
    pub fn forecast(kind: &str, key: Key, changes: Vec<Change>) -> Self {
        Self::new(kind, key, Ending::Planned, changes, Vec::new())
    }

    pub fn partial(self, partial: bool) -> Self {
        Self { partial, ..self }
    }
}

impl Plan {
    pub fn new(
        cluster: ClusterName,
        edits: Option<Edits>,
        objects: Vec<Entry>,
        checked: Vec<Checked>,
    ) -> Self {
        let (mut problems, mut unchecked) = (Vec::new(), Vec::new());
        let files = edits.map(|edits| {
            unchecked.extend(edits.unchecked);
            Files { objects: edits.all.iter().map(Edit::summary).collect(), left_out: edits.left_out }
        });
        for Checked { kind, key, report, failure } in checked {
            unchecked.extend(report.unchecked.iter().map(|entry| format!("{kind} {key}: {entry}")));
            // The object's own pass may have failed in the same way.
            let is_its_entry =
                |it: &&Entry| it.kind == kind && it.namespace == key.namespace && it.name == key.name;
            let failure = failure.map(|failure| failure.to_string());
            let failure =
                failure.filter(|_| objects.iter().filter(is_its_entry).all(|it| it.state != State::Error));
            for problem in report.problems.into_iter().chain(failure) {
                let Key { namespace, name } = key.clone();
                problems.push(Problem {
                    kind: kind.clone(),
                    namespace: namespace.into(),
                    name: name.into(),
                    message: problem,
                });
            }
        }
        let count = |state| objects.iter().filter(|entry| entry.state == state).count();
        let changes = || objects.iter().flat_map(|entry| &entry.changes);
        let summary = Summary {
            objects: objects.len(),
            changes: changes().count(),
            destructive: changes().filter(|change| change.is_destructive).count(),
            waiting: count(State::Waiting),
            skipped: count(State::Skipped),
            errors: count(State::Error),
            problems: problems.len(),
        };
        Self { cluster, files, objects, problems, unchecked, summary }
    }

    /// As for `kubectl diff`: 0 no changes, 1 changes, 2 error.
    pub fn exit_code(&self, fail_on: FailOn) -> u8 {
        let Summary { changes, destructive, errors, problems, .. } = self.summary;
        match fail_on {
            _ if errors + problems > 0 => 2,
            FailOn::Any => u8::from(changes > 0),
            FailOn::Destructive => u8::from(destructive > 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::ColorChoice;
    use serde_json::json;

    use super::*;
    use crate::terminal::Page;
    use crate::testing::key;
    use crate::{Failure, PreflightReport};

    fn plan(objects: Vec<Entry>) -> Plan {
        Plan::new(
            ClusterName { server: "a:443".into(), context: Some("b".into()) },
            None,
            objects,
            Vec::new(),
        )
    }

    fn unchanged() -> Entry {
        Entry::new(
            "Widget",
            key("a"),
            Ending::Reached(Outcome::Done),
            vec![],
            vec!["update the status".into()],
        )
    }

    fn changing() -> Entry {
        let changes = vec![Change::destroy("gear", "7", "it is worn").with_id(7).with_field("teeth", 12, ())];
        Entry::new("Widget", key("b"), Ending::Planned, changes, vec![]).partial(true)
    }

    fn broken() -> Entry {
        Entry::new("Widget", key("c"), Ending::Failed(Failure::new("look", "no access")), vec![], vec![])
    }

    fn paused() -> Entry {
        Entry::new("Widget", key("d"), Ending::Skipped("paused".into()), vec![], vec![])
    }

    #[test]
    fn bookkeeping_is_no_change_and_an_error_outranks_changes() {
        assert_eq!(plan(vec![unchanged(), paused()]).exit_code(FailOn::Any), 0);
        assert_eq!(plan(vec![unchanged(), changing()]).exit_code(FailOn::Any), 1);
        assert_eq!(plan(vec![changing(), broken()]).exit_code(FailOn::Any), 2);
    }

    #[test]
    fn a_gate_on_destructive_changes_lets_others_through_but_no_preflight_problem() {
        let growing =
            || Entry::forecast("Widget", key("e"), vec![Change::create("gear", "8", "it is needed")]);
        assert_eq!(plan(vec![growing()]).exit_code(FailOn::Destructive), 0);
        assert_eq!(plan(vec![growing(), changing()]).exit_code(FailOn::Destructive), 1);
        let report = PreflightReport { problems: vec!["no oil".into()], unchecked: Vec::new() };
        let checked = Checked { kind: "Widget".into(), key: key("e"), report, failure: None };
        let failing = Plan::new(ClusterName::default(), None, vec![growing()], vec![checked]);
        assert_eq!(failing.exit_code(FailOn::Destructive), 2);
    }

    #[test]
    fn repeated_bookkeeping_is_listed_once() {
        let writes = ["count", "label", "count"].map(String::from).to_vec();
        let entry = Entry::new("Widget", key("a"), Ending::Planned, vec![], writes);
        assert_eq!(entry.bookkeeping, ["count", "label"]);
    }

    #[test]
    fn the_json_form_is_stable() {
        assert_eq!(
            serde_json::to_value(plan(vec![changing(), paused()])).unwrap(),
            json!({
                "objects": [
                    {"kind": "Widget", "namespace": "default", "name": "b", "state": "changing", "bookkeeping": [],
                     "changes": [{"action": "destroy", "resource": "gear", "detail": "7", "reason": "it is worn", "destructive": true,
                                  "name": null, "id": "7", "fields": [{"path": "teeth", "old": 12, "new": null}]}],
                     "partial": true},
                    {"kind": "Widget", "namespace": "default", "name": "d", "state": "skipped", "bookkeeping": [],
                     "changes": [], "partial": false, "reason": "paused"},
                ],
                "summary": {"objects": 2, "changes": 1, "destructive": 1, "waiting": 0, "skipped": 1, "errors": 0, "problems": 0},
                "cluster": {"server": "a:443", "context": "b"}, "problems": [], "unchecked": [],
            })
        );
    }

    #[test]
    fn the_text_form_lists_bookkeeping_apart() {
        let expected = "\
Cluster:
  the API server at a:443, of the context b

Changes:
  Widget default/b
    - destroy gear 7: it is worn [destructive]
      Any later step depends on the result, and is not shown.

Skipped:
  Widget default/d: paused

Could not be evaluated:
  Widget default/c: failed to look: no access

Bookkeeping, which is no change:
  Widget default/a: update the status

4 objects: 1 change, 1 destructive, 1 skipped, 1 not evaluated.
";
        let mut page = Page::new(ColorChoice::Never);
        plan(vec![unchanged(), changing(), broken(), paused()]).write(&mut page);
        assert_eq!(page.text, expected);
    }
}
