//! Lists the objects that a name, a path or a pattern matches.
//!
//! The rules of govmomi's finder come first, because the Go provider resolves names with it. Looser rules
//! apply only when those match nothing, so they never change what a name means to the Go provider.

use super::pattern::Pattern;
use super::tree::Entry;
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{MoRef, Result, Session};

/// A kind of object that a field can name.
#[derive(PartialEq)]
pub struct Kind {
    /// What error messages call it.
    pub noun: &'static str,
    /// Its vSphere types.
    pub types: &'static [&'static str],
    /// The types that a search by name descends into.
    pub containers: &'static [&'static str],
}

pub const DATACENTER: Kind = Kind { noun: "datacenter", types: &["Datacenter"], containers: &["Folder"] };
pub const FOLDER: Kind = Kind { noun: "folder", types: &["Folder", "StoragePod"], containers: FOLDERS };
pub const TEMPLATE: Kind = Kind {
    noun: "template",
    types: &["VirtualMachine"],
    containers: &["Datacenter", "Folder", "VirtualApp"],
};
pub const POOL: Kind = Kind {
    noun: "resource pool",
    types: &["ResourcePool"],
    containers: &[
        "Datacenter",
        "Folder",
        "ComputeResource",
        "ClusterComputeResource",
        "VirtualApp",
        "ResourcePool",
    ],
};
/// A vApp can hold VMs as a resource pool does, although govmomi does not accept it as one.
pub const VAPP: Kind = Kind { types: &["VirtualApp"], ..POOL };
pub const COMPUTE_CLUSTER: Kind =
    Kind { noun: "compute cluster", types: &["ClusterComputeResource"], containers: FOLDERS };
pub const DATASTORE: Kind =
    Kind { noun: "datastore", types: &["Datastore"], containers: &["Datacenter", "Folder", "StoragePod"] };
/// govmomi counts switches as networks, so a port group that is named like a switch is ambiguous.
pub const NETWORK: Kind = Kind {
    noun: "network",
    types: &[
        "Network",
        "OpaqueNetwork",
        "DistributedVirtualPortgroup",
        "DistributedVirtualSwitch",
        "VmwareDistributedVirtualSwitch",
    ],
    containers: FOLDERS,
};
const FOLDERS: &[&str] = &["Datacenter", "Folder"];

/// The start of each of vCenter's IDs, with the type of its object. A number follows it.
const ID_PREFIXES: [(&str, &str); 12] = [
    ("datastore-", "Datastore"),
    ("domain-c", "ClusterComputeResource"),
    ("dvportgroup-", "DistributedVirtualPortgroup"),
    ("group-", "Folder"),
    ("group-d", "Folder"),
    ("group-v", "Folder"),
    ("group-p", "StoragePod"),
    ("network-", "Network"),
    ("network-o", "OpaqueNetwork"),
    ("resgroup-", "ResourcePool"),
    ("resgroup-v", "VirtualApp"),
    ("vm-", "VirtualMachine"),
];

/// The reference that `text` spells, if it has the form `vm-12` or `VirtualMachine:vm-12`.
pub fn as_reference(text: &str) -> Option<MoRef> {
    if let Some((type_, id)) = text.split_once(':') {
        return Some(MoRef::new(type_, id));
    }
    let prefix = text.trim_end_matches(|character: char| character.is_ascii_digit());
    let (_, type_) = ID_PREFIXES.iter().find(|(known, _)| *known == prefix && prefix != text)?;
    Some(MoRef::new(*type_, text))
}

impl Session {
    pub(super) async fn root(&self) -> Result<Entry> {
        Ok(Entry { path: String::new(), moref: self.service_object("rootFolder").await? })
    }

    /// Asks vCenter's index, which knows no wildcards. If several objects have the path, it returns any one.
    pub(super) async fn at_path(&self, path: &str) -> Result<Option<MoRef>> {
        let request = Element::method("FindByInventoryPath", &self.service_object("searchIndex").await?)
            .field("inventoryPath", path.trim_end_matches('/'));
        Ok(self.read(&request).await?.ref_at("returnval"))
    }

