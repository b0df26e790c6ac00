//! IBM Cloud. A pool has one set in each zone.

use keelson_core::{Failure, Pass, Reconciled};
use serde_json::{Value, json};

use super::clouds::{Clouds, Lookups, lookup_failure};
use super::fields::{NewSpec, Source, or, set, text};
use super::interface::{Platform, Slot, new_zones};
use super::view::{View, WORKER_POOL, Zone};
use super::zones::{check_offered, check_prefix, keep_order, short_suffix, with_existing};
use crate::api::platform::{IbmPool, RegionalCluster};
use crate::api::remote::MachineSet;
use crate::rest::ibm::ApiKey;
use crate::rest::is_denial;

const LIST_ZONES: &str = "list the region's zones";
const SUBNET: &str = "primaryNetworkInterface.subnet";

pub struct IbmCloud<'a> {
    view: View<'a>,
    cluster: &'a RegionalCluster,
    pool: &'a IbmPool,
    sources: Vec<Source<'a>>,
    /// The pool's zones. A dedicated host belongs to the zone at the same position.
    zones: Vec<String>,
}

impl<'a> IbmCloud<'a> {
    pub fn new(view: View<'a>, cluster: &'a RegionalCluster, pool: &'a IbmPool) -> Self {
        let sources = view.sources(Self::KIND, |name, spec| {
            name == format!("{WORKER_POOL}{}", short_suffix(&cluster.region, text(spec, "zone")))
        });
        Self { view, cluster, pool, sources, zones: pool.zones.clone() }
    }

    fn source_in(&self, zone: &str) -> Option<&Source<'a>> {
        self.sources.iter().find(|source| text(source.spec, "zone") == zone)
    }

    fn installers_vpc(&self) -> String {
        format!("{}-vpc", self.view.cluster.infra_id)
    }

    /// In a VPC that the installer did not create, only a worker set can tell us the name of a zone's subnet.
    fn has_subnet_in(&self, zone: &str) -> bool {
        let vpc = self.installers_vpc();
        self.source_in(zone).is_some()
            || self.sources.first().is_none_or(|source| or(text(source.spec, "vpc"), &vpc) == vpc)
    }

    fn has_usable_hosts(&self) -> bool {
        [0, self.zones.len()].contains(&self.pool.dedicated_hosts.len())
    }

    fn check_hosts(&self) -> Result<(), Failure> {
        if self.has_usable_hosts() {
            return Ok(());
        }
        let (hosts, zones) = (self.pool.dedicated_hosts.len(), self.zones.len());
        Err(self
            .view
            .invalid(format!("it has {hosts} dedicatedHosts for {zones} zones; give one for each zone")))
    }
}

