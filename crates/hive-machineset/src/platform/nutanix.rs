//! Nutanix. A pool has one set in each failure domain that it lists, or else one set. Prism is never called.

use keelson_core::{Failure, Reconciled};
use serde_json::{Value, json};

use super::clouds::Lookups;
use super::fields::{NewSpec, Source, items, or, put, set, text};
use super::interface::{Platform, Slot, new_zones};
use super::matching::{Matches, match_in_stages, match_last_pair};
use super::view::{View, Zone};
use super::zones::check_offered;
use crate::api::platform::{NutanixCluster, NutanixDomain, NutanixPool};
use crate::api::remote::{Machine, MachineSet};
use crate::reason::{INVALID_DATA_DISK, MISSING_IMAGE};

pub struct Nutanix<'a> {
    view: View<'a>,
    domains: &'a [NutanixDomain],
    /// The Prism Element of the first domain. A pool that lists no domains goes there.
    default_element: &'a str,
    pool: &'a NutanixPool,
    master: Option<Machine>,
}

impl<'a> Nutanix<'a> {
    pub fn new(view: View<'a>, cluster: &'a NutanixCluster, pool: &'a NutanixPool) -> Result<Self, Failure> {
        let sizes =
            [("cpus", pool.cpus), ("coresPerSocket", pool.cores_per_socket), ("memoryMiB", pool.memory)];
        view.require_positive("nutanix", &sizes)?;
        for (index, disk) in pool.data_disks.iter().enumerate() {
            let field = format!("platform.nutanix.dataDisks[{index}]");
            if !bytes(&disk["diskSize"]).is_some_and(|size| size > 0.0) {
                return Err(view.invalid(format!("{field}.diskSize must be a size above 0, such as 50Gi")));
            }
            if disk["dataSource"].is_object() && !is_identified(&disk["dataSource"]) {
                let failure = view.invalid(format!("{field}.dataSource has neither a uuid nor a name"));
                return Err(failure.with_reason(INVALID_DATA_DISK));
            }
        }
        let element = cluster.failure_domains.first().map(|domain| domain.prism_element.uuid.as_str());
        let default_element = element.filter(|uuid| !uuid.is_empty());
        let default_element = default_element.ok_or_else(|| {
            view.invalid("the ClusterDeployment has no failure domain with a Prism Element")
        })?;
        Ok(Self { view, domains: &cluster.failure_domains, default_element, pool, master: None })
    }

    fn domain(&self, name: &str) -> Option<&'a NutanixDomain> {
        self.domains.iter().find(|domain| domain.name == name)
    }

    /// The subnets of all domains on the default Prism Element. A VM cannot use those of another element.
    fn default_subnets(&self) -> Vec<String> {
        let on_element =
            self.domains.iter().filter(|domain| domain.prism_element.uuid == self.default_element);
        let mut subnets = Vec::new();
        for subnet in on_element.flat_map(|domain| &domain.subnets) {
            if !subnets.contains(subnet) {
                subnets.push(subnet.clone());
            }
        }
        subnets
    }

    /// The pool's data disks. A size that equals that of the disk in `found` keeps its spelling, because Go
    /// rewrites quantities.
    fn data_disks(&self, found: &[Value]) -> Vec<Value> {
        let mut disks = self.pool.data_disks.clone();
        for (index, disk) in disks.iter_mut().enumerate() {
            let source = &disk["dataSource"];
            if !text(source, "uuid").is_empty() {
                let source = by_uuid(text(source, "uuid"));
                put(disk, "dataSource", &source);
            }
            if let Some(found) =
                found.get(index).filter(|found| bytes(&found["diskSize"]) == bytes(&disk["diskSize"]))
            {
                put(disk, "diskSize", &found["diskSize"]);
            }
        }
        disks
    }
}

