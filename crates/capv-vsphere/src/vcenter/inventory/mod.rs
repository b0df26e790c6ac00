//! Resolves the names of inventory objects, and caches the answers for a while.
//!
//! A name is an absolute or relative path, a bare name, a pattern, or an ID. It must match exactly one
//! object. An empty name means the default, for the kinds that have one.

mod cache;
mod finder;
mod network;
mod pattern;
mod suggest;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeSet;

use uuid::fmt::Hyphenated;

pub(super) use self::cache::LookupCache;
use self::finder::{COMPUTE_CLUSTER, DATACENTER, DATASTORE, FOLDER, Kind, NETWORK, POOL, TEMPLATE, VAPP};
pub use self::network::Network;
use self::tree::Entry;
use super::error::unless_gone;
use super::properties::{object_spec, property_spec, traversal};
use super::{Error, MoRef, Result, Session};

const DEFAULT_POOL: &str = "*/Resources";

/// The datacenter in which names are resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datacenter {
    pub moref: MoRef,
    path: String,
    vms: Entry,
    hosts: Entry,
    datastores: Entry,
    networks: Entry,
    /// Set if the names are resolved for a zone. If a name matches several objects, the zone's are preferred.
    zone: Option<Zone>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Zone {
    compute_cluster: Option<MoRef>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourcePool {
    pub moref: MoRef,
    /// A compute cluster, or the compute resource of a standalone host.
    pub owner: MoRef,
}

impl Datacenter {
    fn zone_cluster(&self) -> Option<&MoRef> {
        self.zone.as_ref()?.compute_cluster.as_ref()
    }

    /// Fails if the names are resolved for a zone whose compute cluster does not have the pool.
    pub fn ensure_in_zone(&self, pool: &ResourcePool) -> Result<()> {
        match self.zone_cluster() {
            Some(cluster) if *cluster != pool.owner => Err(Error::Invalid(format!(
                "the resource pool {} is not in the zone's compute cluster, {}",
                pool.moref.id, cluster.id
            ))),
            _ => Ok(()),
        }
    }

    /// Tells the cached answers of different datacenters and zones apart.
    pub fn cache_key(&self) -> String {
        format!("{} {:?}", self.moref.id, self.zone)
    }
}

impl ResourcePool {
    /// `None` on a standalone host.
    pub fn compute_cluster(&self) -> Option<&MoRef> {
        Some(&self.owner).filter(|owner| owner.is_one_of(COMPUTE_CLUSTER.types))
    }
}

impl Session {
    /// The default is the only datacenter.
    pub async fn datacenter(&self, name: &str) -> Result<Datacenter> {
        let lookup = async {
            let (root, name) = (self.root().await?, or_default(name, "*"));
            let Entry { moref, path } =
                only(&DATACENTER, name, self.matches(&DATACENTER, &root, &root, name).await?)?;
            let folders = ["vmFolder", "hostFolder", "datastoreFolder", "networkFolder"];
            let folders = self.properties(&moref, &folders).await?;
            let folder = |name: &str| -> Result<Entry> {
                let moref = folders.require_ref(&format!("{name}Folder"))?;
                Ok(Entry { moref, path: format!("{path}/{name}") })
            };
            let (vms, hosts) = (folder("vm")?, folder("host")?);
            let (datastores, networks) = (folder("datastore")?, folder("network")?);
            Ok(Datacenter { moref, path, vms, hosts, datastores, networks, zone: None })
        };
        self.cache.get(&[name], lookup).await
    }

    /// Narrows the look-ups in a datacenter to a zone, which may have a compute cluster.
    pub async fn narrow_to_zone(&self, datacenter: Datacenter, cluster: Option<&str>) -> Result<Datacenter> {
        let mut narrowed = Datacenter { zone: Some(Zone { compute_cluster: None }), ..datacenter };
        if let Some(name) = cluster {
            narrowed.zone =
                Some(Zone { compute_cluster: Some(self.compute_cluster(&narrowed, name).await?) });
        }
        Ok(narrowed)
    }

    /// The default is the datacenter's `vm` folder.
    pub async fn folder(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        match name {
            "" => Ok(datacenter.vms.moref.clone()),
            name => self.find_cached(datacenter, &FOLDER, &datacenter.vms, name).await,
        }
    }

    /// The default is the root pool of the zone's compute cluster, or else of the only cluster or host.
    pub async fn resource_pool(&self, datacenter: &Datacenter, name: &str) -> Result<ResourcePool> {
        let lookup = async {
            let moref = match (or_default(name, DEFAULT_POOL), datacenter.zone_cluster()) {
                (DEFAULT_POOL, Some(cluster)) => {
                    self.properties(cluster, &["resourcePool"]).await?.require_ref("resourcePool")?
                }
                (name, _) => match self.find(datacenter, &POOL, &datacenter.hosts, name).await {
                    Err(Error::NotFound { .. }) => {
                        self.find(datacenter, &VAPP, &datacenter.hosts, name).await?
                    }
                    found => found?,
                },
            };
            self.pool(moref).await
        };
        self.cache.get(&[&datacenter.cache_key(), name], lookup).await
    }

    /// The pool that a VM is in at this moment.
    pub async fn pool_of(&self, vm: &MoRef) -> Result<ResourcePool> {
        self.pool(self.properties(vm, &["resourcePool"]).await?.require_ref("resourcePool")?).await
    }

    async fn pool(&self, moref: MoRef) -> Result<ResourcePool> {
        let owner = self.properties(&moref, &["owner"]).await?.require_ref("owner")?;
        Ok(ResourcePool { moref, owner })
    }

    pub async fn compute_cluster(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        self.find_cached(datacenter, &COMPUTE_CLUSTER, &datacenter.hosts, name).await
    }

    /// The default is the only datastore.
    pub async fn datastore(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        self.find_cached(datacenter, &DATASTORE, &datacenter.datastores, or_default(name, "*")).await
    }

    /// The template with this instance UUID, or else with this name.
    pub async fn find_template(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        let lookup = async {
            if name.parse::<Hyphenated>().is_ok()
                && let Some(template) = self.find_vm_by_instance_uuid(Some(datacenter), name).await?
            {
                return Ok(template);
            }
            self.find(datacenter, &TEMPLATE, &datacenter.vms, name).await
        };
        self.cache.get(&[TEMPLATE.noun, &datacenter.cache_key(), name], lookup).await
    }

    pub async fn host_name(&self, host: &MoRef) -> Result<String> {
        let lookup = async { self.properties(host, &["name"]).await?.require("name") };
        self.cache.get(&["host", &host.id], lookup).await
    }

    /// Empties the cache of names. That also happens when a clone fails, or a cached object is found gone.
    pub fn forget_inventory(&self) {
        self.cache.clear();
    }

    /// Passes on the result of a call on a cached object, and empties the cache if the object is gone.
    pub(super) fn forgetting_if_gone<T>(&self, result: Result<T>) -> Result<T> {
        if matches!(result, Err(Error::Gone(_))) {
            self.forget_inventory();
        }
        result
    }

    async fn find_cached(
        &self,
        datacenter: &Datacenter,
        kind: &Kind,
        folder: &Entry,
        name: &str,
    ) -> Result<MoRef> {
        let lookup = self.find(datacenter, kind, folder, name);
        self.cache.get(&[kind.noun, &datacenter.cache_key(), name], lookup).await
    }

    /// The one object that `name` stands for. `folder` is the datacenter's folder for objects of this kind.
    async fn find(&self, datacenter: &Datacenter, kind: &Kind, folder: &Entry, name: &str) -> Result<MoRef> {
        if let Some(moref) = finder::as_reference(name).filter(|moref| moref.is_one_of(kind.types))
            && unless_gone(self.properties(&moref, &["name"]).await)?.is_some()
        {
            return Ok(moref);
        }
        // A full path needs no listing, except a network's: port groups on two switches can share a path.
        if *kind != NETWORK
            && name.starts_with('/')
            && !name.contains(['*', '?', '[', '\\'])
            && let Some(moref) = self.at_path(name).await?.filter(|moref| moref.is_one_of(kind.types))
        {
            return Ok(moref);
        }
        // govmomi looks for a folder in the whole datacenter, and for any other kind in that kind's folder.
        let whole = Entry { path: datacenter.path.clone(), moref: datacenter.moref.clone() };
        let base = if *kind == FOLDER { &whole } else { folder };
        let matches = if [TEMPLATE, FOLDER].contains(kind) {
            Box::pin(self.matches_unless_missed(kind, base, folder, name)).await?
        } else {
            Box::pin(self.matches(kind, base, folder, name)).await?
        };
        Ok(only(kind, name, self.prefer_zone(datacenter, matches).await?)?.moref)
    }

    /// The search for a template or a folder lists every VM, so one that matches nothing is not repeated for a
    /// while. Until then, only vCenter's index is asked whether the name has appeared as a path.
    async fn matches_unless_missed(
        &self,
        kind: &Kind,
        base: &Entry,
        folder: &Entry,
        name: &str,
    ) -> Result<Vec<Entry>> {
        // The cache keeps no error, so every result but a miss is passed through it as one.
        let miss = async {
            match Box::pin(self.matches(kind, base, folder, name)).await {
                Ok(matches) if matches.is_empty() => Ok(()),
                other => Err(other),
            }
        };
        if let Err(result) = self.misses.get((kind.noun, folder.moref.clone(), name.into()), miss).await {
            return result;
        }
        // The caller has already tried an absolute path.
        if name.starts_with('/') {
            return Ok(Vec::new());
        }
        for start in BTreeSet::from([base, folder]) {
            let found = self.at_path(&format!("{}/{name}", start.path)).await?;
            if found.is_some_and(|found| found.is_one_of(kind.types)) {
                return Box::pin(self.matches(kind, base, folder, name)).await;
            }
        }
        Ok(Vec::new())
    }

    async fn matches(&self, kind: &Kind, base: &Entry, folder: &Entry, name: &str) -> Result<Vec<Entry>> {
        let matches = self.govmomi_matches(kind, base, name).await?;
        if matches.is_empty() { self.loose_matches(kind, folder, name).await } else { Ok(matches) }
    }

    /// Of several matches, keeps those in the zone's datacenter, and then those that its compute cluster uses.
    async fn prefer_zone(&self, datacenter: &Datacenter, mut matches: Vec<Entry>) -> Result<Vec<Entry>> {
        let Some(zone) = &datacenter.zone else { return Ok(matches) };
        let prefix = format!("{}/", datacenter.path);
        prefer(&mut matches, |entry| entry.path.starts_with(&prefix));
        if let Some(cluster) = zone.compute_cluster.as_ref().filter(|_| matches.len() > 1) {
            let traversals = [
                traversal("datastores", "ComputeResource", "datastore", &[]),
                traversal("networks", "ComputeResource", "network", &[]),
                traversal("rootPool", "ComputeResource", "resourcePool", &["pools"]),
                traversal("pools", "ResourcePool", "resourcePool", &["pools"]),
            ];
            let used = self
                .retrieve(vec![property_spec("ManagedEntity", &["name"]), object_spec(cluster, traversals)])
                .await;
            let used = self.forgetting_if_gone(used)?;
            prefer(&mut matches, |entry| used.iter().any(|object| object.moref == entry.moref));
        }
        Ok(matches)
    }
}

/// Keeps only the preferred matches, if there are any.
fn prefer(matches: &mut Vec<Entry>, is_preferred: impl Fn(&Entry) -> bool) {
    if matches.iter().any(&is_preferred) {
        matches.retain(is_preferred);
    }
}

fn only(kind: &Kind, sought: &str, mut matches: Vec<Entry>) -> Result<Entry> {
    matches.sort();
    matches.dedup();
    let (kind, sought) = (kind.noun, sought.to_owned());
    let label = |entry: &Entry| format!("{} ({})", entry.path, entry.moref.id);
    match matches.as_slice() {
        [] => Err(Error::NotFound { kind, sought }),
        [entry] => Ok(entry.clone()),
        [first, second, ..] => {
            Err(Error::Ambiguous { kind, sought, first: label(first), second: label(second) })
        }
    }
}

fn or_default<'a>(name: &'a str, default: &'a str) -> &'a str {
    if name.is_empty() { default } else { name }
}
