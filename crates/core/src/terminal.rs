//! The terminal output of `plan` and `doctor`: progress, colour, and the escaping of untrusted text.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use clap::ColorChoice;
use clap::builder::styling::{AnsiColor, Style};
use futures::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::sleep;

pub(crate) const HEADING: Style = Style::new().bold();
pub(crate) const DIMMED: Style = Style::new().dimmed();
pub(crate) const SUCCESS: Style = AnsiColor::Green.on_default();
pub(crate) const CAUTION: Style = AnsiColor::Yellow.on_default();
pub(crate) const DANGER: Style = AnsiColor::Red.on_default().bold();

const CLEAR_LINE: &str = "\r\x1b[K";

/// Text for standard output, built line by line.
pub(crate) struct Page {
    is_coloured: bool,
    is_markdown: bool,
    pub text: String,
}

impl Page {
    pub fn new(choice: ColorChoice) -> Self {
        let is_declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let is_coloured = match choice {
            ColorChoice::Auto => io::stdout().is_terminal() && !is_declined,
            choice => choice == ColorChoice::Always,
        };
        Self { is_coloured, is_markdown: false, text: String::new() }
    }

    /// A page for a pull request. Sections become code blocks, in which no text can act as markup, a link or a
    /// mention.
    pub fn markdown() -> Self {
        Self { is_coloured: false, is_markdown: true, text: String::new() }
    }

    /// Adds a line. Control characters are replaced, so that text from a cloud cannot forge a line or send
    /// escape sequences. Text from users or clouds belongs in a [section](Self::section).
    pub fn line(&mut self, style: Style, line: &str) {
        let style = if self.is_coloured { style } else { Style::new() };
        let _ = writeln!(self.text, "{style}{}{style:#}", line.replace(char::is_control, " "));
    }

    /// Adds a title and its indented lines. Adds nothing if there are no lines.
    pub fn section(&mut self, title: &str, lines: impl IntoIterator<Item = (Style, String)>) {
        let mut lines = lines.into_iter().peekable();
        if lines.peek().is_none() {
            return;
        }
        if self.is_markdown {
            return self.code_block(title, lines);
        }
        self.line(HEADING, &format!("{title}:"));
        for (style, line) in lines {
            self.line(style, &format!("  {line}"));
        }
        self.text.push('\n');
    }

    fn code_block(&mut self, title: &str, lines: impl Iterator<Item = (Style, String)>) {
        let _ = writeln!(self.text, "**{title}**\n\n```diff");
        for (style, line) in lines {
            // The first character colours the line. A closing fence can have at most three spaces before it,
            // so no line can end the block.
            let marks = [(SUCCESS, '+'), (CAUTION, '!'), (DANGER, '-')];
            let mark = marks.into_iter().find(|(known, _)| *known == style).map_or(' ', |(_, mark)| mark);
            self.line(style, &format!("{mark}   {line}"));
        }
        self.text.push_str("```\n\n");
    }
}

/// A count with its noun: "no changes", "1 change", "2 changes".
pub fn counted(count: usize, noun: &str) -> String {
    match count {
        0 => format!("no {noun}s"),
        1 => format!("1 {noun}"),
        _ => format!("{count} {noun}s"),
    }
}

/// Counts the objects that have been visited.
#[derive(Default)]
pub(crate) struct Progress {
    done: AtomicUsize,
    total: AtomicUsize,
}

impl Progress {
    /// Visits every object. At most `workers` visits run at once in each concurrency group.
    pub async fn each<T, Visit: Future>(
        &self,
        objects: Vec<T>,
        workers: usize,
        group: impl Fn(&T) -> String,
        visit: impl Fn(T) -> Visit,
    ) -> Vec<Visit::Output> {
        self.total.fetch_add(objects.len(), Relaxed);
        let (mut groups, mut visits, visit) = (HashMap::<String, Arc<Semaphore>>::new(), Vec::new(), &visit);
        for object in objects {
            let group =
                Arc::clone(groups.entry(group(&object)).or_insert_with(|| Semaphore::new(workers).into()));
            visits.push(async move {
                let _worker = group.acquire().await;
                // The future is boxed, so that only the visits in progress use memory.
                let seen = Box::pin(visit(object)).await;
                self.done.fetch_add(1, Relaxed);
                seen
            });
        }
        join_all(visits).await
    }

    /// Shows the count on standard error while `work` runs. A terminal gets one line that is updated. Other
    /// outputs get a new line every five seconds.
    pub async fn shown_during<T>(&self, work: impl Future<Output = T>) -> T {
        let in_place = io::stderr().is_terminal();
        let result = tokio::select! {
            result = work => result,
            never = self.show(in_place) => match never {},
        };
        if in_place {
            let _ = write!(io::stderr(), "{CLEAR_LINE}");
        }
        result
    }

    async fn show(&self, in_place: bool) -> Infallible {
        let (milliseconds, start, end) = if in_place { (250, CLEAR_LINE, "") } else { (5000, "", "\n") };
        loop {
            sleep(Duration::from_millis(milliseconds)).await;
            let (done, total) = (self.done.load(Relaxed), self.total.load(Relaxed));
            let _ = write!(io::stderr(), "{start}Looked at {done} of {total} objects{end}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_styles_reach_the_terminal() {
        let shown = |choice| {
            let mut page = Page::new(choice);
            page.line(SUCCESS, "a\n\x1b[2Jb");
            page.text
        };
        assert_eq!(shown(ColorChoice::Never), "a  [2Jb\n");
        assert_eq!(shown(ColorChoice::Always), "\x1b[32ma  [2Jb\x1b[0m\n");
    }

    #[test]
    fn no_text_leaves_its_code_block_in_markdown() {
        let mut page = Page::markdown();
        page.section("Changes", [(DANGER, "a\n```\n@all <img>".into()), (Style::new(), "```".into())]);
        assert_eq!(page.text, "**Changes**\n\n```diff\n-   a ``` @all <img>\n    ```\n```\n\n");
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_concurrency_group_delays_only_its_own_objects() {
        let (progress, start) = (Progress::default(), tokio::time::Instant::now());
        let visit = async |seconds: u64| {
            sleep(Duration::from_secs(seconds)).await;
            (start.elapsed().as_secs(), progress.done.load(Relaxed))
        };
        let seen = progress.each(vec![9, 9, 1], 1, ToString::to_string, visit).await;
        assert_eq!((seen, progress.total.load(Relaxed)), (vec![(9, 1), (18, 2), (1, 0)], 3));
    }
}
