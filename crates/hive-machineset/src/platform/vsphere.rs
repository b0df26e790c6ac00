//! vSphere. A pool has one set in each failure domain. vCenter is never called.

use keelson_core::{Failure, Reconciled};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::clouds::Lookups;
use super::fields::{NewSpec, Source, items, or, set, text};
use super::interface::{Platform, Slot, new_zones};
use super::matching::{Matches, match_in_stages, match_last_pair, surplus};
use super::view::{View, Zone};
use super::zones::check_offered;
use crate::api::platform::{VsphereCluster, VsphereDomain, VsphereInfrastructure, VspherePool};
use crate::api::remote::{Machine, MachineSet, POOL_LABEL};

pub struct Vsphere<'a> {
    view: View<'a>,
    infrastructure: &'a VsphereInfrastructure,
    pool: &'a VspherePool,
    masters: Vec<Machine>,
}

impl<'a> Vsphere<'a> {
    pub fn new(view: View<'a>, cluster: &'a VsphereCluster, pool: &'a VspherePool) -> Result<Self, Failure> {
        let sizes = [
            ("cpus", pool.cpus),
            ("coresPerSocket", pool.cores_per_socket),
            ("memoryMB", pool.memory),
            ("osDisk.diskSizeGB", pool.os_disk.size),
        ];
        view.require_positive("vsphere", &sizes)?;
        let infrastructure = cluster.infrastructure.as_ref().ok_or_else(|| {
            view.invalid(
                "the ClusterDeployment has no platform.vsphere.infrastructure; Hive fills it in from the \
                 deprecated fields, but a Hive that is older than that field never does and must be upgraded",
            )
        })?;
        if infrastructure.failure_domains.is_empty() {
            return Err(view.invalid("the ClusterDeployment has no failure domain"));
        }
        Ok(Self { view, infrastructure, pool, masters: Vec::new() })
    }

    fn domain(&self, name: &str) -> Option<&'a VsphereDomain> {
        self.infrastructure.failure_domains.iter().find(|domain| domain.name == name)
    }

    fn vm_group(&self, domain: &VsphereDomain) -> String {
        let has_group = domain.zone_type == "HostGroup";
        if has_group { format!("{}-{}", self.view.cluster.infra_id, domain.name) } else { String::new() }
    }

    fn resource_pool(&self, domain: &VsphereDomain) -> String {
        clean(or(&self.pool.resource_pool, &default_resource_pool(domain)))
    }

    /// Whether a providerSpec has the domain's server, datacenter, datastore and VM group. The resource pool is
    /// compared apart, because a pool can choose its own.
    fn is_in(&self, domain: &VsphereDomain, spec: &Value) -> bool {
        let found =
            ["server", "datacenter", "datastore", "vmGroup"].map(|field| text(&spec["workspace"], field));
        found
            == [
                &domain.server,
                &domain.topology.datacenter,
                &domain.topology.datastore,
                &self.vm_group(domain),
            ]
    }

    fn is_in_any_domain(&self, set: &MachineSet) -> bool {
        self.infrastructure.failure_domains.iter().any(|domain| self.is_in(domain, spec_of(set)))
    }

    /// The installer's name for the template is often not the one that Hive guesses, so an existing VM in the
    /// same domain is a better source. With one domain, every VM is in it, whatever the form of its paths.
    fn copy_template(&self, domain: &VsphereDomain, spec: &mut NewSpec) {
        let mut sources = self.view.indexed_sources(Self::KIND);
        sources.extend(self.masters.iter().map(Source::from));
        sources.retain(|source| !text(source.spec, "template").is_empty());
        let is_only_domain = self.infrastructure.failure_domains.len() == 1;
        let in_domain = sources.iter().find(|source| self.is_in(domain, source.spec));
        if let Some(source) = in_domain.or(sources.first().filter(|_| is_only_domain)) {
            spec.copy(source, &["template"]);
        }
    }

    fn network_devices(&self, domain: &VsphereDomain) -> Vec<Value> {
        let hosts = &self.infrastructure.hosts;
        let compute_host = hosts.iter().find(|host| host.role == "compute");
        let device = |(index, network)| {
            let mut device = json!({"networkName": network});
            if !hosts.is_empty() {
                let name = format!("default-{index}");
                let pools = json!([{"group": "installer.openshift.io", "resource": "IPPool", "name": name}]);
                set(&mut device, "addressesFromPools", pools);
                set(&mut device, "nameservers", compute_host.map(|host| &host.network_device.nameservers));
            }
            device
        };
        domain.topology.networks.iter().enumerate().map(device).collect()
    }
}

