//! Suggests the existing names that are nearest to one that matches nothing.

use keelson_cloud::did_you_mean;

use super::Datacenter;
use super::finder::{COMPUTE_CLUSTER, DATACENTER, DATASTORE, FOLDER, NETWORK, POOL, TEMPLATE};
use super::tree::Entry;
use crate::vcenter::policy::POLICY;
use crate::vcenter::{Error, Result, Session};

impl Session {
    /// The error's text. If a name matched nothing, the nearest names follow, in the form that was used.
    pub async fn with_suggestions(&self, datacenter: Option<&Datacenter>, error: &Error) -> String {
        let Error::NotFound { kind, sought } = error else { return error.to_string() };
        let paths = self.all_paths(datacenter, kind).await.unwrap_or_default();
        let depth = sought.matches('/').count() + 1;
        let in_same_form = |path: &String| {
            let start = path.rmatch_indices('/').nth(depth - 1).filter(|_| !sought.starts_with('/'));
            path[start.map_or(0, |(slash, _)| slash + 1)..].to_owned()
        };
        format!("{error}{}", did_you_mean(sought, paths.iter().map(in_same_form)))
    }

    /// The answer is cached, because a folder can hold many thousands of VMs.
    async fn all_paths(&self, datacenter: Option<&Datacenter>, noun: &str) -> Result<Vec<String>> {
        if noun == POLICY {
            return Ok(self.policies().await?.into_iter().map(|(name, _)| name).collect());
        }
        let root = self.root().await?;
        let in_datacenter = datacenter.into_iter().flat_map(|it| {
            [
                (FOLDER, &it.vms),
                (TEMPLATE, &it.vms),
                (POOL, &it.hosts),
                (COMPUTE_CLUSTER, &it.hosts),
                (DATASTORE, &it.datastores),
                (NETWORK, &it.networks),
            ]
        });
        let mut places = in_datacenter.chain([(DATACENTER, &root)]);
        let Some((kind, folder)) = places.find(|(kind, _)| kind.noun == noun) else { return Ok(Vec::new()) };
        let list = async {
            let entries = self.descendants(folder, kind.containers).await?.into_iter();
            Ok(entries
                .filter(|entry| entry.moref.is_one_of(kind.types))
                .map(|Entry { path, .. }| path)
                .collect())
        };
        self.cache.get(&["paths", noun, &folder.moref.id], list).await
    }
}
