//! The CritConfig controller, running alone.

mod cloud_init;
mod data;
mod inherited;
mod limits;
mod settings;
mod tokens;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use keelson_e2e_crit::{CloudConfig, Cluster, ClusterDraft, Crit, Member, Scenario, has_node};
use keelson_harness::{Handle, Kind, Object};

const TOKEN_ID: &str = "keelson/bootstrap-token-id";

fn bootstrap_only() -> Scenario {
    Scenario::default().flag("--controllers", "bootstrap")
}

/// Tokens are renewed every second, and every object is resynced frequently.
fn with_short_intervals() -> Scenario {
    bootstrap_only().flag("--token-ttl", "2s").flag("--sync-period", "200ms")
}

/// A Cluster with the Secrets that its control plane would have made.
async fn prepared(draft: ClusterDraft<'_>) -> Result<Cluster> {
    let cluster = draft.create().await?;
    cluster.provide_credentials().await?;
    Ok(cluster)
}

/// A [`prepared`] Cluster that is initialized, and its only control-plane Machine.
async fn running(crit: &Crit, draft: ClusterDraft<'_>) -> Result<(Cluster, Member)> {
    let cluster = prepared(draft).await?;
    let first = crit.worker(&cluster, "first").control_plane().create().await?;
    first.core.until("has a Node", has_node).await?;
    cluster.mark_initialized().await?;
    Ok((cluster, first))
}

fn token_in(data: &CloudConfig) -> Result<String> {
    Ok(data.crit_config()?["bootstrapToken"].as_str().context("the data has no token")?.to_owned())
}

/// The token's Secret in the workload cluster.
async fn token_secret(cluster: &Cluster, token: &str) -> Result<Handle> {
    Ok(cluster.workload.system().await?.object(Kind::SECRET, &format!("bootstrap-token-{}", &token[..6])))
}

fn registered_token(secret: &Object) -> Result<String> {
    Ok(format!("{}.{}", secret.secret_value("token-id")?, secret.secret_value("token-secret")?))
}

fn expiry(secret: &Object) -> Option<Timestamp> {
    secret.secret_value("expiration").ok()?.parse().ok()
}

/// Waits until the `Ready` condition is false with a message that contains `cause`.
async fn until_unready(member: &Member, cause: &str) -> Result<Object> {
    let says_so = |config: &Object| !config.is("Ready") && config.condition("Ready").message.contains(cause);
    let config = member.config.until(&format!("is not ready, and says {cause:?}"), says_so).await?;
    assert_eq!(config["status"]["dataSecretName"], serde_json::Value::Null);
    Ok(config)
}
