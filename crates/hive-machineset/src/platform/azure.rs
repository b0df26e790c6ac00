//! Azure. A pool has one set in each zone that offers its VM size, or one set in a region without zones.

use std::sync::Arc;

use keelson_cloud::did_you_mean;
use keelson_core::{Failure, Pass, Reconciled};
use serde_json::{Value, json};

use super::clouds::{Clouds, Lookups, lookup_failure};
use super::fields::{NewSpec, Source, or, set, text};
use super::interface::{Platform, Slot, new_zones};
use super::matching::{Matches, match_in_stages, surplus};
use super::view::{View, WORKER_POOL, Zone};
use super::zones::{check_offered, keep_order, with_existing};
use crate::api::platform::{AzureCluster, AzurePool};
use crate::api::remote::{MachineSet, NAMESPACE, POOL_LABEL};
use crate::rest::azure::{ServicePrincipal, VmSize};
use crate::sets::RoleLabels;

const ENCRYPTION_SET: &str = "osDisk.managedDisk.diskEncryptionSet";
const USER_DEFINED_ROUTING: &str = "UserDefinedRouting";

pub struct Azure<'a> {
    view: View<'a>,
    cluster: &'a AzureCluster,
    resource_group: &'a str,
    pool: &'a AzurePool,
    sources: Vec<Source<'a>>,
    /// The pool's VM size, once it has been looked up.
    size: Option<VmSize>,
    /// The subscription of the cluster's credentials, once they have been read.
    subscription: Option<String>,
}

impl<'a> Azure<'a> {
    pub fn new(
        view: View<'a>,
        cluster: &'a AzureCluster,
        resource_group: &'a str,
        pool: &'a AzurePool,
    ) -> Result<Self, Failure> {
        if pool.vm_size.is_empty() {
            return Err(view.invalid("platform.azure.type is empty"));
        }
        if pool.zones.iter().any(String::is_empty) {
            return Err(view.invalid("platform.azure.zones has an empty entry"));
        }
        view.require_positive("azure", &[("osDisk.diskSizeGB", pool.os_disk.size)])?;
        if resource_group.is_empty() {
            return Err(
                view.invalid("the ClusterDeployment has no clusterMetadata.platform.azure.resourceGroupName")
            );
        }
        let sources = view.sources(Self::KIND, |name, spec| {
            name == format!("{WORKER_POOL}{}", suffix(cluster, text(spec, "zone")))
        });
        Ok(Self { view, cluster, resource_group, pool, sources, size: None, subscription: None })
    }

    async fn look_up_size<K: Reconciled>(&mut self, lookups: &Lookups<'_, K>) -> Result<VmSize, Failure> {
        if let Some(size) = &self.size {
            return Ok(size.clone());
        }
        let (subscription, sizes) = list_sizes(lookups.pass, lookups.clouds, self.cluster).await?;
        let (name, region) = (&self.pool.vm_size, &self.cluster.region);
        let size = find_size(&sizes, name, region).map_err(|cause| self.view.generation_failure(cause))?;
        if size.hyper_v_generations.is_none() {
            return Err(self
                .view
                .generation_failure(format!("Azure lists no Hyper-V generation for {name}")));
        }
        (self.subscription, self.size) = (Some(subscription), Some(size.clone()));
        Ok(size.clone())
    }

    async fn discover_zones<K: Reconciled>(
        &mut self,
        lookups: &Lookups<'_, K>,
    ) -> Result<Vec<String>, Failure> {
        // A pool whose only set has no zone stays that way when the region gains zones.
        let existing = with_existing(self, self.view, []);
        if existing == [""] {
            return Ok(existing);
        }
        let VmSize { zones: offered, restricted_zones, .. } = self.look_up_size(lookups).await?;
        if offered.is_empty() && existing.is_empty() {
            return Ok(vec![String::new()]);
        }
        let mut zones = with_existing(
            self,
            self.view,
            offered.into_iter().filter(|zone| !restricted_zones.contains(zone)),
        );
        keep_order(self, self.view, &mut zones, |zone| suffix(self.cluster, zone));
        Ok(zones)
    }

    fn default_subnet(&self) -> String {
        format!("{}-worker-subnet", self.view.cluster.infra_id)
    }

    /// The image that the pool names, or `None` if it names none that can be used as it is.
    fn named_image(&self) -> Option<Value> {
        let (id, image) = (&self.pool.os_image_id, &self.pool.os_image);
        if let [publisher, offer, sku, version] = id.split(':').collect::<Vec<_>>()[..] {
            return Some(marketplace_image([publisher, offer, sku, version], false));
        }
        if !id.is_empty() {
            let start = id
                .find("/resourceGroups/")
                .filter(|start| *start == 0 || id.starts_with("/subscriptions/"))?;
            return Some(resource_image(&id[start..]));
        }
        let urn = [&image.publisher, &image.offer, &image.sku, &image.version].map(String::as_str);
        (!image.publisher.is_empty()).then(|| marketplace_image(urn, image.plan != "NoPurchasePlan"))
    }

