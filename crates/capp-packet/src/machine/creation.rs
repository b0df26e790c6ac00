//! Creates a machine's device.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use keelson_capi_types::contract;
use keelson_core::cloud::failure;
use keelson_core::{Change, CreatePermit, Creator, Failure, Result};
use kube::ResourceExt;
use tracing::debug;

use super::lookup::DeviceLocator;
use super::status::{self, TerminalFailure, reason};
use super::userdata::{self, ControlPlane};
use super::{AllRelated, Identity, Pass, changes, claims, network, provider_id, request, reservations};
use crate::api::{PacketMachine, VipManager, non_blank_field};
use crate::metal::{self, Device, NewDevice};

/// A device request. It is sent once for an on-demand server, or else for each hardware reservation in turn.
pub struct Order {
    identity: Identity,
    device: NewDevice,
    untried: std::vec::IntoIter<String>,
    /// Whether some reservations were skipped. One of them might have been accepted.
    is_shortened: bool,
    /// The first refusal that can clear up without an edit of the spec.
    transient_refusal: Option<metal::Error>,
}

impl Creator<PacketMachine> for DeviceLocator {
    type Request = Order;
    type Reply = Device;
    type Error = metal::Error;

    async fn prepare(&mut self, pass: &mut Pass) -> Result<Order> {
        let (object, related) = (Arc::clone(pass.object()), self.related.require_all()?);
        let (identity, attempt) = (related.identity(), create_attempt(pass));

        let is_control_plane = contract::is_control_plane(&related.machine);
        if is_control_plane && related.packet_cluster.spec.vip_manager == VipManager::Emlb {
            let cause = "vipManager EMLB is not supported, so a control-plane device could not join the load balancer";
            return Err(Failure::new(attempt, cause).permanent().into());
        }
        let location = request::location(&object.spec, &related.packet_cluster.spec).ok_or_else(|| {
            Failure::new(&attempt, "neither it nor its PacketCluster sets a metro or a facility")
        })?;
        let mut device =
            request::build(&object.name_any(), &object.spec, location, &identity, is_control_plane)
                .map_err(|invalid| fail(pass, Failure::new(&attempt, invalid)))?;
        if is_control_plane {
            self.elastic_ip = Some(network::control_plane_address(&self.metal, &related).await?);
        }
        device.userdata = self.userdata(pass, &related).await?;

        let wanted = non_blank_field(object.spec.hardware_reservation_id.as_ref())
            .map(reservations::parse)
            .unwrap_or_default();
        let candidates = self.shortlist(&identity.project, &wanted).await;
        let is_shortened = candidates.len() < wanted.len();
        let mut untried = candidates.into_iter();
        device.hardware_reservation_id = untried.next();
        pass.foresee(|| changes::after_creation(&related, &device.hostname, self.elastic_ip.as_ref()));
        Ok(Order { identity, device, untried, is_shortened, transient_refusal: None })
    }

    fn record_request(&self, order: &Order, machine: &mut PacketMachine) {
        claims::record(machine, Some(&order.identity), None);
    }

    fn describe(&self, order: &Order) -> Change {
        changes::creation(&order.device)
    }

    async fn create(&self, permit: CreatePermit<'_>, order: &Order) -> Result<Device, metal::Error> {
        self.metal.create_device(permit, &order.identity.project, &order.device).await
    }

    fn is_refusal(error: &metal::Error) -> bool {
        error.changed_nothing()
    }

    fn try_another(&mut self, order: &mut Order, refusal: &metal::Error) -> bool {
        if !is_about_the_request(refusal) {
            return false;
        }
        if order.transient_refusal.is_none() && is_transient(refusal, &order.device) {
            order.transient_refusal = Some(refusal.clone());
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
        let all_were_refused = is_about_the_request(error);
        let transient_refusal = order.transient_refusal.as_ref().filter(|_| all_were_refused);
        let failure = failure(create_attempt(pass), transient_refusal.unwrap_or(error));
        if all_were_refused && transient_refusal.is_none() && !order.is_shortened {
            return fail(pass, failure);
        }
        status::mark_unready(pass.status_mut(), reason::PROVISION_STARTED, failure.to_string());
        failure
    }
}

impl DeviceLocator {
    async fn userdata(&self, pass: &mut Pass, related: &AllRelated) -> Result<String, Failure> {
        let (key, attempt) =
            (pass.key().sibling(&related.machine.spec.bootstrap.data_secret_name), create_attempt(pass));
        let unusable = |why| Failure::new("read the bootstrap data", format!("Secret {key} {why}"));
        let secret = pass.fetch::<Secret>(&key).await?.ok_or_else(|| unusable("does not exist"))?;
        let template = (secret.data.as_ref().and_then(|data| data.get("value")))
            .ok_or_else(|| unusable("has no key `value`"))?;
        let api_key = &self.metal.key().map_err(|error| failure(&attempt, &error))?;
        let control_plane = self.elastic_ip.as_ref().map(|ip| ControlPlane { api_key, endpoint: ip.address });
        let rendered = userdata::render(&template.0, &related.machine.spec.version, control_plane).await;
        rendered.map_err(|unusable| {
            let failure = Failure::new(attempt, format!("the bootstrap data in Secret {key} {unusable}"));
            if unusable.is_permanent() { fail(pass, failure) } else { failure }
        })
    }

    /// Shortens a long list of reservations. Otherwise each attempt could send hundreds of creates that are
    /// all refused.
    async fn shortlist(&self, project: &str, wanted: &[&str]) -> Vec<String> {
        let mut chosen = wanted.to_vec();
        if wanted.len() > reservations::MAX_SPECULATIVE_TRIES {
            match self.metal.provisionable_reservations(project).await {
                Ok(free) => chosen = reservations::shortlist(wanted, &free, fastrand::usize(..)),
                Err(error) => debug!(%error, "cannot tell which reservations are free; trying them all"),
            }
        }
        chosen.into_iter().map(String::from).collect()
    }
}

fn create_attempt(pass: &Pass) -> String {
    format!("create machine {}", pass.key().name)
}

fn fail(pass: &mut Pass, failure: Failure) -> Failure {
    status::fail(pass.status_mut(), TerminalFailure::create(failure))
}

/// Whether the API refused the content of the request, as opposed to the API key or the request rate.
fn is_about_the_request(error: &metal::Error) -> bool {
    error.mentions(metal::OUT_OF_CAPACITY) || error.is_api(404) || error.is_api(422)
}

/// Whether a refusal can clear up without an edit of the spec. Hardware can become free, a limit can be
/// raised, and an SSH key can be added to the project.
fn is_transient(error: &metal::Error, request: &NewDevice) -> bool {
    error.mentions(metal::OUT_OF_CAPACITY)
        || error.mentions(&["quota", "limit", "capacity"])
        || request.ssh_keys.is_empty() && error.mentions(&["ssh key", "ssh_key"])
}
