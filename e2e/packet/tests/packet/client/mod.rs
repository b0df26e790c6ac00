//! The Kubernetes client, which all providers share, copes with what client-go copes with. Where kubectl can
//! be given the same input, it is the judge.

mod credentials;
mod outages;
mod proxies;

use std::fs;

use anyhow::Result;
use keelson_e2e_packet::Packet;
use keelson_harness::{Output, leash, manifests, merge, programs};
use serde_json::Value;

/// Writes the controller's kubeconfig with these changes to its cluster and its user, and returns the path.
fn write_kubeconfig(packet: &Packet, cluster: Value, user: Value) -> Result<String> {
    let mut kubeconfig = manifests::read(packet.controller.identity().kubeconfig())?.remove(0);
    merge(&mut kubeconfig["clusters"][0]["cluster"], cluster);
    merge(&mut kubeconfig["users"][0]["user"], user);
    write_file(packet, "kubeconfig", kubeconfig.to_string())
}

fn write_file(packet: &Packet, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
    let file = packet.controller.directory().join(name);
    fs::write(&file, content)?;
    Ok(file.to_string_lossy().into_owned())
}

/// Makes kubectl read something that needs the controller's permissions.
async fn kubectl(environment: &[(&str, &str)]) -> Result<Output> {
    let mut kubectl = leash::command(&programs::tool("kubectl")?)?;
    kubectl.envs(environment.iter().copied());
    kubectl.args(["get", "--raw", "/apis/infrastructure.cluster.x-k8s.io/v1beta1/packetclusters?limit=1"]);
    Output::of(kubectl).await
}

async fn plan(packet: &Packet, environment: &[(&str, &str)]) -> Result<Output> {
    let replica = packet.controller.replica();
    for (name, value) in environment {
        replica.set_env(name, value);
    }
    replica.run(&["plan"]).await
}
