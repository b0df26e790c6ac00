//! A client for the Equinix Metal calls that the provider makes. It does not depend on Kubernetes.
//!
//! No request is sent twice, because creates have no idempotency key. Replies contain userdata and root
//! passwords, so only the fields in [`types`] are decoded and no body is logged.

mod catalogue;
mod error;
mod key;
mod pages;
mod transport;
mod types;

use std::net::IpAddr;

use keelson_core::cloud::Verb;
use keelson_core::{CreatePermit, DestroyPermit, Permit};
use secrecy::{ExposeSecret, SecretString};
use serde::de::IgnoredAny;
use serde_json::json;

pub use self::catalogue::{OperatingSystem, Plan, Site};
pub use self::error::{Error, OUT_OF_CAPACITY};
pub use self::key::ApiKey;
use self::pages::IdOnly;
pub use self::transport::Metal;
use self::types::{BgpConfig, BgpSessions};
pub use self::types::{Device, ElasticIp, Id, IpReservation, Location, NewDevice, SshKey};

impl Metal {
    pub async fn device(&self, id: &Id) -> Result<Device, Error> {
        let call = self.call(Verb::Get, &["devices", id.as_str()]).query(&[("include", "facility,metro")]);
        let device: Device = call.receive().await?;
        if device.id == *id { Ok(device) } else { Err(Error::BadReply("it describes another device".into())) }
    }

    pub async fn devices_tagged(&self, project: &str, tag: &str) -> Result<Vec<Device>, Error> {
        self.all_pages(&["projects", project, "devices"], &[("tag", tag)], "devices").await
    }

    pub async fn devices(&self, project: &str) -> Result<Vec<Device>, Error> {
        self.all_pages(&["projects", project, "devices"], &[], "devices").await
    }

    pub async fn create_device(
        &self,
        permit: CreatePermit<'_>,
        project: &str,
        device: &NewDevice,
    ) -> Result<Device, Error> {
        let call = self.call(Verb::Post(&permit), &["projects", project, "devices"]).json(device);
        call.redacting(&device.userdata).receive().await
    }

    /// Succeeds if the device is already gone.
    pub async fn delete_device(&self, permit: DestroyPermit<'_>, id: &Id) -> Result<(), Error> {
        self.call(Verb::Delete(&permit), &["devices", id.as_str()])
            .query(&[("force_delete", "true")])
            .delete()
            .await
    }

    /// The IDs of the hardware reservations that the API reports as free. The list can be out of date.
    pub async fn provisionable_reservations(&self, project: &str) -> Result<Vec<Id>, Error> {
        let path = ["projects", project, "hardware-reservations"];
        let free: Vec<IdOnly> =
            self.all_pages(&path, &[("provisionable", "only")], "hardware_reservations").await?;
        Ok(free.into_iter().map(|reservation| reservation.id).collect())
    }

    /// The project's addresses and address blocks, of every type. The API cannot filter them by tag.
    pub async fn ip_reservations(&self, project: &str) -> Result<Vec<IpReservation>, Error> {
        self.all_pages(&["projects", project, "ips"], &[], "ip_addresses").await
    }

    pub async fn elastic_ip(&self, id: &Id) -> Result<ElasticIp, Error> {
        let reservation: IpReservation = self.call(Verb::Get, &["ips", id.as_str()]).receive().await?;
        if reservation.id == *id {
            reservation.try_into()
        } else {
            Err(Error::BadReply("it describes another address".into()))
        }
    }

    pub async fn reserve_elastic_ip(
        &self,
        permit: CreatePermit<'_>,
        project: &str,
        location: &Location,
        tags: &[String],
    ) -> Result<ElasticIp, Error> {
        let mut request =
            json!({"type": "public_ipv4", "quantity": 1, "fail_on_approval_required": true, "tags": tags});
        match location {
            Location::Metro(code) => request["metro"] = code.as_str().into(),
            Location::Facility([code]) => request["facility"] = code.as_str().into(),
        }
        let call = self.call(Verb::Post(&permit), &["projects", project, "ips"]).json(&request);
        call.receive::<IpReservation>().await?.try_into()
    }

    pub async fn assign_elastic_ip(
        &self,
        permit: Permit<'_>,
        address: IpAddr,
        device: &Id,
    ) -> Result<(), Error> {
        let call = self
            .call(Verb::Post(&permit), &["devices", device.as_str(), "ips"])
            .json(&json!({"address": address}));
        call.receive::<IgnoredAny>().await.map(drop)
    }

    pub async fn release_elastic_ip(&self, permit: DestroyPermit<'_>, id: &Id) -> Result<(), Error> {
        self.call(Verb::Delete(&permit), &["ips", id.as_str()]).delete().await
    }

    pub async fn project_has_bgp(&self, project: &str) -> Result<bool, Error> {
        let config: BgpConfig = self.call(Verb::Get, &["projects", project, "bgp-config"]).receive().await?;
        Ok(config.is_usable())
    }

    pub async fn enable_project_bgp(
        &self,
        permit: Permit<'_>,
        project: &str,
        asn: u32,
        password: Option<&SecretString>,
    ) -> Result<(), Error> {
        let mut request =
            json!({"deployment_type": "local", "asn": asn, "use_case": "kubernetes-load-balancer"});
        if let Some(password) = password {
            request["md5"] = password.expose_secret().into();
        }
        let call = self.call(Verb::Post(&permit), &["projects", project, "bgp-configs"]).json(&request);
        call.redacting(password.map_or("", ExposeSecret::expose_secret)).expect_no_content().await
    }

    pub async fn has_ipv4_bgp_session(&self, device: &Id) -> Result<bool, Error> {
        let call = self.call(Verb::Get, &["devices", device.as_str(), "bgp", "sessions"]);
        Ok(call.receive::<BgpSessions>().await?.has_ipv4())
    }

    /// Succeeds if the session already exists.
    pub async fn create_ipv4_bgp_session(&self, permit: Permit<'_>, device: &Id) -> Result<(), Error> {
        let call = self.call(Verb::Post(&permit), &["devices", device.as_str(), "bgp", "sessions"]);
        match call.json(&json!({"address_family": "ipv4"})).receive::<IgnoredAny>().await {
            Err(error) if error.is_api(422) && error.mentions(&["already has session"]) => Ok(()),
            created => created.map(drop),
        }
    }
}
