//! A digest of a VM's state. It tells whether the VM has changed, without keeping what it was.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::wire::xml::Element;

const GUEST_NICS: &str = "guest.net";
/// The properties of a digest. vCenter changes `config.changeVersion` or `config.modified` with every
/// reconfiguration, so these two stand for the devices and the extraConfig, which are large.
pub(super) const PROPERTIES: [&str; 10] = [
    "runtime.powerState",
    "runtime.connectionState",
    "runtime.host",
    GUEST_NICS,
    "name",
    "config.uuid",
    "config.instanceUuid",
    "config.template",
    "config.changeVersion",
    "config.modified",
];
/// The properties that are subscribed to. The others can wait for a resync, and the configuration of a node
/// changes with every volume that is attached to it.
pub(super) const WATCHED: &[&str] = PROPERTIES.split_at(4).0;

#[derive(Clone, Default)]
pub(super) struct Digest {
    /// The MAC addresses of the VM's own NICs.
    macs: Vec<String>,
    hashes: [u64; PROPERTIES.len()],
}

impl Digest {
    pub fn new(properties: &Element, macs: Vec<String>) -> Self {
        let mut digest = Self { macs, ..Self::default() };
        digest.set_all(properties);
        digest
    }

    /// Takes the result of a read of [`PROPERTIES`]. Returns whether any of them has changed.
    pub fn set_all(&mut self, properties: &Element) -> bool {
        let before = self.hashes;
        for path in PROPERTIES {
            self.set(path, properties.at(path));
        }
        self.hashes != before
    }

    /// Takes the value of one property. Returns whether it has changed, or may have.
    pub fn set(&mut self, path: &str, value: Option<&Element>) -> bool {
        let Some(index) = PROPERTIES.iter().position(|known| *known == path) else { return true };
        let new = match path {
            GUEST_NICS => self.hash_own_nics(value.map_or(&[], |nics| &nics.children)),
            _ => hash(value.map_or("", |value| &value.text)),
        };
        std::mem::replace(&mut self.hashes[index], new) != new
    }

    /// Leaves out the guest's other interfaces, because those of a node change with every pod.
    fn hash_own_nics(&self, reported: &[Element]) -> u64 {
        let state = |mac: &String| {
            let has_mac =
                |nic: &&Element| nic.text_at("macAddress").is_some_and(|it| it.eq_ignore_ascii_case(mac));
            let nic = reported.iter().find(has_mac)?;
            let addresses: Vec<_> = nic.all("ipAddress").map(|address| &address.text).collect();
            Some((nic.text_at("network"), nic.text_at("connected"), addresses))
        };
        hash(self.macs.iter().map(state).collect::<Vec<_>>())
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::super::testing::xml;
    use super::*;

    #[test]
    fn an_address_counts_only_on_one_of_the_vms_own_nics() {
        let nics = |own: &str, of_pod: &str| {
            let nic = |mac, address| {
                format!("<n><ipAddress>{address}</ipAddress><macAddress>{mac}</macAddress></n>")
            };
            xml(&format!("<val>{}{}</val>", nic("ee:ee", of_pod), nic("AA:BB", own)))
        };
        let mut digest = Digest::new(&Element::default(), vec!["aa:bb".into()]);
        let reports = [("192.0.2.1", "192.0.2.8"), ("192.0.2.1", "192.0.2.9"), ("192.0.2.2", "192.0.2.9")];
        let changes = reports.map(|(own, of_pod)| digest.set(GUEST_NICS, Some(&nics(own, of_pod))));
        assert_eq!(changes, [true, false, true]);
    }
}
