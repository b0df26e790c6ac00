//! Finds metadata that names an API version which our CRDs do not have.
//!
//! Such a version in `managedFields` makes every server-side apply fail. In an owner reference, it stalls the
//! garbage collector.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use crate::Takeover;
use crate::crds::has_version;
use keelson_core::crd::storage::{objects_of, stored_version};
use keelson_core::doctor::{Repair, Stage};
use keelson_core::untyped::{Collection, unless_absent};
use keelson_core::{Attempt, Failure, Finding, counted};

/// The versions of one of our kinds.
struct Versions<'a> {
    ours: &'a Crd,
    /// A version that both our CRD and the installed CRD have.
    shared: &'a str,
}

impl Takeover<'_> {
    pub(super) async fn stale_references(&self, installed: &[Crd]) -> Result<Vec<Finding>, Failure> {
        let (mut kinds, mut places) = (Vec::new(), Vec::new());
        for crd in installed {
            let (ours, shared) = (
                self.installation.crds.iter().find(|ours| ours.metadata.name == crd.metadata.name),
                stored_version(crd),
            );
            if let Some(ours) = ours.filter(|ours| has_version(ours, shared)) {
                kinds.push(Versions { ours, shared });
                let namespace = if crd.spec.scope == "Namespaced" { self.installation.namespace } else { "" };
                places.push((objects_of(crd), namespace, Some(crd.spec.names.kind.as_str())));
            }
        }
        places.extend(
            self.dependents().await?.into_iter().map(|objects| (objects, self.installation.namespace, None)),
        );

        let mut findings = Vec::new();
        for (objects, namespace, kind) in places {
            let all = objects.metadata(&self.installation.client, namespace).await?;
            let edit = |meta| Some(objects.edit_unchanged(meta, correction(meta, kind, &kinds)?));
            let edits: Vec<_> = all.iter().filter_map(edit).collect();
            let Some(first) = edits.first() else { continue };
            let which = format!("{}, such as {}", counted(edits.len(), "object"), first.key);
            let problem =
                format!("managedFields or owners name a version that Keelson does not have, in {which}");
            let done = format!("corrected the versions in the metadata of {}: {which}", objects.plural);
            let finding = Finding::new("stale-versions", &objects.plural, problem, "Run doctor --fix.");
            findings.push(finding.repaired_by(Some(Repair { stage: Stage::Metadata, done, edits })));
        }
        Ok(findings)
    }

    /// The other kinds that the controller edits, and that our objects may therefore own.
    async fn dependents(&self) -> Result<Vec<Collection>, Failure> {
        let rights = self.installation.rbac.rights();
        let having = |verb| -> BTreeSet<_> {
            rights
                .iter()
                .filter(|right| right.verb == verb)
                .map(|right| (right.group, right.resource))
                .collect()
        };
        let mut collections = Vec::new();
        for &(group, plural) in having("list").intersection(&having("patch")) {
            if plural == "*" || self.installation.crds.iter().any(|crd| crd.spec.names.plural == plural) {
                continue;
            }
            collections.extend(self.preferred_version(group).await?.map(|it| Collection::new(it, plural)));
        }
        Ok(collections)
    }

    async fn preferred_version(&self, group: &str) -> Result<Option<String>, Failure> {
        if group.is_empty() {
            return Ok(Some("v1".into()));
        }
        let attempt = format!("discover {group}");
        let request = http::Request::get(format!("/apis/{group}")).body(Vec::new()).attempt(&attempt)?;
        let found =
            unless_absent(self.installation.client.request::<APIGroup>(request).await).attempt(attempt)?;
        Ok(found.and_then(|found| found.preferred_version).map(|version| version.group_version))
    }
}

/// The patch that corrects an object's metadata, if it needs one. `kind` is the object's kind, if that is one
/// of ours.
fn correction(meta: &ObjectMeta, kind: Option<&str>, kinds: &[Versions<'_>]) -> Option<Value> {
    let correct = |api_version: &mut String, kind: &str| {
        let (group, version) = api_version.split_once('/')?;
        let of_kind = kinds.iter().find(|it| it.ours.spec.group == group && it.ours.spec.names.kind == kind);
        *api_version = format!("{group}/{}", of_kind.filter(|it| !has_version(it.ours, version))?.shared);
        Some(())
    };
    let (mut fields, mut owners) = (meta.managed_fields.clone(), meta.owner_references.clone());
    for api_version in fields.iter_mut().flatten().filter_map(|entry| entry.api_version.as_mut()) {
        correct(api_version, kind.unwrap_or_default());
    }
    for owner in owners.iter_mut().flatten() {
        correct(&mut owner.api_version, &owner.kind);
    }
    let mut patch = json!({});
    if fields != meta.managed_fields {
        patch["metadata"]["managedFields"] = json!(fields);
    }
    if owners != meta.owner_references {
        patch["metadata"]["ownerReferences"] = json!(owners);
    }
    (patch != json!({})).then_some(patch)
}
