//! `plan -f`, the preflight of templates, and the command line around them.

mod changes;
mod command_line;
mod credentials;
mod files;
mod preflight;

use anyhow::Result;
use keelson_harness::{Handle, merge};
use serde_json::{Value, json};

/// The object as a user keeps it in a file, with a merge patch applied.
async fn edited(object: &Handle, patch: Value) -> Result<Value> {
    let stored = object.get().await?;
    let metadata = ["name", "namespace", "labels"].map(|field| (field, stored["metadata"][field].clone()));
    let mut manifest =
        json!({"apiVersion": stored["apiVersion"], "kind": stored["kind"], "spec": stored["spec"]});
    merge(&mut manifest, json!({"metadata": Value::from_iter(metadata)}));
    merge(&mut manifest, patch);
    Ok(manifest)
}

/// The manifest of another template that is like this one, but for `changes` to its machine spec.
async fn like(template: &Handle, name: &str, changes: Value) -> Result<Value> {
    edited(template, json!({"metadata": {"name": name}, "spec": {"template": {"spec": changes}}})).await
}

/// A MachineDeployment's manifest that names another template.
async fn using(deployment: &Handle, template: &str) -> Result<Value> {
    edited(deployment, json!({"spec": {"template": {"spec": {"infrastructureRef": {"name": template}}}}}))
        .await
}
