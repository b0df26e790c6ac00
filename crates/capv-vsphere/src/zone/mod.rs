//! The VSphereDeploymentZone controller. It checks a zone against vCenter.
//!
//! Clusters stop publishing a zone that is not ready, and their control planes then place machines without
//! it. So a ready zone becomes unready only if vCenter confirms a misconfiguration. An outage or a refused
//! login does not change its readiness.

mod checks;
mod login;
mod tagging;

use std::sync::Arc;

use keelson_capi_types::Machine;
use keelson_capi_types::contract::{self, READY, WatchFilter};
use keelson_conditions::Condition;
use keelson_core::{Admission, Cache, Failure, Key, Outcome, Reconciler, Result};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use self::checks::{DOMAIN_VALIDATED, FailedCheck, PLACEMENT_READY, ZoneChecker};
use crate::api::{VSphereCluster, VSphereDeploymentZone, VSphereFailureDomain};
use crate::conditions::{self, MISCONFIGURED, VCENTER_AVAILABLE};
use crate::logins::Logins;
use crate::placement::Zones;
use crate::vcenter::Session;

type Pass = keelson_core::Pass<VSphereDeploymentZone>;

const PARTS: [&str; 3] = [VCENTER_AVAILABLE, PLACEMENT_READY, DOMAIN_VALIDATED];

pub struct ZoneReconciler {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
    pub zones: Zones,
    pub vsphere_clusters: Cache<VSphereCluster>,
    pub machines: Cache<Machine>,
}

impl Reconciler for ZoneReconciler {
    type Object = VSphereDeploymentZone;
    type Scope = Arc<VSphereDeploymentZone>;

    const FINALIZER: Option<&'static str> = Some("vspheredeploymentzone.infrastructure.cluster.x-k8s.io");

    fn concurrency_key(zone: &VSphereDeploymentZone) -> String {
        zone.spec.server.clone().unwrap_or_default()
    }

    fn ignore_reason(&self, meta: &ObjectMeta) -> Option<String> {
        self.filter.excludes(meta)
    }

    async fn admit(&self, pass: &mut Pass) -> Result<Admission<Self::Scope>> {
        let zone = Arc::clone(pass.object());
        let pause = contract::note_pause(&mut pass.status_mut().conditions, &zone.metadata, None, None);
        Ok(pause.map_or(Admission::Active(zone), Admission::Held))
    }

    async fn apply(&self, pass: &mut Pass, zone: Self::Scope) -> Result<Outcome> {
        let name = &zone.spec.failure_domain;
        let Some(domain) = pass.get_or_fetch(&self.zones.domains, &Key::new("", name)).await? else {
            // No login was tried. A failed login from an earlier pass would keep clusters waiting for this
            // zone.
            pass.status_mut().conditions.remove(VCENTER_AVAILABLE);
            let failure =
                checks::misconfiguration(format!("read VSphereFailureDomain {name}"), "it does not exist");
            return Err(report_failed_check(pass, FailedCheck { check: checks::DOMAIN, failure }).into());
        };
        self.remove_zone_owners(pass, &domain).await?;
        let session = self.borrow_session(pass, &Self::concurrency_key(&zone)).await?;
        pass.status_mut().conditions.set(Condition::yes(VCENTER_AVAILABLE, "Available"));

        tagging::configure(pass, &session, &domain).await?;
        let mut checked = check(pass, &session, &domain).await;
        if is_known_good(pass) && checked.as_ref().is_err_and(|failed| is_misconfiguration(&failed.failure)) {
            // The cached IDs may be stale, because a tag or a pool may have been deleted and created again.
            session.forget_inventory();
            checked = check(pass, &session, &domain).await;
        }
        checked.map_err(|failed| report_failed_check(pass, failed))?;
        Ok(Outcome::Done)
    }

