//! Shows a provider at work against a real API server and a simulated cloud.

pub mod cells;
mod check;
mod edit;
mod machines;
mod screen;
pub mod sections;

use std::process::ExitCode;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

pub use self::check::ensure_shows;
pub use self::edit::TemplateEdit;
pub use self::machines::{MachineDemo, run as show_machines};
pub use self::screen::{Columns, Row, Screen, Tone};
use crate::{Exercises, leash};

/// The exit code that a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Leave everything running after provisioning, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub(crate) async fn run<E: Exercises>(arguments: &Arguments) -> Result<ExitCode> {
    let screen = Screen::new();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let shown = tokio::select! {
        shown = Box::pin(E::demo(&screen, arguments.keep)) => shown.map(|()| ExitCode::SUCCESS),
        _ = interrupt.recv() => Ok(INTERRUPTED.into()),
        _ = terminate.recv() => Ok(INTERRUPTED.into()),
    };
    let cleaned_up =
        leash::release().and_then(|()| screen.say("\nEverything is stopped, and its files are removed."));
    shown.and_then(|code| cleaned_up.map(|()| code))
}
