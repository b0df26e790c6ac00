//! Creates a machine's device, at most once.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_capi_types::{MachineAddress, contract};
use keelson_core::{Change, Error, Failure, Outcome, Permit, Result};
use kube::ResourceExt;
use tracing::debug;

use super::status::{self, Fatal, reason};
use super::userdata::{self, ControlPlane};
use super::{Family, MachineReconciler, Pass, provider_id, request, reservations};
use crate::api::{VipManager, set};
use crate::metal::{self, Device, ElasticIp, NewDevice};
use crate::step::failure;

/// Why no device came of a round of requests.
enum Unfulfilled {
    /// Every request was refused, and the same would happen again.
    Invalid(metal::Error),
    /// Nothing was created, but that can change without an edit of the spec.
    NotNow(metal::Error),
    /// The last request may have created a device.
    Unknown(metal::Error),
}

impl MachineReconciler {
    /// Call it only after a search that found nothing.
    pub(super) async fn create(&self, pass: &mut Pass, family: &Family) -> Result<Outcome> {
        pass.ensure_settled()?;
        let object = Arc::clone(pass.object());
        let (name, identity) = (object.name_any(), family.identity());
        let step = format!("create machine {name}");

        let is_control_plane = contract::is_control_plane(&family.machine);
        if is_control_plane && family.packet_cluster.spec.vip_manager == VipManager::Emlb {
            let cause = "vipManager EMLB is not supported, so a control-plane device could not join the load balancer";
            return Err(Failure::new(step, cause).permanent().into());
        }
        let location = request::location(&object.spec, &family.packet_cluster.spec).ok_or_else(|| {
            Failure::new(&step, "neither it nor its PacketCluster sets a metro or a facility")
        })?;
        let mut request = request::build(&name, &object.spec, location, &identity, is_control_plane)
            .map_err(|invalid| fail(pass, Failure::new(&step, invalid)))?;
        let elastic_ip =
            if is_control_plane { Some(self.control_plane_address(family).await?) } else { None };
        let userdata = self.userdata(pass, family, elastic_ip.as_ref(), &step).await?;
        request.userdata = &userdata;
        let wanted =
            set(object.spec.hardware_reservation_id.as_ref()).map(reservations::parse).unwrap_or_default();
        let candidates = self.shortlist(&identity.project, &wanted).await;

        pass.declare_intent(|object| identity.record(object)).await?;
        let device = match self.order(pass, &identity.project, request, &candidates).await? {
            Ok(device) => device,
            // The reservations that were left out might have been accepted.
            Err(Unfulfilled::Invalid(error)) if candidates.len() < wanted.len() => {
                return Err(self.give_up(pass, &step, Unfulfilled::NotNow(error)).await);
            }
            Err(unfulfilled) => return Err(self.give_up(pass, &step, unfulfilled).await),
        };
        pass.record("record the provider ID", |object| {
            object.spec.provider_id = Some(provider_id::of(&device.id));
        })
        .await?;

        let status = pass.status_mut();
        status::describe(status, &device);
        if let Some(free) = elastic_ip.filter(|ip| !ip.is_assigned) {
            status.addresses.insert(0, MachineAddress::external_ip(free.address.to_string()));
        }
        let message = format!("device {} is being provisioned", device.id);
        status::mark_unready(status, reason::PROVISION_STARTED, &message);
        self.ensure_bgp_session(pass, family, &device).await?;
        Ok(Outcome::polling(message, self.intervals.provisioning))
    }

    async fn userdata(
        &self,
        pass: &mut Pass,
        family: &Family,
        endpoint: Option<&ElasticIp>,
        step: &str,
    ) -> Result<String> {
        let key = pass.key().sibling(&family.machine.spec.bootstrap.data_secret_name);
        let unusable = |why| Failure::new("read the bootstrap data", format!("Secret {key} {why}"));
        let secret = pass.fetch::<Secret>(&key).await?.ok_or_else(|| unusable("does not exist"))?;
        let template = (secret.data.as_ref().and_then(|data| data.get("value")))
            .ok_or_else(|| unusable("has no key `value`"))?;
        let api_key = &self.metal.key().map_err(|error| failure(step, &error))?;
        let control_plane = endpoint.map(|ip| ControlPlane { api_key, endpoint: ip.address });
        let rendered = userdata::render(&template.0, &family.machine.spec.version, control_plane).await;
        rendered.map_err(|unusable| {
            let failure = Failure::new(step, format!("the bootstrap data in Secret {key} {unusable}"));
            if unusable.is_permanent() { fail(pass, failure) } else { failure.into() }
        })
    }

