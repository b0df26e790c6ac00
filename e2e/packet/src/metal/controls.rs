//! Lets a test read and change the simulator's state directly, without an API request.
//!
//! An unknown ID is an error, so that a mistake in a test is noticed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;

use super::cloud::{Cloud, new_id, new_secret};
use super::model::{
    Assignment, BgpConfig, Device, DeviceSeed, Failure, Ip, IpSeed, Lag, Place, Project, Reservation,
    ReservationState, Settings,
};
use super::{Simulator, catalog};

/// The account and its projects.
impl Simulator {
    /// The only API key that is accepted. It is valid for all projects.
    pub fn api_key(&self) -> String {
        self.shared.cloud().api_key.clone()
    }

    /// Revokes the API key, and returns a new one.
    pub fn rotate_api_key(&self) -> String {
        let key = new_secret();
        self.shared.cloud().api_key.clone_from(&key);
        key
    }

    /// Changes the settings. New durations also apply to state transitions that have already begun.
    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.shared.cloud().settings);
    }

    /// Adds a project with one SSH key, no IP quota and no BGP configuration, and returns its UUID.
    pub fn add_project(&self) -> String {
        let id = new_id();
        let ssh_keys = vec!["ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 project".to_owned()];
        self.shared
            .cloud()
            .projects
            .insert(id.clone(), Project { ssh_keys, ip_quota: usize::MAX, bgp: None });
        id
    }

    /// Replaces the keys that a device gets when its request names none.
    pub fn set_ssh_keys(&self, project: &str, keys: &[&str]) -> Result<()> {
        project_in(&mut self.shared.cloud(), project)?.ssh_keys = owned(keys);
        Ok(())
    }

    /// Sets how many public IPv4 reservations the project may hold without approval.
    pub fn set_ip_quota(&self, project: &str, quota: usize) -> Result<()> {
        project_in(&mut self.shared.cloud(), project)?.ip_quota = quota;
        Ok(())
    }

    /// Replaces or removes the project's BGP configuration.
    pub fn set_bgp_config(&self, project: &str, config: Option<BgpConfig>) -> Result<()> {
        project_in(&mut self.shared.cloud(), project)?.bgp = config;
        Ok(())
    }

    /// The project's BGP configuration.
    pub fn bgp_config(&self, project: &str) -> Result<Option<BgpConfig>> {
        Ok(project_in(&mut self.shared.cloud(), project)?.bgp.clone())
    }

    /// Leaves newly created devices and IPs out of lists for `lag`, which may be [`HELD`](super::HELD). Calls
    /// by ID see them immediately.
    pub fn lag_lists(&self, lag: Duration) {
        self.shared.cloud().list_lag = lag;
    }

    /// Ends the lag, so that lists show everything again.
    pub fn release_lists(&self) {
        let cloud = &mut *self.shared.cloud();
        cloud.list_lag = Duration::ZERO;
        let devices = cloud.devices.iter_mut().map(|device| &mut device.lag);
        for lag in devices.chain(cloud.ips.iter_mut().map(|ip| &mut ip.lag)) {
            *lag = Lag::none();
        }
    }
}

/// Devices.
impl Simulator {
    /// The project's devices in order of creation, including those that lists do not show yet.
    pub fn devices(&self, project: &str) -> Vec<Device> {
        self.shared.cloud().devices.iter().filter(|device| device.project == project).cloned().collect()
    }

    /// The device with this ID, if it exists.
    pub fn device(&self, id: &str) -> Option<Device> {
        self.shared.cloud().device(id).cloned()
    }

    /// How many devices were ever created through the API, in all projects. Seeded devices do not count.
    pub fn devices_created(&self) -> usize {
        self.shared.cloud().devices_created
    }

    /// Seeds a device, and returns its UUID.
    pub fn add_device(&self, project: &str, seed: DeviceSeed) -> Result<String> {
        let mut cloud = self.shared.cloud();
        let ssh_keys = project_in(&mut cloud, project)?.ssh_keys.clone();
        if let Some(reservation) = &seed.reservation {
            reservation_in(&mut cloud, reservation)?;
        }
        cloud.note_state(&seed.state);
        let id = new_id();
        cloud.insert_device(Device {
            id: id.clone(),
            project: project.to_owned(),
            hostname: seed.hostname,
            state: seed.state,
            plan: seed.plan,
            operating_system: seed.operating_system,
            billing_cycle: "hourly".into(),
            place: place(&seed.place)?,
            tags: seed.tags,
            userdata: String::new(),
            ipxe_script_url: None,
            reservation: seed.reservation,
            ssh_keys,
            addresses: Vec::new(),
            bgp_sessions: seed.bgp_sessions,
            created_at: seed.created_at,
            since: None,
            lag: Lag::none(),
        });
        Ok(id)
    }

    /// Sets a device's state, which need not be one that the API describes. The state lasts until it is set
    /// again or the device is deleted.
    pub fn set_device_state(&self, id: &str, state: &str) -> Result<()> {
        let mut cloud = self.shared.cloud();
        cloud.note_state(state);
        let device = device_in(&mut cloud, id)?;
        device.state = state.into();
        device.since = None;
        Ok(())
    }

    /// Replaces a device's tags.
    pub fn set_device_tags(&self, id: &str, tags: &[&str]) -> Result<()> {
        device_in(&mut self.shared.cloud(), id)?.tags = owned(tags);
        Ok(())
    }

