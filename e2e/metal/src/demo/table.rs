//! The demo's table, which shows an Infrastructure and every firewall that its shoot has had.

use anyhow::Result;
use keelson_harness::demo::cells::nothing;
use keelson_harness::demo::{Row, Tone};

use crate::metal_stack::Transition;
use crate::{Gardener, Shoot, operation};

/// The column titles and widths. The table fits in 80 characters.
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
    for entry in gardener.history().0.into_iter().filter(|entry| entry.transition == Transition::Allocated) {
        rows.push(match firewalls.iter().find(|firewall| firewall.name == entry.name) {
            Some(firewall) => vec![
                (Tone::Plain, entry.name),
                (
                    if firewall.has_phoned_home() { Tone::Good } else { Tone::Busy },
                    firewall.last_event().to_owned(),
                ),
                (Tone::Plain, firewall.image.clone()),
            ],
            None => vec![(Tone::Faint, entry.name), (Tone::Faint, "freed".to_owned())],
        });
    }
    Ok(rows)
}
