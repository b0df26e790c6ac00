//! Compares a zone and its failure domain with what is in vCenter.

use keelson_core::Failure;
use keelson_core::cloud::CloudAttempt;

use crate::api::{DomainTag, DomainType, Topology, VSphereDeploymentZoneSpec, VSphereFailureDomainSpec};
use crate::conditions::MISCONFIGURED;
use crate::vcenter::{Datacenter, MoRef, ResourcePool, Session};

pub const PLACEMENT_READY: &str = "PlacementConstraintReady";
pub const DOMAIN_VALIDATED: &str = "FailureDomainValidated";

/// The condition that a check sets, and the reason to set if the check fails.
#[derive(Clone, Copy)]
pub struct Check {
    pub condition: &'static str,
    pub reason: &'static str,
}

pub const DOMAIN: Check = Check::of_domain("ValidationFailed");
const POOL: Check = Check { condition: PLACEMENT_READY, reason: "ResourcePoolNotFound" };
const FOLDER: Check = Check { condition: PLACEMENT_READY, reason: "FolderNotFound" };
pub const REGION: Check = Check::of_domain("RegionMisconfigured");
pub const ZONE: Check = Check::of_domain("ZoneMisconfigured");
const COMPUTE_CLUSTER: Check = Check::of_domain("ComputeClusterNotFound");
const POOL_OWNER: Check = Check::of_domain("ResourcePoolNotFound");
const DATASTORE: Check = Check::of_domain("DatastoreNotFound");
const NETWORK: Check = Check::of_domain("NetworkNotFound");
const HOSTS: Check = Check::of_domain("HostsMisconfigured");

/// A check that failed or could not run.
pub struct FailedCheck {
    pub check: Check,
    pub failure: Failure,
}

impl Check {
    const fn of_domain(reason: &'static str) -> Self {
        Self { condition: DOMAIN_VALIDATED, reason }
    }

    fn label<T>(self, result: Result<T, Failure>) -> Result<T, FailedCheck> {
        result.map_err(|failure| FailedCheck { check: self, failure })
    }
}

pub fn misconfiguration(attempt: impl Into<String>, cause: impl std::fmt::Display) -> Failure {
    Failure::new(attempt, cause).with_reason(MISCONFIGURED)
}

pub struct ZoneChecker<'a> {
    session: &'a Session,
    domain: &'a VSphereFailureDomainSpec,
    datacenter: Datacenter,
}

impl<'a> ZoneChecker<'a> {
    pub async fn start(
        session: &'a Session,
        domain: &'a VSphereFailureDomainSpec,
    ) -> Result<Self, FailedCheck> {
        let datacenter = session.datacenter(&domain.topology.datacenter).await;
        let datacenter = DOMAIN.label(datacenter.attempt("find the datacenter"))?;
        let narrowed = session.narrow_to_zone(datacenter, domain.topology.compute_cluster.as_deref()).await;
        Ok(Self {
            session,
            domain,
            datacenter: COMPUTE_CLUSTER.label(narrowed.attempt("find the compute cluster"))?,
        })
    }

    /// Checks the zone's pool and folder. Returns the pool, if the zone names one.
    pub async fn placement(
        &self,
        zone: &VSphereDeploymentZoneSpec,
    ) -> Result<Option<ResourcePool>, FailedCheck> {
        let Self { session, datacenter, .. } = self;
        let pool = match zone.resource_pool() {
            Some(name) => {
                Some(POOL.label(session.resource_pool(datacenter, name).await.attempt("find the pool"))?)
            }
            None => None,
        };
        if let Some(name) = zone.folder() {
            FOLDER.label(session.folder(datacenter, name).await.attempt("find the folder"))?;
        }
        Ok(pool)
    }

    pub async fn domain(&self, pool: Option<&ResourcePool>) -> Result<(), FailedCheck> {
        let Self { session, datacenter, domain } = self;
        let Topology { datastore, networks, network_configurations, .. } = &domain.topology;
        REGION.label(self.tag(&domain.region).await)?;
        ZONE.label(self.tag(&domain.zone).await)?;
        if let Some(pool) = pool {
            POOL_OWNER.label(datacenter.ensure_in_zone(pool).attempt("check the pool"))?;
        }
        if let Some(name) = datastore {
            DATASTORE.label(session.datastore(datacenter, name).await.attempt("find the datastore"))?;
        }
        for name in networks.iter().chain(network_configurations.iter().map(|it| &it.network_name)) {
            NETWORK.label(session.network(datacenter, name).await.attempt("find a network"))?;
        }
        HOSTS.label(self.affinity_rule().await)
    }

    async fn compute_cluster(&self) -> Result<MoRef, Failure> {
        const ATTEMPT: &str = "find the compute cluster";
        let name = self.domain.topology.compute_cluster.as_ref();
        let name = name.ok_or_else(|| misconfiguration(ATTEMPT, "the topology has no computeCluster"))?;
        self.session.compute_cluster(&self.datacenter, name).await.attempt(ATTEMPT)
    }

    async fn tag(&self, tag: &DomainTag) -> Result<(), Failure> {
        let attempt = format!("check the tag {}/{}", tag.tag_category, tag.name);
        let id = self.session.tag_id(&tag.tag_category, &tag.name).await.attempt(&attempt)?;
        for object in self.tagged_objects(tag, &attempt).await? {
            if !self.session.attached_tags(&object).await.attempt(&attempt)?.contains(&id) {
                return Err(misconfiguration(attempt, format!("it is not attached to {object}")));
            }
        }
        Ok(())
    }

    /// The objects that must have the tag. There is at least one, and all are of the same type.
    pub async fn tagged_objects(&self, tag: &DomainTag, attempt: &str) -> Result<Vec<MoRef>, Failure> {
        Ok(match tag.type_ {
            DomainType::Datacenter => vec![self.datacenter.moref.clone()],
            DomainType::ComputeCluster => vec![self.compute_cluster().await?],
            DomainType::HostGroup => self.hosts(attempt).await?,
        })
    }

    async fn hosts(&self, attempt: &str) -> Result<Vec<MoRef>, Failure> {
        let names = self.domain.topology.hosts.as_ref();
        let name =
            &names.ok_or_else(|| misconfiguration(attempt, "the topology has no hosts"))?.host_group_name;
        let mut groups = self.session.groups(&self.compute_cluster().await?).await.attempt(attempt)?;
        let hosts = groups.hosts.remove(name).filter(|hosts| !hosts.is_empty());
        hosts.ok_or_else(|| {
            misconfiguration(attempt, format!("the host group {name} does not exist or is empty"))
        })
    }

    /// Checks that a rule keeps the VM group on the host group. A disabled rule counts, because operators
    /// turn rules off for maintenance.
    async fn affinity_rule(&self) -> Result<(), Failure> {
        const ATTEMPT: &str = "check the host affinity";
        let Some(names) = &self.domain.topology.hosts else { return Ok(()) };
        let (vms, hosts) = (&names.vm_group_name, &names.host_group_name);
        let groups = self.session.groups(&self.compute_cluster().await?).await.attempt(ATTEMPT)?;
        if groups.rules.iter().any(|rule| (&rule.vm_group, &rule.host_group) == (vms, hosts)) {
            return Ok(());
        }
        Err(misconfiguration(ATTEMPT, format!("no rule keeps the VM group {vms} on the host group {hosts}")))
    }
}
