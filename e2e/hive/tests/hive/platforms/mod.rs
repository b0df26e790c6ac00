//! Pools on all of Hive's platforms. Most scenarios run one cluster for each platform, side by side.

mod bad_input;
mod clouds;
mod copied_values;
mod golden;
mod leases;
mod lifecycle;
mod matching;
mod settings;
mod vendor_clients;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use keelson_e2e_hive::{Cluster, Hive, Platform, Pool, provider_spec};
use serde_json::Value;

/// A default cluster that is named after its platform.
async fn cluster_on(hive: &Hive, platform: Platform) -> Result<Cluster> {
    hive.cluster(platform.key()).on(platform).create().await
}

/// Runs `body` for each platform at once.
async fn for_each(platforms: &[Platform], body: impl AsyncFn(Platform) -> Result<()>) -> Result<()> {
    let run = async |platform: &Platform| body(*platform).await.with_context(|| format!("on {platform:?}"));
    try_join_all(platforms.iter().map(run)).await.map(drop)
}

/// The spread of a default pool.
fn default_spread(platform: Platform) -> &'static str {
    if platform == Platform::OpenStack { "=5" } else { "a=2 b=2 c=1" }
}

/// The names of a pool's sets without the infra ID, sorted by zone.
async fn set_names(pool: &Pool) -> Result<Vec<String>> {
    let prefix = format!("{}-", pool.cluster.infra);
    Ok(pool.sets().await?.iter().map(|set| set.name().trim_start_matches(&prefix).to_owned()).collect())
}

/// The value at a JSON pointer in the providerSpec of each of a pool's sets, sorted by zone.
async fn values(pool: &Pool, pointer: &str) -> Result<Value> {
    Ok(pool
        .sets()
        .await?
        .iter()
        .map(|set| provider_spec(set).pointer(pointer).cloned().unwrap_or_default())
        .collect())
}
