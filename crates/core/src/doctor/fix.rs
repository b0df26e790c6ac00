//! `doctor --fix`: backs up the affected objects, then makes the repairs that the findings offer.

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

/// Enough rounds to run each stage, and to retry it after every other stage.
const MAX_ROUNDS: usize = 30;

impl Installation<'_> {
    /// Makes the repairs, and returns the findings that remain. The checks run again after each stage,
    /// because one repair can make another possible. For example, a dead admission webhook blocks the
    /// migration until it is deleted.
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
    /// Makes each repair in a provider's own `findings` once. Returns whether any was made.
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

/// A YAML file with each object as it was before its first edit. The file is created when it is first needed.
pub(crate) struct Backup {
    path: PathBuf,
    file: Option<File>,
    /// The resource and key of each object that has been saved.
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

/// Reduces a Secret to its identity and owner references. Repairs edit nothing else, and its data must not be
/// written to a file.
fn without_secrets(object: Value) -> Value {
    if object["kind"] != "Secret" {
        return object;
    }
    let kept = ["namespace", "name", "uid", "ownerReferences"]
        .map(|field| (field, object["metadata"][field].clone()));
    json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": Value::from_iter(kept)})
}
