//! Whether a device is a machine's: by its tags, the machine's record, and the claims of other machines.

use keelson_core::{Cache, Claim, Failure, Index, Key, Ownership, Record, Recorded, has_intent};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::status::reason;
use super::{Identity, Pass, provider_id};
use crate::api::PacketMachine;
use crate::metal::{Device, Id};

/// Written together with the [`Identity`], so it also tells whether that came with a copy.
pub const RECORD: Record<Facts> = Record::new("keelson/device");

#[derive(Deserialize, Serialize)]
pub struct Facts {
    /// None while the device has only been ordered.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Id>,
}

/// Machines by the device that they name. Those that have ordered one and name none are under [`ORDERED`].
const BY_DEVICE: Index<PacketMachine> = Index {
    name: "device",
    term: |meta, machine| {
        let named = recorded(meta).ok().flatten().or_else(|| provider_id::device_of(machine?).ok()?);
        named.map(|id| id.to_string()).or_else(|| has_intent(machine?).then(|| ORDERED.into()))
    },
};
const ORDERED: &str = "ordered";

/// The device in the machine's own record.
pub fn recorded(meta: &ObjectMeta) -> Result<Option<Id>, Failure> {
    Ok(RECORD.read(meta)?.own().and_then(|facts| facts.id))
}

pub fn record(machine: &mut PacketMachine, identity: Option<&Identity>, device: Option<&Id>) {
    match identity {
        Some(identity) => identity.record(machine),
        None => Identity::forget(machine),
    }
    RECORD.write(&mut machine.metadata, &Facts { id: device.cloned() });
}

/// Judges a device for the machine of the pass, whose own would bear one of `identities`.
pub fn prove(
    pass: &Pass,
    machines: &Cache<PacketMachine>,
    identities: &[Identity],
    device: &Device,
) -> Result<Ownership, Failure> {
    Ok(objection(pass, machines, identities, device)?.map_or(Ownership::Ours, |cause| {
        let refusal = Failure::new(format!("claim device {}", device.id), cause);
        Ownership::Foreign(refusal.with_reason(reason::CLAIMED))
    }))
}

fn objection(
    pass: &Pass,
    machines: &Cache<PacketMachine>,
    identities: &[Identity],
    device: &Device,
) -> Result<Option<String>, Failure> {
    let machine = &**pass.object();
    let is_tagged = identities.iter().any(|identity| identity.marks(device));
    let own = claim(machine, identities, device);
    let claim_of = |other: &PacketMachine| claim(other, Identity::recorded(other).as_slice(), device);
    let is_other = |meta: &ObjectMeta| Key::of(meta) != *pass.key();

    // The tags and the record each hold a namespace. Without them, a rival may be in any.
    let others = if is_tagged || own >= Some(Claim::Record) {
        pass.list_indexed(machines, BY_DEVICE, device.id.as_str(), |meta, _| is_other(meta))?
    } else {
        pass.list_unwatched(machines, |meta, other| is_other(meta) && other.and_then(claim_of).is_some())?
    };
    let mut claims = others.iter().filter_map(|other| Some((claim_of(other)?, &other.metadata)));
    let rival = match own {
        Some(own) => own.other_claimant(claims),
        None => claims.next().map(|(_, meta)| Key::of(meta)),
    };
    if let Some(rival) = rival {
        return Ok(Some(format!("PacketMachine {rival} has it; delete the machine that is a copy")));
    }
    if !is_tagged {
        return objection_to_untagged(machine, own, device);
    }
    if own.is_some() || device.hostname == machine.name_any() {
        return Ok(None);
    }
    // A successor with the same tags may have ordered it, and not yet recorded it.
    let awaiting = pass.list_indexed(machines, BY_DEVICE, ORDERED, |meta, other| {
        is_other(meta)
            && meta.deletion_timestamp.is_none()
            && other.and_then(Identity::recorded).is_some_and(|identity| identity.marks(device))
    })?;
    Ok(awaiting.first().map(|other| format!("PacketMachine {} has ordered it", Key::of(&other.metadata))))
}

/// Why a device that lacks the machine's tags is not its own, although no other machine here claims it.
fn objection_to_untagged(
    machine: &PacketMachine,
    own: Option<Claim>,
    device: &Device,
) -> Result<Option<String>, Failure> {
    if own.is_none() {
        let whose = Identity::machine_of(device)
            .map_or_else(|| "not this machine's".into(), |tagged| format!("those of Machine {tagged}"));
        return Ok(Some(format!(
            "its tags are {whose}; delete this machine, or correct the tags if the device is meant for it"
        )));
    }
    let fix =
        format!("if the device is meant for this machine, remove the annotation {}", RECORD.annotation());
    Ok(match RECORD.read(&machine.metadata)? {
        Recorded::Copied { from, facts } if facts.id.as_ref() == Some(&device.id) => {
            Some(format!("this machine is a copy of PacketMachine {from}, which has it; {fix}"))
        }
        Recorded::Own(Facts { id: Some(id) }) if id != device.id => {
            Some(format!("this machine has device {id}; {fix}"))
        }
        _ => None,
    })
}

/// None unless the machine names the device, and the tags do not say that it is another's.
fn claim(machine: &PacketMachine, identities: &[Identity], device: &Device) -> Option<Claim> {
    let is_it = |id: Result<Option<Id>, Failure>| id.is_ok_and(|id| id.as_ref() == Some(&device.id));
    let named = if is_it(recorded(&machine.metadata)) {
        Claim::Record
    } else {
        is_it(provider_id::device_of(machine)).then_some(Claim::Spec)?
    };
    if !identities.iter().any(|identity| identity.marks(device)) && Identity::rules_out(machine, device) {
        return None;
    }
    // A copy may have the same owner, and so the same tags. It cannot have the same name too.
    let has_namespace = Identity::machine_of(device).is_some_and(|tagged| !tagged.namespace.is_empty());
    Some(if has_namespace && device.hostname == machine.name_any() { Claim::Marks } else { named })
}
