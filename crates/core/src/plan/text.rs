//! A plan as people read it.

use std::fmt::{self, Display, Formatter};

use super::{Entry, Plan, State, Summary};
use crate::{Action, Key};

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let reason = |state| {
            move |entry: &Entry| {
                entry.reason.as_ref().filter(|_| entry.state == state).map(|why| format!(": {why}"))
            }
        };
        self.section(f, "Changes", changes)?;
        self.section(f, "Waiting", reason(State::Waiting))?;
        self.section(f, "Skipped", reason(State::Skipped))?;
        self.section(f, "Could not be evaluated", reason(State::Error))?;
        self.section(f, "Bookkeeping, which is no change", |entry| {
            (!entry.bookkeeping.is_empty()).then(|| format!(": {}", entry.bookkeeping.join(", ")))
        })?;
        writeln!(f, "{}", self.summary)
    }
}

impl Plan {
    /// Lists the objects that `text` has something to say of.
    fn section(
        &self,
        f: &mut Formatter<'_>,
        title: &str,
        text: impl Fn(&Entry) -> Option<String>,
    ) -> fmt::Result {
        let mut entries = self.objects.iter().filter_map(|entry| Some((entry, text(entry)?))).peekable();
        if entries.peek().is_none() {
            return Ok(());
        }
        writeln!(f, "{title}:")?;
        for (entry, text) in entries {
            writeln!(f, "  {} {}{text}", entry.kind, Key::new(&entry.namespace, &entry.name))?;
        }
        writeln!(f)
    }
}

fn changes(entry: &Entry) -> Option<String> {
    let lines = entry.changes.iter().map(|change| {
        let mark = match change.action {
            Action::Create => '+',
            Action::Update => '~',
            Action::Destroy => '-',
        };
        format!("\n    {mark} {change}")
    });
    lines.reduce(|all, line| all + &line)
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let counted = |count: usize, noun: &str| match count {
            0 => format!("no {noun}s"),
            1 => format!("1 {noun}"),
            _ => format!("{count} {noun}s"),
        };
        write!(f, "{}: {}", counted(self.objects, "object"), counted(self.changes, "change"))?;
        for (count, state) in
            [(self.waiting, "waiting"), (self.skipped, "skipped"), (self.errors, "not evaluated")]
        {
            if count > 0 {
                write!(f, ", {count} {state}")?;
            }
        }
        f.write_str(".")
    }
}
