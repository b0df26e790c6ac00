//! Finds the Go provider's admission webhooks and role bindings that would block Keelson.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{DynamicObject, ListParams};
use serde_json::Value;

use crate::Takeover;
use keelson_core::doctor::{Repair, Stage};
use keelson_core::untyped::{Collection, EditKind};
use keelson_core::{Failure, Finding, Key};

impl Takeover<'_> {
    /// Finds the Go provider's admission webhooks. Once their server is gone, they refuse every write.
    pub(super) async fn admission_webhooks(&self, is_stopped: bool) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            let objects = collection("admissionregistration.k8s.io/v1", kind);
            let labelled = ListParams::default().labels(self.installation.manifests.selector);
            let mut theirs: Vec<DynamicObject> =
                objects.list(&self.installation.client, "", labelled).await?;
            let all: Vec<DynamicObject> =
                objects.list(&self.installation.client, "", ListParams::default()).await?;
            theirs.extend(all.into_iter().filter(|it| self.calls_only_the_go_provider(&it.data)));
            for DynamicObject { metadata, .. } in theirs {
                let problem = "it calls the Go provider, and refuses every write once that is gone";
                findings.push(removal("admission-webhook", (kind, &objects), &metadata, problem, is_stopped));
            }
        }
        Ok(findings)
    }

    /// controller-runtime derives a webhook's path from the group, version and kind. A policy engine that
    /// also checks our kinds has other paths.
    fn calls_only_the_go_provider(&self, configuration: &Value) -> bool {
        let is_theirs = |webhook: &Value| {
            let target = &webhook["clientConfig"];
            let path = target["service"]["path"].as_str().or(target["url"].as_str()).unwrap_or_default();
            self.installation.crds.iter().any(|crd| {
                let (group, kind) = (crd.spec.group.replace('.', "-"), crd.spec.names.kind.to_lowercase());
                self.go.api_versions.iter().any(|version| {
                    ["mutate", "validate"]
                        .iter()
                        .any(|verb| path.ends_with(&format!("/{verb}-{group}-{version}-{kind}")))
                })
            })
        };
        configuration["webhooks"].as_array().is_some_and(|all| !all.is_empty() && all.iter().all(is_theirs))
    }

    pub(super) async fn conflicting_bindings(&self, is_stopped: bool) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        for ours in self.installation.rbac.objects() {
            let Some(role) = &ours.role_ref else { continue };
            let objects = collection("rbac.authorization.k8s.io/v1", &ours.kind);
            let namespace =
                if ours.kind == "RoleBinding" { self.installation.manifests.namespace } else { "" };
            let key = Key::new(namespace, Key::of(&ours.metadata).name);
            let Some(found) = objects.get::<DynamicObject>(&self.installation.client, &key).await? else {
                continue;
            };
            let [kind, name] =
                ["kind", "name"].map(|field| found.data["roleRef"][field].as_str().unwrap_or_default());
            if (kind, name) != (&role.kind, &role.name) {
                let problem =
                    format!("it refers to {kind} {name}, which cannot be changed to Keelson's {}", role.name);
                findings.push(removal(
                    "binding",
                    (&ours.kind, &objects),
                    &found.metadata,
                    &problem,
                    is_stopped,
                ));
            }
        }
        Ok(findings)
    }
}

fn collection(api_version: &str, kind: &str) -> Collection {
    Collection::new(api_version, format!("{}s", kind.to_lowercase()))
}

/// A finding that is repaired by deleting an object. The repair is offered only once the Go controller has
/// stopped, because it needs the object.
fn removal(
    check: &'static str,
    (kind, objects): (&str, &Collection),
    meta: &ObjectMeta,
    problem: &str,
    is_stopped: bool,
) -> Finding {
    let subject = format!("{kind} {}", Key::of(meta));
    let edits = vec![objects.edit(meta, EditKind::Delete { uid: meta.uid.clone() })];
    let repair = Repair { stage: Stage::Removal, done: format!("deleted {subject}"), edits };
    let remedy = if is_stopped {
        "Run doctor --fix, which deletes it."
    } else {
        "Stop the Go controller first. Then doctor --fix deletes it."
    };
    Finding::new(check, subject, problem, remedy).repaired_by(is_stopped.then_some(repair))
}
