//! `doctor --fix`: makes the repairs that findings come with, after saving what they touch.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use kube::Client;
use serde_json::{Value, json};
use tower::BoxError;

use super::{Diagnosis, Finding, Installation};
use crate::Failure;
use crate::untyped::Edit;

/// Enough for each stage, and for trying each again after every other.
const MAX_ROUNDS: usize = 30;

/// The writes with which `--fix` resolves a finding.
#[derive(Debug)]
pub struct Repair {
    /// When it is made.
    pub stage: Stage,
    /// For the list of what was repaired.
    pub done: String,
    /// The writes, in order.
    pub edits: Vec<Edit>,
}

/// The order of repairs. The first two need the Go provider's webhooks, which the last two take away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// First of all, since any other write to such an object erases who owns its fields.
    Metadata,
    /// Rewrites stored objects in the current version.
    Storage,
    /// Edits the labels of a CRD.
    Crd,
    /// Deletes admission webhooks and role bindings.
    Removal,
    /// Removes the conversion webhook from a CRD.
    Conversion,
}

impl Installation<'_> {
    /// Returns the hazards that are left. It looks afresh after each stage: one repair can allow another,
    /// as when a dead admission webhook refuses the migration.
    pub(crate) async fn repair(&self, writer: &Client, backup: &mut Backup) -> Result<Diagnosis, BoxError> {
        let (mut done, mut failures) = (Vec::new(), HashMap::<String, Failure>::new());
        let mut diagnosis = self.diagnose().await;
        for _ in 0..MAX_ROUNDS {
            let repairs = diagnosis.findings.iter().filter_map(|finding| finding.repair.as_ref());
            let mut due: Vec<_> = repairs.filter(|repair| !failures.contains_key(&repair.done)).collect();
            let Some(stage) = due.iter().map(|repair| repair.stage).min() else { break };
            due.retain(|repair| repair.stage == stage);
            backup.save(writer, due.iter().flat_map(|repair| &repair.edits)).await?;
            let (mut failed, done_before) = (Vec::new(), done.len());
            for repair in due {
                match repair.carry_out(writer).await {
                    Ok(()) => done.push(repair.done.clone()),
                    Err(failure) => failed.push((repair.done.clone(), failure)),
                }
            }
            if done.len() > done_before {
                failures.clear();
            } else {
                failures.extend(failed);
            }
            diagnosis = self.diagnose().await;
        }
        for finding in &mut diagnosis.findings {
            if let Some(failure) = finding.repair.as_ref().and_then(|repair| failures.get(&repair.done)) {
                finding.problem = format!("{}; the repair {failure}", finding.problem);
            }
        }
        diagnosis.repairs = done;
        diagnosis.backup = backup.written();
        Ok(diagnosis)
    }
}

impl Diagnosis {
    /// Makes the repairs of a provider's own `findings`, each once. Returns whether any was made.
    pub(crate) async fn repair(
        &mut self,
        findings: &[Finding],
        writer: &Client,
        backup: &mut Backup,
    ) -> Result<bool, BoxError> {
        let repairs = findings.iter().filter_map(|finding| finding.repair.as_ref());
        let due: BTreeMap<_, _> = repairs.map(|repair| (&repair.done, repair)).collect();
        let done_before = self.repairs.len();
        for (done, repair) in due {
            backup.save(writer, repair.edits.iter()).await?;
            match repair.carry_out(writer).await {
                Ok(()) => self.repairs.push(done.clone()),
                Err(failure) => self.note("the result of a repair", Err(failure)),
            }
        }
        self.backup = backup.written();
        Ok(self.repairs.len() > done_before)
    }
}

impl Repair {
    async fn carry_out(&self, writer: &Client) -> Result<(), Failure> {
        for edit in &self.edits {
            edit.send(writer).await?;
        }
        Ok(())
    }
}

/// A YAML stream of objects as they were before their first edit. The file is made when it is first needed.
pub(crate) struct Backup {
    path: PathBuf,
    file: Option<File>,
    /// By resource and key.
    saved: HashSet<String>,
}

impl Backup {
    pub fn new(path: PathBuf) -> Self {
        Self { path, file: None, saved: HashSet::new() }
    }

    fn written(&self) -> Option<PathBuf> {
        self.file.as_ref().map(|_| self.path.clone())
    }

    async fn save(&mut self, client: &Client, edits: impl Iterator<Item = &Edit>) -> Result<(), BoxError> {
        let mut text = String::new();
        for Edit { collection, key, .. } in edits {
            if self.saved.insert(format!("{} {key}", collection.plural))
                && let Some(object) = collection.get(client, key).await?
            {
                text.extend(["---\n", &serde_saphyr::to_string(&without_secrets(object))?]);
            }
        }
        let failed =
            |error| format!("cannot save to {}, so nothing more is repaired: {error}", self.path.display());
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(
                OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&self.path)
                    .map_err(failed)?,
            ),
        };
        Ok(file.write_all(text.as_bytes()).and_then(|()| file.sync_all()).map_err(failed)?)
    }
}

/// Of a Secret only the owners are ever edited, and the rest is not for a file.
fn without_secrets(object: Value) -> Value {
    if object["kind"] != "Secret" {
        return object;
    }
    let kept = ["namespace", "name", "uid", "ownerReferences"]
        .map(|field| (field, object["metadata"][field].clone()));
    json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": Value::from_iter(kept)})
}
