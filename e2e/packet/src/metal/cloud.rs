//! The simulator's state, and the changes that happen as time passes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use super::model::{Device, DeviceAddress, Ip, Project, Reservation, ReservationState, Settings};

const DESCRIBED_STATES: &[&str] = &[
    "queued",
    "provisioning",
    "active",
    "inactive",
    "powering_on",
    "powering_off",
    "reinstalling",
    "deprovisioning",
    "deleted",
    "failed",
];

#[derive(Default)]
pub(super) struct Cloud {
    pub settings: Settings,
    pub api_key: String,
    pub projects: HashMap<String, Project>,
    pub devices: Vec<Device>,
    pub ips: Vec<Ip>,
    pub reservations: Vec<Reservation>,
    /// The number of on-demand servers by metro and plan, including occupied ones. A missing entry means no
    /// limit.
    pub stock: HashMap<(String, String), usize>,
    /// Devices that left their project and answer 403.
    pub forbidden: HashSet<String>,
    /// The device states that a test has set although the API description does not list them.
    pub invented_states: BTreeSet<String>,
    pub list_lag: Duration,
    pub devices_created: usize,
    addresses_issued: u32,
}

impl Cloud {
    pub fn new(settings: Settings) -> Self {
        Self { settings, api_key: new_secret(), ..Self::default() }
    }

    /// Applies every state transition that is due.
    pub fn advance(&mut self) {
        let mut gone = Vec::new();
        for device in &mut self.devices {
            while let Some(since) = device.since {
                let (length, next) = match device.state.as_str() {
                    "queued" => (self.settings.queued, "provisioning"),
                    "provisioning" => (self.settings.provisioning, "active"),
                    "deprovisioning" => (self.settings.deprovisioning, "deleted"),
                    _ => break,
                };
                if since.elapsed() < length {
                    break;
                }
                device.state = next.into();
                device.since = Some(since + length);
                if next == "deleted" {
                    gone.push((device.id.clone(), since + length));
                }
            }
            if device.state != "queued" && device.addresses.is_empty() {
                self.addresses_issued += 1;
                device.addresses = device_addresses(self.addresses_issued);
            }
        }
        for (id, at) in gone {
            self.remove_device(&id, at);
        }
        for reservation in &mut self.reservations {
            if reservation.since.take_if(|since| since.elapsed() >= self.settings.wiping).is_some() {
                reservation.state = ReservationState::Free;
            }
        }
    }

    pub fn device(&self, id: &str) -> Option<&Device> {
        self.devices.iter().find(|device| device.id == id)
    }

    pub fn device_mut(&mut self, id: &str) -> Option<&mut Device> {
        self.devices.iter_mut().find(|device| device.id == id)
    }

    pub fn reservation_mut(&mut self, id: &str) -> Option<&mut Reservation> {
        self.reservations.iter_mut().find(|reservation| reservation.id == id)
    }

    pub fn insert_device(&mut self, device: Device) {
        if let Some(reservation) = device.reservation.as_ref().and_then(|id| self.reservation_mut(id)) {
            reservation.state = ReservationState::InUse;
            reservation.since = None;
        }
        self.devices.push(device);
    }

    pub fn remove_device(&mut self, id: &str, at: Instant) -> Option<Device> {
        let index = self.devices.iter().position(|device| device.id == id)?;
        let device = self.devices.remove(index);
        self.free_assignments(id);
        if let Some(reservation) = device.reservation.as_ref().and_then(|id| self.reservation_mut(id)) {
            reservation.state = ReservationState::Wiping;
            reservation.since = Some(at);
        }
        Some(device)
    }

    pub fn free_assignments(&mut self, device: &str) {
        for ip in &mut self.ips {
            ip.assignment.take_if(|assignment| assignment.device == device);
        }
    }

    pub fn note_state(&mut self, state: &str) {
        if !DESCRIBED_STATES.contains(&state) {
            self.invented_states.insert(state.to_owned());
        }
    }

    pub fn has_stock(&self, metro: &str, plan: &str) -> bool {
        self.stock.get(&(metro.to_owned(), plan.to_owned())).is_none_or(|&servers| {
            let on_demand = self.devices.iter().filter(|device| device.reservation.is_none());
            on_demand.filter(|device| device.place.metro == metro && device.plan == plan).count() < servers
        })
    }

    /// A fresh address for an IP reservation of this type.
    pub fn issue_address(&mut self, kind: &str) -> String {
        self.addresses_issued += 1;
        let serial = self.addresses_issued;
        match kind {
            "private_ipv4" | "vrf" => private_ipv4(serial),
            "public_ipv6" => public_ipv6(serial),
            _ => public_ipv4(serial),
        }
        .to_string()
    }
}

fn device_addresses(serial: u32) -> Vec<DeviceAddress> {
    vec![
        DeviceAddress { address: public_ipv4(serial), public: true },
        DeviceAddress { address: public_ipv6(serial), public: true },
        DeviceAddress { address: private_ipv4(serial), public: false },
    ]
}

/// Returns a loopback address, because a controller may connect to it.
fn public_ipv4(serial: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(127, 64, 0, 0).to_bits() + serial).into()
}

fn private_ipv4(serial: u32) -> IpAddr {
    Ipv4Addr::from_bits(Ipv4Addr::new(10, 64, 0, 0).to_bits() + serial).into()
}

fn public_ipv6(serial: u32) -> IpAddr {
    Ipv6Addr::from_bits(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0).to_bits() + u128::from(serial)).into()
}

pub(super) fn new_secret() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(32).collect()
}

pub(super) fn new_id() -> String {
    uuid(&mut fastrand::Rng::new())
}

/// A stable UUID for something that has a name but no record, such as a plan.
pub(super) fn id_for(name: &str) -> String {
    uuid(&mut fastrand::Rng::with_seed(BuildHasherDefault::<DefaultHasher>::new().hash_one(name)))
}

fn uuid(rng: &mut fastrand::Rng) -> String {
    uuid::Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid().to_string()
}
