//! What a PacketCluster records of its elastic IP, and whether Keelson reserved that.
//!
//! A user brings an address by giving it the cluster's tag, so that tag does not say who reserved it.

use keelson_core::{Failure, Record, Recorded, has_intent};
use kube::ResourceExt;
use kube::api::ApiResource;
use serde::{Deserialize, Serialize};

use super::Pass;
use crate::api::PacketCluster;
use crate::metal::{ElasticIp, Id};

pub const RECORD: Record<Facts> = Record::new("keelson/elastic-ip");

const MARK_PREFIX: &str = "keelson:reserved-by:";

#[derive(Default, Deserialize, Serialize)]
pub struct Facts {
    /// The name in the address's tag, so that deletion needs no Cluster.
    pub cluster: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Id>,
    /// Keelson reserved the address with this ID.
    #[serde(default)]
    pub reserved: bool,
    /// The second tag of every address that was requested for this object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
}

impl Facts {
    /// Empty unless the object has a record of its own.
    pub fn of(object: &PacketCluster) -> Self {
        RECORD.read(&object.metadata).ok().and_then(Recorded::own).unwrap_or_default()
    }

    pub fn names(&self, ip: &ElasticIp) -> bool {
        self.id.as_ref() == Some(&ip.id)
    }
}

/// The recorded mark, which outlives the UID that it was made from.
pub fn mark(object: &PacketCluster) -> String {
    Facts::of(object).mark.unwrap_or_else(|| format!("{MARK_PREFIX}{}", object.uid().unwrap_or_default()))
}

/// The mark on the address, whichever object it was reserved for.
pub fn mark_on(ip: &ElasticIp) -> Option<&String> {
    ip.tags.iter().find(|tag| tag.starts_with(MARK_PREFIX))
}

pub fn is_absent(object: &PacketCluster) -> bool {
    matches!(RECORD.read(&object.metadata), Ok(Recorded::Nothing))
}

/// Whether a release that wrote neither a record nor a mark chose the object's address, or asked for one.
pub async fn was_chosen_unrecorded(pass: &Pass) -> Result<bool, Failure> {
    let object = pass.object();
    if !is_absent(object) {
        return Ok(false);
    }
    if object.spec.endpoint_host().is_none() {
        return Ok(has_intent(&**object));
    }
    // Only an undecoded object still says who wrote which field.
    let stored = pass.fetch_dynamic(&ApiResource::erase::<PacketCluster>(&()), &pass.key().name).await?;
    Ok(stored.iter().flat_map(ResourceExt::managed_fields).any(|entry| {
        let host =
            entry.fields_v1.as_ref().and_then(|it| it.0.pointer("/f:spec/f:controlPlaneEndpoint/f:host"));
        entry.manager.as_deref() == Some(env!("CARGO_PKG_NAME")) && host.is_some()
    }))
}

/// Whether an address that was [chosen so](was_chosen_unrecorded) was also reserved then. It has the one
/// tag that such a release gave, and is younger than the object: what a user brings is there beforehand.
pub fn looks_reserved_for(ip: &ElasticIp, object: &PacketCluster) -> bool {
    let ages = ip.created_at.zip(object.creation_timestamp());
    ip.tags.len() == 1 && ages.is_some_and(|(reserved, created)| reserved.as_second() > created.0.as_second())
}
