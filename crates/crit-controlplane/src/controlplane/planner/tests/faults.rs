//! What users, hosts, the network and a health check do to a world.

use super::e2d::Power;
use super::world::World;

/// A health check's patience with a Machine that has no Node or is unhealthy.
const PATIENCE_MINUTES: u32 = 15;

impl World {
    pub fn suffer_something(&mut self) {
        let until = self.now + self.rng.u32(1..12);
        match self.rng.u8(..20) {
            0..3 => self.revision += 1,
            3 => self.revision = self.revision.saturating_sub(1),
            4 | 5 => self.plane.replicas = self.rng.usize(1..=5),
            6 => self.plane.allowed.recreate = true,
            7 => self.reachable_at = until,
            8 => self.controller_back_at = until,
            _ => self.suffer_on_a_machine(),
        }
        // Until a size is on record, another number of replicas is simply another plane.
        if let Some(size) = self.size.filter(|_| !self.plane.was_initialised) {
            self.plane.replicas = size;
        }
    }

    fn suffer_on_a_machine(&mut self) {
        let Some(id) = self.rng.choice(self.machines.keys().copied()) else { return };
        let host = self.hosts.all.get_mut(&id).unwrap();
        match self.rng.u8(..10) {
            0..3 if host.power == Power::Up => host.power = Power::Down,
            3 | 4 => host.is_sick = true,
            5..9 => self.machines.get_mut(&id).unwrap().is_flagged = true,
            9 => self.terminate(id),
            _ => {}
        }
    }

    pub fn let_hosts_recover(&mut self) {
        for host in self.hosts.all.values_mut() {
            if (host.power == Power::Down || host.is_sick) && self.rng.u8(..8) == 0 {
                host.is_sick = false;
                if host.power == Power::Down {
                    host.power = Power::Up;
                }
            }
        }
    }

    pub fn check_health(&mut self) {
        for (id, machine) in &mut self.machines {
            if self.hosts.is_healthy(*id) {
                // A flag is taken back if the Machine recovers.
                machine.is_flagged &= self.now - machine.healthy_at <= PATIENCE_MINUTES;
                machine.healthy_at = self.now;
            } else if self.now - machine.healthy_at > PATIENCE_MINUTES {
                machine.is_flagged = true;
            }
        }
    }
}
