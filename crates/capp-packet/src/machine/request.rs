//! Builds the request for a machine's device from its spec. It does no I/O.

use super::identity::CONTROL_PLANE_TAG;
use super::ssh_keys::{self, NotAPublicKey};
use super::{Identity, reservations};
use crate::api::{PacketClusterSpec, PacketMachineSpec, non_blank, non_blank_field};
use crate::metal::{Location, NewDevice, SshKey};

const MAX_TAG_CHARS: usize = 80;
const CUSTOM_IPXE: &str = "custom_ipxe";

/// A mistake in the spec that makes it impossible to create a device.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("spec.ipxeURL is set, so spec.os must be {CUSTOM_IPXE}")]
    Ipxe,
    #[error("the tag {0:?} is longer than {MAX_TAG_CHARS} characters")]
    LongTag(String),
    #[error("the tag {0:?} would mark the device as another machine's")]
    ForeignTag(String),
    #[error("spec.hardwareReservationID is set, but names no reservation")]
    NoReservation,
    #[error(transparent)]
    SshKey(#[from] NotAPublicKey),
}

/// The machine's own location if it has one, and otherwise the cluster's. A facility takes precedence over a
/// metro.
pub fn location(machine: &PacketMachineSpec, cluster: &PacketClusterSpec) -> Option<Location> {
    [(&machine.facility, &machine.metro), (&cluster.facility, &cluster.metro)].into_iter().find_map(
        |(facility, metro)| {
            let facility = non_blank_field(facility.as_ref()).map(Location::facility);
            facility.or_else(|| non_blank_field(metro.as_ref()).map(Location::metro))
        },
    )
}

/// Builds the request. The caller adds the userdata and the hardware reservation.
pub fn build(
    name: &str,
    spec: &PacketMachineSpec,
    location: Location,
    identity: &Identity,
    is_control_plane: bool,
) -> Result<NewDevice, Invalid> {
    if let Some(refusal) = refusals(spec, Some(identity)).into_iter().next() {
        return Err(refusal);
    }
    let keys = ssh_keys::parse(spec.ssh_keys.iter().flatten())?.into_iter();
    Ok(NewDevice {
        hostname: name.into(),
        plan: spec.machine_type.trim().into(),
        operating_system: spec.os.trim().into(),
        location,
        tags: tags(spec, identity, is_control_plane),
        userdata: String::new(),
        billing_cycle: non_blank_field(spec.billing_cycle.as_ref()).map(String::from),
        ipxe_script_url: non_blank_field(spec.ipxe_url.as_ref()).map(String::from),
        hardware_reservation_id: None,
        ssh_keys: keys
            .enumerate()
            .map(|(index, key)| SshKey { key: key.into(), label: format!("{name}-{index}") })
            .collect(),
    })
}

/// Every mistake in the spec. Without an `identity`, the tags that would conflict with it are not found.
pub fn refusals(spec: &PacketMachineSpec, identity: Option<&Identity>) -> Vec<Invalid> {
    let mut found = Vec::new();
    if non_blank_field(spec.ipxe_url.as_ref()).is_some() && spec.os.trim() != CUSTOM_IPXE {
        found.push(Invalid::Ipxe);
    }
    if non_blank_field(spec.hardware_reservation_id.as_ref())
        .is_some_and(|list| reservations::parse(list).is_empty())
    {
        found.push(Invalid::NoReservation);
    }
    found.extend(ssh_keys::parse(spec.ssh_keys.iter().flatten()).err().map(Invalid::from));
    for tag in users_tags(spec).chain(identity.into_iter().flat_map(Identity::tags)) {
        if tag.chars().count() > MAX_TAG_CHARS {
            found.push(Invalid::LongTag(tag));
        } else if identity.is_some_and(|identity| identity.conflicts_with(&tag)) {
            found.push(Invalid::ForeignTag(tag));
        }
    }
    found
}

pub fn users_tags(spec: &PacketMachineSpec) -> impl Iterator<Item = String> {
    spec.tags.iter().flatten().filter_map(|tag| non_blank(tag)).map(String::from)
}

fn tags(spec: &PacketMachineSpec, identity: &Identity, is_control_plane: bool) -> Vec<String> {
    let role = if is_control_plane { CONTROL_PLANE_TAG } else { "kubernetes.io/role:node" };
    let mut tags = Vec::new();
    for tag in users_tags(spec).chain(identity.tags()).chain([role.into()]) {
        if !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    tags
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(mut fields: Value) -> PacketMachineSpec {
        fields["machineType"] = json!("c3.small.x86");
        fields.as_object_mut().unwrap().entry("os").or_insert(json!("ubuntu_24_04"));
        serde_json::from_value(fields).unwrap()
    }

    fn request(fields: Value) -> Result<Value, Invalid> {
        build("web", &spec(fields), Location::facility("da11"), &Identity::sample(), false)
            .map(|request| json!(request))
    }

    #[test]
    fn the_request_has_tags_and_keys_and_leaves_out_what_is_empty() {
        let fields = json!({"billingCycle": "", "ipxeURL": "", "tags": ["a", "", "a"], "sshKeys": ["ssh-ed25519 AAAA\r\n", ""]});
        assert_eq!(
            request(fields).unwrap(),
            json!({
                "hostname": "web", "plan": "c3.small.x86", "operating_system": "ubuntu_24_04", "facility": ["da11"],
                "tags": ["a", "capp:cluster-id:c", "capp:machine-uid:m", "capp:namespace:n", "kubernetes.io/role:node"],
                "ssh_keys": [{"key": "ssh-ed25519 AAAA", "label": "web-0"}],
            })
        );
    }

    #[test]
    fn a_spec_that_cannot_work_is_refused() {
        assert_eq!(request(json!({"ipxeURL": "http://127.0.0.1/boot"})), Err(Invalid::Ipxe));
        assert!(request(json!({"ipxeURL": "http://127.0.0.1/boot", "os": CUSTOM_IPXE})).is_ok());
        assert!(request(json!({"tags": ["é".repeat(80)]})).is_ok());
        assert_eq!(request(json!({"tags": ["x".repeat(81)]})), Err(Invalid::LongTag("x".repeat(81))));
        assert_eq!(
            request(json!({"tags": ["capp:machine-uid:x"]})),
            Err(Invalid::ForeignTag("capp:machine-uid:x".into()))
        );
    }

    #[test]
    fn the_machines_location_overrides_the_clusters_and_a_facility_overrides_a_metro() {
        let cluster = PacketClusterSpec {
            metro: Some("sv".into()),
            facility: Some("sv15".into()),
            ..Default::default()
        };
        let place = |fields| location(&spec(fields), &cluster).unwrap().to_string();
        assert_eq!(place(json!({"metro": ""})), "facility sv15");
        assert_eq!(place(json!({"metro": "da"})), "metro da");
        assert_eq!(place(json!({"metro": "da", "facility": "da11"})), "facility da11");
        assert_eq!(location(&spec(json!({})), &PacketClusterSpec::default()), None);
    }
}