    async fn cleanup(&self, pass: &mut Pass, zone: Self::Scope) -> Result<Outcome> {
        if contract::is_being_moved(&zone.metadata) {
            return Ok(Outcome::Done);
        }
        if let Some(domain) = pass
            .get_or_fetch_if_deleting(&self.zones.domains, &Key::new("", &zone.spec.failure_domain))
            .await?
        {
            self.remove_zone_owners(pass, &domain).await?;
        }
        let name = zone.name_any();
        let is_in_zone = |meta: &ObjectMeta, machine: Option<&Machine>| {
            meta.deletion_timestamp.is_none() && machine.is_some_and(|it| it.spec.failure_domain == name)
        };
        let mut machines = pass.list(&self.machines, "", is_in_zone)?;
        if machines.is_empty() {
            machines = pass.fetch_all("", is_in_zone).await?;
        }
        if let Some(machine) = machines.first() {
            let example = Key::of(&machine.metadata);
            return Ok(Outcome::waiting(format!("Machines are still in the zone, such as {example}")));
        }
        Ok(Outcome::Done)
    }

    fn summarise(&self, pass: &mut Pass, result: Result<&Outcome, &Failure>) {
        let (is_deleting, is_known_good) = (pass.is_deleting(), is_known_good(pass));
        let status = pass.status_mut();
        match result {
            _ if is_deleting => conditions::mark_deleting(&mut status.conditions, &PARTS, &[], result),
            Ok(_) => {
                status.ready = Some(true);
                conditions::summarise(&mut status.conditions, &PARTS, &[]);
            }
            Err(failure) => {
                conditions::note_unreachable(&mut status.conditions, failure);
                if is_misconfiguration(failure) || !is_known_good {
                    status.ready = Some(false);
                    status.conditions.set(Condition::no(READY, "NotReady", failure.to_string()));
                }
            }
        }
    }
}

impl ZoneReconciler {
    /// Removes the owner references that the Go controller sets from a failure domain to its zones. With
    /// them, the garbage collector would delete the user's failure domain along with its last zone.
    async fn remove_zone_owners(&self, pass: &mut Pass, domain: &VSphereFailureDomain) -> Result<()> {
        let what =
            format!("remove the zones' owner references from VSphereFailureDomain {}", domain.name_any());
        let remove_zone_owners =
            |meta: &mut _| contract::remove_owners::<VSphereDeploymentZone>(meta, |_| true);
        pass.edit_metadata(&self.zones.domains, &domain.metadata, &what, remove_zone_owners).await
    }
}

/// Runs the checks, and sets the conditions of those that pass.
async fn check(pass: &mut Pass, session: &Session, domain: &VSphereFailureDomain) -> Result<(), FailedCheck> {
    let checker = ZoneChecker::start(session, &domain.spec).await?;
    let pool = checker.placement(&pass.object().spec).await?;
    pass.status_mut().conditions.set(Condition::yes(PLACEMENT_READY, "Ready"));
    checker.domain(pool.as_ref()).await?;
    pass.status_mut().conditions.set(Condition::yes(DOMAIN_VALIDATED, "Validated"));
    Ok(())
}

/// Reports a failed check in its condition. A zone that is known to be good keeps its conditions if the check
/// merely could not run.
fn report_failed_check(pass: &mut Pass, FailedCheck { check, failure }: FailedCheck) -> Failure {
    let condition = if is_misconfiguration(&failure) {
        Condition::no(check.condition, check.reason, failure.to_string())
    } else if is_known_good(pass) {
        return failure;
    } else {
        Condition::unknown(check.condition, checks::DOMAIN.reason, failure.to_string())
    };
    pass.status_mut().conditions.set(condition);
    failure
}

fn is_misconfiguration(failure: &Failure) -> bool {
    failure.reason() == Some(MISCONFIGURED)
}

/// Whether the zone passed its last check, and its spec has not changed since.
fn is_known_good(pass: &Pass) -> bool {
    let checked = pass.status().conditions.get(READY).and_then(|ready| ready.observed_generation);
    pass.status().ready == Some(true) && (checked.is_none() || checked == pass.object().metadata.generation)
}
