//! Turns each document into an edit: the stored object, and the object that applying the document leaves.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::{ByteString, Resource};
use kube::Client;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PatchParams, PostParams};
use kube::core::params::Patch;
use kube::core::{GroupVersion, Request};
use kube::discovery::{Scope, pinned_kind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::documents::Document;
use super::dry_run::{may, strictly};
use super::three_way;
use crate::change::differences;
use crate::untyped::Collection;
use crate::{Key, describe};

const DOCUMENTS_AT_ONCE: usize = 10;

/// What a document does to one object. Both states are in the document's version.
#[derive(Clone, Debug)]
pub struct Edit {
    /// The object's kind.
    pub resource: ApiResource,
    /// The object's namespace and name.
    pub key: Key,
    /// The stored object, if there is one.
    pub before: Option<Value>,
    /// `None` if the object is deleted.
    pub after: Option<Value>,
    pub(crate) source: String,
}

/// The edits of all documents.
#[derive(Default)]
pub(crate) struct Edits {
    pub all: Vec<Edit>,
    /// How many documents are of kinds that this binary does not read.
    pub left_out: usize,
    pub unchecked: BTreeSet<String>,
}

/// An edit as the plan shows it. It has no values, because any object can hold a secret.
#[derive(Serialize)]
pub(crate) struct EditSummary {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub source: String,
    pub action: &'static str,
    pub fields: Vec<String>,
}

impl Edit {
    pub(crate) fn summary(&self) -> EditSummary {
        let editable = |object: &Value| {
            let mut object = object.clone();
            three_way::remove_server_fields(&mut object);
            object
        };
        let (action, fields) = match (&self.before, &self.after) {
            (Some(before), Some(after)) => {
                let fields = differences(&editable(before), &editable(after));
                let action = if fields.is_empty() { "none" } else { "update" };
                (action, fields.into_iter().map(|field| field.path).collect())
            }
            (None, Some(_)) => ("create", Vec::new()),
            (Some(_), None) => ("delete", Vec::new()),
            (None, None) => ("none", Vec::new()),
        };
        let (kind, Key { namespace, name }) = (self.resource.kind.clone(), self.key.clone());
        EditSummary {
            kind,
            namespace: namespace.into(),
            name: name.into(),
            source: self.source.clone(),
            action,
            fields,
        }
    }
}

/// Finds the stored object of each document, and asks the API server what applying the document gives.
pub(crate) struct Resolver<'a> {
    pub client: &'a Client,
    /// The value of `--namespace`, which may be empty.
    pub namespace: &'a str,
    pub is_deletion: bool,
    /// Whether the binary reads a kind, given its group and its name.
    pub reads: &'a (dyn Fn(&str, &str) -> bool + Sync),
    /// The API groups of those kinds.
    pub groups: BTreeSet<String>,
}

