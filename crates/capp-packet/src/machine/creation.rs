//! Orders a machine's device.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_capi_types::contract;
use keelson_core::cloud::failure;
use keelson_core::{Change, CreatePermit, Creator, Failure, Result};
use kube::ResourceExt;
use tracing::debug;

use super::lookup::Devices;
use super::status::{self, Fatal, reason};
use super::userdata::{self, ControlPlane};
use super::{Family, Identity, Pass, claims, network, provider_id, request, reservations};
use crate::api::{PacketMachine, VipManager, set};
use crate::metal::{self, Device, NewDevice};

/// A request that is sent for each hardware reservation in turn, or once for a server on demand.
pub struct Order {
    identity: Identity,
    device: NewDevice,
    untried: std::vec::IntoIter<String>,
    /// Some reservations were left out, and they might have been accepted.
    is_shortened: bool,
    /// The first refusal that can end without an edit of the spec.
    curable: Option<metal::Error>,
}

impl Creator<PacketMachine> for Devices {
    type Request = Order;
    type Reply = Device;
    type Error = metal::Error;

    async fn prepare(&mut self, pass: &mut Pass) -> Result<Order> {
        let (object, family) = (Arc::clone(pass.object()), self.relatives.family()?);
        let (identity, step) = (family.identity(), step(pass));

        let is_control_plane = contract::is_control_plane(&family.machine);
        if is_control_plane && family.packet_cluster.spec.vip_manager == VipManager::Emlb {
            let cause = "vipManager EMLB is not supported, so a control-plane device could not join the load balancer";
            return Err(Failure::new(step, cause).permanent().into());
        }
        let location = request::location(&object.spec, &family.packet_cluster.spec).ok_or_else(|| {
            Failure::new(&step, "neither it nor its PacketCluster sets a metro or a facility")
        })?;
        let mut device =
            request::build(&object.name_any(), &object.spec, location, &identity, is_control_plane)
                .map_err(|invalid| fail(pass, Failure::new(&step, invalid)))?;
        if is_control_plane {
            self.elastic_ip = Some(network::control_plane_address(&self.metal, &family).await?);
        }
        device.userdata = self.userdata(pass, &family).await?;

        let wanted =
            set(object.spec.hardware_reservation_id.as_ref()).map(reservations::parse).unwrap_or_default();
        let candidates = self.shortlist(&identity.project, &wanted).await;
        let is_shortened = candidates.len() < wanted.len();
        let mut untried = candidates.into_iter();
        device.hardware_reservation_id = untried.next();
        Ok(Order { identity, device, untried, is_shortened, curable: None })
    }

    fn record_request(&self, order: &Order, machine: &mut PacketMachine) {
        claims::record(machine, Some(&order.identity), None);
    }

    fn describe(&self, order: &Order) -> Change {
        let NewDevice { hostname, plan, operating_system, location, .. } = &order.device;
        let reservation = order.device.hardware_reservation_id.as_ref();
        let hardware = reservation.map_or("on demand".into(), |id| format!("on reservation {id}"));
        Change::create(
            "device",
            format!("{hostname} ({plan}, {operating_system}) in {location}, {hardware}"),
            "the machine has none",
        )
    }

    async fn create(&self, permit: CreatePermit<'_>, order: &Order) -> Result<Device, metal::Error> {
        self.metal.create_device(permit, &order.identity.project, &order.device).await
    }

    fn is_refusal(error: &metal::Error) -> bool {
        error.changed_nothing()
    }

    fn try_another(&mut self, order: &mut Order, refusal: &metal::Error) -> bool {
        if !concerns_the_order(refusal) {
            return false;
        }
        if order.curable.is_none() && can_heal(refusal, &order.device) {
            order.curable = Some(refusal.clone());
        }
        let Some(next) = order.untried.next() else { return false };
        order.device.hardware_reservation_id = Some(next);
        true
    }

    fn record_reply(&self, device: &Device, machine: &mut PacketMachine) {
        machine.spec.provider_id = Some(provider_id::of(&device.id));
        let identity = Identity::recorded(machine);
        claims::record(machine, identity.as_ref(), Some(&device.id));
    }

    fn explain(&self, pass: &mut Pass, order: &Order, error: &metal::Error) -> Failure {
        let all_were_refused = concerns_the_order(error);
        let curable = order.curable.as_ref().filter(|_| all_were_refused);
        let failure = failure(step(pass), curable.unwrap_or(error));
        if all_were_refused && curable.is_none() && !order.is_shortened {
            return fail(pass, failure);
        }
        status::mark_unready(pass.status_mut(), reason::PROVISION_STARTED, failure.to_string());
        failure
    }
}

impl Devices {
    async fn userdata(&self, pass: &mut Pass, family: &Family) -> Result<String, Failure> {
        let (key, step) = (pass.key().sibling(&family.machine.spec.bootstrap.data_secret_name), step(pass));
        let unusable = |why| Failure::new("read the bootstrap data", format!("Secret {key} {why}"));
        let secret = pass.fetch::<Secret>(&key).await?.ok_or_else(|| unusable("does not exist"))?;
        let template = (secret.data.as_ref().and_then(|data| data.get("value")))
            .ok_or_else(|| unusable("has no key `value`"))?;
        let api_key = &self.metal.key().map_err(|error| failure(&step, &error))?;
        let control_plane = self.elastic_ip.as_ref().map(|ip| ControlPlane { api_key, endpoint: ip.address });
        let rendered = userdata::render(&template.0, &family.machine.spec.version, control_plane).await;
        rendered.map_err(|unusable| {
            let failure = Failure::new(step, format!("the bootstrap data in Secret {key} {unusable}"));
            if unusable.is_permanent() { fail(pass, failure) } else { failure }
        })
    }

    /// Spares the API a refused create for each of hundreds of reservations, on every attempt.
    async fn shortlist(&self, project: &str, wanted: &[&str]) -> Vec<String> {
        let mut chosen = wanted.to_vec();
        if wanted.len() > reservations::BLIND_TRIES {
            match self.metal.provisionable_reservations(project).await {
                Ok(free) => chosen = reservations::shortlist(wanted, &free, fastrand::usize(..)),
                Err(error) => debug!(%error, "cannot tell which reservations are free; trying them all"),
            }
        }
        chosen.into_iter().map(String::from).collect()
    }
}

fn step(pass: &Pass) -> String {
    format!("create machine {}", pass.key().name)
}

fn fail(pass: &mut Pass, failure: Failure) -> Failure {
    status::fail(pass.status_mut(), Fatal::create(failure))
}

/// Whether the API refused what was asked for, and not the key or the pace.
fn concerns_the_order(error: &metal::Error) -> bool {
    error.mentions(metal::OUT_OF_CAPACITY) || error.is_api(404) || error.is_api(422)
}

/// Whether a refusal can end without an edit of the spec: by hardware coming free, a raised limit, or
/// a key being added to the project.
fn can_heal(error: &metal::Error, request: &NewDevice) -> bool {
    error.mentions(metal::OUT_OF_CAPACITY)
        || error.mentions(&["quota", "limit", "capacity"])
        || request.ssh_keys.is_empty() && error.mentions(&["ssh key", "ssh_key"])
}
