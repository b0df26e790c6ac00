//! The groups of machines that need cluster modules, and where their VMs are placed.

use keelson_capi_types::indexes::by_cluster;
use keelson_capi_types::{KubeadmControlPlane, MachineDeployment};
use keelson_capi_types::{ProviderRef, contract};
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Cache, Failure};
use kube::api::ObjectMeta;

use super::plan::{Group, title};
use crate::api::{ClusterModule, VSphereMachineTemplate};
use crate::cluster::Pass;
use crate::conditions::MISCONFIGURED;
use crate::placement::Zones;
use crate::vcenter::{ResourcePool, Session};

/// The caches of the kinds that decide which modules a cluster needs.
pub struct MachineGroups {
    pub control_planes: Cache<KubeadmControlPlane>,
    pub deployments: Cache<MachineDeployment>,
    pub templates: Cache<VSphereMachineTemplate>,
    pub zones: Zones,
}

impl MachineGroups {
    pub(super) fn groups(&self, pass: &Pass, cluster: &str) -> Result<Vec<Group>, Failure> {
        let planes = pass
            .list_indexed(&self.control_planes, by_cluster(), cluster, |meta, _| is_live_in(meta, cluster))?;
        let deployments =
            pass.list_indexed(&self.deployments, by_cluster(), cluster, |meta, _| is_live_in(meta, cluster))?;
        let group = |control_plane, meta: &ObjectMeta, template: &ProviderRef, zones| Group {
            control_plane,
            name: meta.name.clone().unwrap_or_default(),
            template: template.clone(),
            zones,
        };
        // A control plane spreads its Machines over all failure domains that accept it.
        let domains =
            pass.status().failure_domains.iter().filter(|domain| domain.control_plane == Some(true));
        let domains: Vec<_> = domains.map(|domain| domain.name.clone()).collect();
        let planes =
            planes.iter().map(|it| group(true, &it.metadata, it.machine_template(), domains.clone()));
        let deployments = deployments.iter().map(|it| {
            let zone = Some(it.failure_domain().to_owned()).filter(|zone| !zone.is_empty());
            group(false, &it.metadata, it.machine_template(), Vec::from_iter(zone))
        });
        Ok(planes.chain(deployments).collect())
    }

    /// The resource pools that the group's VMs are cloned into on the cluster's vCenter.
    ///
    /// A zone that is missing or misconfigured is left out. The zone or its machines report that, and it must
    /// not keep the cluster from being provisioned.
    pub(super) async fn pools(
        &self,
        pass: &Pass,
        session: &Session,
        group: &Group,
    ) -> Result<Vec<ResourcePool>, Failure> {
        let Some(name) = group.template.name_of::<VSphereMachineTemplate>() else { return Ok(Vec::new()) };
        let attempt = format!("find the compute cluster of {}", title(group.control_plane, &group.name));
        let template = pass.get(&self.templates, &pass.key().sibling(name))?.ok_or_else(|| {
            let cause = format!("VSphereMachineTemplate {name} does not exist");
            Failure::new(&attempt, cause).with_reason(MISCONFIGURED)
        })?;
        let Some(spec) = template.spec.machine().map(|machine| &machine.clone) else { return Ok(Vec::new()) };
        let is_on_this_server =
            |server: Option<&String>| server.is_none_or(|it| *it == pass.object().spec.server);
        let template_pool = spec.resource_pool.as_deref().unwrap_or_default();

        let mut pools = Vec::new();
        if group.zones.is_empty() && is_on_this_server(spec.server.as_ref()) {
            let datacenter = session.datacenter(spec.datacenter()).await.attempt(&attempt)?;
            pools.push(session.resource_pool(&datacenter, template_pool).await.attempt(&attempt)?);
        }
        let placements =
            group.zones.iter().filter_map(|zone| self.zones.placement(pass, zone).ok().flatten());
        for placement in
            placements.filter(|it| is_on_this_server(it.zone.spec.server.as_ref())).collect::<Vec<_>>()
        {
            let pool = async {
                let datacenter = placement.datacenter(session).await?;
                let name = placement.zone.spec.resource_pool().unwrap_or(template_pool);
                let pool = session.resource_pool(&datacenter, name).await?;
                datacenter.ensure_in_zone(&pool).map(|()| pool)
            };
            match pool.await.attempt(&attempt) {
                Err(failure) if failure.reason() == Some(MISCONFIGURED) => {}
                pool => pools.push(pool?),
            }
        }
        Ok(pools)
    }
}

/// Whether the group belongs to the Cluster and is not being deleted.
fn is_live_in(group: &ObjectMeta, cluster: &str) -> bool {
    contract::cluster_label(group) == Some(cluster) && group.deletion_timestamp.is_none()
}

/// Asks the API server, because after a move the cache may see the Cluster resume before it sees the group.
pub(super) async fn has_lost_its_group(
    pass: &Pass,
    module: &ClusterModule,
    cluster: &str,
) -> Result<bool, Failure> {
    let key = pass.key().sibling(&module.target_object_name);
    Ok(if module.control_plane {
        pass.fetch::<KubeadmControlPlane>(&key).await?.is_none_or(|it| !is_live_in(&it.metadata, cluster))
    } else {
        pass.fetch::<MachineDeployment>(&key).await?.is_none_or(|it| !is_live_in(&it.metadata, cluster))
    })
}
