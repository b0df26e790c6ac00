//! A plane and its Machines, beside their devices.

use anyhow::Result;
use keelson_e2e_packet::demo::table::at_metal;
use keelson_harness::Object;
use keelson_harness::demo::cells::nothing;
use keelson_harness::demo::{Row, Tone};

use crate::{Crit, Plane, Transition, has_node};

/// Together, the columns fit in 80 characters.
pub const COLUMNS: [(&str, usize); 5] =
    [("NAME", 24), ("VERSION", 8), ("ZONE", 4), ("STATE", 11), ("AT METAL", 0)];

/// A row for the plane, and a row for each Machine that it has ever had, except for those in `forgotten`.
pub async fn rows(crit: &Crit, plane: &Plane, forgotten: &[&str]) -> Result<Vec<Row>> {
    let (history, machines, devices) =
        (crit.history().await?, plane.machines().await?, crit.packet()?.devices());
    let mut rows = vec![plane_row(plane.name(), plane.find().await?.as_ref())];
    let created = history
        .0
        .iter()
        .filter(|section| section.transition == Transition::Created)
        .map(|section| &section.machine);
    for machine in created.filter(|machine| !forgotten.contains(&machine.name())) {
        let now = machines.iter().find(|now| now.name() == machine.name());
        let tone = if now.is_some() { Tone::Plain } else { Tone::Faint };
        let hostname = machine.text("/spec/infrastructureRef/name");
        rows.push(vec![
            (tone, machine.name().to_owned()),
            (tone, machine.text("/spec/version").to_owned()),
            (tone, machine.text("/spec/failureDomain").to_owned()),
            state(now),
            at_metal(&devices.iter().filter(|device| device.hostname == hostname).collect::<Vec<_>>()),
        ]);
    }
    Ok(rows)
}

fn plane_row(name: &str, plane: Option<&Object>) -> Row {
    let version = plane.map(|plane| plane.text("/status/version")).filter(|version| !version.is_empty());
    let state = plane.map_or((Tone::Faint, "gone"), |plane| {
        let doing =
            ["Deleting", "Remediating", "RollingOut", "ScalingUp"].into_iter().find(|type_| plane.is(type_));
        match doing {
            Some(doing) => (Tone::Busy, doing),
            None if plane.is("Available") => (Tone::Good, "Available"),
            None => (Tone::Faint, "Starting"),
        }
    });
    vec![
        (Tone::Strong, name.to_owned()),
        version.map_or_else(nothing, |version| (Tone::Plain, version.to_owned())),
        (Tone::Plain, String::new()),
        (state.0, state.1.to_owned()),
    ]
}

fn state(machine: Option<&Object>) -> (Tone, String) {
    let (tone, state) = match machine {
        None => (Tone::Faint, "gone"),
        Some(machine) if machine.is_deleting() => (Tone::Busy, "Deleting"),
        Some(machine) if machine.condition("HealthCheckSucceeded").status == "False" => (Tone::Bad, "Failed"),
        Some(machine) if has_node(machine) => (Tone::Good, "Running"),
        Some(machine) if machine.text("/spec/bootstrap/dataSecretName").is_empty() => {
            (Tone::Faint, "Pending")
        }
        Some(_) => (Tone::Busy, "Booting"),
    };
    (tone, state.to_owned())
}
