//! The parts of requests and replies that the provider uses. The API's description makes every reply field
//! optional.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use k8s_openapi::jiff::Timestamp;
use keelson_cloud::nullable;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use uuid::fmt::Hyphenated;

use super::Error;

/// The UUID of a resource, in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct Id(String);

#[derive(Debug, thiserror::Error)]
#[error("not a UUID")]
pub struct NotAnId;

impl Id {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Id {
    type Err = NotAnId;

    fn from_str(text: &str) -> Result<Self, NotAnId> {
        text.parse::<Hyphenated>().map(|uuid| Self(uuid.to_string())).map_err(|_| NotAnId)
    }
}

impl TryFrom<String> for Id {
    type Error = NotAnId;

    fn try_from(text: String) -> Result<Self, NotAnId> {
        text.parse()
    }
}

impl Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Device {
    pub id: Id,
    /// A string instead of an enum, so that a new state is not a decoding error.
    #[serde(default, deserialize_with = "nullable")]
    pub state: String,
    #[serde(default, deserialize_with = "nullable")]
    pub hostname: String,
    #[serde(default, deserialize_with = "nullable")]
    pub tags: Vec<String>,
    #[serde(default, deserialize_with = "nullable")]
    pub ip_addresses: Vec<DeviceAddress>,
    #[serde(default, deserialize_with = "nullable")]
    pub facility: Place,
    #[serde(default, deserialize_with = "nullable")]
    pub metro: Place,
    created_at: Option<String>,
}

impl Device {
    pub fn created_at(&self) -> Option<Timestamp> {
        self.created_at.as_ref()?.parse().ok()
    }

    /// Whether the device is being provisioned for the first time.
    pub fn is_pending(&self) -> bool {
        matches!(self.state.as_str(), "new" | "queued" | "provisioning")
    }

    /// Whether the device has been deleted. It may still be visible while it is wiped.
    pub fn is_deleted(&self) -> bool {
        matches!(self.state.as_str(), "deprovisioning" | "deleted")
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct DeviceAddress {
    #[serde(default, deserialize_with = "nullable")]
    pub address: String,
    #[serde(default, deserialize_with = "nullable")]
    pub public: bool,
}

/// A metro or a facility.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Place {
    pub code: Option<String>,
}

impl Place {
    /// The place's code, if it is known and is not the wanted one.
    pub fn other_than(&self, wanted: &str) -> Option<&str> {
        self.code
            .as_deref()
            .map(str::trim)
            .filter(|code| !code.is_empty() && !code.eq_ignore_ascii_case(wanted))
    }
}

/// Where a resource is created. It serialises in the form that a device request needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Location {
    Metro(String),
    Facility([String; 1]),
}

impl Location {
    pub fn metro(code: &str) -> Self {
        Self::Metro(code.into())
    }

    pub fn facility(code: &str) -> Self {
        Self::Facility([code.into()])
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Metro(code) => write!(f, "metro {code}"),
            Self::Facility([code]) => write!(f, "facility {code}"),
        }
    }
}

/// The request for a device. It does not implement `Debug`, because the userdata holds secrets.
#[derive(Serialize)]
pub struct NewDevice {
    pub hostname: String,
    pub plan: String,
    pub operating_system: String,
    #[serde(flatten)]
    pub location: Location,
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub userdata: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub billing_cycle: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipxe_script_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware_reservation_id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ssh_keys: Vec<SshKey>,
}

#[derive(Serialize)]
pub struct SshKey {
    pub key: String,
    pub label: String,
}

/// An entry of a project's address list, of any type.
#[derive(Debug, Deserialize)]
pub struct IpReservation {
    pub id: Id,
    address: Option<String>,
    #[serde(default, deserialize_with = "nullable")]
    tags: Vec<String>,
    #[serde(default, deserialize_with = "nullable")]
    assignments: Vec<IgnoredAny>,
    #[serde(default, deserialize_with = "nullable")]
    metro: Place,
    created_at: Option<String>,
}

impl IpReservation {
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }

    pub fn is(&self, address: &str) -> bool {
        self.address.as_deref() == Some(address)
    }
}

#[derive(Clone, Debug)]
pub struct ElasticIp {
    pub id: Id,
    pub address: IpAddr,
    pub is_assigned: bool,
    pub metro: Place,
    pub tags: Vec<String>,
    pub created_at: Option<Timestamp>,
}

impl TryFrom<IpReservation> for ElasticIp {
    type Error = Error;

    fn try_from(reservation: IpReservation) -> Result<Self, Error> {
        let IpReservation { id, address, tags, assignments, metro, created_at } = reservation;
        let created_at = created_at.and_then(|time| time.parse().ok());
        match address.and_then(|address| address.parse().ok()) {
            Some(address) => {
                Ok(Self { id, address, is_assigned: !assignments.is_empty(), metro, tags, created_at })
            }
            None => Err(Error::BadReply(format!(
                "IP reservation {id} has no valid address; it may await approval"
            ))),
        }
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct BgpConfig {
    /// The API also answers 200 for a project without a configuration. The ID is then empty.
    #[serde(default, deserialize_with = "nullable")]
    id: String,
    status: Option<String>,
}

impl BgpConfig {
    pub fn is_usable(&self) -> bool {
        !self.id.is_empty() && self.status.as_deref() != Some("disabled")
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct BgpSessions {
    #[serde(default, deserialize_with = "nullable")]
    bgp_sessions: Vec<BgpSession>,
}

#[derive(Debug, Deserialize)]
struct BgpSession {
    address_family: Option<String>,
}

impl BgpSessions {
    pub fn has_ipv4(&self) -> bool {
        self.bgp_sessions.iter().any(|session| session.address_family.as_deref() == Some("ipv4"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_device_needs_an_id_and_nothing_else() {
        let sparse =
            json!({"id": "0A1B2C3D-0000-4000-8000-000000000001", "tags": null, "metro": {"href": "/m"}});
        let device: Device = serde_json::from_value(sparse).unwrap();
        assert_eq!((device.id.as_str(), device.metro.code), ("0a1b2c3d-0000-4000-8000-000000000001", None));
        assert!(serde_json::from_value::<Device>(json!({})).is_err());
        assert!(serde_json::from_value::<Device>(json!({"id": "../projects"})).is_err());
    }
}
