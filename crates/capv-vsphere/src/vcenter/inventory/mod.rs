//! Resolves names in the inventory. A name is an absolute or relative path, a bare name, a pattern with
//! `*`, or an id. An empty one is the default, where there is one. Answers are cached for a while.

mod memo;
mod network;
mod tree;

pub(super) use self::memo::LookupCache;
pub use self::network::Network;
use self::tree::{Found, Kind, Node, Tree};
use super::error::unless_gone;
use super::properties::{start_at, step, wanted};
use super::wire::xml::Element;
use super::{Error, MoRef, Result, Session};

const DATACENTER: Kind = Kind { noun: "datacenter", types: &["Datacenter"] };
const FOLDER: Kind = Kind { noun: "folder", types: &["Folder"] };
const TEMPLATE: Kind = Kind { noun: "template", types: &["VirtualMachine"] };
const POOL: Kind = Kind { noun: "resource pool", types: &["ResourcePool", "VirtualApp"] };
const CLUSTER: Kind = Kind { noun: "compute cluster", types: &["ClusterComputeResource"] };
const COMPUTE: Kind =
    Kind { noun: "compute resource", types: &["ClusterComputeResource", "ComputeResource"] };
const DATASTORE: Kind = Kind { noun: "datastore", types: &["Datastore"] };

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Datacenter {
    pub moref: MoRef,
    pub path: String,
    vms: Found,
    hosts: Found,
    datastores: Found,
    networks: Found,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourcePool {
    pub moref: MoRef,
    /// A compute cluster, or the compute resource of a standalone host.
    pub owner: MoRef,
}

impl ResourcePool {
    /// `None` on a standalone host.
    pub fn compute_cluster(&self) -> Option<&MoRef> {
        Some(&self.owner).filter(|owner| CLUSTER.types.contains(&owner.kind.as_str()))
    }
}

impl Session {
    /// The default is the only one.
    pub async fn datacenter(&self, name: &str) -> Result<Datacenter> {
        let lookup = async {
            let root = Found { moref: self.well_known("rootFolder").await?, path: String::new() };
            let Found { moref, path } = self.tree(&root).await?.find(&DATACENTER, or_default(name, "*"))?;
            let folders = self
                .properties(&moref, &["vmFolder", "hostFolder", "datastoreFolder", "networkFolder"])
                .await?;
            let folder = |name: &str| -> Result<Found> {
                Ok(Found {
                    moref: folders.require_ref(&format!("{name}Folder"))?,
                    path: format!("{path}/{name}"),
                })
            };
            let (vms, hosts) = (folder("vm")?, folder("host")?);
            let (datastores, networks) = (folder("datastore")?, folder("network")?);
            Ok(Datacenter { moref, path, vms, hosts, datastores, networks })
        };
        self.memo.get(&[name], lookup).await
    }

    /// The default is the datacenter's `vm` folder.
    pub async fn folder(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        match name {
            "" => Ok(datacenter.vms.moref.clone()),
            name => self.resolve(&datacenter.vms, &FOLDER, name).await,
        }
    }

    /// The path of a cluster or a host stands for its root pool. The default is that of the only one.
    pub async fn resource_pool(&self, datacenter: &Datacenter, name: &str) -> Result<ResourcePool> {
        let lookup = async {
            let moref = match self.search(&datacenter.hosts, &POOL, or_default(name, "*/Resources")).await {
                Err(missing @ Error::NotFound { .. }) if name.contains('/') => {
                    self.root_pool(datacenter, name).await?.ok_or(missing)?
                }
                found => found?,
            };
            let owner = self.properties(&moref, &["owner"]).await?.require_ref("owner")?;
            Ok(ResourcePool { moref, owner })
        };
        self.memo.get(&[&datacenter.moref.id, name], lookup).await
    }

    async fn root_pool(&self, datacenter: &Datacenter, path: &str) -> Result<Option<MoRef>> {
        match self.search(&datacenter.hosts, &COMPUTE, path).await {
            Err(Error::NotFound { .. }) => Ok(None),
            owner => Ok(self.properties(&owner?, &["resourcePool"]).await?.ref_at("resourcePool")),
        }
    }

    pub async fn compute_cluster(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        self.resolve(&datacenter.hosts, &CLUSTER, name).await
    }

    /// The default is the only one.
    pub async fn datastore(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        self.resolve(&datacenter.datastores, &DATASTORE, or_default(name, "*")).await
    }

    /// The template with this instance UUID, or else this name.
    pub async fn find_template(&self, datacenter: &Datacenter, name: &str) -> Result<MoRef> {
        let lookup = async {
            if is_uuid(name)
                && let Some(template) = self.find_vm_by_instance_uuid(Some(datacenter), name).await?
            {
                return Ok(template);
            }
            self.search(&datacenter.vms, &TEMPLATE, name).await
        };
        self.memo.get(&[TEMPLATE.noun, &datacenter.moref.id, name], lookup).await
    }

    pub async fn host_name(&self, host: &MoRef) -> Result<String> {
        let lookup = async { self.properties(host, &["name"]).await?.require("name") };
        self.memo.get(&["host", &host.id], lookup).await
    }

    /// Has every name resolved afresh. A failed clone, and a cached object found gone, do so unasked.
    pub fn forget_inventory(&self) {
        self.memo.clear();
    }

    /// For the result of a call on an object that came from the cache.
    pub(super) fn forgetting_if_gone<T>(&self, result: Result<T>) -> Result<T> {
        if matches!(result, Err(Error::Gone(_))) {
            self.forget_inventory();
        }
        result
    }

    async fn resolve(&self, root: &Found, kind: &Kind, name: &str) -> Result<MoRef> {
        self.memo.get(&[kind.noun, &root.moref.id, name], self.search(root, kind, name)).await
    }

    async fn search(&self, root: &Found, kind: &Kind, name: &str) -> Result<MoRef> {
        // A plain path needs no listing, and may lead into another datacenter.
        if is_plain_path(name)
            && let Some(found) = self.at_path(name).await?.filter(|found| kind.types.contains(&&*found.kind))
        {
            return Ok(found);
        }
        self.search_listing(&self.tree(root).await?, kind, name).await
    }

    /// An ID may be that of an object in another datacenter.
    async fn search_listing(&self, tree: &Tree, kind: &Kind, name: &str) -> Result<MoRef> {
        let missing = match tree.find(kind, name) {
            Err(missing @ Error::NotFound { .. }) => missing,
            found => return Ok(found?.moref),
        };
        let (named_type, id) = name.split_once(':').map_or((None, name), |(type_, id)| (Some(type_), id));
        for type_ in kind.types.iter().filter(|type_| named_type.map_or(is_id(id), |named| named == **type_))
        {
            let moref = MoRef::new(*type_, id);
            if unless_gone(self.properties(&moref, &["name"]).await)?.is_some() {
                return Ok(moref);
            }
        }
        Err(missing)
    }

    /// Of several objects with one path, as port groups can have, vCenter gives any one.
    async fn at_path(&self, path: &str) -> Result<Option<MoRef>> {
        let request = Element::method("FindByInventoryPath", &self.well_known("searchIndex").await?)
            .field("inventoryPath", path.trim_end_matches('/'));
        Ok(self.read(&request).await?.ref_at("returnval"))
    }

    /// Lists the folders below `root`, what they hold, and resource pools, in one search.
    async fn tree(&self, root: &Found) -> Result<Tree> {
        let steps = [
            step("children", "Folder", "childEntity", &["children", "rootPool"]),
            step("rootPool", "ComputeResource", "resourcePool", &["pools"]),
            step("pools", "ResourcePool", "resourcePool", &["pools"]),
        ];
        let search = vec![wanted("ManagedEntity", &["name", "parent"]), start_at(&root.moref, steps)];
        let mut tree = Tree { root: root.moref.clone(), root_path: root.path.clone(), nodes: [].into() };
        for object in self.forgetting_if_gone(self.retrieve(search).await)? {
            let properties = match object.properties {
                Err(error) if matches!(error, Error::Gone(_)) || error.is_fault("NoPermission") => continue,
                properties => properties?,
            };
            let name = properties.get("name").unwrap_or_default();
            tree.nodes.insert(object.moref, Node { name, parent: properties.ref_at("parent") });
        }
        Ok(tree)
    }
}

fn or_default<'a>(name: &'a str, default: &'a str) -> &'a str {
    if name.is_empty() { default } else { name }
}

fn is_plain_path(name: &str) -> bool {
    name.starts_with('/') && !name.contains('*')
}

/// Whether it has the form of vCenter's own IDs, such as `resgroup-12` or `group-v3`.
fn is_id(text: &str) -> bool {
    const PREFIXES: [&str; 8] =
        ["datacenter", "datastore", "domain", "dvportgroup", "group", "network", "resgroup", "vm"];
    text.split_once('-').is_some_and(|(prefix, number)| {
        let digits = number.trim_start_matches(|letter: char| letter.is_ascii_lowercase());
        PREFIXES.contains(&prefix) && number.len() - digits.len() <= 1 && digits.parse::<u64>().is_ok()
    })
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vcenter::testing::{Answer, Fake, assert_outline};
    use crate::vcenter::{Sessions, Settings};

    #[tokio::test]
    async fn a_template_is_sought_once_by_uuid_then_by_name_and_a_vm_every_time() {
        const UUID: &str = "00000000-0000-0000-0000-00000000000a";
        let fake = Fake::start(|request| match request.name.as_str() {
            "RetrievePropertiesEx" => Answer::Return(format!(
                r#"<returnval><objects><obj type="VirtualMachine">vm-1</obj>
                <propSet><name>name</name><val>{UUID}</val></propSet></objects></returnval>"#
            )),
            _ => Answer::Return(String::new()),
        })
        .await;
        let session = fake.log_in(&Sessions::new(Settings::default()), "right").await.unwrap();
        let folder = || Found { moref: MoRef::new("Folder", "f"), path: "/DC/vm".into() };
        let datacenter = Datacenter {
            moref: MoRef::new("Datacenter", "d"),
            path: "/DC".into(),
            vms: folder(),
            hosts: folder(),
            datastores: folder(),
            networks: folder(),
        };
        for _ in 0..2 {
            assert_eq!(session.find_template(&datacenter, UUID).await.unwrap().id, "vm-1");
            assert_eq!(session.find_vm_by_name(&folder().moref, "a").await, Ok(None));
        }
        assert_outline(
            &Element::new("calls").with_all(fake.state.lock().requests.split_off(2)),
            &format!(
                "calls(
                 FindByUuid(_this=SearchIndex:si datacenter=Datacenter:d uuid={UUID}
                   vmSearch=true instanceUuid=true)
                 RetrievePropertiesEx(_this=PropertyCollector:pc specSet(
                   propSet(type=ManagedEntity pathSet=name pathSet=parent)
                   objectSet(obj=Folder:f skip=false
                     selectSet:TraversalSpec(name=children type=Folder path=childEntity skip=false
                       selectSet(name=children) selectSet(name=rootPool))
                     selectSet:TraversalSpec(name=rootPool type=ComputeResource path=resourcePool skip=false
                       selectSet(name=pools))
                     selectSet:TraversalSpec(name=pools type=ResourcePool path=resourcePool skip=false
                       selectSet(name=pools))))
                   options(maxObjects=1000))
                 FindChild(_this=SearchIndex:si entity=Folder:f name=a)
                 FindChild(_this=SearchIndex:si entity=Folder:f name=a))"
            ),
        );
    }
}
