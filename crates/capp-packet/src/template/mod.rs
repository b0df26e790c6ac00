//! The preflight of a PacketMachineTemplate: could a device be built from it, in each cluster that uses it?

mod offers;

use std::sync::Arc;

use keelson_capi_types::contract::WatchFilter;
use keelson_capi_types::{Role, TemplateUse, TemplateUsers, WithoutStatus};
use keelson_core::{Cache, Failure, Preflight, PreflightReport};
use kube::ResourceExt;
use serde_json::json;

pub use self::offers::Offers;
use crate::api::{PacketCluster, PacketMachine, PacketMachineTemplate, VipManager};
use crate::machine::{Identity, request};

type Pass = keelson_core::Pass<WithoutStatus<PacketMachineTemplate>>;

/// Stands for the name that Cluster API generates.
const MACHINE_NAME: &str = "preflight-abcde";

pub struct TemplatePreflight {
    pub filter: WatchFilter,
    pub offers: Offers,
    pub users: TemplateUsers<PacketMachine>,
    pub packet_clusters: Cache<PacketCluster>,
}

impl Preflight for TemplatePreflight {
    type Object = WithoutStatus<PacketMachineTemplate>;

    async fn check(&self, pass: &mut Pass, report: &mut PreflightReport) -> Result<(), Failure> {
        let template = Arc::clone(pass.object());
        if self.filter.excludes(&template.metadata).is_some() {
            return Ok(());
        }
        let (spec, uses) = (&template.spec.template.spec, self.users.for_preflight(pass)?);
        if uses.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(());
        }
        for refusal in request::refusals(spec, None) {
            report.problem(refusal);
        }
        let uses = match uses {
            Ok(uses) => uses,
            Err(why) => {
                report.not_checked("its plan, operating system and location", why);
                return Ok(());
            }
        };
        let machine = json!({"metadata": {"generateName": "preflight-"}, "spec": spec});
        pass.check_against_crd::<PacketMachine>(machine, report).await?;
        for used in &uses {
            self.check_use(pass, used, report).await?;
        }
        Ok(())
    }
}

impl TemplatePreflight {
    async fn check_use(
        &self,
        pass: &Pass,
        TemplateUse { cluster, role }: &TemplateUse,
        report: &mut PreflightReport,
    ) -> Result<(), Failure> {
        let (spec, cluster_name) = (&pass.object().spec.template.spec, cluster.name_any());
        let name = cluster.spec.infrastructure_ref.name_of::<PacketCluster>();
        let found = name.map(|name| pass.get(&self.packet_clusters, &pass.key().sibling(name)));
        let Some(packet_cluster) = found.transpose()?.flatten() else {
            report.not_checked("its location", format!("Cluster {cluster_name} has no PacketCluster yet"));
            return self.offers.check(spec, None, report).await;
        };
        if *role == Role::ControlPlane && packet_cluster.spec.vip_manager == VipManager::Emlb {
            report.problem(format!("Cluster {cluster_name} has the vipManager EMLB, which is not supported"));
        }
        let identity = Identity::new(&packet_cluster, cluster_name, MACHINE_NAME.into());
        for refusal in request::refusals(spec, Some(&identity)) {
            report.problem(refusal);
        }
        let location = request::location(spec, &packet_cluster.spec);
        if location.is_none() {
            let name = packet_cluster.name_any();
            report.problem(format!("neither it nor PacketCluster {name} sets a metro or a facility"));
        }
        self.offers.check(spec, location.as_ref(), report).await
    }
}