impl Platform for IbmCloud<'_> {
    const KIND: &'static str = "IBMCloudMachineProviderSpec";
    const AUTOSCALES_FROM_ZERO: bool = false;

    fn zone_of(&self, set: &MachineSet) -> Option<String> {
        Some(text(set.provider_spec(Self::KIND)?, "zone").to_owned()).filter(|zone| !zone.is_empty())
    }

    async fn zones<K: Reconciled>(&mut self, lookups: &mut Lookups<'_, K>) -> Result<Vec<Zone>, Failure> {
        let (view, region) = (self.view, &self.cluster.region);
        if self.pool.zones.is_empty() {
            let key = read_key(lookups.pass, lookups.clouds, self.cluster).await?;
            let offered = lookups
                .clouds
                .ibm
                .zones(&key, region)
                .await
                .map_err(|error| lookup_failure(LIST_ZONES, &error))?;
            let usable = offered.iter().filter(|zone| zone.takes_new_sets && self.has_subnet_in(&zone.name));
            let mut zones = with_existing(self, view, usable.map(|zone| zone.name.clone()));
            keep_order(self, view, &mut zones, |zone| short_suffix(region, zone));
            self.zones = zones;
        }
        let zone = |zone: &String| Zone {
            key: zone.clone(),
            set_name: Some(view.set_name(short_suffix(region, zone))),
        };
        Ok(self.zones.iter().map(zone).collect())
    }

    /// Checks that the listed zones of new sets exist. A mistyped zone would take replicas from the others.
    async fn prepare<K: Reconciled>(
        &mut self,
        lookups: &mut Lookups<'_, K>,
        slots: &[Slot<'_>],
    ) -> Result<(), Failure> {
        if self.view.pool.overrides_platform {
            self.check_hosts()?;
        }
        let (new, region) = (new_zones(slots), &self.cluster.region);
        if !new.is_empty() && !self.pool.zones.is_empty() {
            let key = read_key(lookups.pass, lookups.clouds, self.cluster).await?;
            match lookups.clouds.ibm.zones(&key, region).await {
                Ok(offered) => check_offered(
                    &new,
                    &format!("the region {region}"),
                    offered.iter().map(|zone| &zone.name),
                )?,
                Err(error) if is_denial(&error) => {
                    lookups.warn_of_denial(format!("the pool's zones are used unchecked: {error}"));
                }
                Err(error) => return Err(lookup_failure(LIST_ZONES, &error)),
            }
        }
        check_prefix(self.view, region, &new)
    }

    fn new_spec(&self, zone: &str) -> Result<NewSpec, Failure> {
        let (view, infra_id) = (self.view, &self.view.cluster.infra_id);
        self.check_hosts()?;
        if !self.has_subnet_in(zone) {
            let cause =
                format!("the cluster is in an existing VPC, and no worker set names a subnet in {zone}");
            return Err(view.generation_failure(cause));
        }
        let value = json!({
            "apiVersion": "ibmcloudproviderconfig.openshift.io/v1beta1",
            "kind": Self::KIND,
            "metadata": {},
            "userDataSecret": {"name": "worker-user-data"},
            "credentialsSecret": {"name": "ibmcloud-credentials"},
            "region": self.cluster.region,
            "zone": zone,
            "vpc": self.installers_vpc(),
            "resourceGroup": infra_id,
            "image": format!("{infra_id}-rhcos"),
            "primaryNetworkInterface": {
                "subnet": format!("{infra_id}-subnet-compute-{zone}"),
                "securityGroups": [format!("{infra_id}-sg-cluster-wide"), format!("{infra_id}-sg-openshift-net")],
            },
            "bootVolume": {"encryptionKey": ""},
        });
        let mut spec = NewSpec::new("", value);
        if let Some(source) = self.source_in(zone) {
            spec.copy(source, &[SUBNET]);
        }
        if let Some(source) = self.source_in(zone).or(self.sources.first()) {
            spec.copy(source, &["vpc", "resourceGroup", "networkResourceGroup"]);
            if self.pool.profile.is_empty() {
                spec.copy(source, &["profile"]);
            }
        }
        self.update_spec(zone, &mut spec.value);
        spec.machine_type = text(&spec.value, "profile").into();
        if spec.machine_type.is_empty() {
            return Err(view.generation_failure(
                "platform.ibmcloud.type is empty, and no worker set has a profile to copy",
            ));
        }
        Ok(spec)
    }

    fn update_spec(&self, zone: &str, spec: &mut Value) {
        if !self.pool.profile.is_empty() {
            set(spec, "profile", &self.pool.profile);
        }
        set(spec, "bootVolume.encryptionKey", &self.pool.boot_volume.encryption_key);
        if self.has_usable_hosts() {
            let default = format!("{}-dhost-compute-{zone}", self.view.cluster.infra_id);
            let host = self.zones.iter().zip(&self.pool.dedicated_hosts).find(|(name, _)| *name == zone);
            set(spec, "dedicatedHost", host.map(|(_, host)| or(&host.name, &default)));
        }
    }
}

async fn read_key<K: Reconciled>(
    pass: &Pass<K>,
    clouds: &Clouds,
    cluster: &RegionalCluster,
) -> Result<ApiKey, Failure> {
    clouds.credentials(pass, &cluster.credentials_secret_ref, ApiKey::SECRET_KEY, ApiKey::parse).await
}

pub async fn check_credentials<K: Reconciled>(
    pass: &Pass<K>,
    clouds: &Clouds,
    cluster: &RegionalCluster,
) -> Result<(), Failure> {
    let key = read_key(pass, clouds, cluster).await?;
    clouds
        .ibm
        .zones(&key, &cluster.region)
        .await
        .map(drop)
        .map_err(|error| lookup_failure(LIST_ZONES, &error))
}
