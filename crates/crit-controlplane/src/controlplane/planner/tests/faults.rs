//! Random disturbances of a simulation: edits, host failures, outages and health checks.

use super::e2d::Power;
use super::world::World;

/// How long a health check tolerates a Machine that is unhealthy or has no Node.
const HEALTH_CHECK_TIMEOUT_MINUTES: u32 = 15;

impl World {
    pub fn inject_random_fault(&mut self) {
        let until = self.now + self.rng.u32(1..12);
        match self.rng.u8(..20) {
            0..3 => self.revision += 1,
            3 => self.revision = self.revision.saturating_sub(1),
            4 | 5 => self.plane.replicas = self.rng.usize(1..=5),
            6 => self.plane.allowed.recreate = true,
            7 => self.reachable_at = until,
            8 => self.controller_back_at = until,
            _ => self.disturb_a_machine(),
        }
        // Until the cluster has run, a different `replicas` would only test a plane of a different size.
        if let Some(size) = self.size.filter(|_| !self.plane.was_initialised) {
            self.plane.replicas = size;
        }
    }

    fn disturb_a_machine(&mut self) {
        let Some(id) = self.rng.choice(self.machines.keys().copied()) else { return };
        let host = self.hosts.all.get_mut(&id).unwrap();
        match self.rng.u8(..10) {
            0..3 if host.power == Power::Up => host.power = Power::Down,
            3 | 4 => host.is_sick = true,
            5..9 => self.machines.get_mut(&id).unwrap().needs_remediation = true,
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
                // The health check withdraws its request if the Machine recovers.
                machine.needs_remediation &= self.now - machine.healthy_at <= HEALTH_CHECK_TIMEOUT_MINUTES;
                machine.healthy_at = self.now;
            } else if self.now - machine.healthy_at > HEALTH_CHECK_TIMEOUT_MINUTES {
                machine.needs_remediation = true;
            }
        }
    }
}
