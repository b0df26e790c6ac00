//! Walks the inventory tree, one level for each call.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::vcenter::properties::{object_spec, property_spec, traversal, visible};
use crate::vcenter::wire::xml::Element;
use crate::vcenter::{MoRef, Result, Session};

/// Far deeper than any real inventory.
const MAX_DEPTH: usize = 64;

/// An inventory object, with the path that led to it. One object can have several paths.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// Such as `/DC0/vm`. The path of the root folder is empty.
    pub path: String,
    pub moref: MoRef,
}

impl Entry {
    /// The last segment of the path.
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// The properties that hold the children of an object, as govmomi's lister defines them.
fn child_properties(parent: &MoRef) -> &'static [&'static str] {
    match parent.kind.as_str() {
        "Folder" | "StoragePod" => &["childEntity"],
        "Datacenter" => &["vmFolder", "hostFolder", "datastoreFolder", "networkFolder"],
        "ComputeResource" | "ClusterComputeResource" => &["host", "network", "resourcePool"],
        "HostSystem" => &["datastore", "network", "vm"],
        "ResourcePool" => &["resourcePool"],
        "VirtualApp" => &["resourcePool", "vm"],
        "DistributedVirtualSwitch" | "VmwareDistributedVirtualSwitch" => &["portgroup"],
        _ => &[],
    }
}

impl Session {
    /// The children of all `parents` that the account can see.
    pub(super) async fn children(&self, parents: &[Entry]) -> Result<Vec<Entry>> {
        let containers = parents.iter().map(|parent| &parent.moref);
        let containers: BTreeSet<_> = containers.filter(|it| !child_properties(it).is_empty()).collect();
        if containers.is_empty() {
            return Ok(Vec::new());
        }
        let types: BTreeMap<_, _> = containers.iter().map(|it| (&it.kind, child_properties(it))).collect();
        let mut search = vec![property_spec("ManagedEntity", &["name"])];
        search.extend(types.into_iter().map(|(type_, properties)| property_spec(type_, properties)));
        search.extend(containers.into_iter().map(|parent| {
            let to_children = |path: &&str| traversal(&format!("{parent}.{path}"), &parent.kind, path, &[]);
            object_spec(parent, child_properties(parent).iter().map(to_children))
        }));
        let objects = visible(self.forgetting_if_gone(self.retrieve(search).await)?)?;
        let objects: HashMap<MoRef, Element> = objects.into_iter().collect();

        let mut children = Vec::new();
        for parent in parents {
            let Some(properties) = objects.get(&parent.moref) else { continue };
            let values = child_properties(&parent.moref).iter().filter_map(|path| properties.at(path));
            // A property holds either one reference or an array of them.
            let references = values.flat_map(|value| std::iter::once(value).chain(&value.children));
            children.extend(references.filter_map(Element::as_ref_to).filter_map(|moref| {
                let name = objects.get(&moref)?.text_at("name")?;
                Some(Entry { path: format!("{}/{name}", parent.path), moref })
            }));
        }
        Ok(children)
    }

    /// Everything below `root` that can be reached through objects of the types in `containers`.
    pub(super) async fn descendants(&self, root: &Entry, containers: &[&str]) -> Result<Vec<Entry>> {
        let (mut all, mut seen, mut level) = (Vec::new(), HashSet::new(), vec![root.clone()]);
        for _ in 0..MAX_DEPTH {
            level.retain(|entry| entry.moref.is_one_of(containers));
            level = self.children(&level).await?;
            level.retain(|entry| seen.insert(entry.moref.clone()));
            all.extend(level.iter().cloned());
        }
        Ok(all)
    }
}
