//! v1beta1, and the webhook that it needs. All of this takes a private control plane.

use std::fs;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{VSPHERE_VM, Vsphere};
use crate::harness::compatibility::their_crds;
use crate::harness::{Controller, Kind, cert_manager, eventually, free_port, manifests, merge};

/// The older API version.
pub const V1BETA1: &str = "infrastructure.cluster.x-k8s.io/v1beta1";

/// The same kind, at v1beta1.
pub fn at_v1beta1(kind: Kind<'static>) -> Kind<'static> {
    Kind::new(V1BETA1, kind.kind)
}

/// An edit of the manifests that leaves the CRDs as the Go provider v1.15 has them, with v1beta1 alone.
/// The schemas are upstream's if there are any.
pub fn as_in_v1_15() -> Result<impl FnOnce(&mut Vec<Value>)> {
    let theirs = their_crds("vsphere/crds")?;
    Ok(move |manifests: &mut Vec<Value>| {
        for crd in manifests.iter_mut().filter(|it| it["spec"]["conversion"].is_object()) {
            let source =
                theirs.iter().find(|it| it["metadata"]["name"] == crd["metadata"]["name"]).unwrap_or(crd);
            let mut versions = source["spec"]["versions"].as_array().into_iter().flatten();
            let mut version = versions.find(|it| it["name"] == "v1beta1").cloned().unwrap_or_default();
            merge(&mut version, json!({"storage": true, "deprecated": null}));
            let metadata = json!({"annotations": null, "labels": {"cluster.x-k8s.io/v1beta2": null}});
            merge(crd, json!({"metadata": metadata, "spec": {"versions": [version], "conversion": null}}));
        }
    })
}

impl Vsphere {
    /// Has cert-manager issue a new certificate, and the kubelet bring it to the controller.
    pub async fn issue_certificate(&self) -> Result<()> {
        let secret =
            cert_manager::issue(&self.cluster_scope).await?.pop().context("there is no Certificate")?;
        for file in ["tls.key", "tls.crt"] {
            fs::write(self.files.path().join(file), secret.secret_value(file)?)?;
        }
        Ok(())
    }

    /// Starts a replica, which has a certificate, and makes it the one that converts.
    pub async fn start_converting(&self, replica: &Controller) -> Result<()> {
        replica.start().await?;
        cert_manager::route(&self.cluster_scope, replica.address("webhook").await?).await
    }

    /// Makes the controller the one that converts, through all its later starts.
    pub async fn always_convert(&self) -> Result<()> {
        let port = free_port()?;
        self.issue_certificate().await?;
        self.controller.set_flag("--webhook-port", &port.to_string());
        cert_manager::route(&self.cluster_scope, (Ipv4Addr::LOCALHOST, port).into()).await
    }

    /// Applies the manifests over the Go provider's, and starts the controller for the whole cluster.
    pub async fn take_over(&self) -> Result<()> {
        let plane = &self.installation.plane;
        plane.apply(&manifests::deployed(plane, self.installation.provider).await?).await?;
        self.issue_certificate().await?;
        self.start_converting(self.controller.unset_flag("--namespace")).await?;
        let stored = async || {
            let mut crds = self.cluster_scope.list(Kind::CRD).await?;
            crds.retain(|crd| crd["spec"]["conversion"]["strategy"] == "Webhook");
            Ok(crds.iter().map(|crd| crd["status"]["storedVersions"].clone()).collect::<Vec<_>>())
        };
        eventually("all is stored as v1beta2", stored, |all| *all == vec![json!(["v1beta2"]); 8]).await?;
        self.api.list(VSPHERE_VM).await.map(drop)
    }
}