    /// Makes a device's provisioning fail.
    pub fn fail_provisioning(&self, id: &str, failure: Failure) -> Result<()> {
        match failure {
            Failure::StaysFailed => self.set_device_state(id, "failed"),
            Failure::NotFound => self.remove_device(id),
            Failure::Forbidden => {
                // Mark the device first, so that no request gets a 404 in between.
                self.shared.cloud().forbidden.insert(id.to_owned());
                self.remove_device(id)
            }
        }
    }

    /// Removes a device immediately, as if someone else had deleted it.
    pub fn remove_device(&self, id: &str) -> Result<()> {
        self.shared.cloud().remove_device(id, Instant::now()).with_context(|| format!("no device {id}"))?;
        Ok(())
    }
}

/// Capacity.
impl Simulator {
    /// Sets how many on-demand servers of a plan a metro has, occupied ones included. The default is no limit.
    pub fn set_stock(&self, metro: &str, plan: &str, servers: usize) -> Result<()> {
        self.shared.cloud().stock.insert((place(metro)?.metro.to_owned(), known_plan(plan)?), servers);
        Ok(())
    }

    /// Adds a free hardware reservation at a facility or metro, and returns its UUID.
    pub fn add_reservation(&self, project: &str, at: &str, plan: &str) -> Result<String> {
        let mut cloud = self.shared.cloud();
        project_in(&mut cloud, project)?;
        let id = new_id();
        cloud.reservations.push(Reservation {
            id: id.clone(),
            project: project.to_owned(),
            plan: known_plan(plan)?,
            place: place(at)?,
            state: ReservationState::Free,
            since: None,
        });
        Ok(id)
    }

    /// Sets the state of a hardware reservation. The state does not expire.
    pub fn set_reservation_state(&self, id: &str, state: ReservationState) -> Result<()> {
        let mut cloud = self.shared.cloud();
        let reservation = reservation_in(&mut cloud, id)?;
        reservation.state = state;
        reservation.since = None;
        Ok(())
    }

    /// The state of a hardware reservation.
    pub fn reservation_state(&self, id: &str) -> Result<ReservationState> {
        Ok(reservation_in(&mut self.shared.cloud(), id)?.state)
    }
}

/// IP reservations.
impl Simulator {
    /// The project's IP reservations in order of creation, including those that lists do not show yet.
    pub fn ips(&self, project: &str) -> Vec<Ip> {
        self.shared.cloud().ips.iter().filter(|ip| ip.project == project).cloned().collect()
    }

    /// Seeds an IP reservation.
    pub fn add_ip(&self, project: &str, seed: IpSeed) -> Result<Ip> {
        let mut cloud = self.shared.cloud();
        project_in(&mut cloud, project)?;
        let place = place(&seed.place)?;
        let ip = Ip {
            id: new_id(),
            project: project.to_owned(),
            address: Some(cloud.issue_address(&seed.kind)),
            kind: seed.kind,
            metro: place.metro,
            facility: (place.facility == seed.place).then_some(place.facility),
            tags: seed.tags,
            assignment: assignment_to(&mut cloud, seed.assigned_to.as_deref())?,
            created_at: Timestamp::now(),
            lag: Lag::none(),
        };
        cloud.ips.push(ip.clone());
        Ok(ip)
    }

    /// Replaces an IP reservation's tags.
    pub fn set_ip_tags(&self, id: &str, tags: &[&str]) -> Result<()> {
        ip_in(&mut self.shared.cloud(), id)?.tags = owned(tags);
        Ok(())
    }

    /// Assigns an elastic IP to a device or unassigns it, as a failover does.
    pub fn assign_ip(&self, id: &str, device: Option<&str>) -> Result<()> {
        let mut cloud = self.shared.cloud();
        ip_in(&mut cloud, id)?.assignment = assignment_to(&mut cloud, device)?;
        Ok(())
    }

    /// Removes an IP reservation.
    pub fn remove_ip(&self, id: &str) -> Result<()> {
        let mut cloud = self.shared.cloud();
        ip_in(&mut cloud, id)?;
        cloud.ips.retain(|ip| ip.id != id);
        Ok(())
    }
}

fn project_in<'a>(cloud: &'a mut Cloud, id: &str) -> Result<&'a mut Project> {
    cloud.projects.get_mut(id).with_context(|| format!("no project {id}"))
}

fn device_in<'a>(cloud: &'a mut Cloud, id: &str) -> Result<&'a mut Device> {
    cloud.device_mut(id).with_context(|| format!("no device {id}"))
}

fn reservation_in<'a>(cloud: &'a mut Cloud, id: &str) -> Result<&'a mut Reservation> {
    cloud.reservation_mut(id).with_context(|| format!("no hardware reservation {id}"))
}

fn ip_in<'a>(cloud: &'a mut Cloud, id: &str) -> Result<&'a mut Ip> {
    cloud.ips.iter_mut().find(|ip| ip.id == id).with_context(|| format!("no IP reservation {id}"))
}

fn assignment_to(cloud: &mut Cloud, device: Option<&str>) -> Result<Option<Assignment>> {
    device.map(|id| Ok(Assignment { id: new_id(), device: device_in(cloud, id)?.id.clone() })).transpose()
}

fn place(code: &str) -> Result<Place> {
    let mut places = catalog::at_facility(code).chain(catalog::in_metro(code));
    places.next().with_context(|| format!("no facility or metro {code}"))
}

fn known_plan(plan: &str) -> Result<String> {
    ensure!(catalog::PLANS.contains(&plan), "no plan {plan}");
    Ok(plan.to_owned())
}

fn owned(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}