impl Platform for Vsphere<'_> {
    const KIND: &'static str = "VSphereMachineProviderSpec";

    /// A set does not name its failure domain, so [`Self::match_sets`] compares the workspace instead.
    fn zone_of(&self, set: &MachineSet) -> Option<String> {
        set.provider_spec(Self::KIND).map(|_| String::new())
    }

    async fn zones<K: Reconciled>(&mut self, _: &mut Lookups<'_, K>) -> Result<Vec<Zone>, Failure> {
        let all = self.infrastructure.failure_domains.iter().map(|domain| &domain.name);
        let mut names: Vec<&str> = self.pool.zones.iter().map(String::as_str).collect();
        if names.is_empty() {
            names.extend(all.clone().map(String::as_str));
        }
        check_offered(&names, "the ClusterDeployment", all)?;
        for VsphereDomain { name, server, .. } in names.iter().filter_map(|name| self.domain(name)) {
            if !self.infrastructure.vcenters.iter().any(|vcenter| vcenter.server == *server) {
                let cause = format!(
                    "the server {server:?} of failure domain {name} is not in the cluster's vcenters"
                );
                return Err(self.view.invalid(cause));
            }
        }
        Ok(names.into_iter().map(|name| Zone { key: name.into(), set_name: None }).collect())
    }

    fn match_sets<'v>(&self, view: View<'v>, zones: &[Zone]) -> Result<Matches<'v>, Failure> {
        let resource_pool = |set: &MachineSet| clean(text(spec_of(set), "workspace.resourcePool"));
        let same_workspace = |zone: &str, set: &MachineSet| {
            self.domain(zone).is_some_and(|domain| {
                self.is_in(domain, spec_of(set)) && resource_pool(set) == self.resource_pool(domain)
            })
        };
        // With the pool's own resource pool, two domains on one datastore can differ only in their networks.
        let same_networks = |zone: &str, set: &MachineSet| {
            let networks =
                items(spec_of(set), "network.devices").iter().map(|device| text(device, "networkName"));
            self.domain(zone).is_some_and(|domain| networks.eq(&domain.topology.networks))
        };
        // A set in another resource pool still matches, unless that resource pool shows it to be in another domain.
        let same_domain = |zone: &str, set: &MachineSet| {
            let mut candidates =
                self.infrastructure.failure_domains.iter().filter(|domain| self.is_in(domain, spec_of(set)));
            match candidates
                .clone()
                .find(|domain| resource_pool(set) == clean(&default_resource_pool(domain)))
            {
                Some(exact) => exact.name == zone,
                None => candidates.any(|domain| domain.name == zone),
            }
        };
        let mut matches = match_in_stages(
            view,
            zones,
            &[
                &|zone, set| same_workspace(zone, set) && same_networks(zone, set),
                &same_workspace,
                &same_domain,
            ],
        );
        match_last_pair(view, &mut matches, |set| self.is_in_any_domain(set));

        let lacks_a_set = matches.iter().any(Option::is_none);
        if let Some(set) = surplus(view, &matches).find(|set| lacks_a_set && !self.is_in_any_domain(set)) {
            return Err(view.generation_failure(format!(
                "the workspace of MachineSet {} is in none of the cluster's failure domains, so the set would be \
                 replaced; correct the workspace or the domain, delete the set, or remove its label {POOL_LABEL}",
                set.name_any()
            )));
        }
        Ok(matches)
    }

    async fn prepare<K: Reconciled>(
        &mut self,
        lookups: &mut Lookups<'_, K>,
        slots: &[Slot<'_>],
    ) -> Result<(), Failure> {
        let lacks_template =
            |zone: &&str| self.domain(zone).is_some_and(|domain| domain.topology.template.is_empty());
        if new_zones(slots).iter().any(lacks_template) {
            self.masters = lookups.masters().await?;
        }
        Ok(())
    }

    fn new_spec(&self, zone: &str) -> Result<NewSpec, Failure> {
        let domain =
            self.domain(zone).ok_or_else(|| self.view.invalid(format!("{zone} is no failure domain")))?;
        let (infra_id, topology) = (&self.view.cluster.infra_id, &domain.topology);
        let mut value = json!({
            "apiVersion": "machine.openshift.io/v1beta1",
            "kind": Self::KIND,
            "metadata": {},
            "userDataSecret": {"name": "worker-user-data"},
            "credentialsSecret": {"name": "vsphere-cloud-credentials"},
            "template": or(&topology.template, &format!("{infra_id}-rhcos-{zone}")),
            "snapshot": "",
            "workspace": {
                "server": domain.server,
                "datacenter": topology.datacenter,
                "datastore": topology.datastore,
                "folder": or(&topology.folder, &clean(&format!("/{}/vm/{infra_id}", topology.datacenter))),
            },
            "network": {"devices": self.network_devices(domain)},
        });
        set(&mut value, "workspace.vmGroup", self.vm_group(domain));
        self.update_spec(zone, &mut value);
        let mut spec = NewSpec::new(format!("{} CPUs and {} MiB", self.pool.cpus, self.pool.memory), value);
        if topology.template.is_empty() {
            self.copy_template(domain, &mut spec);
        }
        Ok(spec)
    }

    fn update_spec(&self, zone: &str, spec: &mut Value) {
        let (pool, Some(domain)) = (self.pool, self.domain(zone)) else { return };
        set(spec, "numCPUs", pool.cpus);
        set(spec, "numCoresPerSocket", pool.cores_per_socket);
        set(spec, "memoryMiB", pool.memory);
        set(spec, "diskGiB", pool.os_disk.size);
        set(spec, "dataDisks", &pool.data_disks);
        set(spec, "tagIDs", if pool.tag_ids.is_empty() { &domain.topology.tag_ids } else { &pool.tag_ids });
        // The domain's resource pool may not fit the rest of an older set's workspace.
        let resource_pool = self.resource_pool(domain);
        if (!pool.resource_pool.is_empty() || self.is_in(domain, spec))
            && clean(text(spec, "workspace.resourcePool")) != resource_pool
        {
            set(spec, "workspace.resourcePool", resource_pool);
        }
    }
}

fn spec_of(set: &MachineSet) -> &Value {
    &set.spec.template.spec.provider_spec.value
}

fn default_resource_pool(domain: &VsphereDomain) -> String {
    or(&domain.topology.resource_pool, &format!("{}/Resources", domain.topology.compute_cluster)).into()
}

/// An inventory path without doubled or trailing slashes.
fn clean(path: &str) -> String {
    let root = if path.starts_with('/') { "/" } else { "" };
    format!("{root}{}", path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
}