impl Resolver<'_> {
    /// The error has one message for each document that the API server would refuse.
    pub async fn resolve(&self, documents: Vec<Document>) -> Result<Edits, Vec<String>> {
        let is_namespace = |object: &&Value| object["apiVersion"] == "v1" && object["kind"] == "Namespace";
        let namespaces = documents.iter().map(|document| &document.object).filter(is_namespace);
        let new_namespaces: Vec<_> = namespaces.map(|object| object["metadata"]["name"].clone()).collect();

        let (mut resolved, mut errors, mut drafts) = (Edits::default(), Vec::new(), Vec::<Edit>::new());
        let mut served = HashMap::new();
        for document in documents {
            let source = document.source.clone();
            match self.identify(document, &mut served).await {
                // kubectl applies documents in order, so the last one for an object counts.
                Ok(Some(draft)) => {
                    drafts.retain(|it| (&it.resource.kind, &it.key) != (&draft.resource.kind, &draft.key));
                    drafts.push(draft);
                }
                Ok(None) => resolved.left_out += 1,
                Err(error) => errors.push(format!("{source}: {error}")),
            }
        }
        let complete = async |mut edit: Edit| {
            let is_in_new_namespace = new_namespaces.contains(&json!(edit.key.namespace));
            let completed = self.complete(&mut edit, is_in_new_namespace).await;
            (edit, completed)
        };
        let mut completed = stream::iter(drafts).map(complete).buffered(DOCUMENTS_AT_ONCE);
        while let Some((edit, result)) = completed.next().await {
            match result {
                Ok(unchecked) => {
                    resolved.unchecked.extend(unchecked);
                    resolved.all.push(edit);
                }
                Err(error) => {
                    errors.push(format!("{} ({} {}): {error}", edit.source, edit.resource.kind, edit.key));
                }
            }
        }
        if errors.is_empty() { Ok(resolved) } else { Err(errors) }
    }

    /// Finds the document's resource and key. Returns `None` for a kind that the binary does not read.
    async fn identify(
        &self,
        Document { source, mut object }: Document,
        served: &mut HashMap<GroupVersionKind, (ApiResource, Scope)>,
    ) -> Result<Option<Edit>, String> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let api_version = text(&object["apiVersion"]);
        let kind = api_version.parse::<GroupVersion>().map_err(|error| error.to_string())?;
        let kind = kind.with_kind(&text(&object["kind"]));
        let is_read = (self.reads)(&kind.group, &kind.kind);
        // A mistyped kind in one of our groups, or in that of Secrets, must not pass as somebody else's.
        if !is_read && !kind.group.is_empty() && !self.groups.contains(&kind.group) {
            return Ok(None);
        }
        if !served.contains_key(&kind) {
            let (resource, capabilities) =
                pinned_kind(self.client, &kind).await.map_err(|error| match error {
                    kube::Error::Discovery(_) => format!("kind: {api_version} has no kind {}", kind.kind),
                    error => format!("apiVersion: {}", describe(&error)),
                })?;
            served.insert(kind.clone(), (resource, capabilities.scope));
        }
        let Some((resource, scope)) = served.get(&kind).filter(|_| is_read) else { return Ok(None) };

        let Some(name) = object["metadata"]["name"].as_str().map(String::from) else {
            return Err("metadata.name is missing, or is not text".into());
        };
        let namespace = match (scope, &object["metadata"]["namespace"], self.namespace) {
            (Scope::Cluster, ..) => "",
            (_, Value::String(own), flag) if !own.is_empty() && (flag.is_empty() || flag == own) => own,
            (_, Value::String(own), flag) if !own.is_empty() => {
                return Err(format!("metadata.namespace is {own}, but --namespace is {flag}"));
            }
            (_, Value::String(_) | Value::Null, "") => self.client.default_namespace(),
            (_, Value::String(_) | Value::Null, flag) => flag,
            _ => return Err("metadata.namespace is not text".into()),
        };
        let key = Key::new(namespace, name);
        // No dry run checks a Secret's names.
        let is_in_label = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-');
        if !key.is_addressable()
            || !key.namespace.chars().all(is_in_label)
            || key.name.contains(char::is_uppercase)
        {
            return Err(format!("metadata: {:?} is not a valid namespace and name", key.to_string()));
        }
        three_way::remove_server_fields(&mut object);
        object["metadata"]["namespace"] = json!(Some(&key.namespace).filter(|it| !it.is_empty()));
        Ok(Some(Edit { resource: resource.clone(), key, before: None, after: Some(object), source }))
    }

    /// Replaces the manifest in `edit.after` by the result of applying it. Returns what could not be checked.
    async fn complete(&self, edit: &mut Edit, is_in_new_namespace: bool) -> Result<Option<String>, String> {
        let Edit { resource, key, .. } = edit;
        let collection = Collection::new(&resource.api_version, &resource.plural);
        edit.before = collection.get(self.client, key).await.map_err(|failure| failure.to_string())?;
        let Some(manifest) = edit.after.take().filter(|_| !self.is_deletion) else { return Ok(None) };
        let patch = edit.before.as_ref().map(|stored| three_way::patch(stored, &manifest));
        if resource.group.is_empty() && resource.kind == Secret::KIND {
            edit.after = Some(secret(edit.before.as_ref(), &manifest)?);
            return Ok(None);
        }

        let namespace = Some(key.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let objects = Request::new(<DynamicObject as kube::Resource>::url_path(resource, namespace));
        let request = match &patch {
            Some(patch) => objects.patch(&key.name, &PatchParams::default().dry_run(), &Patch::Merge(patch)),
            None => objects
                .create(&PostParams { dry_run: true, field_manager: None }, manifest.to_string().into()),
        };
        let verb = if patch.is_some() { "patch" } else { "create" };
        // Ask first, so that a reader leaves no refused writes in the audit log.
        let why_unchecked = if may(self.client, verb, resource, key).await {
            match self.client.request(strictly(request)?).await {
                Ok(applied) => {
                    edit.after = Some(applied);
                    return Ok(None);
                }
                Err(kube::Error::Api(status)) if status.code == 404 && is_in_new_namespace => {
                    format!("the namespace {} does not exist yet", key.namespace)
                }
                Err(error) => return Err(describe(&error)),
            }
        } else {
            format!("this kubeconfig may not {verb} them, which a dry run needs")
        };
        let unchecked =
            format!("the API server's defaults and validation of {}: {why_unchecked}", resource.plural);
        edit.after = Some(apply_locally(edit.before.as_ref(), patch.as_ref().unwrap_or(&manifest)));
        Ok(Some(unchecked))
    }
}