    /// As in Hive, an `osImageID` in an unknown form selects the installer's gallery. Without an `osImageID`,
    /// the image is left empty, and the cluster's webhook chooses one.
    fn default_image(&self) -> Value {
        if self.pool.os_image_id.is_empty() {
            return resource_image("");
        }
        let generations = self.size.as_ref().and_then(|size| size.hyper_v_generations.as_deref());
        let generation = if generations.is_some_and(|list| list.contains("V2")) { "-gen2" } else { "" };
        let (group, infra_id) = (self.resource_group, &self.view.cluster.infra_id);
        let gallery = format!("gallery_{}", infra_id.replace('-', "_"));
        resource_image(&format!(
            "/resourceGroups/{group}/providers/Microsoft.Compute/galleries/{gallery}/images/{infra_id}{generation}"
        ))
    }

    fn update_encryption_set(&self, spec: &mut Value) {
        let Some(wanted) = &self.pool.os_disk.disk_encryption_set else {
            return set(spec, ENCRYPTION_SET, Value::Null);
        };
        let path = format!(
            "/resourceGroups/{}/providers/Microsoft.Compute/diskEncryptionSets/{}",
            wanted.resource_group, wanted.name
        );
        let subscription = or(&wanted.subscription_id, self.subscription.as_deref().unwrap_or_default());
        // If the credentials were not read, any subscription counts as the right one.
        if !subscription.is_empty() || !text(spec, &format!("{ENCRYPTION_SET}.id")).ends_with(&path) {
            set(spec, ENCRYPTION_SET, json!({"id": format!("/subscriptions/{subscription}{path}")}));
        }
    }
}

