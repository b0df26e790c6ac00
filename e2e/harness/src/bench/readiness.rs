//! Counts the objects that are ready. It uses a watch, because listing a large fleet would load the API
//! server.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::{Instant, timeout};

use crate::{Api, Controller, Kind, Object};

/// The benchmark fails if no object becomes ready for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Readiness {
    changes: BoxStream<'static, Object>,
    is_ready: fn(&Object) -> bool,
    ready: HashSet<String>,
}

impl Readiness {
    pub fn watch(api: &Api, kind: Kind, is_ready: fn(&Object) -> bool) -> Self {
        Self { changes: api.cluster_scope().watch(kind), is_ready, ready: HashSet::new() }
    }

    pub async fn until(&mut self, count: usize, controller: &Controller) -> Result<()> {
        let (mut last_progress, mut last_unready) = (Instant::now(), None);
        while self.ready.len() < count {
            controller.process()?.ensure_running()?;
            if last_progress.elapsed() > STALL_TIMEOUT {
                bail!(
                    "only {} of {count} became ready; last seen unready: {last_unready:#?}",
                    self.ready.len()
                );
            }
            let Ok(Some(object)) = timeout(Duration::from_secs(1), self.changes.next()).await else {
                continue;
            };
            if !(self.is_ready)(&object) {
                last_unready = Some(object);
            } else if self.ready.insert(object.text("/metadata/uid").to_owned()) {
                last_progress = Instant::now();
            }
        }
        Ok(())
    }
}
