//! Checks that a machine could be built from a template, in each cluster and zone that it can land in.

use std::sync::Arc;

use keelson_capi_types::contract::WatchFilter;
use keelson_capi_types::{MachineSpec, Role, TemplateUse, TemplateUsers};
use keelson_core::{Cache, Failure, Preflight, PreflightReport};
use kube::ResourceExt;
use serde_json::json;

use super::Pass;
use super::inventory::InventoryCheck;
use crate::api::{VSphereCluster, VSphereMachine, VSphereMachineSpec, VSphereMachineTemplate};
use crate::cluster::selected_zones;
use crate::logins::{Access, Logins};
use crate::machine::{desired, naming};
use crate::placement::Zones;

/// Stands for the name that Cluster API generates.
const MACHINE_NAME: &str = "preflight-abcde";

#[derive(Clone)]
pub struct TemplatePreflight {
    pub filter: WatchFilter,
    pub logins: Arc<Logins>,
    pub users: TemplateUsers<VSphereMachine>,
    pub vsphere_clusters: Cache<VSphereCluster>,
    pub zones: Zones,
}

impl Preflight for TemplatePreflight {
    type Object = VSphereMachineTemplate;

    async fn check(&self, pass: &mut Pass, report: &mut PreflightReport) -> Result<(), Failure> {
        let template = Arc::clone(pass.object());
        if self.filter.excludes(&template.metadata).is_some() {
            return Ok(());
        }
        let uses = match self.users.for_preflight(pass)? {
            Ok(uses) if uses.is_empty() => return Ok(()),
            Ok(uses) => uses,
            Err(why) => {
                report.not_checked("its names and settings", why);
                return Ok(());
            }
        };
        let machine = json!({"metadata": {"generateName": "preflight-"}, "spec": template.spec.machine()});
        pass.check_against_crd::<VSphereMachine>(machine, report).await?;
        self.check_uses(pass, &uses, report).await
    }
}

impl TemplatePreflight {
    pub(super) async fn check_uses(
        &self,
        pass: &Pass,
        uses: &[TemplateUse],
        report: &mut PreflightReport,
    ) -> Result<(), Failure> {
        let Some(machine) = pass.object().spec.machine() else {
            report.problem("it has no spec.template.spec");
            return Ok(());
        };
        report.passed(naming::vm_name(machine, MACHINE_NAME).await);
        let mut checked = Vec::new();
        for TemplateUse { cluster, role } in uses {
            let name = cluster.spec.infrastructure_ref.name_of::<VSphereCluster>();
            let found = name.map(|name| pass.get(&self.vsphere_clusters, &pass.key().sibling(name)));
            let Some(vsphere_cluster) = found.transpose()?.flatten() else {
                report.not_checked(
                    "its names",
                    format!("Cluster {} has no VSphereCluster yet", cluster.name_any()),
                );
                continue;
            };
            for zone in self.zones_for(pass, &vsphere_cluster, role)? {
                let place = (vsphere_cluster.name_any(), zone);
                if !checked.contains(&place) {
                    let mut found = PreflightReport::default();
                    let result = self.check_zone(pass, machine, &vsphere_cluster, &place.1, &mut found).await;
                    let prefix =
                        if place.1.is_empty() { String::new() } else { format!("in zone {}: ", place.1) };
                    found.problems.iter().for_each(|problem| report.problem(format!("{prefix}{problem}")));
                    report.unchecked.extend(found.unchecked.iter().map(|entry| format!("{prefix}{entry}")));
                    result?;
                    checked.push(place);
                }
            }
        }
        Ok(())
    }

    /// The zones that machines with this role can land in. An empty name means no zone.
    fn zones_for(&self, pass: &Pass, cluster: &VSphereCluster, role: &Role) -> Result<Vec<String>, Failure> {
        if let Role::Workers(zone) = role {
            return Ok(vec![zone.clone()]);
        }
        let mut zones = selected_zones(pass, &cluster.spec, &self.zones.zones)?;
        zones.retain(|zone| *role == Role::Unknown || zone.spec.takes_control_plane());
        Ok(if zones.is_empty() {
            vec![String::new()]
        } else {
            zones.iter().map(|zone| zone.name_any()).collect()
        })
    }

    async fn check_zone(
        &self,
        pass: &Pass,
        machine: &VSphereMachineSpec,
        cluster: &VSphereCluster,
        zone: &str,
        report: &mut PreflightReport,
    ) -> Result<(), Failure> {
        let Some(placement) = report.passed(self.zones.placement(pass, zone)) else { return Ok(()) };
        let vm = desired::spec(machine, &MachineSpec::default(), &cluster.spec, placement.as_ref());
        let Some(spec) = report.passed(vm.map(|vm| vm.clone)) else { return Ok(()) };
        let server = spec.server.as_deref().unwrap_or_default();
        let access = Access { server, thumbprint: spec.thumbprint.as_deref(), cluster: Some(cluster) };
        let session = self.logins.session(pass, access).await?;
        let check = InventoryCheck { session: &session, since: pass.resync_since(), spec: &spec, report };
        Box::pin(check.run(placement.as_ref())).await
    }
}