impl Platform for Nutanix<'_> {
    const KIND: &'static str = "NutanixMachineProviderConfig";
    const AUTOSCALES_FROM_ZERO: bool = false;
    const CREATES_EMPTY_SETS: bool = false;

    /// Hive gives the sets their indexes in random order, so the name says nothing about the domain.
    fn zone_of(&self, set: &MachineSet) -> Option<String> {
        set.provider_spec(Self::KIND).map(|spec| text(spec, "failureDomain.name").into())
    }

    async fn zones<K: Reconciled>(&mut self, _: &mut Lookups<'_, K>) -> Result<Vec<Zone>, Failure> {
        let names: Vec<&str> = self.pool.failure_domains.iter().map(String::as_str).collect();
        if names.is_empty() {
            return Ok(vec![Zone { key: String::new(), set_name: Some(self.view.set_name("")) }]);
        }
        check_offered(&names, "the ClusterDeployment", self.domains.iter().map(|domain| &domain.name))?;
        Ok(names.into_iter().map(|name| Zone { key: name.into(), set_name: None }).collect())
    }

    fn match_sets<'v>(&self, view: View<'v>, zones: &[Zone]) -> Result<Matches<'v>, Failure> {
        let mut matches =
            match_in_stages(view, zones, &[&|zone, set| self.zone_of(set).as_deref() == Some(zone)]);
        match_last_pair(view, &mut matches, |set| {
            self.zone_of(set).is_some_and(|name| self.domain(&name).is_some())
        });
        Ok(matches)
    }

    async fn prepare<K: Reconciled>(
        &mut self,
        lookups: &mut Lookups<'_, K>,
        slots: &[Slot<'_>],
    ) -> Result<(), Failure> {
        if !new_zones(slots).is_empty() {
            self.master = lookups.master().await?;
        }
        Ok(())
    }

    fn new_spec(&self, zone: &str) -> Result<NewSpec, Failure> {
        let master =
            self.master.as_ref().map(Source::from).filter(|master| is_identified(&master.spec["image"]));
        let master = master.ok_or_else(|| {
            self.view.generation_failure("no master Machine names an image").with_reason(MISSING_IMAGE)
        })?;
        let domain = self.domain(zone).filter(|_| !zone.is_empty());
        let subnets = domain.map_or_else(|| self.default_subnets(), |domain| domain.subnets.clone());
        let value = json!({
            "apiVersion": "machine.openshift.io/v1",
            "kind": Self::KIND,
            "metadata": {},
            "userDataSecret": {"name": "worker-user-data"},
            "credentialsSecret": {"name": "nutanix-credentials"},
            "cluster": by_uuid(domain.map_or(self.default_element, |domain| domain.prism_element.uuid.as_str())),
            "subnets": subnets.iter().map(|subnet| by_uuid(subnet)).collect::<Value>(),
            "failureDomain": domain.map(|domain| json!({"name": domain.name})),
            "systemDiskSize": "0",
            "bootType": self.pool.boot_type,
            "project": {"type": ""},
            "categories": null,
            "gpus": null,
            "dataDisks": null,
        });
        let cpus = self.pool.cpus.saturating_mul(self.pool.cores_per_socket);
        let mut spec = NewSpec::new(format!("{cpus} vCPUs and {} MiB", self.pool.memory), value);
        spec.copy(&master, &["image"]);
        self.update_spec(zone, &mut spec.value);
        Ok(spec)
    }

    fn update_spec(&self, _: &str, spec: &mut Value) {
        let pool = self.pool;
        set(spec, "vcpuSockets", pool.cpus);
        set(spec, "vcpusPerSocket", pool.cores_per_socket);
        set_quantity(spec, "memorySize", pool.memory);
        if pool.os_disk.size > 0 {
            set_quantity(spec, "systemDiskSize", pool.os_disk.size.saturating_mul(1024));
        }
        if or(text(spec, "bootType"), "Legacy") != or(&pool.boot_type, "Legacy") {
            set(spec, "bootType", &pool.boot_type);
        }
        set(spec, "project", pool.project.clone().unwrap_or_else(|| json!({"type": ""})));
        set(spec, "categories", &pool.categories);
        set(spec, "gpus", &pool.gpus);
        let disks = self.data_disks(items(spec, "dataDisks"));
        set(spec, "dataDisks", disks);
    }
}

fn by_uuid(uuid: &str) -> Value {
    json!({"type": "uuid", "uuid": uuid})
}

fn is_identified(resource: &Value) -> bool {
    !or(text(resource, "uuid"), text(resource, "name")).is_empty()
}

/// Sets a size in the form that Go writes: with the largest binary unit that divides it.
fn set_quantity(spec: &mut Value, field: &str, mebibytes: i64) {
    let units = [("Ti", 1 << 20), ("Gi", 1 << 10)];
    let (unit, size) = units.into_iter().find(|(_, size)| mebibytes % size == 0).unwrap_or(("Mi", 1));
    let quantity = json!(format!("{}{unit}", mebibytes / size));
    if bytes(&spec[field]) != bytes(&quantity) {
        put(spec, field, &quantity);
    }
}

/// The value of a Kubernetes quantity, which is a number or a string such as `50Gi`.
fn bytes(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64() };
    let binary =
        ["Ki", "Mi", "Gi", "Ti", "Pi"].into_iter().zip(1..).map(|(unit, power)| (unit, 1024_f64.powi(power)));
    let decimal =
        ["k", "M", "G", "T", "P"].into_iter().zip(1..).map(|(unit, power)| (unit, 1000_f64.powi(power)));
    let mut units = binary.chain(decimal).chain([("", 1.0)]);
    units.find_map(|(unit, factor)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * factor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_written_as_go_writes_it_and_another_spelling_of_the_same_size_is_kept() {
        for (found, mebibytes, expected) in [
            (json!(null), 16384, json!("16Gi")),
            (json!("16Gi"), 5000, json!("5000Mi")),
            (json!("16G"), 1 << 20, json!("1Ti")),
            (json!("16384Mi"), 16384, json!("16384Mi")),
            (json!("1.5Gi"), 1536, json!("1.5Gi")),
            (json!(1 << 30), 1024, json!(1 << 30)),
        ] {
            let mut spec = json!({"memorySize": found});
            set_quantity(&mut spec, "memorySize", mebibytes);
            assert_eq!(spec["memorySize"], expected);
        }
    }
}
