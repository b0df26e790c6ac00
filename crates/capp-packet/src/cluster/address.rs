//! Chooses the cluster's control-plane address once. Later passes only verify it.

use std::sync::Arc;

use keelson_capi_types::contract;
use keelson_core::cloud::failure;
use keelson_core::{Change, CreatePermit, Creator, Ensured, Error, Failure, Result};

use super::lookup::AddressLocator;
use super::record::{self, AddressRecord, RECORD};
use super::{ClusterReconciler, Pass, status};
use crate::api::{PacketCluster, non_blank_field};
use crate::elastic_ip;
use crate::machine::changes;
use crate::metal::{self, ElasticIp, Location};

const ATTEMPT: &str = "reserve an elastic IP";

impl ClusterReconciler {
    pub(super) async fn ensure_address(&self, pass: &mut Pass, cluster: &str) -> Result<()> {
        let is_choosing = |pass: &Pass| pass.object().spec.endpoint_host().is_none();
        let _choosing =
            if is_choosing(pass) { Some(self.choosing_address.lock(cluster.into()).await) } else { None };
        let mut addresses = AddressLocator::new(self, pass, cluster).await?;
        // Reserving an address sets the endpoint, which prevents another reservation. So this loop runs at
        // most three times.
        loop {
            match pass.ensure(&mut addresses).await {
                Ok(Ensured::Found { resource: ip, .. }) => {
                    note_other_metro(pass, &ip);
                    status::mark_ready(pass.status_mut());
                    return Ok(());
                }
                Ok(Ensured::Created(_)) => {}
                Ok(Ensured::Gone) if is_choosing(pass) => {
                    pass.save("forget the elastic IP that is gone", |object| {
                        let recorded =
                            AddressRecord { id: None, reserved: false, ..AddressRecord::of(object) };
                        RECORD.write(&mut object.metadata, &recorded);
                    })
                    .await?;
                }
                Ok(Ensured::Gone) => return Err(addresses.not_found_failure(pass.object()).into()),
                // Build the message again, because the search has since found which addresses have the tag.
                Err(Error::Failed(failure)) if failure.reason() == Some(status::NOT_FOUND) => {
                    return Err(addresses.not_found_failure(pass.object()).into());
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// An elastic IP cannot be moved, and can be assigned only to a device in its own metro.
fn note_other_metro(pass: &mut Pass, ip: &ElasticIp) {
    let difference = non_blank_field(pass.object().spec.metro.as_ref()).and_then(|wanted| {
        let (actual, address) = (ip.metro.other_than(wanted)?, ip.address);
        Some(format!("spec.metro is {wanted}, but the elastic IP {address} serves only devices in {actual}"))
    });
    contract::note_unapplied(&mut pass.status_mut().conditions, difference.as_slice());
}

pub struct Reservation {
    location: Location,
    mark: String,
}

impl Creator<PacketCluster> for AddressLocator {
    type Request = Reservation;
    type Reply = ElasticIp;
    type Error = metal::Error;

    async fn prepare(&mut self, pass: &mut Pass) -> Result<Reservation> {
        let object = Arc::clone(pass.object());
        if object.spec.endpoint_host().is_some() {
            return Err(self.not_found_failure(&object).into());
        }
        if let Some(competing_claim) = self.competing_claim(pass, None).await? {
            return Err(competing_claim.into());
        }
        let location = (non_blank_field(object.spec.metro.as_ref()).map(Location::metro))
            .or_else(|| non_blank_field(object.spec.facility.as_ref()).map(Location::facility))
            .ok_or_else(|| {
                Failure::new(ATTEMPT, "neither spec.metro nor spec.facility is set").permanent()
            })?;
        Ok(Reservation { location, mark: record::reservation_tag(&object) })
    }

    fn record_request(&self, reservation: &Reservation, object: &mut PacketCluster) {
        let (cluster, mark) = (self.cluster.clone(), Some(reservation.mark.clone()));
        RECORD.write(&mut object.metadata, &AddressRecord { cluster, mark, ..AddressRecord::default() });
    }

    fn describe(&self, reservation: &Reservation) -> Change {
        let detail = format!("in {}, tagged {}", reservation.location, elastic_ip::tag(&self.cluster));
        changes::located(
            Change::create("elastic IP", detail, "the cluster has no address"),
            &reservation.location,
        )
    }

    async fn create(
        &self,
        permit: CreatePermit<'_>,
        reservation: &Reservation,
    ) -> Result<ElasticIp, metal::Error> {
        let tags = [elastic_ip::tag(&self.cluster), reservation.mark.clone()];
        self.metal.reserve_elastic_ip(permit, &self.project, &reservation.location, &tags).await
    }

    fn is_refusal(error: &metal::Error) -> bool {
        error.changed_nothing()
    }

    fn record_reply(&self, ip: &ElasticIp, object: &mut PacketCluster) {
        self.adopt(ip, true, object);
    }

    fn explain(&self, _: &mut Pass, _: &Reservation, error: &metal::Error) -> Failure {
        failure(ATTEMPT, error)
    }
}
