//! Compares each installed CRD with ours. Applying our CRD over the old one removes neither its labels nor
//! its conversion webhook.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use crate::Takeover;
use keelson_core::crd::storage::{self, stored_version};
use keelson_core::doctor::{Repair, Stage};
use keelson_core::untyped::Collection;
use keelson_core::{Failure, Finding};

const APPLY: &str = "Apply this release's manifests.";
const CA_INJECTION: &str = "cert-manager.io/inject-ca-from";

impl Takeover<'_> {
    /// Checks one CRD. If it is installed, it is also added to `found`.
    pub(super) async fn check_crd(&self, ours: &Crd, found: &mut Vec<Crd>) -> Result<Vec<Finding>, Failure> {
        let Some(installed) = storage::installed(&self.installation.client, &ours.name_any()).await? else {
            return Ok(vec![Finding::new("crd", subject(ours), "it is not installed", APPLY)]);
        };
        let findings = [
            outdated(ours, &installed),
            labels(ours, &installed),
            self.old_storage(ours, &installed).await,
            conversion(ours, &installed),
        ];
        found.push(installed);
        Ok(findings.into_iter().flatten().collect())
    }

    async fn old_storage(&self, ours: &Crd, installed: &Crd) -> Option<Finding> {
        let (kind, current) = (&ours.spec.names.plural, stored_version(installed));
        let finding =
            |problem: String, remedy: &str| Finding::new("stored-versions", subject(ours), problem, remedy);
        if !has_version(ours, current) {
            let remedy =
                "Upgrade the Go provider first, to a release that stores a version that Keelson has.";
            return Some(finding(format!("it stores {current}, which Keelson does not have"), remedy));
        }
        if !storage::needs_migration(installed) {
            return None;
        }
        let problem = format!("its storedVersions are {}", storage::stored_versions(installed).join(", "));
        Some(match storage::migration(&self.installation.client, installed).await {
            Ok(edits) => {
                let done = format!("stored all {kind} as {current}, and made that the only stored version");
                finding(problem, "Run doctor --fix while the conversion webhook still answers.")
                    .repaired_by(Some(Repair { stage: Stage::Storage, done, edits }))
            }
            Err(failure) => {
                let remedy =
                    "Start the controller that serves its conversion webhook, then run doctor --fix.";
                finding(format!("{problem}; {failure}"), remedy)
            }
        })
    }
}

fn subject(crd: &Crd) -> String {
    format!("CRD {}", crd.name_any())
}

pub(super) fn has_version(crd: &Crd, name: &str) -> bool {
    crd.spec.versions.iter().any(|version| version.name == name)
}

fn outdated(ours: &Crd, installed: &Crd) -> Option<Finding> {
    let needed = stored_version(ours);
    let is_served = installed.spec.versions.iter().any(|version| version.name == needed && version.served);
    (!is_served).then(|| Finding::new("crd", subject(ours), format!("it does not serve {needed}"), APPLY))
}

/// The labels by which Cluster API chooses one of our versions, such as `cluster.x-k8s.io/v1beta1`.
fn contract_labels(crd: &Crd) -> impl Iterator<Item = (&String, &String)> {
    crd.labels().iter().filter(|(key, _)| {
        let contract = key.strip_prefix("cluster.x-k8s.io/v").unwrap_or_default();
        let numbers = contract.split_once("alpha").or(contract.split_once("beta")).unwrap_or((contract, "0"));
        <[&str; 2]>::from(numbers).iter().all(|number| number.parse::<u32>().is_ok())
    })
}

fn labels(ours: &Crd, installed: &Crd) -> Option<Finding> {
    let finding = |problem, remedy| Finding::new("contract-labels", subject(ours), problem, remedy);
    let lacking = contract_labels(ours).filter(|(key, value)| installed.labels().get(*key) != Some(value));
    let lacking: Vec<_> = lacking.map(|(key, value)| format!("{key}={value}")).collect();
    if !lacking.is_empty() {
        // Keep the old labels until ours are applied, because Cluster API needs at least one.
        return Some(finding(format!("it lacks the label {}", lacking.join(" and ")), APPLY));
    }
    let stale = contract_labels(installed).filter(|(key, _)| !ours.labels().contains_key(*key));
    let stale: Map<_, _> = stale.map(|(key, _)| (key.clone(), Value::Null)).collect();
    let names = stale.keys().cloned().reduce(|all, name| format!("{all} and {name}"))?;
    let edit =
        Collection::of::<Crd>().edit_unchanged(&installed.metadata, json!({"metadata": {"labels": stale}}));
    let done = format!("removed the label {names} from {}", subject(ours));
    let problem = format!("its label {names} promises a contract that Keelson does not keep");
    let repair = Repair { stage: Stage::Crd, done, edits: vec![edit] };
    Some(finding(problem, "Run doctor --fix.").repaired_by(Some(repair)))
}

fn conversion(ours: &Crd, installed: &Crd) -> Option<Finding> {
    let has_webhook = |crd: &Crd| crd.spec.conversion.as_ref().is_some_and(|it| it.strategy == "Webhook");
    if has_webhook(ours) || !has_webhook(installed) {
        return None;
    }
    let problem = "it converts through the Go provider's webhook, which Keelson does not serve";
    let finding = |remedy| Finding::new("conversion", subject(ours), problem, remedy);
    if storage::stored_versions(installed) != [stored_version(ours)] {
        return Some(finding(
            "Migrate the stored objects first: without that webhook, old ones would be misread.",
        ));
    }
    let patch = json!({
        "metadata": {"annotations": {CA_INJECTION: null}},
        "spec": {"conversion": {"strategy": "None", "webhook": null}},
    });
    let edits = vec![Collection::of::<Crd>().edit_unchanged(&installed.metadata, patch)];
    let done = format!("cleared the conversion webhook of {}", subject(ours));
    Some(finding("Run doctor --fix.").repaired_by(Some(Repair { stage: Stage::Conversion, done, edits })))
}
