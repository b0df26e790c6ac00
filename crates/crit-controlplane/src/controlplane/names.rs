//! The names of a new Machine, of its infrastructure object and of its CritConfig.

use kube::ResourceExt;

use super::{Desired, digest};
use crate::api::CritControlPlane;

/// These match the names that the API server makes for `generateName`.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const MAX_PREFIX_LENGTH: usize = 58;

pub struct Names {
    pub machine: String,
    pub infrastructure: String,
    pub config: String,
}

/// The kind of the objects that are cloned from a template of this kind.
pub fn clone_kind(template_kind: &str) -> &str {
    template_kind.strip_suffix("Template").unwrap_or(template_kind)
}

fn prefix(base: &str) -> String {
    format!("{base}-").chars().take(MAX_PREFIX_LENGTH).collect()
}

/// Whether `name` is `base` followed by a generated suffix.
pub fn is_named_after(name: &str, base: &str) -> bool {
    name.strip_prefix(&prefix(base))
        .is_some_and(|suffix| suffix.len() == SUFFIX_LENGTH && !suffix.contains('-'))
}

impl Names {
    pub fn new(plane: &CritControlPlane, desired: &Desired, serial: u64) -> Self {
        let name = |base: &str, role: &str| {
            let hash = digest::hash(&format!(
                "{} {} {serial} {role}",
                plane.uid().unwrap_or_default(),
                desired.digest
            ));
            let letters =
                hash.iter().map(|byte| char::from(SUFFIX_LETTERS[usize::from(*byte) % SUFFIX_LETTERS.len()]));
            prefix(base) + &letters.take(SUFFIX_LENGTH).collect::<String>()
        };
        Self {
            machine: name(&plane.name_any(), "machine"),
            infrastructure: name(&desired.template.name, "infrastructure"),
            config: name(&plane.name_any(), "config"),
        }
    }
}
