//! Describes the allocation and the freeing of a firewall, for this pass and for those that `plan` foresees.

use keelson_core::Change;

use super::drift::Drift;
use crate::gardener::Pass;
use crate::infrastructure::shoot::Shoot;
use crate::metal::Firewall;

/// Stands for a firewall's name until it has been generated.
pub fn name_pattern(pass: &Pass) -> String {
    format!("{}-firewall-*", pass.key().namespace)
}

/// `replaced` is the previous firewall, with what is out of date in it.
pub fn allocation(shoot: &Shoot<'_>, name: &str, replaced: Option<(&Firewall, &Drift)>) -> Change {
    let (config, partition) = (&shoot.firewall, &shoot.owner.partition);
    let detail = format!("{name} ({}, {}) in partition {partition}", config.size, config.image);
    let change = match replaced {
        Some((old, drift)) => {
            drift.add_fields(Change::create("firewall", detail, &format!("it replaces {old}, for {drift}")))
        }
        None => Change::create("firewall", detail, "the shoot has none")
            .with_field("size", (), &config.size)
            .with_field("image", (), &config.image)
            .with_field("networks", (), &config.networks),
    };
    change.named(name)
}

pub fn freeing(firewall: &Firewall, why: &str) -> Change {
    let change = Change::destroy("firewall", firewall.to_string(), why).with_id(&firewall.id);
    if firewall.name().is_empty() { change } else { change.named(firewall.name()) }
}

/// The end of a `create-first` rollover.
pub fn retirement(old: &Firewall) -> Change {
    freeing(old, "its successor takes over once it has phoned home")
}
