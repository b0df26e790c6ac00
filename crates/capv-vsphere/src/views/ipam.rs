//! Views of the kinds through which an IPAM provider hands out addresses.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use keelson_capi_types::view;
use serde::Deserialize;

const GROUP: &str = "ipam.cluster.x-k8s.io";

view!(IPAddressClaim, GROUP, "ipaddressclaims");
view!(IPAddress, GROUP, "ipaddresses");

/// A request for one address from a pool.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct IPAddressClaim {
    pub metadata: ObjectMeta,
    status: ClaimStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimStatus {
    address_ref: AddressRef,
    conditions: Vec<ClaimCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ClaimCondition {
    status: String,
    r#type: String,
    reason: String,
    message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct AddressRef {
    name: String,
}

impl IPAddressClaim {
    /// Why the claim has no address yet, if the IPAM provider gives a reason.
    pub fn unbound_reason(&self) -> Option<&str> {
        let ready = self.status.conditions.iter().find(|it| it.r#type == "Ready" && it.status == "False")?;
        [&*ready.message, &*ready.reason].into_iter().find(|text| !text.is_empty())
    }

    /// The name of the [`IPAddress`] that fulfils the claim, once there is one.
    pub fn address_name(&self) -> Option<&str> {
        Some(&*self.status.address_ref.name).filter(|name| !name.is_empty())
    }
}

/// An address that a pool has given to a claim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct IPAddress {
    pub metadata: ObjectMeta,
    /// The address and its network.
    pub spec: IpAddressSpec,
}

/// The address and network of an [`IPAddress`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct IpAddressSpec {
    /// The address, without a prefix length.
    pub address: String,
    /// The length of its network's prefix.
    pub prefix: Option<i64>,
    /// The network's gateway, or empty.
    pub gateway: String,
}
