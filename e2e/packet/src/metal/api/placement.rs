//! Chooses the server for a device request, from the on-demand stock or from the hardware reservations.

use serde_json::Value;

use super::devices::Order;
use super::{Refusal, Result, page, project, refuse_filters, render, require};
use crate::metal::catalog;
use crate::metal::cloud::Cloud;
use crate::metal::model::{Place, Reservation, ReservationState};
use crate::metal::request::Request;

/// Returns the device's location and the reservation that it uses.
///
/// The error texts for a lack of capacity come from users' reports. Of their statuses, only the 503 was
/// reported.
pub(super) fn find_server(cloud: &Cloud, project: &str, order: &Order) -> Result<(Place, Option<String>)> {
    require(
        order.facility.is_none() || !cloud.settings.refuse_facilities,
        "Facilities are no longer supported; use a metro",
    )?;
    let places = places(order.metro.as_deref(), order.facility.as_deref())?;
    let suits =
        |reservation: &Reservation| reservation.plan == order.plan && places.contains(&reservation.place);
    let mut reservations = cloud.reservations.iter().filter(|reservation| reservation.project == project);
    let reservation = match order.hardware_reservation_id.as_str() {
        "" => return Ok((on_demand(cloud, &places, &order.plan)?, None)),
        "next-available" => reservations
            .find(|reservation| suits(reservation) && reservation.state == ReservationState::Free)
            .ok_or_else(|| {
                Refusal::new(
                    503,
                    "There are no available hardware reservations for selected plan and facility",
                )
            })?,
        id => {
            let reservation = reservations.find(|reservation| reservation.id == id);
            let reservation = reservation.ok_or_else(Refusal::not_found)?;
            require(suits(reservation), "The hardware reservation is for another plan or location")?;
            require(reservation.state == ReservationState::Free, "Server is not provisionable")?;
            reservation
        }
    };
    Ok((reservation.place, Some(reservation.id.clone())))
}

fn on_demand(cloud: &Cloud, places: &[Place], plan: &str) -> Result<Place> {
    places
        .iter()
        .copied()
        .find(|place| catalog::is_offered(plan, place.metro) && cloud.has_stock(place.metro, plan))
        .ok_or_else(|| {
            let facility = places.first().map_or("any", |place| place.facility);
            Refusal::invalid(format!(
                "The facility {facility} has no provisionable {plan} servers matching your criteria"
            ))
        })
}

/// The locations that a request allows, in order of preference.
pub(super) fn places(metro: Option<&str>, facilities: Option<&[String]>) -> Result<Vec<Place>> {
    let mut places = Vec::new();
    match (metro, facilities) {
        (Some(code), None) => {
            places.extend(catalog::in_metro(code));
            require(!places.is_empty(), format!("{code:?} is not a valid metro"))?;
        }
        (None, Some(codes @ [_, ..])) => {
            for code in codes {
                let known = places.len();
                places.extend(catalog::at_facility(code));
                require(places.len() > known, format!("{code:?} is not a valid facility"))?;
            }
        }
        _ => return Err(Refusal::invalid("Exactly one of metro and facility must be provided")),
    }
    Ok(places)
}

pub(super) fn list_reservations(cloud: &mut Cloud, request: &Request) -> Result<Value> {
    project(cloud, request)?;
    refuse_filters(request, &["query", "state"])?;
    let only_free = request.parameter("provisionable") == Some("only");
    let reservations = cloud.reservations.iter().filter(|reservation| {
        reservation.project == request.id() && (!only_free || reservation.state == ReservationState::Free)
    });
    Ok(page(request, "hardware_reservations", 10, reservations, |reservation| {
        render::reservation(cloud, reservation, request)
    }))
}
