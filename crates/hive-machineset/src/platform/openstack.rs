//! OpenStack. A pool has one set, in the default availability zone. OpenStack itself is never called.

use keelson_core::{Failure, Reconciled};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::clouds::Lookups;
use super::fields::{NewSpec, Source, describe_source, items, or, put, set, text};
use super::interface::{Platform, Slot, new_zones};
use super::view::{View, Zone};
use crate::api::platform::OpenStackPool;
use crate::api::remote::{Machine, MachineSet, NAMESPACE};
use crate::sets::RoleLabels;

pub struct OpenStack<'a> {
    view: View<'a>,
    pool: &'a OpenStackPool,
    master: Option<Machine>,
}

impl<'a> OpenStack<'a> {
    pub fn new(view: View<'a>, pool: &'a OpenStackPool) -> Result<Self, Failure> {
        if pool.flavor.is_empty() {
            return Err(view.invalid("platform.openstack.flavor is empty"));
        }
        Ok(Self { view, pool, master: None })
    }

    /// A pool cannot list zones, but the installer may have spread its sets over zones.
    fn has_zonal_sets(&self) -> bool {
        let is_zonal =
            |spec| !or(text(spec, "availabilityZone"), text(spec, "rootVolume.availabilityZone")).is_empty();
        let healthy = self.view.own_sets().filter(|set| !set.is_terminating());
        healthy.filter_map(|set| set.provider_spec(Self::KIND)).any(is_zonal)
    }
}

impl Platform for OpenStack<'_> {
    const KIND: &'static str = "OpenstackProviderSpec";
    const ROLE_LABELS: RoleLabels = RoleLabels::WorkerAlsoOnSet;

    /// Zonal sets are all kept, so the key of each is its name. Two can share a compute zone and differ only
    /// in the zone of their volumes.
    fn zone_of(&self, set: &MachineSet) -> Option<String> {
        set.provider_spec(Self::KIND)?;
        Some(if self.has_zonal_sets() { set.name_any() } else { String::new() })
    }

    async fn zones<K: Reconciled>(&mut self, _: &mut Lookups<'_, K>) -> Result<Vec<Zone>, Failure> {
        if !self.has_zonal_sets() {
            return Ok(vec![Zone { key: String::new(), set_name: None }]);
        }
        let healthy = self.view.own_sets().filter(|set| !set.is_terminating());
        Ok(healthy.map(|set| Zone { key: set.name_any(), set_name: None }).collect())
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
        let master = self.master.as_ref().map(Source::from).filter(|master| !image(master.spec).is_empty());
        let master =
            master.ok_or_else(|| self.view.generation_failure("no master Machine names an image"))?;
        let infra_id = &self.view.cluster.infra_id;
        let (worker, cluster_tag) = (format!("{infra_id}-worker"), format!("openshiftClusterID={infra_id}"));
        let value = json!({
            "apiVersion": "machine.openshift.io/v1alpha1",
            "kind": Self::KIND,
            "metadata": {},
            "userDataSecret": {"name": "worker-user-data"},
            "cloudName": "openstack",
            "cloudsSecret": {"name": "openstack-cloud-credentials", "namespace": NAMESPACE},
            "image": image(master.spec),
            "networks": [{"filter": {}, "subnets": [{"filter": {"tags": cluster_tag}}]}],
            "securityGroups": [{"filter": {}, "name": worker}],
            "serverGroupName": worker,
            "serverMetadata": {"Name": worker, "openshiftClusterID": infra_id},
            "tags": [cluster_tag],
            "configDrive": false,
        });
        let mut spec = NewSpec::new(&self.pool.flavor, value);
        spec.copied.push(describe_source("image", &spec.value["image"], &master.description));
        // The defaults above fit only an IPv4 network that the installer created.
        if let Some(source) = self.view.indexed_sources(Self::KIND).first() {
            spec.copy(source, &["networks", "primarySubnet", "configDrive"]);
        }
        self.update_spec(zone, &mut spec.value);
        Ok(spec)
    }

    fn update_spec(&self, _: &str, spec: &mut Value) {
        set(spec, "flavor", &self.pool.flavor);

        // The image is named in the root volume if there is one, and otherwise beside it.
        let image = json!(image(spec));
        match (&self.pool.root_volume, spec["rootVolume"].is_object()) {
            (Some(_), false) => {
                put(spec, "rootVolume.sourceUUID", &image);
                put(spec, "image", &json!(""));
            }
            (None, true) => {
                put(spec, "rootVolume", &Value::Null);
                put(spec, "image", &image);
            }
            _ => {}
        }
        if let Some(volume) = &self.pool.root_volume {
            set(spec, "rootVolume.diskSize", volume.size);
            set(spec, "rootVolume.volumeType", &volume.volume_type);
        }

        let by_name = items(spec, "securityGroups").iter().filter(|group| text(group, "uuid").is_empty());
        let by_id =
            self.pool.additional_security_group_ids.iter().map(|id| json!({"filter": {}, "uuid": id}));
        let groups: Vec<Value> = by_name.cloned().chain(by_id).collect();
        set(spec, "securityGroups", groups);
    }
}

fn image(spec: &Value) -> &str {
    or(text(spec, "rootVolume.sourceUUID"), text(spec, "image"))
}
