//! The findings of `doctor`, as JSON and as text.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;

use clap::builder::styling::Style;
use serde::Serialize;
use serde_json::json;

use super::repair::{Repair, Stage};
use crate::client::ClusterName;
use crate::preflight::Checked;
use crate::terminal::{CAUTION, DANGER, DIMMED, HEADING, Page, SUCCESS, counted};
use crate::untyped::{Collection, EditKind};
use crate::{Failure, Kind};

/// The result of `doctor`. Its JSON form is a stable interface.
#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub(crate) cluster: ClusterName,
    pub(super) findings: Vec<Finding>,
    /// The checks that could not be made, each with the cause.
    unchecked: Vec<String>,
    /// The preflight checks that could not be made. A healthy installation can have some, so they do not
    /// affect the exit code.
    #[serde(rename = "uncheckedPreflight")]
    unchecked_preflight: Vec<String>,
    /// What `--fix` did, in order.
    pub(super) repairs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) backup: Option<PathBuf>,
}

/// Something that is wrong, and what to do about it.
#[derive(Debug, Serialize)]
pub struct Finding {
    check: &'static str,
    pub(super) subject: String,
    pub(super) problem: String,
    remedy: String,
    #[serde(rename = "fixable", serialize_with = "is_some")]
    pub(super) repair: Option<Repair>,
}

#[expect(clippy::ref_option, reason = "serde dictates the signature")]
fn is_some<S: serde::Serializer>(repair: &Option<Repair>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(repair.is_some())
}

impl Finding {
    /// A cloud resource that has the provider's tags, but belongs to no object. `marks` says what the tags
    /// indicate.
    pub fn orphan(resource: impl Display, marks: impl Display) -> Self {
        let remedy = "Find out whether another management cluster owns it. If none does, remove it by hand.";
        Self::new("orphan", resource, format!("{marks}, but belongs to no object here"), remedy)
    }

    /// An object with which the controller cannot log in.
    pub fn credentials(subject: impl Display, problem: impl Display, remedy: impl Display) -> Self {
        Self::new("credentials", subject, problem, remedy)
    }

    /// Makes `--fix` merge `part` into the object with the same name, or create that object. `done` is
    /// printed afterwards.
    pub fn repaired_by_merging<K: Kind + Serialize>(self, part: &K, done: String) -> Self {
        let edits = [EditKind::Create(json!(part)), EditKind::Merge(json!(part))];
        let edits = edits.map(|kind| Collection::of::<K>().edit(part.meta(), kind)).into();
        self.repaired_by(Some(Repair { stage: Stage::Metadata, done, edits }))
    }

    /// The controller that is to be replaced still runs.
    pub fn go_controller(subject: impl Display, problem: impl Display, remedy: impl Display) -> Self {
        Self::new("go-controller", subject, problem, remedy)
    }

    /// An object that works under the Go controller, and would not under this one.
    pub fn unsupported(subject: impl Display, problem: impl Display, remedy: impl Display) -> Self {
        Self::new("unsupported", subject, problem, remedy)
    }

    /// A finding of any type. `check` names the type, and scripts rely on it.
    pub fn new(
        check: &'static str,
        subject: impl Display,
        problem: impl Display,
        remedy: impl Display,
    ) -> Self {
        let (subject, problem, remedy) = (subject.to_string(), problem.to_string(), remedy.to_string());
        Self { check, subject, problem, remedy, repair: None }
    }

    /// Sets what `--fix` does about the finding.
    pub fn repaired_by(self, repair: Option<Repair>) -> Self {
        Self { repair, ..self }
    }
}

impl Diagnosis {
    /// Adds findings in a fixed order, which does not depend on which server answered first.
    pub(crate) fn add(&mut self, mut findings: Vec<Finding>) {
        // Of two equal findings, the one that can be repaired stays.
        findings.sort_by_key(|finding| finding.repair.is_none());
        findings.sort_by(|a, b| (a.check, &a.subject, &a.problem).cmp(&(b.check, &b.subject, &b.problem)));
        findings.dedup_by(|a, b| (&a.subject, &a.problem) == (&b.subject, &b.problem));
        self.findings.extend(findings);
    }

    /// The objects are checked again after a repair, so an entry that is already listed is skipped.
    pub(super) fn add_unchecked(&mut self, mut entries: BTreeSet<String>) {
        entries.retain(|entry| !self.unchecked.contains(entry));
        self.unchecked.extend(entries);
    }

