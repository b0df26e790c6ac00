//! Looks up the deployment zone that a Machine is in.

use std::sync::Arc;

use keelson_core::{Cache, Failure, Key, Pass, Reconciled};

use crate::api::{VSphereDeploymentZone, VSphereFailureDomain};
use crate::vcenter::{self, Datacenter, Session};

#[derive(Clone)]
pub struct Zones {
    pub zones: Cache<VSphereDeploymentZone>,
    pub domains: Cache<VSphereFailureDomain>,
}

/// A zone, and the failure domain that it names.
pub struct Placement {
    pub zone: Arc<VSphereDeploymentZone>,
    pub domain: Arc<VSphereFailureDomain>,
}

impl Placement {
    /// The zone's datacenter, narrowed to the zone's compute cluster.
    pub async fn datacenter(&self, session: &Session) -> vcenter::Result<Datacenter> {
        let topology = &self.domain.spec.topology;
        let datacenter = session.datacenter(&topology.datacenter).await?;
        session.narrow_to_zone(datacenter, topology.compute_cluster.as_deref()).await
    }
}

impl Zones {
    /// Looks up a Machine's `failureDomain`, which may be empty. A zone that cannot be read is an error,
    /// because a VM that was created elsewhere could not be moved later.
    pub fn placement<K: Reconciled>(&self, pass: &Pass<K>, zone: &str) -> Result<Option<Placement>, Failure> {
        if zone.is_empty() {
            return Ok(None);
        }
        let missing =
            |kind, name: &str| Failure::new("place the VM", format!("{kind} {name} does not exist"));
        let zone = pass
            .get(&self.zones, &Key::new("", zone))?
            .ok_or_else(|| missing("VSphereDeploymentZone", zone))?;
        let name = &zone.spec.failure_domain;
        let domain = pass
            .get(&self.domains, &Key::new("", name))?
            .ok_or_else(|| missing("VSphereFailureDomain", name))?;
        Ok(Some(Placement { zone, domain }))
    }
}