    /// Spares the API a refused create for each of hundreds of reservations, on every attempt.
    async fn shortlist<'a>(&self, project: &str, wanted: &[&'a str]) -> Vec<&'a str> {
        if wanted.len() > reservations::BLIND_TRIES {
            match self.metal.provisionable_reservations(project).await {
                Ok(free) => return reservations::shortlist(wanted, &free, fastrand::usize(..)),
                Err(error) => debug!(%error, "cannot tell which reservations are free; trying them all"),
            }
        }
        wanted.to_vec()
    }

    /// Tries each reservation in turn, or orders on demand if there are none. It moves on only after a
    /// definite refusal of that reservation: any other reply might hide a device.
    async fn order<'a>(
        &self,
        pass: &mut Pass,
        project: &str,
        mut request: NewDevice<'a>,
        reservations: &[&'a str],
    ) -> Result<Result<Device, Unfulfilled>> {
        let mut remaining = reservations.iter().copied();
        request.hardware_reservation_id = remaining.next();
        let mut curable = None;
        loop {
            let create = async |permit: Permit<'_>| self.metal.create_device(permit, project, &request).await;
            let error = match pass.change(change(&request), create).await? {
                Ok(device) => return Ok(Ok(device)),
                Err(error) if !error.is_refusal() => return Ok(Err(Unfulfilled::Unknown(error))),
                Err(error) => error,
            };
            if !(error.is_out_of_capacity() || error.is_api(404) || error.is_api(422)) {
                return Ok(Err(Unfulfilled::NotNow(error)));
            }
            if curable.is_none() && can_heal(&error, &request) {
                curable = Some(error.clone());
            }
            request.hardware_reservation_id = remaining.next();
            if request.hardware_reservation_id.is_none() {
                return Ok(Err(curable.map_or(Unfulfilled::Invalid(error), Unfulfilled::NotNow)));
            }
        }
    }

    async fn give_up(&self, pass: &mut Pass, step: &str, unfulfilled: Unfulfilled) -> Error {
        if !matches!(unfulfilled, Unfulfilled::Unknown(_))
            && let Err(error) = pass.settle_intent("withdraw the intent to create", |_| {}).await
        {
            return error;
        }
        let failure = match unfulfilled {
            Unfulfilled::Invalid(error) => return fail(pass, failure(step, &error)),
            Unfulfilled::NotNow(error) => failure(step, &error),
            Unfulfilled::Unknown(error) => {
                let cause =
                    format!("{error}; the device may exist, and is searched for before another attempt");
                Failure::new(step, cause).not_before(self.settle_time)
            }
        };
        status::mark_unready(pass.status_mut(), reason::PROVISION_STARTED, failure.to_string());
        failure.into()
    }
}

fn fail(pass: &mut Pass, failure: Failure) -> Error {
    status::fail(pass.status_mut(), Fatal::create(failure)).into()
}

/// Whether a refusal can end without an edit of the spec: by hardware coming free, a raised limit, or
/// a key being added to the project.
fn can_heal(error: &metal::Error, request: &NewDevice<'_>) -> bool {
    error.is_out_of_capacity()
        || error.mentions(&["quota", "limit", "capacity"])
        || request.ssh_keys.is_empty() && error.mentions(&["ssh key", "ssh_key"])
}

fn change(request: &NewDevice<'_>) -> Change {
    let NewDevice { hostname, plan, operating_system, location, .. } = request;
    let hardware =
        request.hardware_reservation_id.map_or("on demand".into(), |id| format!("on reservation {id}"));
    Change::create(
        "device",
        format!("{hostname} ({plan}, {operating_system}) in {location}, {hardware}"),
        "the machine has none",
    )
}
