//! Runs `doctor` and `plan` with a read-only kubeconfig, as a careful user would.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::witness::ensure_only_read;
use super::{Object, Output, Scene, eventually};

const READER: &str = "reader";
const RBAC: &str = "rbac.authorization.k8s.io";

/// What `doctor -o json` printed.
#[derive(Debug)]
pub struct Diagnosis(pub Object);

impl Diagnosis {
    /// Parses the output. Fails unless every check ran, and the exit code matches the findings.
    pub fn of(output: &Output) -> Result<Self> {
        let printed = Object(output.json().with_context(|| format!("{output:?}"))?);
        let has_findings = printed.items("/findings").next().is_some();
        ensure!(output.code == i32::from(has_findings) && printed["unchecked"] == json!([]), "{output:?}");
        ensure!(
            printed.items("/findings").all(|it| it["remedy"].as_str().is_some_and(|text| !text.is_empty()))
        );
        Ok(Self(printed))
    }

    /// The findings, each formatted as "check: subject".
    pub fn findings(&self) -> Vec<String> {
        let line = |finding: Object| format!("{}: {}", finding.text("/check"), finding.text("/subject"));
        self.0.items("/findings").cloned().map(Object).map(line).collect()
    }

    /// What `--fix` did.
    pub fn repairs(&self) -> Vec<&str> {
        self.0.items("/repairs").filter_map(Value::as_str).collect()
    }
}

/// Runs `doctor`, and checks that it made no mutating call to the API server.
pub async fn doctor(scene: &Scene) -> Result<Diagnosis> {
    Diagnosis::of(&as_reader(scene, &["doctor", "-o", "json"]).await?)
}

/// Runs `plan`, and checks that it made no mutating call. Returns its changes, each formatted as "action
/// resource detail".
pub async fn plan(scene: &Scene) -> Result<Vec<String>> {
    let output = as_reader(scene, &["plan", "-o", "json"]).await?;
    let mut changes = Vec::new();
    for object in Object(output.json().with_context(|| format!("{output:?}"))?).items("/objects") {
        for change in Object(object.clone()).items("/changes").cloned().map(Object) {
            ensure!(!change.text("/reason").is_empty(), "{change:?} has no reason");
            changes.push(["/action", "/resource", "/detail"].map(|part| change.text(part)).join(" "));
        }
    }
    ensure!(output.code == i32::from(!changes.is_empty()), "{output:?}");
    Ok(changes)
}

/// Runs the binary with the administrator's kubeconfig.
pub async fn as_admin(scene: &Scene, arguments: &[&str]) -> Result<Output> {
    let (replica, kubeconfig) = (scene.controller.replica(), scene.installation.plane.kubeconfig());
    replica.set_env("KUBECONFIG", &kubeconfig.to_string_lossy()).run(arguments).await
}

/// Runs the binary with a token that may get and list everything.
pub async fn as_reader(scene: &Scene, arguments: &[&str]) -> Result<Output> {
    let (plane, name) = (&scene.installation.plane, format!("{}-{READER}", scene.namespace));
    let (api, api_version) = (plane.api()?, format!("{RBAC}/v1"));
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]);
    scene
        .api
        .apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": READER}}))
        .await?;
    api.apply(json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": {"name": READER}, "rules": rules})).await?;
    api.apply(json!({
        "apiVersion": api_version,
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": READER},
        "subjects": [{"kind": "ServiceAccount", "namespace": scene.namespace, "name": READER}],
    }))
    .await?;
    let user = format!("system:serviceaccount:{}:{READER}", scene.namespace);
    let review =
        json!({"spec": {"user": user, "resourceAttributes": {"verb": "list", "resource": "secrets"}}});
    let is_granted = async || api.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await;
    eventually("the binding has taken effect", is_granted, |review| review["status"]["allowed"] == true)
        .await?;

    let reader = plane.identity(&scene.namespace, READER).await?;
    scene.keep_secret("the reader's token", reader.token());
    let replica = scene.controller.replica();
    let output = replica.set_env("KUBECONFIG", &reader.kubeconfig().to_string_lossy()).run(arguments).await?;
    ensure_only_read(&reader).map(|()| output)
}
