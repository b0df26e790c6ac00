//! The text and Markdown forms of a plan.

use std::fmt::{self, Display, Formatter};

use clap::builder::styling::Style;

use super::{Entry, Files, Plan, Problem, State, Summary};
use crate::preview::EditSummary;
use crate::terminal::{CAUTION, DANGER, DIMMED, HEADING, Page, SUCCESS, counted};
use crate::{Action, Change, Key};

impl Plan {
    pub fn write(&self, page: &mut Page) {
        page.section("Cluster", [(Style::new(), self.cluster.to_string())]);
        page.section("Files", self.files.iter().flat_map(Files::lines));
        let changing = self.objects.iter().filter(|entry| !entry.changes.is_empty());
        page.section("Changes", changing.flat_map(Entry::change_lines));
        let problem = |Problem { kind, namespace, name, message }: &Problem| {
            (DANGER, format!("{kind} {}: {message}", Key::new(namespace, name)))
        };
        page.section("The next machine cannot be built", self.problems.iter().map(problem));
        for (title, state, style) in [
            ("Waiting", State::Waiting, Style::new()),
            ("Skipped", State::Skipped, Style::new()),
            ("Could not be evaluated", State::Error, DANGER),
        ] {
            let line =
                |entry: &Entry| Some((style, format!("{}: {}", entry.title(), entry.reason.as_ref()?)));
            page.section(title, self.objects.iter().filter(|entry| entry.state == state).filter_map(line));
        }
        page.section("Not checked", self.unchecked.iter().map(|line| (DIMMED, line.clone())));
        let keeping = self.objects.iter().filter(|entry| !entry.bookkeeping.is_empty());
        page.section(
            "Bookkeeping, which is no change",
            keeping.map(|entry| (DIMMED, format!("{}: {}", entry.title(), entry.bookkeeping.join(", ")))),
        );
        page.line(HEADING, &self.summary.to_string());
    }
}

impl Files {
    fn lines(&self) -> Vec<(Style, String)> {
        let edited = self.objects.iter().filter(|edit| edit.action != "none");
        let line = |edit: &EditSummary| {
            let fields =
                if edit.fields.is_empty() { String::new() } else { format!(": {}", edit.fields.join(", ")) };
            let key = Key::new(&edit.namespace, &edit.name);
            (Style::new(), format!("{} {} {key} ({}){fields}", edit.action, edit.kind, edit.source))
        };
        let mut lines: Vec<_> = edited.map(line).collect();
        for (count, what) in
            [(self.objects.len() - lines.len(), "unchanged"), (self.left_out, "of other kinds, left out")]
        {
            lines.extend((count > 0).then(|| (DIMMED, format!("{} {what}", counted(count, "object")))));
        }
        lines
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
        if self.problems > 0 {
            write!(f, ", {}", counted(self.problems, "preflight problem"))?;
        }
        f.write_str(".")
    }
}
