//! v1beta1: its webhook, its fields, and taking over from a release that stores it.

mod conversion;
mod fields;
mod leftovers;
mod moving;
mod real_go;
mod takeover;

use anyhow::Result;
use keelson_e2e_vsphere::{Scenario, VSPHERE_MACHINE_TEMPLATE, Vsphere, at_v1beta1};
use keelson_harness::{Kind, eventually};
use serde_json::{Value, json};

/// Runs `body` on a control plane of its own, once both versions can be read.
pub async fn with_webhook(body: impl AsyncFnOnce(&Vsphere) -> Result<()>) -> Result<()> {
    (Scenario::default().private(|_| {}).stopped())
        .run(async |vsphere| {
            vsphere.issue_certificate().await?;
            vsphere.start_converting(&vsphere.controller).await?;
            until_converted(vsphere).await?;
            body(vsphere).await
        })
        .await
}

/// The API server takes a moment to follow a change to a CRD, and then ends the requests in progress.
async fn until_converted(vsphere: &Vsphere) -> Result<()> {
    let template = VSPHERE_MACHINE_TEMPLATE;
    let write = async || {
        Ok(vsphere
            .api
            .apply(old(template, "probe", &json!({"template": {"spec": bare_machine()}})))
            .await
            .err())
    };
    eventually("v1beta1 can be written", write, Option::is_none).await?;
    let probe = vsphere.api.object(at_v1beta1(template), "probe");
    eventually("v1beta1 can be read", async || Ok(probe.get().await.err()), Option::is_none).await.map(drop)
}

fn old(kind: Kind<'static>, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": at_v1beta1(kind).api_version, "kind": kind.kind, "metadata": {"name": name}, "spec": spec})
}

fn bare_machine() -> Value {
    json!({"template": "ubuntu", "network": {"devices": []}})
}
