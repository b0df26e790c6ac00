//! Publishes deployment zones to Cluster API as failure domains.

use std::sync::Arc;

use keelson_conditions::Condition;
use keelson_core::{Attempt, Cache, Failure, Reconciled};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::Pass;
use crate::api::{FailureDomain, VSphereClusterSpec, VSphereDeploymentZone};
use crate::conditions::{MISCONFIGURED, VCENTER_AVAILABLE};

pub const READY: &str = "FailureDomainsReady";
/// The most failure domains that a Cluster's status accepts.
const MAX_DOMAINS: usize = 100;

/// The zones that a cluster selects, sorted by the result of their check.
#[derive(Debug, Default, PartialEq)]
struct SelectedZones {
    domains: Vec<FailureDomain>,
    /// Zones that have yet to be checked against vCenter.
    awaited: Vec<String>,
    /// Zones that failed their check.
    skipped: Vec<String>,
}

/// Sets the failure domains and their condition. Returns a message if some zones are unchecked. A new cluster
/// must wait for those, or its first machines would be placed without them.
pub fn publish(pass: &mut Pass, zones: &Cache<VSphereDeploymentZone>) -> Result<Option<String>, Failure> {
    let selected =
        selected_zones(pass, &pass.object().spec, zones).and_then(|zones| SelectedZones::of(&zones));
    let status = pass.status_mut();
    let selected = selected.map_err(|failure| {
        status.conditions.set(Condition::no(READY, "NotReady", failure.to_string()));
        failure.with_reason(MISCONFIGURED).permanent()
    })?;
    match selected.condition() {
        Some(condition) => status.conditions.set(condition),
        None => status.conditions.remove(READY),
    }
    let wait = selected.wait_message();
    status.failure_domains = selected.domains;
    Ok(wait)
}

/// The zones that a cluster's `failureDomainSelector` matches, on its server.
pub fn selected_zones<K: Reconciled>(
    pass: &keelson_core::Pass<K>,
    spec: &VSphereClusterSpec,
    zones: &Cache<VSphereDeploymentZone>,
) -> Result<Vec<Arc<VSphereDeploymentZone>>, Failure> {
    let Some(selector) = spec.failure_domain_selector.clone() else { return Ok(Vec::new()) };
    let selector = Selector::try_from(selector).attempt("read failureDomainSelector")?;
    pass.list(zones, "", |_, zone| {
        zone.is_some_and(|zone| {
            zone.spec.server.as_ref() == Some(&spec.server) && selector.matches(zone.labels())
        })
    })
}

impl SelectedZones {
    fn of(zones: &[Arc<VSphereDeploymentZone>]) -> Result<Self, Failure> {
        let mut selected = Self::default();
        for zone in zones {
            let (name, status) = (zone.name_any(), zone.status.as_ref());
            let ready = status.and_then(|status| status.ready);
            if ready != Some(false) {
                let control_plane = Some(zone.spec.takes_control_plane());
                selected.domains.push(FailureDomain {
                    name: name.clone(),
                    control_plane,
                    ..Default::default()
                });
            }
            // A zone that was created before its first cluster may have had no credentials, so it is not
            // checked yet.
            let login = status.and_then(|status| status.conditions.get(VCENTER_AVAILABLE));
            match ready {
                Some(true) => {}
                Some(false) if login.is_none_or(Condition::is_true) => selected.skipped.push(name),
                _ => selected.awaited.push(name),
            }
        }
        if selected.domains.len() > MAX_DOMAINS {
            let cause = format!("a Cluster takes at most {MAX_DOMAINS}; narrow failureDomainSelector");
            return Err(Failure::new("publish the failure domains", cause));
        }
        Ok(selected)
    }

    fn wait_message(&self) -> Option<String> {
        let names = self.awaited.join(", ");
        (!names.is_empty()).then(|| format!("waiting for these zones to be checked: {names}"))
    }

    fn condition(&self) -> Option<Condition> {
        let names = self.skipped.join(", ");
        let skip =
            (!names.is_empty()).then(|| format!("these zones are not ready and are left out: {names}"));
        match self.wait_message().or(skip) {
            Some(message) => Some(Condition::no(READY, "NotReady", message)),
            None => (!self.domains.is_empty()).then(|| Condition::yes(READY, "Ready")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Zones named `z0`, `z1` and so on, with these statuses.
    fn selected(statuses: &[Value]) -> Result<SelectedZones, Failure> {
        let zone = |(index, status)| {
            let spec = json!({"failureDomain": "d"});
            let zone = json!({"metadata": {"name": format!("z{index}")}, "spec": spec, "status": status});
            Arc::new(serde_json::from_value(zone).unwrap())
        };
        SelectedZones::of(&statuses.iter().enumerate().map(zone).collect::<Vec<_>>())
    }

    #[test]
    fn unready_zones_are_left_out_and_unchecked_ones_awaited() {
        let (ready, unready) = (json!({"ready": true}), json!({"ready": false}));
        let no_login = json!([{"type": VCENTER_AVAILABLE, "status": "False"}]);
        let locked_out = |ready| json!({"ready": ready, "conditions": no_login});
        for (statuses, published, condition, waits) in [
            (vec![], "", None, false),
            (vec![ready.clone(), locked_out(true)], "z0 z1", Some(true), false),
            (vec![unready.clone(), ready.clone()], "z1", Some(false), false),
            (vec![unready], "", Some(false), false),
            (vec![ready.clone(), Value::Null], "z0 z1", Some(false), true),
            (vec![ready, locked_out(false)], "z0", Some(false), true),
        ] {
            let selected = selected(&statuses).unwrap();
            let names: Vec<_> = selected.domains.iter().map(|domain| &*domain.name).collect();
            let seen = (
                &*names.join(" "),
                selected.condition().map(|it| it.is_true()),
                selected.wait_message().is_some(),
            );
            assert_eq!(seen, (published, condition, waits), "{statuses:?}");
        }
    }

    #[test]
    fn more_zones_than_a_cluster_takes_are_refused() {
        assert!(selected(&vec![Value::Null; MAX_DOMAINS]).is_ok());
        assert!(selected(&vec![Value::Null; MAX_DOMAINS + 1]).is_err());
    }
}