/// Does what the API server would, apart from defaults and validation.
pub(super) fn apply_locally(stored: Option<&Value>, patch: &Value) -> Value {
    let new = || json!({"metadata": {"uid": format!("planned-{:016x}", fastrand::u64(..)), "generation": 0}});
    let mut object = stored.cloned().unwrap_or_else(new);
    json_patch::merge(&mut object, patch);
    if stored.is_none_or(|stored| stored["spec"] != object["spec"]) {
        let generation = object["metadata"]["generation"].as_i64().unwrap_or_default();
        object["metadata"]["generation"] = json!(generation.saturating_add(1));
    }
    object
}

/// A Secret from a file has only the file's keys. If stored keys stayed, a file could set the address of a
/// server and have the stored password sent there.
fn secret(stored: Option<&Value>, manifest: &Value) -> Result<Value, String> {
    // serde's own message would quote the value.
    let invalid = |field| move |_| format!("{field} must map each key to text, which in `data` is base64");
    let data =
        Option::<BTreeMap<String, ByteString>>::deserialize(&manifest["data"]).map_err(invalid("data"))?;
    let texts = Option::<BTreeMap<String, String>>::deserialize(&manifest["stringData"]);
    let texts = texts.map_err(invalid("stringData"))?.into_iter().flatten();
    let data: BTreeMap<_, _> =
        data.into_iter().flatten().chain(texts.map(|(key, text)| (key, ByteString(text.into())))).collect();
    let mut secret = apply_locally(stored, manifest);
    json_patch::merge(&mut secret, &json!({"stringData": null}));
    secret["data"] = json!(data);
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_from_a_file_has_no_stored_key_and_an_error_quotes_no_value() {
        let stored = json!({"metadata": {"uid": "1"}, "data": {"password": "cA==", "url": "YQ=="}});
        let applied = secret(Some(&stored), &json!({"stringData": {"url": "b"}})).unwrap();
        assert_eq!(applied, json!({"metadata": {"uid": "1"}, "data": {"url": "Yg=="}}));
        assert!(!secret(None, &json!({"stringData": {"pin": 1234}})).unwrap_err().contains("1234"));
    }
}
