//! An Infrastructure, and the firewalls that its shoot has had.

use anyhow::Result;
use keelson_harness::demo::cells::nothing;
use keelson_harness::demo::{Row, Tone};

use crate::metal_stack::Turn;
use crate::{Gardener, Shoot, operation};

/// They fit in 80 columns.
pub const COLUMNS: [(&str, usize); 3] = [("NAME", 19), ("STATE", 20), ("IMAGE", 0)];

pub async fn rows(gardener: &Gardener, shoot: &Shoot) -> Result<Vec<Row>> {
    let state = match shoot.find().await?.as_ref().map(operation) {
        None => (Tone::Faint, "gone".to_owned()),
        Some(state) if state.is_empty() => nothing(),
        Some(state) if state.ends_with("Succeeded") => (Tone::Good, state),
        Some(state) => (Tone::Busy, state),
    };
    let mut rows = vec![vec![(Tone::Strong, shoot.name().to_owned()), state]];
    let firewalls = gardener.firewalls();
    for section in gardener.history().0.into_iter().filter(|section| section.turn == Turn::Allocated) {
        rows.push(match firewalls.iter().find(|firewall| firewall.name == section.name) {
            Some(firewall) => vec![
                (Tone::Plain, section.name),
                (
                    if firewall.has_phoned_home() { Tone::Good } else { Tone::Busy },
                    firewall.last_event().to_owned(),
                ),
                (Tone::Plain, firewall.image.clone()),
            ],
            None => vec![(Tone::Faint, section.name), (Tone::Faint, "freed".to_owned())],
        });
    }
    Ok(rows)
}
