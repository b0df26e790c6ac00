//! The subcommands, and the flags that only they have.

use std::path::PathBuf;

use clap::{Args, ColorChoice, Subcommand, ValueEnum};
use serde::Serialize;

use crate::terminal::Page;

#[derive(Subcommand)]
pub(super) enum Task {
    /// Print the CRDs as YAML; needs no cluster
    Crds,
    /// Show what the controllers would change, now or after applying files, and change nothing
    ///
    /// Exits with 0 if there are no changes, 1 if there are, and 2 on an error or a preflight problem.
    Plan {
        #[command(flatten)]
        flags: PlanFlags,
        #[command(flatten)]
        presentation: Presentation,
    },
    /// Check permissions, CRDs, credentials, templates and the hazards of a takeover, and list orphans
    ///
    /// Exits with 0 if there are no findings, 1 if there are, and 2 on an error.
    Doctor {
        #[command(flatten)]
        presentation: Presentation,
        /// Repair what the Go controller left in Kubernetes; nothing in a cloud is touched
        #[arg(long)]
        fix: bool,
        /// New file in which --fix first saves what it touches [default: <binary>-backup-<time>.yaml]
        #[arg(long, requires = "fix", value_name = "FILE")]
        backup: Option<PathBuf>,
    },
    /// Print the completion script for a shell
    Completion { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(super) struct PlanFlags {
    /// Plan as if this file or folder were applied; - is standard input. It may be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    /// Also read the folders within a folder
    #[arg(short = 'R', long, requires = "files")]
    pub recursive: bool,
    /// Plan as if the objects in the files were deleted
    #[arg(long, requires = "files")]
    pub delete: bool,
    /// Plan paused objects as if they were resumed
    #[arg(long)]
    pub unpause: bool,
    /// Which changes give the exit code 1
    #[arg(long, value_enum, default_value_t, value_name = "CHANGES")]
    pub fail_on: FailOn,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum FailOn {
    /// Every change
    #[default]
    Any,
    /// Only a change that leads to removing a machine, a firewall, an address or an egress tag
    Destructive,
}

#[derive(Args, Clone, Copy)]
pub(super) struct Presentation {
    /// Output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
    /// When text is coloured; auto is on a terminal, unless NO_COLOR is set
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    color: ColorChoice,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
    Markdown,
}

impl Presentation {
    pub fn of<T: Serialize>(self, result: &T, write: fn(&T, &mut Page)) -> serde_json::Result<String> {
        let mut page = match self.output {
            Output::Json => return Ok(serde_json::to_string_pretty(result)? + "\n"),
            Output::Text => Page::new(self.color),
            Output::Markdown => Page::markdown(),
        };
        write(result, &mut page);
        Ok(page.text)
    }
}
