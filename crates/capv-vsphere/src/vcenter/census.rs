//! Reads a little of every VM that the account can see.

use super::properties::{start_at, step, visible, wanted};
use super::wire::xml::Element;
use super::{MoRef, Result, Session};

/// Bootstrap data makes the extra configuration of a VM large.
const CONFIGURATIONS_AT_ONCE: usize = 50;

/// What tells one VM from another.
pub struct Listed {
    pub moref: MoRef,
    pub name: String,
    pub bios_uuid: Option<String>,
    pub instance_uuid: Option<String>,
}

impl Session {
    /// In every datacenter, and without templates.
    pub async fn all_vms(&self) -> Result<Vec<Listed>> {
        let steps = [
            step("children", "Folder", "childEntity", &["children", "vms"]),
            step("vms", "Datacenter", "vmFolder", &["children"]),
        ];
        let properties =
            wanted("VirtualMachine", &["name", "config.uuid", "config.instanceUuid", "config.template"]);
        let found =
            self.retrieve(vec![properties, start_at(&self.well_known("rootFolder").await?, steps)]).await?;
        let vms = visible(found)?.into_iter().filter(|(_, vm)| vm.get("config.template") != Some(true));
        let listed = |(moref, vm): (MoRef, Element)| Listed {
            moref,
            name: vm.get("name").unwrap_or_default(),
            bios_uuid: vm.get("config.uuid"),
            instance_uuid: vm.get("config.instanceUuid"),
        };
        Ok(vms.map(listed).collect())
    }

    /// Those of `vms` whose extra configuration has a key and a value that `matches`.
    pub async fn vms_with<'a>(
        &self,
        vms: &'a [Listed],
        matches: impl Fn(&str, &str) -> bool,
    ) -> Result<Vec<&'a Listed>> {
        let is_it = |option: &Element| {
            option.text_at("key").zip(option.text_at("value")).is_some_and(|(key, value)| matches(key, value))
        };
        let mut found = Vec::new();
        for some in vms.chunks(CONFIGURATIONS_AT_ONCE) {
            let starts = some.iter().map(|vm| start_at(&vm.moref, []));
            let search =
                [wanted("VirtualMachine", &["config.extraConfig"])].into_iter().chain(starts).collect();
            for (moref, properties) in visible(self.retrieve(search).await?)? {
                if properties.items("config.extraConfig").iter().any(is_it) {
                    found.extend(some.iter().find(|vm| vm.moref == moref));
                }
            }
        }
        Ok(found)
    }
}
