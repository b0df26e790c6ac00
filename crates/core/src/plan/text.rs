//! The text form of a plan.

use std::fmt::{self, Display, Formatter};

use clap::builder::styling::Style;

use super::{Entry, Plan, State, Summary};
use crate::terminal::{CAUTION, DANGER, DIMMED, HEADING, Page, SUCCESS, counted};
use crate::{Action, Change, Key};

impl Plan {
    pub fn write(&self, page: &mut Page) {
        let changing = self.objects.iter().filter(|entry| !entry.changes.is_empty());
        page.section("Changes", changing.flat_map(Entry::change_lines));
        for (title, state, style) in [
            ("Waiting", State::Waiting, Style::new()),
            ("Skipped", State::Skipped, Style::new()),
            ("Could not be evaluated", State::Error, DANGER),
        ] {
            let line =
                |entry: &Entry| Some((style, format!("{}: {}", entry.title(), entry.reason.as_ref()?)));
            page.section(title, self.objects.iter().filter(|entry| entry.state == state).filter_map(line));
        }
        let keeping = self.objects.iter().filter(|entry| !entry.bookkeeping.is_empty());
        page.section(
            "Bookkeeping, which is no change",
            keeping.map(|entry| (DIMMED, format!("{}: {}", entry.title(), entry.bookkeeping.join(", ")))),
        );
        page.line(HEADING, &self.summary.to_string());
    }
}

impl Entry {
    fn title(&self) -> String {
        format!("{} {}", self.kind, Key::new(&self.namespace, &self.name))
    }

    fn change_lines(&self) -> impl Iterator<Item = (Style, String)> {
        let more = (DIMMED, "    Any later step depends on the result, and is not shown.".into());
        let title = (Style::new(), self.title());
        [title].into_iter().chain(self.changes.iter().map(change_line)).chain(self.partial.then_some(more))
    }
}

fn change_line(change: &Change) -> (Style, String) {
    let (style, mark) = match change.action {
        Action::Create => (SUCCESS, '+'),
        Action::Update => (CAUTION, '~'),
        Action::Destroy => (DANGER, '-'),
    };
    if change.is_destructive {
        (DANGER, format!("  {mark} {change} [destructive]"))
    } else {
        (style, format!("  {mark} {change}"))
    }
}

impl Display for Summary {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", counted(self.objects, "object"), counted(self.changes, "change"))?;
        for (count, state) in [
            (self.destructive, "destructive"),
            (self.waiting, "waiting"),
            (self.skipped, "skipped"),
            (self.errors, "not evaluated"),
        ] {
            if count > 0 {
                write!(f, ", {count} {state}")?;
            }
        }
        f.write_str(".")
    }
}
