//! Chooses the cluster's control-plane address once, and from then on only checks it.

use std::sync::Arc;

use keelson_core::cloud::failure;
use keelson_core::{Change, CreatePermit, Creator, Ensured, Error, Failure, Result};

use super::lookup::Addresses;
use super::record::{self, Facts, RECORD};
use super::{ClusterReconciler, Pass, status};
use crate::api::{PacketCluster, set};
use crate::elastic_ip;
use crate::metal::{self, ElasticIp, Location};

const ATTEMPT: &str = "reserve an elastic IP";

impl ClusterReconciler {
    pub(super) async fn ensure_address(&self, pass: &mut Pass, cluster: &str) -> Result<()> {
        let is_choosing = |pass: &Pass| pass.object().spec.endpoint_host().is_none();
        let _choosing =
            if is_choosing(pass) { Some(self.choosing_address.lock(cluster.into()).await) } else { None };
        let mut addresses = Addresses::new(self, pass, cluster).await?;
        // A reservation sets the endpoint, after which no other is made. So this ends by the third round.
        loop {
            match pass.ensure(&mut addresses).await {
                Ok(Ensured::Found { .. }) => {
                    status::mark_ready(pass.status_mut());
                    return Ok(());
                }
                Ok(Ensured::Created(_)) => {}
                Ok(Ensured::Gone) if is_choosing(pass) => {
                    pass.save("forget the elastic IP that is gone", |object| {
                        let facts = Facts { id: None, reserved: false, ..Facts::of(object) };
                        RECORD.write(&mut object.metadata, &facts);
                    })
                    .await?;
                }
                Ok(Ensured::Gone) => return Err(addresses.loss(pass.object()).into()),
                // By now a search has shown where the tag is instead.
                Err(Error::Failed(failure)) if failure.reason() == Some(status::NOT_FOUND) => {
                    return Err(addresses.loss(pass.object()).into());
                }
                Err(error) => return Err(error),
            }
        }
    }
}

pub struct Reservation {
    location: Location,
    mark: String,
}

impl Creator<PacketCluster> for Addresses {
    type Request = Reservation;
    type Reply = ElasticIp;
    type Error = metal::Error;

    async fn prepare(&mut self, pass: &mut Pass) -> Result<Reservation> {
        let object = Arc::clone(pass.object());
        if object.spec.endpoint_host().is_some() {
            return Err(self.loss(&object).into());
        }
        if let Some(rivalry) = self.rivalry(pass, None).await? {
            return Err(rivalry.into());
        }
        let location = (set(object.spec.metro.as_ref()).map(Location::metro))
            .or_else(|| set(object.spec.facility.as_ref()).map(Location::facility))
            .ok_or_else(|| {
                Failure::new(ATTEMPT, "neither spec.metro nor spec.facility is set").permanent()
            })?;
        Ok(Reservation { location, mark: record::mark(&object) })
    }

    fn record_request(&self, reservation: &Reservation, object: &mut PacketCluster) {
        let (cluster, mark) = (self.cluster.clone(), Some(reservation.mark.clone()));
        RECORD.write(&mut object.metadata, &Facts { cluster, mark, ..Facts::default() });
    }

    fn describe(&self, reservation: &Reservation) -> Change {
        let detail = format!("in {}, tagged {}", reservation.location, elastic_ip::tag(&self.cluster));
        Change::create("elastic IP", detail, "the cluster has no address")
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