impl Platform for Azure<'_> {
    const KIND: &'static str = "AzureMachineProviderSpec";
    const ROLE_LABELS: RoleLabels = RoleLabels::WorkerAlsoOnSet;

    fn zone_of(&self, set: &MachineSet) -> Option<String> {
        set.provider_spec(Self::KIND).map(|spec| text(spec, "zone").into())
    }

    async fn zones<K: Reconciled>(&mut self, lookups: &mut Lookups<'_, K>) -> Result<Vec<Zone>, Failure> {
        // On Azure, Hive sorts even the zones that a pool lists.
        let mut zones = self.pool.zones.clone();
        zones.sort();
        if zones.is_empty() {
            zones = self.discover_zones(lookups).await?;
        }
        let zone = |key: String| Zone { set_name: Some(self.view.set_name(suffix(self.cluster, &key))), key };
        Ok(zones.into_iter().map(zone).collect())
    }

    /// Of several sets in one zone, the set in the pool's subnet is kept.
    fn match_sets<'v>(&self, view: View<'v>, zones: &[Zone]) -> Result<Matches<'v>, Failure> {
        let subnet = or(&self.pool.compute_subnet, &self.default_subnet()).to_owned();
        let in_subnet =
            |set: &MachineSet| set.provider_spec(Self::KIND).is_some_and(|spec| spec["subnet"] == subnet);
        let in_zone = |zone: &str, set: &MachineSet| self.zone_of(set).as_deref() == Some(zone);
        let matches =
            match_in_stages(view, zones, &[&|zone, set| in_zone(zone, set) && in_subnet(set), &in_zone]);
        for (Zone { key, .. }, matched) in zones.iter().zip(&matches) {
            if matched.is_some_and(|set| !in_subnet(set))
                && surplus(view, &matches).any(|set| in_zone(key, set))
            {
                return Err(view.generation_failure(format!(
                    "it has several sets in the zone {key:?}, and none is in the subnet {subnet}; remove the label \
                     {POOL_LABEL} from all but one"
                )));
            }
        }
        Ok(matches)
    }

    async fn prepare<K: Reconciled>(
        &mut self,
        lookups: &mut Lookups<'_, K>,
        slots: &[Slot<'_>],
    ) -> Result<(), Failure> {
        let is_updated = |slot: &Slot| {
            slot.existing.and_then(|set| set.provider_spec(Self::KIND)).is_some_and(|found| {
                let mut updated = found.clone();
                self.update_spec(&slot.zone, &mut updated);
                updated != *found
            })
        };
        let new = new_zones(slots);
        if !new.is_empty() || (self.view.pool.overrides_platform && slots.iter().any(is_updated)) {
            let size = self.look_up_size(lookups).await?;
            if !self.pool.zones.is_empty() {
                check_offered(&new, &format!("{} in {}", size.name, self.cluster.region), &size.zones)?;
            }
        }
        Ok(())
    }

    fn new_spec(&self, zone: &str) -> Result<NewSpec, Failure> {
        let infra_id = &self.view.cluster.infra_id;
        let value = json!({
            "apiVersion": "machine.openshift.io/v1beta1",
            "kind": Self::KIND,
            "metadata": {},
            "userDataSecret": {"name": "worker-user-data"},
            "credentialsSecret": {"name": "azure-cloud-credentials", "namespace": NAMESPACE},
            "location": self.cluster.region,
            "resourceGroup": self.resource_group,
            "image": self.default_image(),
            "osDisk": {"osType": "Linux", "diskSettings": {}, "managedDisk": {"securityProfile": {"diskEncryptionSet": {}}}},
            "vnet": format!("{infra_id}-vnet"),
            "subnet": self.default_subnet(),
            "networkResourceGroup": self.resource_group,
            "publicLoadBalancer": infra_id,
            "publicIP": false,
            "securityProfile": {"settings": {"securityType": ""}},
            "diagnostics": {},
        });
        let mut spec = NewSpec::new(&self.pool.vm_size, value);
        set(&mut spec.value, "zone", zone);
        let source =
            self.sources.iter().find(|source| text(source.spec, "zone") == zone).or(self.sources.first());
        if let Some(source) =
            source.filter(|_| self.pool.virtual_network.is_empty() && self.pool.compute_subnet.is_empty())
        {
            spec.copy(source, &["vnet", "subnet", "networkResourceGroup"]);
        }
        self.update_spec(zone, &mut spec.value);
        Ok(spec)
    }

    fn update_spec(&self, _: &str, spec: &mut Value) {
        let pool = self.pool;
        let is_resized = !text(spec, "vmSize").eq_ignore_ascii_case(&pool.vm_size);
        if is_resized {
            set(spec, "vmSize", &pool.vm_size);
        }
        // If the pool does not choose, a set keeps its kind of networking until its size changes.
        let accelerated = match pool.vm_networking_type.as_str() {
            "" => self.size.as_ref().filter(|_| is_resized).map(|size| size.has_accelerated_networking),
            chosen => Some(chosen == "Accelerated"),
        };
        if let Some(accelerated) = accelerated {
            set(spec, "acceleratedNetworking", accelerated.then_some(true));
        }
        set(spec, "osDisk.diskSizeGB", pool.os_disk.size);
        set(spec, "osDisk.managedDisk.storageAccountType", or(&pool.os_disk.disk_type, "Premium_LRS"));
        self.update_encryption_set(spec);
        if let Some(image) = self.named_image() {
            set(spec, "image", image);
        }
        if !pool.virtual_network.is_empty() {
            set(spec, "vnet", &pool.virtual_network);
            set(
                spec,
                "networkResourceGroup",
                Some(&pool.network_resource_group_name).filter(|group| !group.is_empty()),
            );
        }
        if !pool.compute_subnet.is_empty() {
            set(spec, "subnet", &pool.compute_subnet);
        }
        if !pool.outbound_type.is_empty() {
            let has_load_balancer = pool.outbound_type != USER_DEFINED_ROUTING;
            set(spec, "publicLoadBalancer", has_load_balancer.then_some(&self.view.cluster.infra_id));
        }
    }
}

pub(super) fn find_size<'s>(sizes: &'s [VmSize], name: &str, region: &str) -> Result<&'s VmSize, String> {
    sizes.iter().find(|size| size.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        let nearest = did_you_mean(name, sizes.iter().map(|size| &size.name));
        format!("the region {region} has no VM size {name:?}{nearest}")
    })
}

/// The end of a set's name: `-eastus1`, or `-eastus` for a set without a zone.
fn suffix(cluster: &AzureCluster, zone: &str) -> String {
    format!("-{}{zone}", cluster.region)
}

fn marketplace_image([publisher, offer, sku, version]: [&str; 4], has_plan: bool) -> Value {
    let type_ = if has_plan { "MarketplaceWithPlan" } else { "MarketplaceNoPlan" };
    json!({"publisher": publisher, "offer": offer, "sku": sku, "version": version, "resourceID": "", "type": type_})
}

fn resource_image(id: &str) -> Value {
    json!({"publisher": "", "offer": "", "sku": "", "version": "", "resourceID": id})
}

/// The subscription of the cluster's credentials, and the VM sizes of its region.
pub async fn list_sizes<K: Reconciled>(
    pass: &Pass<K>,
    clouds: &Clouds,
    cluster: &AzureCluster,
) -> Result<(String, Arc<[VmSize]>), Failure> {
    let (secret, data_key) = (&cluster.credentials_secret_ref, ServicePrincipal::SECRET_KEY);
    let principal = clouds.credentials(pass, secret, data_key, ServicePrincipal::parse).await?;
    let sizes = clouds.azure.sizes(&principal, &cluster.cloud_name, &cluster.region).await;
    Ok((principal.subscription, sizes.map_err(|error| lookup_failure("list the region's VM sizes", &error))?))
}
