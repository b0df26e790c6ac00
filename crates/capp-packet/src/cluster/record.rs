//! The annotations of a PacketCluster that record its elastic IP and decide whether it is released.
//!
//! A user can supply an address by giving it the cluster's tag. So that tag does not show who reserved the
//! address, and Keelson adds a second tag, the *reservation tag*.

use keelson_conditions::finalizers;
use keelson_core::{Failure, Record, Recorded, has_intent, values};
use kube::ResourceExt;
use kube::api::ApiResource;
use serde::{Deserialize, Serialize};

use super::{FINALIZER, Pass};
use crate::api::PacketCluster;
use crate::metal::{ElasticIp, Id};

pub const RECORD: Record<AddressRecord> = Record::new("keelson/elastic-ip");

/// `false` keeps an address that Keelson reserved. `true` releases an address that somebody else reserved.
const RELEASE_ANNOTATION: &str = "keelson/release-elastic-ip";

const RESERVATION_TAG_PREFIX: &str = "keelson:reserved-by:";

#[derive(Default, Deserialize, Serialize)]
pub struct AddressRecord {
    /// The cluster name in the address's tag. It is recorded so that deletion does not need the Cluster.
    pub cluster: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Id>,
    /// Whether Keelson reserved the address with this ID.
    #[serde(default)]
    pub reserved: bool,
    /// The reservation tag of every address that was requested for this object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
    /// The reservation tag that a request will carry. It is recorded in the first pass, so that a backup from
    /// before the request still recognises the address.
    #[serde(rename = "plannedMark", skip_serializing_if = "Option::is_none")]
    pub planned_mark: Option<String>,
}

impl AddressRecord {
    /// Reads the object's own record. A missing or copied record gives an empty one.
    pub fn of(object: &PacketCluster) -> Self {
        RECORD.read(&object.metadata).ok().and_then(Recorded::own).unwrap_or_default()
    }

    pub fn names(&self, ip: &ElasticIp) -> bool {
        self.id.as_ref() == Some(&ip.id)
    }
}

/// The object's reservation tag. A recorded tag is preferred, because a restore changes the object's UID.
pub fn reservation_tag(object: &PacketCluster) -> String {
    let AddressRecord { mark, planned_mark, .. } = AddressRecord::of(object);
    mark.or(planned_mark)
        .unwrap_or_else(|| format!("{RESERVATION_TAG_PREFIX}{}", object.uid().unwrap_or_default()))
}

/// Whether the object is from a backup that predates its request. That request may have been sent since.
pub fn is_from_early_backup(object: &PacketCluster) -> bool {
    let uid = object.uid().unwrap_or_default();
    AddressRecord::of(object).planned_mark.is_some_and(|tag| !tag.ends_with(&uid))
}

/// Records the reservation tag of a cluster that has not chosen its address, in the write that adds the
/// finalizer.
pub async fn plan_mark(pass: &mut Pass, cluster: &str) -> keelson_core::Result<()> {
    let object = pass.object();
    let is_new = is_absent(object) && object.spec.endpoint_host().is_none() && !has_intent(&**object);
    if !is_new || pass.is_deleting() {
        return Ok(());
    }
    pass.save("add the finalizer and choose the reservation tag", |object| {
        let (cluster, planned_mark) = (cluster.into(), Some(reservation_tag(object)));
        RECORD.write(
            &mut object.metadata,
            &AddressRecord { cluster, planned_mark, ..AddressRecord::default() },
        );
        finalizers::add(&mut object.metadata, FINALIZER);
    })
    .await
}

/// The reservation tag on the address, whichever object it names.
pub fn reservation_tag_on(ip: &ElasticIp) -> Option<&String> {
    ip.tags.iter().find(|tag| tag.starts_with(RESERVATION_TAG_PREFIX))
}

/// Whether the user has asked for the address to be released or kept. `None` if the annotation is absent.
pub fn release_override(object: &PacketCluster) -> Result<Option<bool>, Failure> {
    let value = object.annotations().get(RELEASE_ANNOTATION).map(|value| values::boolean(value.trim()));
    value
        .transpose()
        .map_err(|cause| Failure::new(format!("read the annotation {RELEASE_ANNOTATION}"), cause).permanent())
}

pub fn is_absent(object: &PacketCluster) -> bool {
    matches!(RECORD.read(&object.metadata), Ok(Recorded::Nothing))
}

/// Whether an early Keelson version chose or requested the object's address. Those versions wrote neither a
/// record nor a reservation tag.
pub async fn was_chosen_by_early_keelson(pass: &Pass) -> Result<bool, Failure> {
    let object = pass.object();
    if !is_absent(object) {
        return Ok(false);
    }
    if object.spec.endpoint_host().is_none() {
        return Ok(has_intent(&**object));
    }
    // Decoding drops `managedFields`, so fetch the raw object.
    let stored = pass.fetch_dynamic(&ApiResource::erase::<PacketCluster>(&()), &pass.key().name).await?;
    Ok(stored.iter().flat_map(ResourceExt::managed_fields).any(|entry| {
        let host =
            entry.fields_v1.as_ref().and_then(|it| it.0.pointer("/f:spec/f:controlPlaneEndpoint/f:host"));
        entry.manager.as_deref() == Some(env!("CARGO_PKG_NAME")) && host.is_some()
    }))
}

/// Whether the [early Keelson version](was_chosen_by_early_keelson) that chose this address also reserved it.
///
/// Such an address has only the cluster's tag, and is newer than the object. An address that a user supplies
/// exists before the object does.
pub fn was_reserved_by_early_keelson(ip: &ElasticIp, object: &PacketCluster) -> bool {
    let ages = ip.created_at.zip(object.creation_timestamp());
    ip.tags.len() == 1 && ages.is_some_and(|(reserved, created)| reserved.as_second() > created.0.as_second())
}