    /// Adds the findings of a check, or reports that `what` could not be checked.
    pub fn note(&mut self, what: &str, checked: Result<Vec<Finding>, Failure>) {
        match checked {
            Ok(findings) => self.add(findings),
            Err(failure) => self.unchecked.push(format!("{what}: {failure}")),
        }
    }

    /// Returns a finding for each problem, and notes what was not checked.
    pub(crate) fn note_preflight(&mut self, objects: Vec<Checked>) -> Vec<Finding> {
        const REMEDY: &str = "Correct this before its next machine is needed.";
        let mut findings = Vec::new();
        self.unchecked_preflight.clear();
        for Checked { kind, key, report, failure } in objects {
            let subject = format!("{kind} {key}");
            findings.extend(report.problems.iter().map(|it| Finding::new("preflight", &subject, it, REMEDY)));
            // The check of the credentials reports a failed login as a finding.
            let unchecked = report.unchecked.into_iter().chain(failure.map(|failure| failure.to_string()));
            self.unchecked_preflight.extend(unchecked.map(|entry| format!("{subject}: {entry}")));
        }
        findings
    }

    /// Reports each kind that could not be listed. Returns whether all could be.
    pub(crate) fn note_loads(&mut self, loads: impl Iterator<Item = (String, Result<(), Failure>)>) -> bool {
        let remedy = "Install or upgrade the CRD, or see to its conversion webhook or to the permission.";
        let unread: Vec<_> =
            loads.filter_map(|(kind, load)| Some(Finding::new("kind", kind, load.err()?, remedy))).collect();
        if unread.is_empty() {
            return true;
        }
        self.add(unread);
        self.unchecked.push("credentials and orphans: not every kind can be read".into());
        false
    }

    /// Returns 1 if there are findings. Otherwise it returns 2 if a check could not be made, and 0 if all is
    /// well.
    pub(crate) fn exit_code(&self) -> u8 {
        if self.findings.is_empty() { 2 * u8::from(!self.unchecked.is_empty()) } else { 1 }
    }

    pub(crate) fn write(&self, page: &mut Page) {
        let saved = self.backup.iter().map(|file| format!("saved what it touched to {}", file.display()));
        page.section("Repaired", saved.chain(self.repairs.iter().cloned()).map(|line| (SUCCESS, line)));
        let lines = |Finding { check, subject, problem, remedy, .. }: &Finding| {
            [(CAUTION, format!("[{check}] {subject}: {problem}")), (Style::new(), format!("  {remedy}"))]
        };
        page.section("Findings", self.findings.iter().flat_map(lines));
        page.section("Could not be checked", self.unchecked.iter().map(|line| (DANGER, line.clone())));
        page.section(
            "Not covered by the preflight",
            self.unchecked_preflight.iter().map(|line| (DIMMED, line.clone())),
        );

        let fixable = self.findings.iter().filter(|finding| finding.repair.is_some()).count();
        let counts = [(fixable, "that --fix repairs"), (self.unchecked.len(), "not checked")];
        let more =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        let summary: Vec<_> = [counted(self.findings.len(), "finding")].into_iter().chain(more).collect();
        page.line(
            HEADING,
            &format!("There {} {}.", if self.findings.len() == 1 { "is" } else { "are" }, summary.join(", ")),
        );
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_json_form_is_stable_and_what_was_not_checked_never_passes() {
        let mut diagnosis = Diagnosis::default();
        assert_eq!(diagnosis.exit_code(), 0);
        diagnosis.note("gears", Err(Failure::new("look", "no access")));
        assert_eq!(diagnosis.exit_code(), 2);
        diagnosis.add(["b", "a", "b"].map(|name| Finding::unsupported(name, "worn", "Replace it.")).into());
        assert_eq!(diagnosis.exit_code(), 1);

        let finding = |subject| json!({"check": "unsupported", "subject": subject, "problem": "worn", "remedy": "Replace it.", "fixable": false});
        let unchecked = ["gears: failed to look: no access"];
        assert_eq!(
            json!(diagnosis),
            json!({"findings": [finding("a"), finding("b")], "unchecked": unchecked, "repairs": [],
                   "uncheckedPreflight": [], "cluster": {"server": "", "context": null}})
        );
    }
}
