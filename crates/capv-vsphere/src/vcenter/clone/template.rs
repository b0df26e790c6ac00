//! What a clone needs to know of its source.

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
    /// The snapshot with this name or id, or else the current one.
    pub(super) fn snapshot(&self, name: Option<&str>) -> Result<Option<MoRef>> {
        let Some(name) = name else { return Ok(self.snapshots.ref_at("currentSnapshot")) };
        let is_named =
            |node: &&Element| [node.text_at("name"), node.text_at("snapshot")].contains(&Some(name));
        let mut found =
            self.snapshots.descendants().filter(is_named).filter_map(|node| node.ref_at("snapshot"));
        match (found.next(), found.next()) {
            (only, None) => Ok(only),
            _ => Err(Error::Invalid(format!("the template has more than one snapshot named {name:?}"))),
        }
    }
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
            // It may have been replaced by another of the same name.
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
