//! The `plan` command: a dry run that shows what the next pass over every object would do.

mod text;

use std::collections::HashSet;

use serde::Serialize;

use crate::outcome::Ending;
use crate::{Change, Key, Outcome};

/// The result of `plan`. Its JSON form is a stable interface.
#[derive(Serialize)]
pub(crate) struct Plan {
    objects: Vec<Entry>,
    summary: Summary,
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
}

impl Entry {
    pub fn new(kind: &str, key: Key, ending: Ending, changes: Vec<Change>, bookkeeping: Vec<String>) -> Self {
        let (state, reason) = match ending {
            Ending::Planned => (State::Changing, None),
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
            namespace: key.namespace,
            name: key.name,
            state,
            reason,
            changes,
            partial: false,
            bookkeeping,
        }
    }

    pub fn partial(self, partial: bool) -> Self {
        Self { partial, ..self }
    }
}

impl Plan {
    pub fn new(objects: Vec<Entry>) -> Self {
        let count = |state| objects.iter().filter(|entry| entry.state == state).count();
        let changes = || objects.iter().flat_map(|entry| &entry.changes);
        let summary = Summary {
            objects: objects.len(),
            changes: changes().count(),
            destructive: changes().filter(|change| change.is_destructive).count(),
            waiting: count(State::Waiting),
            skipped: count(State::Skipped),
            errors: count(State::Error),
        };
        Self { objects, summary }
    }

    /// As for `kubectl diff`: 0 no changes, 1 changes, 2 error.
    pub fn exit_code(&self) -> u8 {
        if self.summary.errors > 0 { 2 } else { u8::from(self.summary.changes > 0) }
    }
}

#[cfg(test)]
mod tests {
    use clap::ColorChoice;
    use serde_json::json;

    use super::*;
    use crate::Failure;
    use crate::terminal::Page;
    use crate::testing::key;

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
        let changes = vec![Change::destroy("gear", "7", "it is worn")];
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
        assert_eq!(Plan::new(vec![unchanged(), paused()]).exit_code(), 0);
        assert_eq!(Plan::new(vec![unchanged(), changing()]).exit_code(), 1);
        assert_eq!(Plan::new(vec![changing(), broken()]).exit_code(), 2);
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
            serde_json::to_value(Plan::new(vec![changing(), paused()])).unwrap(),
            json!({
                "objects": [
                    {"kind": "Widget", "namespace": "default", "name": "b", "state": "changing", "bookkeeping": [],
                     "changes": [{"action": "destroy", "resource": "gear", "detail": "7", "reason": "it is worn", "destructive": true}],
                     "partial": true},
                    {"kind": "Widget", "namespace": "default", "name": "d", "state": "skipped", "bookkeeping": [],
                     "changes": [], "partial": false, "reason": "paused"},
                ],
                "summary": {"objects": 2, "changes": 1, "destructive": 1, "waiting": 0, "skipped": 1, "errors": 0},
            })
        );
    }

    #[test]
    fn the_text_form_lists_bookkeeping_apart() {
        let expected = "\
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
        Plan::new(vec![unchanged(), changing(), broken(), paused()]).write(&mut page);
        assert_eq!(page.text, expected);
    }
}
