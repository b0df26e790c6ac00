//! Decides whether a device belongs to a machine. The evidence is the device's tags, the machine's record and
//! the claims of other machines.

use keelson_core::{Cache, Claim, Failure, Index, Key, Ownership, Recorded, has_intent};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::record::{DeviceRecord, RECORD, recorded_device};
use super::status::reason;
use super::{Identity, Pass, provider_id};
use crate::api::PacketMachine;
use crate::metal::{Device, Id};

/// Indexes machines by their device's ID. Machines that have requested a device and have no ID yet are
/// indexed under [`ORDERED`].
const BY_DEVICE: Index<PacketMachine> = Index {
    name: "device",
    term: |meta, machine| {
        let named = recorded_device(meta).ok().flatten().or_else(|| provider_id::device_of(machine?).ok()?);
        named.map(|id| id.to_string()).or_else(|| has_intent(machine?).then(|| ORDERED.into()))
    },
};
const ORDERED: &str = "ordered";

/// Stores the machine's identity and its device ID together.
pub fn record(machine: &mut PacketMachine, identity: Option<&Identity>, device: Option<&Id>) {
    match identity {
        Some(identity) => identity.record(machine),
        None => Identity::forget(machine),
    }
    RECORD.write(&mut machine.metadata, &DeviceRecord { id: device.cloned() });
}

/// Checks whether the device belongs to the machine of this pass. The machine's device would have the tags of
/// one of `identities`.
pub fn check_ownership(
    pass: &Pass,
    machines: &Cache<PacketMachine>,
    identities: &[Identity],
    device: &Device,
) -> Result<Ownership, Failure> {
    Ok(reason_to_reject(pass, machines, identities, device)?.map_or(Ownership::Ours, |cause| {
        let refusal = Failure::new(format!("claim device {}", device.id), cause);
        Ownership::Foreign(refusal.with_reason(reason::CLAIMED))
    }))
}

fn reason_to_reject(
    pass: &Pass,
    machines: &Cache<PacketMachine>,
    identities: &[Identity],
    device: &Device,
) -> Result<Option<String>, Failure> {
    let machine = &**pass.object();
    let is_tagged = identities.iter().any(|identity| identity.matches_tags(device));
    let own = claim(machine, identities, device);
    let claim_of = |other: &PacketMachine| claim(other, Identity::recorded(other).as_slice(), device);
    let is_other = |meta: &ObjectMeta| Key::of(meta) != *pass.key();

    // The tags and the record both name a namespace. Without either, a competing machine can be in any
    // namespace.
    let others = if is_tagged || own >= Some(Claim::Record) {
        pass.list_indexed(machines, BY_DEVICE, device.id.as_str(), |meta, _| is_other(meta))?
    } else {
        pass.list_unwatched(machines, |meta, other| is_other(meta) && other.and_then(claim_of).is_some())?
    };
    let mut claims = others.iter().filter_map(|other| Some((claim_of(other)?, &other.metadata)));
    let competitor = match own {
        Some(own) => own.other_claimant(claims),
        None => claims.next().map(|(_, meta)| Key::of(meta)),
    };
    if let Some(competitor) = competitor {
        return Ok(Some(format!("PacketMachine {competitor} has it; delete the machine that is a copy")));
    }
    if !is_tagged {
        return reason_to_reject_untagged(machine, own, device);
    }
    if own.is_some() || device.hostname == machine.name_any() {
        return Ok(None);
    }
    // A replacement machine with the same tags may have ordered this device and not recorded it yet.
    let awaiting = pass.list_indexed(machines, BY_DEVICE, ORDERED, |meta, other| {
        is_other(meta)
            && meta.deletion_timestamp.is_none()
            && other.and_then(Identity::recorded).is_some_and(|identity| identity.matches_tags(device))
    })?;
    Ok(awaiting.first().map(|other| format!("PacketMachine {} has ordered it", Key::of(&other.metadata))))
}

/// Returns the reason to reject a device that lacks the machine's tags and that no other machine claims.
fn reason_to_reject_untagged(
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
        Recorded::Own(DeviceRecord { id: Some(id) }) if id != device.id => {
            Some(format!("this machine has device {id}; {fix}"))
        }
        _ => None,
    })
}

/// How strong the machine's claim to the device is. `None` if the machine does not name the device, or if the
/// tags name another machine.
fn claim(machine: &PacketMachine, identities: &[Identity], device: &Device) -> Option<Claim> {
    let names_device = |id: Result<Option<Id>, Failure>| id.is_ok_and(|id| id.as_ref() == Some(&device.id));
    let named = if names_device(recorded_device(&machine.metadata)) {
        Claim::Record
    } else {
        names_device(provider_id::device_of(machine)).then_some(Claim::Spec)?
    };
    if !identities.iter().any(|identity| identity.matches_tags(device))
        && Identity::is_contradicted_by(machine, device)
    {
        return None;
    }
    // A copy can have the same owner and therefore the same tags. It cannot also have the same name.
    let has_namespace = Identity::machine_of(device).is_some_and(|tagged| !tagged.namespace.is_empty());
    Some(if has_namespace && device.hostname == machine.name_any() { Claim::Marks } else { named })
}
