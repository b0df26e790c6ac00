//! VSphereCluster, and the kinds around it: identities, zones and machine templates.

mod compute_clusters;
mod contract;
mod copies;
mod groups;
mod identities;
mod last_release;
mod limits;
mod lockout;
mod logins;
mod modules;
mod secrets;
mod templates;
mod trust;
mod zones;

use anyhow::Result;
use keelson_e2e_vsphere::{Scenario, Vsphere};
use keelson_harness::{Handle, Object, eventually};
use serde_json::{Value, json};

const SECRET_FINALIZER: &str = "vspherecluster/infrastructure.cluster.x-k8s.io";
const PAUSED: &str = "cluster.x-k8s.io/paused";

/// Resyncs often. A scenario needs that to notice a change in vCenter, which causes no watch event.
fn resyncing() -> Scenario {
    Scenario::default().flag("--sync-period", "300ms")
}

fn with_anti_affinity() -> Scenario {
    Scenario::default().flag("--feature-gates", "NodeAntiAffinity=true")
}

/// The change to a cluster's spec that makes it use this Secret.
fn using_secret(secret: &str) -> Value {
    json!({"identityRef": {"kind": "Secret", "name": secret}})
}

fn annotated(key: &str) -> Value {
    json!({"metadata": {"annotations": {key: ""}}})
}

fn without_annotation(key: &str) -> Value {
    json!({"metadata": {"annotations": {key: null}}})
}

/// Waits until the condition of this type is false, with `text` in its message.
async fn until_false(object: &Handle, type_: &str, text: &str) -> Result<Object> {
    let says = |object: &Object| {
        let condition = object.condition(type_);
        condition.status == "False" && condition.message.contains(text)
    };
    object.until(&format!("is not {type_} because of {text:?}"), says).await
}

async fn delete(object: &Handle) -> Result<()> {
    object.delete().await?;
    object.until_gone().await
}

/// Makes the API server refuse updates of `object`, whose resource name is `resource`, until the returned
/// binding is deleted.
async fn refuse_updates(vsphere: &Vsphere, resource: &str, object: &Handle) -> Result<Handle> {
    let name = vsphere.unique("frozen");
    let create = async |kind: &str, spec: Value| {
        let version = "admissionregistration.k8s.io/v1";
        let manifest = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        vsphere.cluster_scope.create(manifest).await
    };
    let rule =
        json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": [resource]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": vsphere.namespace}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "it is frozen"}],
    });
    create("ValidatingAdmissionPolicy", policy).await?;
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let binding = create("ValidatingAdmissionPolicyBinding", binding).await?;
    let is_refused = async || Ok(object.patch(annotated("example.com/probe")).await.is_err());
    eventually("the policy is in force", is_refused, |refused| *refused).await?;
    Ok(binding)
}

fn is_unclaimed(secret: &Object) -> bool {
    secret.finalizers().is_empty() && secret.items("/metadata/ownerReferences").count() == 0
}
