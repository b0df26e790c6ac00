//! Checks one VM's spec against vCenter. It makes the look-ups that a clone makes, and goes on after a problem.

use keelson_core::cloud::failure;
use keelson_core::{Failure, PreflightReport};
use tokio::time::Instant;

use super::privileges;
use crate::api::{CloneSpec, ProvisioningMode};
use crate::placement::Placement;
use crate::vcenter::{self, CloneMode, Datacenter, Error, Host, MoRef, ResourcePool, Session, Template};
use crate::vm::clone_request;

const BYTES_PER_MIB: i64 = 1 << 20;
const BYTES_PER_GIB: i64 = 1 << 30;

pub(super) struct InventoryCheck<'a> {
    pub session: &'a Session,
    /// Set during a resync. Templates that name the same objects then share their reads.
    pub since: Option<Instant>,
    pub spec: &'a CloneSpec,
    pub report: &'a mut PreflightReport,
}

fn named(field: Option<&String>) -> &str {
    field.map_or("", String::as_str)
}

impl InventoryCheck<'_> {
    pub async fn run(mut self, placement: Option<&Placement>) -> Result<(), Failure> {
        let (session, spec) = (self.session, self.spec);
        let request = self.report.passed(clone_request(spec));
        self.check_global_names().await?;
        let Some(mut datacenter) = self.found(None, session.datacenter(spec.datacenter()).await).await?
        else {
            return Ok(());
        };
        if let Some(Placement { domain, .. }) = placement {
            let narrowed =
                session.narrow_to_zone(datacenter.clone(), domain.spec.topology.compute_cluster.as_deref());
            datacenter = self.found(Some(&datacenter), narrowed.await).await?.unwrap_or(datacenter);
        }
        let (place, datacenter) = (Some(&datacenter), &datacenter);

        let mut needed_bytes = self.bytes_without_source();
        let key = [&*datacenter.cache_key(), &spec.template];
        let template = session.shared(self.since, &key, session.template(datacenter, &spec.template)).await;
        if let Some(template) = self.found(place, template).await? {
            let plan = request.map(|request| request.plan(&template)).transpose();
            let is_full =
                self.found(place, plan).await?.flatten().is_some_and(|plan| plan.mode == CloneMode::Full);
            let source_bytes = self.check_source(&template).await?;
            needed_bytes = needed_bytes.saturating_add(if is_full { source_bytes } else { 0 });
        }
        let folder = session.folder(datacenter, named(spec.folder.as_ref())).await;
        if let Some(folder) = self.found(place, folder).await? {
            self.require("the VM folder", &folder, &privileges::on_folder(spec)).await?;
        }
        let pool = session.resource_pool(datacenter, named(spec.resource_pool.as_ref())).await;
        let pool =
            self.found(place, pool.and_then(|pool| datacenter.ensure_in_zone(&pool).map(|()| pool))).await?;
        let mut hosts = match &pool {
            Some(pool) => self.check_pool(pool, placement).await?,
            None => Vec::new(),
        };
        for name in spec.network.devices.iter().map(|device| &device.network_name).filter(|it| !it.is_empty())
        {
            self.check_network(datacenter, name, &mut hosts).await?;
        }
        let (datastore, policy) = (named(spec.datastore.as_ref()), named(spec.storage_policy_name.as_ref()));
        // Without a pool there are no hosts, and so no datastores to choose from by policy.
        let datastores = match &pool {
            Some(pool) => {
                let key = [&*datacenter.cache_key(), &pool.moref.id, datastore, policy];
                session
                    .shared(
                        self.since,
                        &key,
                        session.candidate_datastores(datacenter, pool, datastore, policy),
                    )
                    .await
            }
            None if datastore.is_empty() => Ok(Vec::new()),
            None => session.datastore(datacenter, datastore).await.map(|only| vec![only]),
        };
        for datastore in self.found(place, datastores).await?.into_iter().flatten() {
            self.check_datastore(&datastore, &hosts, needed_bytes).await?;
        }
        Ok(())
    }

    /// An answer of vCenter that rules the clone out is a problem. Having no answer ends the check.
    async fn found<T>(
        &mut self,
        place: Option<&Datacenter>,
        result: vcenter::Result<T>,
    ) -> Result<Option<T>, Failure> {
        match result {
            Ok(found) => return Ok(Some(found)),
            Err(error) if error.is_unresolved_name() || error.is_no_permission() => {
                self.report.problem(self.session.with_suggestions(place, &error).await);
            }
            Err(error @ Error::Invalid(_)) => self.report.problem(error),
            Err(error) => return Err(failure("check the template against vCenter", &error)),
        }
        Ok(None)
    }

    /// The names that belong to no datacenter.
    async fn check_global_names(&mut self) -> Result<(), Failure> {
        let (session, spec) = (self.session, self.spec);
        for policy in spec.storage_policy_name.iter().chain(&spec.crypto_profile).filter(|it| !it.is_empty())
        {
            self.found(None, session.policy(policy).await).await?;
        }
        for id in &spec.tag_ids {
            self.found(None, session.shared(self.since, &["tag", id], session.ensure_tag_exists(id)).await)
                .await?;
        }
        Ok(())
    }

    /// Returns the size of the template's files.
    async fn check_source(&mut self, template: &Template) -> Result<i64, Failure> {
        let read = self.session.source_state(&template.moref);
        let state =
            self.found(None, self.session.shared(self.since, &[&template.moref.id], read).await).await?;
        let Some((is_template, bytes)) = state else { return Ok(0) };
        self.require("the template", &template.moref, &[privileges::on_source(is_template)]).await?;
        Ok(bytes)
    }

    /// Returns the hosts that could run the VM.
    async fn check_pool(
        &mut self,
        pool: &ResourcePool,
        placement: Option<&Placement>,
    ) -> Result<Vec<Host>, Failure> {
        self.require("the resource pool", &pool.moref, &[privileges::ON_POOL]).await?;
        if placement.is_some_and(|it| it.domain.spec.topology.hosts.is_some()) {
            self.require("the compute cluster", &pool.owner, &[privileges::ON_CLUSTER_WITH_GROUPS]).await?;
        }
        let hosts = self.session.shared(self.since, &[&pool.owner.id], self.session.usable_hosts(pool)).await;
        let hosts = self.found(None, hosts).await?;
        if hosts.as_ref().is_some_and(Vec::is_empty) {
            self.report
                .problem("the resource pool has no visible host that is connected and not in maintenance");
        }
        Ok(hosts.unwrap_or_default())
    }

    /// Keeps only the hosts that have the network, because one host must have all that the VM needs.
    async fn check_network(
        &mut self,
        datacenter: &Datacenter,
        name: &str,
        hosts: &mut Vec<Host>,
    ) -> Result<(), Failure> {
        let Some(network) =
            self.found(Some(datacenter), self.session.network_object(datacenter, name).await).await?
        else {
            return Ok(());
        };
        self.require(&format!("the network {name:?}"), &network, &[privileges::ON_NETWORK]).await?;
        if hosts.iter().any(|host| host.networks.contains(&network)) {
            hosts.retain(|host| host.networks.contains(&network));
        } else if !hosts.is_empty() {
            self.report.problem(format!("no usable host of the resource pool has the network {name:?}"));
        }
        Ok(())
    }

    async fn check_datastore(
        &mut self,
        datastore: &MoRef,
        hosts: &[Host],
        needed_bytes: i64,
    ) -> Result<(), Failure> {
        let state =
            self.session.shared(self.since, &[&datastore.id], self.session.datastore_state(datastore)).await;
        let Some(state) = self.found(None, state).await? else {
            return Ok(());
        };
        let subject = format!("the datastore {:?}", state.name);
        self.require(&subject, datastore, &[privileges::ON_DATASTORE]).await?;
        if !hosts.is_empty() && hosts.iter().all(|host| !host.datastores.contains(datastore)) {
            self.report.problem(format!("no usable host of the resource pool has {subject}"));
        }
        // The free space is not shown, because the condition would then change with every write to the datastore.
        if !state.is_usable {
            self.report.problem(format!("{subject} is inaccessible or in maintenance"));
        } else if state.free_bytes < needed_bytes {
            let gib = needed_bytes.saturating_add(BYTES_PER_GIB - 1) / BYTES_PER_GIB;
            self.report.problem(format!("{subject} has less than the {gib} GiB free that a new VM needs"));
        }
        Ok(())
    }

    /// The least that the VM takes beside its template's disks: its swap file and its thick data disks. A VM
    /// with reserved memory has a smaller swap file, or none.
    fn bytes_without_source(&self) -> i64 {
        let spec = self.spec;
        let has_swap =
            spec.pci_devices.is_empty() && spec.resources.as_ref().is_none_or(|it| it.requests.is_none());
        let swap = if has_swap { spec.memory_mib().saturating_mul(BYTES_PER_MIB) } else { 0 };
        let is_thick = |mode| matches!(mode, Some(ProvisioningMode::Thick | ProvisioningMode::EagerlyZeroed));
        let thick = spec.data_disks.iter().filter(|disk| is_thick(disk.provisioning_mode));
        thick.fold(swap, |sum, disk| sum.saturating_add(i64::from(disk.size_gib) * BYTES_PER_GIB))
    }

    async fn require(
        &mut self,
        subject: &str,
        object: &MoRef,
        privileges: &[&'static str],
    ) -> Result<(), Failure> {
        let key = [&[object.id.as_str()], privileges].concat();
        match self.session.shared(self.since, &key, self.session.missing_privileges(object, privileges)).await
        {
            Ok(missing) if missing.is_empty() => {}
            Ok(missing) => {
                self.report.problem(format!("the account lacks {} on {subject}", missing.join(", ")));
            }
            Err(error @ Error::Fault(_)) => self.report.not_checked("the account's privileges", error),
            Err(error) => return Err(failure("read the account's privileges", &error)),
        }
        Ok(())
    }
}