    /// What govmomi's finder matches. A relative path, and the search for a bare name, start at `base`.
    pub(super) async fn govmomi_matches(
        &self,
        kind: &Kind,
        base: &Entry,
        sought: &str,
    ) -> Result<Vec<Entry>> {
        let segments = clean(sought);
        // govmomi does not recognise a path as relative if its first name begins with a dot.
        let is_absolute = sought.starts_with('/') || segments.first().is_some_and(|it| it.starts_with('.'));
        let start = if is_absolute { self.root().await? } else { base.clone() };
        let mut matches = match segments.split_last() {
            _ if !sought.contains('/') => {
                let (pattern, all) = (Pattern::go(sought), self.descendants(&start, kind.containers).await?);
                all.into_iter().filter(|entry| pattern.matches(entry.name())).collect()
            }
            Some((&"...", parents)) => self.subtree(kind, start, parents).await?,
            _ => self.follow_path(kind, start, &segments).await?,
        };
        matches.retain(|entry| entry.moref.is_one_of(kind.types));
        Ok(matches)
    }

    /// What a path that ends in `/...` matches: the object at `segments`, and everything below it.
    async fn subtree(&self, kind: &Kind, mut top: Entry, segments: &[&str]) -> Result<Vec<Entry>> {
        if !segments.is_empty() {
            let path = format!("{}/{}", top.path, segments.join("/"));
            let Some(moref) = self.at_path(&path).await? else { return Ok(Vec::new()) };
            top = Entry { path, moref };
        }
        let mut all = self.descendants(&top, kind.containers).await?;
        // `Resources/...` means the pools below `Resources`, without that pool itself.
        all.extend((*kind != POOL).then_some(top));
        Ok(all)
    }

    /// Follows a path from `start`, one segment for each level.
    async fn follow_path(&self, kind: &Kind, start: Entry, segments: &[&str]) -> Result<Vec<Entry>> {
        let (mut level, mut matches) = (vec![start], Vec::new());
        for (depth, segment) in segments.iter().enumerate() {
            let (pattern, rest) = (Pattern::go(segment), format!("/{}", segments[depth..].join("/")));
            let children = self.children(&level).await?.into_iter();
            let (matching, others): (Vec<_>, Vec<_>) = children.partition(|it| pattern.matches(it.name()));
            // This finds a name that contains a slash, such as `10.0.0.0/24`.
            matches.extend(others.into_iter().filter(|entry| entry.path.ends_with(&rest)));
            level = matching;
        }
        if *kind == POOL {
            // The path of a compute cluster, or of another container, stands for the pools directly in it.
            level.retain(|entry| entry.moref.is_one_of(kind.containers));
            let (pools, containers): (_, Vec<_>) =
                level.into_iter().partition(|it| it.moref.is_one_of(kind.types));
            level = [pools, self.children(&containers).await?].concat();
        }
        Ok([matches, level].concat())
    }

    /// The objects below `folder` that have this ID, or whose path ends as `sought` does.
    pub(super) async fn loose_matches(
        &self,
        kind: &Kind,
        folder: &Entry,
        sought: &str,
    ) -> Result<Vec<Entry>> {
        let mut all = self.descendants(folder, kind.containers).await?;
        all.retain(|entry| entry.moref.is_one_of(kind.types));
        if let Some(entry) = all.iter().find(|it| it.moref.id == sought || it.moref.to_string() == sought) {
            return Ok(vec![entry.clone()]);
        }
        let patterns: Vec<_> = clean(sought).into_iter().map(Pattern::stars_only).collect();
        let depth_of = |entry: &Entry| entry.path.matches('/').count();
        all.retain(|entry| {
            let names = entry.path.rsplit('/');
            (1..=depth_of(entry)).contains(&patterns.len())
                && (!sought.starts_with('/') || depth_of(entry) == patterns.len())
                && patterns.iter().rev().zip(names).all(|(pattern, name)| pattern.matches(name))
        });
        // A path that starts at the folder beats one that starts at its datacenter, and that beats any other.
        let rank = |entry: &Entry| match (depth_of(folder) + patterns.len()).checked_sub(depth_of(entry)) {
            Some(levels_up @ 0..=1) if sought.contains('/') => levels_up,
            _ => 2,
        };
        let best = all.iter().map(rank).min();
        all.retain(|entry| Some(rank(entry)) == best);
        Ok(all)
    }
}

/// The segments of a path, with `.`, `..` and doubled slashes resolved.
fn clean(path: &str) -> Vec<&str> {
    let mut segments = Vec::new();
    for segment in path.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
        if segment != ".." || segments.pop().is_none() {
            segments.push(segment);
        }
    }
    segments
}
