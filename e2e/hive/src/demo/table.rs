//! The MachineSets of the remote cluster.

use anyhow::Result;
use keelson_harness::Object;
use keelson_harness::demo::cells::nothing;
use keelson_harness::demo::{Row, Tone};

use crate::{Cluster, MACHINE_AUTOSCALER, POOL_LABEL};

/// The headings and widths of the columns. The table fits in 80 characters.
pub const COLUMNS: [(&str, usize); 4] =
    [("REMOTE MACHINESET", 30), ("POOL", 7), ("REPLICAS", 8), ("AUTOSCALED", 0)];

/// A row for each of these sets, whether or not it exists.
pub async fn rows(cluster: &Cluster, names: &[String]) -> Result<Vec<Row>> {
    let (sets, autoscalers) = (cluster.sets().await?, cluster.remote.api.list(MACHINE_AUTOSCALER).await?);
    let row = |name: &String| {
        let Some(set) = sets.iter().find(|set| set.name() == name) else {
            return vec![(Tone::Faint, name.clone()), nothing(), nothing(), nothing()];
        };
        let pool = set["metadata"]["labels"][POOL_LABEL].as_str();
        vec![
            (Tone::Plain, name.clone()),
            pool.map_or_else(nothing, |pool| (Tone::Plain, pool.to_owned())),
            (Tone::Good, set["spec"]["replicas"].to_string()),
            autoscalers.iter().find(|autoscaler| autoscaler.name() == name).map_or_else(nothing, bounds),
        ]
    };
    Ok(names.iter().map(row).collect())
}

fn bounds(autoscaler: &Object) -> (Tone, String) {
    let spec = &autoscaler["spec"];
    (Tone::Good, format!("{} to {}", spec["minReplicas"], spec["maxReplicas"]))
}
