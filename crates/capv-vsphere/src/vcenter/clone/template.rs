//! Reads the devices and snapshots of the template that a VM is cloned from.

use crate::vcenter::wire::xml::Element;
use crate::vcenter::{Datacenter, Error, MoRef, Result, Session};

const PROPERTIES: &[&str] = &["snapshot", "config.hardware.device"];

#[derive(Clone, Default)]
pub struct Template {
    pub moref: MoRef,
    pub(super) devices: Vec<Element>,
    pub(super) snapshots: Element,
}

impl Template {
    /// Finds the snapshot with this name, path or ID. The default is the current snapshot. Returns `None` if
    /// the template has no snapshot.
    pub(super) fn snapshot(&self, sought: Option<&str>) -> Result<Option<MoRef>> {
        let all = flatten(&self.snapshots, "rootSnapshotList", "");
        let Some(sought) = sought.filter(|_| !all.is_empty()) else {
            return Ok(self.snapshots.ref_at("currentSnapshot"));
        };
        let is_sought =
            |it: &&Snapshot| [&it.name, &it.path, &it.moref.id].iter().any(|name| *name == sought);
        let found: Vec<_> = all.iter().filter(is_sought).collect();
        match found.as_slice() {
            [only] => Ok(Some(only.moref.clone())),
            [] => {
                let paths: Vec<_> = all.iter().map(|snapshot| format!("{:?}", snapshot.path)).collect();
                Err(Error::Invalid(format!(
                    "the template has no snapshot {sought:?}; it has {}",
                    paths.join(", ")
                )))
            }
            [first, second, ..] => {
                let [first, second] = [first, second].map(|it| format!("{} ({})", it.path, it.moref.id));
                Err(Error::Ambiguous { kind: "snapshot", sought: sought.into(), first, second })
            }
        }
    }
}

struct Snapshot {
    moref: MoRef,
    name: String,
    /// Its ancestors' names and its own, joined by slashes.
    path: String,
}

/// The snapshots in a node's `list`, and all below them.
fn flatten(node: &Element, list: &str, prefix: &str) -> Vec<Snapshot> {
    let mut snapshots = Vec::new();
    for child in node.children.iter().filter(|child| child.name == list) {
        let name: String = child.get("name").unwrap_or_default();
        let path = format!("{prefix}{name}");
        let below = flatten(child, "childSnapshotList", &format!("{path}/"));
        snapshots.extend(child.ref_at("snapshot").map(|moref| Snapshot { moref, name, path }));
        snapshots.extend(below);
    }
    snapshots
}

impl Session {
    /// Reads the template with this instance UUID, name or path. Only its reference is cached.
    pub async fn template(&self, datacenter: &Datacenter, name: &str) -> Result<Template> {
        let read = async || {
            let moref = self.find_template(datacenter, name).await?;
            let properties = self.forgetting_if_gone(self.properties(&moref, PROPERTIES).await)?;
            Ok((moref, properties))
        };
        let (moref, properties) = match read().await {
            // The cached template is gone. Another with the same name may have replaced it.
            Err(Error::Gone(_)) => read().await?,
            result => result?,
        };
        Ok(Template {
            moref,
            devices: properties.items("config.hardware.device").to_vec(),
            snapshots: properties.at("snapshot").cloned().unwrap_or_default(),
        })
    }
}
