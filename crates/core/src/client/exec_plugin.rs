//! Runs a kubeconfig's credential plugin. kube's own runner does not renew a client certificate.

use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::{Value, json};

/// The `status` of an ExecCredential.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Issued {
    pub token: String,
    pub client_certificate_data: String,
    pub client_key_data: String,
    pub expiration_timestamp: Option<Time>,
}

/// Blocks until the plugin exits. The error quotes neither its arguments nor its output.
pub(super) fn run(plugin: &ExecConfig) -> Result<Issued, String> {
    let program = plugin.command.as_deref().ok_or("its exec plugin has no `command`")?;
    let is_interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let spec = json!({"interactive": is_interactive, "cluster": plugin.cluster});
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});
    let output = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(
            plugin
                .env
                .iter()
                .flatten()
                .filter_map(|variable| variable.get("name").zip(variable.get("value"))),
        )
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() })
        // A plugin tells the user there how to log in.
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| {
            let hint = plugin.install_hint.as_ref().map(|hint| format!("; {}", hint.trim()));
            format!("cannot run the exec plugin {program}: {error}{}", hint.unwrap_or_default())
        })?;
    if !output.status.success() {
        return Err(format!("the exec plugin {program} has failed, with {}", output.status));
    }
    // Decoding the status straight from YAML would add a large parser for that type to the binary.
    let reply: Value = serde_saphyr::from_slice(&output.stdout).unwrap_or_default();
    let issued = Issued::deserialize(&reply["status"]).ok();
    issued.filter(|issued| !issued.token.is_empty() || !issued.client_certificate_data.is_empty()).ok_or_else(
        || format!("the exec plugin {program} has printed no ExecCredential with a token or a certificate"),
    )
}
