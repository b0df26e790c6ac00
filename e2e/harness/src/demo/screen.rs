//! The demo's output: a redrawn table on a terminal, and plain lines anywhere else.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::env;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

const FRAME: Duration = Duration::from_millis(120);
/// Time to read what a section has shown, before the next one begins.
const READING_TIME: Duration = Duration::from_millis(1500);
const INDENT: &str = "   ";

/// The colour of a piece of text.
#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    /// The terminal's own colour.
    Plain,
    /// Bold.
    Strong,
    /// Dimmed.
    Faint,
    /// Green.
    Good,
    /// Yellow.
    Busy,
    /// Red.
    Bad,
}

/// The cells of one line of a table.
pub type Row = Vec<(Tone, String)>;

/// A table's headings, each with its column's width.
pub type Columns = [(&'static str, usize)];

/// Where the demo prints.
pub struct Screen {
    is_terminal: bool,
    has_colour: bool,
    started: Instant,
    sections: Cell<usize>,
    /// The rows of the latest frame.
    rows: RefCell<Vec<Row>>,
}

impl Screen {
    pub(super) fn new() -> Self {
        let is_terminal = io::stdout().is_terminal() && env::var_os("TERM").is_none_or(|name| name != "dumb");
        Self {
            is_terminal,
            has_colour: is_terminal && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
            started: Instant::now(),
            sections: Cell::new(0),
            rows: RefCell::default(),
        }
    }

    /// Prints a line.
    pub fn say(&self, text: &str) -> Result<()> {
        // On a terminal, this overwrites the echo of a Ctrl-C.
        let clear = if self.is_terminal { "\r\x1b[K" } else { "" };
        write(&format!("{clear}{text}\n"))
    }

    /// Starts the next numbered section.
    pub async fn section(&self, title: &str) -> Result<()> {
        let number = self.sections.replace(self.sections.get() + 1) + 1;
        if number > 1 {
            self.linger().await;
        }
        self.say(&format!("\n{}", self.paint(Tone::Strong, &format!("{number}. {title}"))))
    }

    /// Gives a viewer time to read.
    pub async fn linger(&self) {
        if self.is_terminal {
            sleep(READING_TIME).await;
        }
    }

    /// Prints lines that belong to the current section.
    pub fn note(&self, tone: Tone, text: &str) -> Result<()> {
        text.lines().try_for_each(|line| self.say(format!("{INDENT}{}", self.paint(tone, line)).trim_end()))
    }

    /// Shows a live table while `work` runs, and leaves its last state on the screen.
    pub async fn follow<T>(
        &self,
        columns: &Columns,
        rows: impl AsyncFn() -> Result<Vec<Row>>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let headings = columns.iter().map(|(heading, _)| (Tone::Faint, (*heading).to_owned())).collect();
        let margin = if self.is_terminal { String::new() } else { " ".repeat(self.clock().len()) };
        self.say(&format!("\n{INDENT}{margin}{}", self.line(columns, &headings)))?;
        self.rows.take();
        let done = tokio::select! {
            done = work => done?,
            failed = self.animate(columns, &rows) => match failed? {},
        };
        self.draw(columns, &rows().await?)?;
        self.say("")?;
        Ok(done)
    }

    async fn animate(
        &self,
        columns: &Columns,
        rows: &impl AsyncFn() -> Result<Vec<Row>>,
    ) -> Result<Infallible> {
        loop {
            self.draw(columns, &rows().await?)?;
            sleep(FRAME).await;
        }
    }

    fn draw(&self, columns: &Columns, rows: &[Row]) -> Result<()> {
        let before = self.rows.replace(rows.to_vec());
        if !self.is_terminal {
            let mut changed = rows.iter().filter(|row| !before.contains(row));
            return changed.try_for_each(|row| {
                self.say(&format!("{INDENT}{}{}", self.clock(), self.line(columns, row)))
            });
        }
        let lines: Vec<_> =
            rows.iter().map(|row| format!("\r\x1b[K{INDENT}{}\n", self.line(columns, row))).collect();
        // Line wrapping is turned off while drawing, so that each row takes one line even on a narrow
        // terminal.
        write(&format!("\x1b[?7l{}{}\x1b[J\x1b[?7h", "\x1b[A".repeat(before.len()), lines.concat()))
    }

    fn line(&self, columns: &Columns, row: &Row) -> String {
        let cells = row.iter().zip(columns).map(|((tone, text), (_, width))| {
            self.paint(*tone, text) + &" ".repeat(width.saturating_sub(text.chars().count()))
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    }

    fn clock(&self) -> String {
        format!("{:5.1}s  ", self.started.elapsed().as_secs_f32())
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        let code = match tone {
            Tone::Plain => 0,
            Tone::Strong => 1,
            Tone::Faint => 2,
            Tone::Bad => 31,
            Tone::Good => 32,
            Tone::Busy => 33,
        };
        if self.has_colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }
}

fn write(text: &str) -> Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(text.as_bytes())?;
    Ok(output.flush()?)
}
