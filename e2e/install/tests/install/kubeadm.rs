//! The real `kubeadm config validate` accepts the kubeadm settings of every template.

use std::fs;

use anyhow::{Context, Result};
use keelson_harness::{Output, ensure_refused, leash, merge, programs};
use serde_json::{Value, json};

use crate::release;
use crate::values::Values;

/// Validates the documents of a `kubeadm.yaml`.
pub async fn validate(mut documents: Vec<Value>) -> Result<()> {
    // Without these, kubeadm would inspect this machine, and look up the version on the internet.
    let endpoint = json!({"advertiseAddress": "192.0.2.10"});
    let node = json!({"criSocket": "unix:///nonexistent.sock"});
    for document in &mut documents {
        let settings = match document["kind"].as_str() {
            Some("ClusterConfiguration") => json!({"kubernetesVersion": "v1.34.3"}),
            Some("InitConfiguration") => json!({"localAPIEndpoint": endpoint, "nodeRegistration": node}),
            _ => json!({"nodeRegistration": node}),
        };
        merge(document, settings);
    }
    let folder = leash::directory("kubeadm")?;
    let file = folder.path().join("kubeadm.yaml");
    let text = documents.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n");
    // cloud-init fills in this expression on the host.
    fs::write(&file, format!("---\n{}", text.replace("{{ local_hostname }}", "node-0")))?;
    let mut kubeadm = leash::command(&programs::tool("kubeadm")?)?;
    kubeadm.args(["config", "validate", "--config"]).arg(file);
    Output::of(kubeadm).await?.success().map(drop)
}

/// The documents that kubeadm's bootstrap provider would write for a KubeadmConfig's spec. The fields that
/// templates use have the same form in both APIs. The `real_stack` scenarios check the real output.
fn documents_of(spec: &Value) -> Vec<Value> {
    let token = json!({
        "apiServerEndpoint": "192.0.2.10:6443",
        "token": "abcdef.0123456789abcdef",
        "unsafeSkipCAVerification": true,
    });
    let parts = [
        ("clusterConfiguration", json!({"kind": "ClusterConfiguration"})),
        ("initConfiguration", json!({"kind": "InitConfiguration"})),
        ("joinConfiguration", json!({"kind": "JoinConfiguration", "discovery": {"bootstrapToken": token}})),
    ];
    let document = |(field, mut document): (&str, Value)| {
        merge(&mut document, spec.get(field)?.clone());
        merge(&mut document, json!({"apiVersion": "kubeadm.k8s.io/v1beta4"}));
        Some(document)
    };
    parts.into_iter().filter_map(document).collect()
}

#[tokio::test]
async fn kubeadm_accepts_the_settings_of_every_template_and_refuses_a_misspelt_one() -> Result<()> {
    let mut validated = 0;
    for file in release::templates()? {
        for object in Values::new().fill(&file)? {
            let spec = match object["kind"].as_str() {
                Some("KubeadmControlPlane") => &object["spec"]["kubeadmConfigSpec"],
                Some("KubeadmControlPlaneTemplate") => {
                    &object["spec"]["template"]["spec"]["kubeadmConfigSpec"]
                }
                Some("KubeadmConfigTemplate") => &object["spec"]["template"]["spec"],
                _ => continue,
            };
            validate(documents_of(spec)).await.with_context(|| file.display().to_string())?;
            validated += 1;
        }
    }
    assert!(validated > 0);

    let misspelt = json!({"joinConfiguration": {"nodeRegistration": {"kubeletArgs": []}}});
    ensure_refused(validate(documents_of(&misspelt)).await, "kubeletArgs")
}
