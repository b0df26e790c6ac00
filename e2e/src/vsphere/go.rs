//! The real Go provider v1.15, on a control plane with [its CRDs](super::as_in_v1_15).

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::Vsphere;
use crate::harness::go_provider::admission;
use crate::harness::{Api, Controller, eventually, free_port};

const ACCOUNT: &str = "go-provider";

/// The Go provider. Its webhooks listen on every interface, which no flag of its can change.
pub struct GoProvider {
    /// Not started at first.
    pub controller: Controller,
    cluster_scope: Api,
    webhook_port: u16,
    certificate: String,
}

impl Vsphere {
    /// Sets up this binary of the Go provider, under a service account that may do anything.
    pub async fn go_provider(&self, binary: PathBuf) -> Result<GoProvider> {
        let (metadata, rbac) = (json!({"name": ACCOUNT}), "rbac.authorization.k8s.io");
        self.api.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        let binding = json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": ACCOUNT}],
        });
        self.cluster_scope.create(binding).await?;

        let identity = self.installation.plane.identity(&self.namespace, ACCOUNT).await?;
        let (controller, webhook_port) = (Controller::bare(binary, identity)?, free_port()?);
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fs::write(controller.directory().join("tls.crt"), serving.cert.pem())?;
        fs::write(controller.directory().join("tls.key"), serving.signing_key.serialize_pem())?;
        controller
            .set_flag("--webhook-cert-dir", &controller.directory().to_string_lossy())
            .set_flag("--webhook-port", &webhook_port.to_string())
            .set_flag("--health-addr", "0")
            .set_flag("--diagnostics-address", "0")
            // Outside a pod it has no namespace for its lease.
            .set_flag("--leader-elect", "false")
            .set_flag("--skip-crd-migration-phases", "StorageVersionMigration,CleanupManagedFields");
        let (cluster_scope, certificate) = (self.cluster_scope.clone(), serving.cert.pem());
        Ok(GoProvider { controller, cluster_scope, webhook_port, certificate })
    }
}

impl GoProvider {
    /// Starts it, and waits until its webhooks answer.
    pub async fn start(&self) -> Result<()> {
        self.controller.spawn()?;
        let go = self.controller.process()?;
        let listens =
            async || go.ensure_running().and_then(|()| Ok(go.log()?.contains("Serving webhook server")));
        eventually("the Go provider serves its webhooks", listens, |does| *does).await.map(drop)
    }

    /// Registers the admission webhooks that fill in its defaults. Machines can then be written only while
    /// it runs.
    pub async fn register_webhooks(&self) -> Result<()> {
        for (type_, verb) in [("Mutating", "mutate"), ("Validating", "validate")] {
            for kind in ["vspheremachine", "vspherevm"] {
                let path = format!("{verb}-infrastructure-cluster-x-k8s-io-v1beta1-{kind}");
                let url = format!("https://127.0.0.1:{}/{path}", self.webhook_port);
                let client = json!({"url": url, "caBundle": BASE64_STANDARD.encode(&self.certificate)});
                let resource = ("infrastructure.cluster.x-k8s.io", &*format!("{kind}s"));
                self.cluster_scope
                    .create(admission(type_, &json!({"name": kind}), resource, &client))
                    .await?;
            }
        }
        Ok(())
    }
}
