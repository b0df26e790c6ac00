//! Runs a controller manager that was built with controller-runtime: Cluster API's, or a Go provider's.
//!
//! Its webhooks listen on every interface, and no flag changes that. So run these scenarios in a network
//! namespace.

use std::fs;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelson_harness::{ControlPlane, Kind, Process, eventually, free_port, go_provider, leash, programs};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct GoManager {
    process: Process,
    webhook_port: u16,
    certificate: String,
    _files: TempDir,
}

impl GoManager {
    /// Starts the program that `variable` names, as the administrator. Waits until its webhooks answer.
    pub async fn start(plane: &ControlPlane, variable: &str, arguments: &[&str]) -> Result<Self> {
        let (files, webhook_port) = (leash::directory("manager")?, free_port()?);
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fs::write(files.path().join("tls.crt"), serving.cert.pem())?;
        fs::write(files.path().join("tls.key"), serving.signing_key.serialize_pem())?;
        let mut command = leash::command(&programs::named_by(variable)?)?;
        command.env("KUBECONFIG", plane.kubeconfig()).arg("--webhook-cert-dir").arg(files.path());
        command.args(arguments).args([
            &format!("--webhook-port={webhook_port}"),
            "--health-addr=0",
            "--diagnostics-address=0",
            "--leader-elect=false",
            "--skip-crd-migration-phases=StorageVersionMigration,CleanupManagedFields",
        ]);
        let process = Process::spawn(&mut command, files.path().join("manager.log"))?;
        let listens = async || {
            process.ensure_running().and_then(|()| Ok(process.log()?.contains("Serving webhook server")))
        };
        eventually(&format!("{variable} serves its webhooks"), listens, |does| *does).await?;
        Ok(Self { process, webhook_port, certificate: serving.cert.pem(), _files: files })
    }

    /// Registers its `Mutating` or `Validating` webhooks for these v1beta2 kinds of an API group.
    pub async fn register(
        &self,
        plane: &ControlPlane,
        type_: &str,
        group: &str,
        kinds: &[&str],
    ) -> Result<()> {
        let verb = if type_ == "Mutating" { "mutate" } else { "validate" };
        let configuration = |kind: &&str| {
            let client = self.client_config(&format!("/{verb}-{}-v1beta2-{kind}", group.replace('.', "-")));
            let plural = Kind::new("v1", kind).resource().plural;
            go_provider::admission(type_, &json!({"name": kind}), (group, &plural), &client)
        };
        plane.apply(&kinds.iter().map(configuration).collect::<Vec<_>>()).await
    }

    /// Points the admission webhooks that name a Service at this process.
    pub async fn replace_webhook_service(&self, plane: &ControlPlane) -> Result<()> {
        let api = plane.api()?;
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            let kind = Kind::new("admissionregistration.k8s.io/v1", kind);
            for configuration in api.list(kind).await? {
                let mut webhooks: Vec<_> = configuration.items("/webhooks").cloned().collect();
                for webhook in &mut webhooks {
                    if let Some(path) = webhook["clientConfig"]["service"]["path"].as_str() {
                        webhook["clientConfig"] = self.client_config(path);
                    }
                }
                api.object(kind, configuration.name()).patch(json!({"webhooks": webhooks})).await?;
            }
        }
        Ok(())
    }

    /// The last errors in its log.
    pub fn errors(&self) -> Result<String> {
        let log = self.process.log()?;
        let errors: Vec<_> = log.lines().filter(|line| line.starts_with('E')).collect();
        Ok(errors[errors.len().saturating_sub(20)..].join("\n") + "\n")
    }

    fn client_config(&self, path: &str) -> Value {
        let url = format!("https://127.0.0.1:{}{path}", self.webhook_port);
        json!({"url": url, "caBundle": BASE64_STANDARD.encode(&self.certificate)})
    }
}
