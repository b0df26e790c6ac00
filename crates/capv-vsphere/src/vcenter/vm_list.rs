//! Lists every VM that the account can see.

use super::properties::{object_spec, property_spec, traversal, visible};
use super::wire::xml::Element;
use super::{MoRef, Result, Session};

/// Bootstrap data makes a VM's extra configuration large, so it is read in batches.
const CONFIGURATIONS_AT_ONCE: usize = 50;

/// The identifiers of a VM.
pub struct Listed {
    pub moref: MoRef,
    pub name: String,
    pub bios_uuid: Option<String>,
    pub instance_uuid: Option<String>,
}

impl Session {
    /// Lists the VMs of every datacenter, without templates.
    pub async fn all_vms(&self) -> Result<Vec<Listed>> {
        let traversals = [
            traversal("children", "Folder", "childEntity", &["children", "vms"]),
            traversal("vms", "Datacenter", "vmFolder", &["children"]),
        ];
        let properties = property_spec(
            "VirtualMachine",
            &["name", "config.uuid", "config.instanceUuid", "config.template"],
        );
        let found = self
            .retrieve(vec![properties, object_spec(&self.service_object("rootFolder").await?, traversals)])
            .await?;
        let vms = visible(found)?.into_iter().filter(|(_, vm)| vm.get("config.template") != Some(true));
        let listed = |(moref, vm): (MoRef, Element)| Listed {
            moref,
            name: vm.get("name").unwrap_or_default(),
            bios_uuid: vm.get("config.uuid"),
            instance_uuid: vm.get("config.instanceUuid"),
        };
        Ok(vms.map(listed).collect())
    }

    /// Returns the `vms` whose extra configuration has an entry for which `matches` is true.
    pub async fn vms_with<'a>(
        &self,
        vms: &'a [Listed],
        matches: impl Fn(&str, &str) -> bool,
    ) -> Result<Vec<&'a Listed>> {
        let is_match = |option: &Element| {
            option.text_at("key").zip(option.text_at("value")).is_some_and(|(key, value)| matches(key, value))
        };
        let mut found = Vec::new();
        for batch in vms.chunks(CONFIGURATIONS_AT_ONCE) {
            let starts = batch.iter().map(|vm| object_spec(&vm.moref, []));
            let search = [property_spec("VirtualMachine", &["config.extraConfig"])]
                .into_iter()
                .chain(starts)
                .collect();
            for (moref, properties) in visible(self.retrieve(search).await?)? {
                if properties.items("config.extraConfig").iter().any(is_match) {
                    found.extend(batch.iter().find(|vm| vm.moref == moref));
                }
            }
        }
        Ok(found)
    }
}
