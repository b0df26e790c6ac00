//! GCP. A pool has one set in each zone.

mod lease;

use keelson_core::{Failure, Pass, Reconciled};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use self::lease::WORKER_CHARACTER;
use super::clouds::{Clouds, Lookups, lookup_failure};
use super::fields::{NewSpec, Source, describe_source, items, or, set, text};
use super::interface::{Platform, Slot, new_zones};
use super::view::{View, WORKER_POOL, Zone};
use super::zones::{check_offered, check_prefix, keep_order, short_suffix, with_existing};
use crate::api::name_lease::NameLease;
use crate::api::platform::{GcpPool, RegionalCluster};
use crate::api::remote::{Machine, MachineSet};
use crate::api::v1::{IMAGE_OVERRIDE, MachinePool};
use crate::reason::{GENERATION_FAILED, generation_failure};
use crate::rest::gcp::CredentialsFile;
use crate::rest::is_denial;

const LIST_ZONES: &str = "list the region's zones";
const DEFAULT_DISK_SIZE: i64 = 128;
const DEFAULT_DISK_TYPE: &str = "pd-ssd";

pub struct Gcp<'a> {
    view: View<'a>,
    cluster: &'a RegionalCluster,
    pool: &'a GcpPool,
    object: &'a MachinePool,
    /// Empty until the credentials have been read.
    project: String,
    master: Option<Machine>,
    pub new_lease: Option<ObjectMeta>,
    pub has_leased_name: bool,
}

impl<'a> Gcp<'a> {
    pub fn new(
        view: View<'a>,
        cluster: &'a RegionalCluster,
        pool: &'a GcpPool,
        object: &'a MachinePool,
    ) -> Result<Self, Failure> {
        if pool.machine_type.is_empty() {
            return Err(view.invalid("platform.gcp.type is empty"));
        }
        if pool.os_disk.encryption_key.as_ref().is_some_and(|key| !key["kmsKey"].is_object()) {
            return Err(view.invalid("platform.gcp.osDisk.encryptionKey has no kmsKey"));
        }
        let has_leased_name = lease::names_sets_of(view);
        Ok(Self {
            view,
            cluster,
            pool,
            object,
            project: String::new(),
            master: None,
            new_lease: None,
            has_leased_name,
        })
    }

    /// Reads the cluster's Secret, and sets `project` from it or else from a master.
    async fn load_credentials<K: Reconciled>(
        &mut self,
        lookups: &Lookups<'_, K>,
    ) -> Result<CredentialsFile, Failure> {
        let file = read_credentials(lookups.pass, lookups.clouds, self.cluster).await?;
        self.project = match &file.project {
            Some(project) => project.clone(),
            None => lookups
                .master()
                .await?
                .map(|master| text(Source::from(&master).spec, "projectID").into())
                .unwrap_or_default(),
        };
        if self.project.is_empty() {
            return Err(self
                .view
                .generation_failure("neither the credentials nor a master Machine name a project"));
        }
        Ok(file)
    }

    async fn discover_zones<K: Reconciled>(
        &mut self,
        lookups: &Lookups<'_, K>,
    ) -> Result<Vec<String>, Failure> {
        let account = self.load_credentials(lookups).await?.account.map_err(cannot_discover)?;
        let (view, region) = (self.view, &self.cluster.region);
        let offered = lookups.clouds.gcp.zones(&account, &self.project, region).await;
        let offered = offered.map_err(|error| lookup_failure(LIST_ZONES, &error))?;
        let usable = offered.into_iter().filter(|zone| zone.takes_new_sets).map(|zone| zone.name);
        let mut zones = with_existing(self, view, usable);
        keep_order(self, view, &mut zones, |zone| short_suffix(region, zone));
        Ok(zones)
    }

    /// Checks that listed zones exist. A mistyped zone would take replicas from the others.
    async fn check_listed<K: Reconciled>(
        &mut self,
        lookups: &mut Lookups<'_, K>,
        zones: &[&str],
    ) -> Result<(), Failure> {
        let region = &self.cluster.region;
        let why_unchecked = match self.load_credentials(lookups).await?.account {
            Err(refusal) => format!("the cluster's Secret cannot be used to ask GCP, because {refusal}"),
            Ok(account) => match lookups.clouds.gcp.zones(&account, &self.project, region).await {
                Ok(offered) => {
                    return check_offered(
                        zones,
                        &format!("the region {region}"),
                        offered.iter().map(|zone| &zone.name),
                    );
                }
                Err(error) if is_denial(&error) => error.to_string(),
                Err(error) => return Err(lookup_failure(LIST_ZONES, &error)),
            },
        };
        lookups.warn_of_denial(format!("the pool's zones are used unchecked: {why_unchecked}"));
        Ok(())
    }

    /// The network of a worker set, or else the network that the installer creates.
    fn network_interface(&self, copied: &mut Vec<String>) -> Value {
        let infra_id = &self.view.cluster.infra_id;
        let default = json!({"network": format!("{infra_id}-network"), "subnetwork": format!("{infra_id}-worker-subnet")});
        let mut interface = NewSpec::new("", default);
        let sources = self.view.sources(Self::KIND, |name, spec| {
            let pool = name.strip_suffix(&short_suffix(&self.cluster.region, text(spec, "zone")));
            matches!(pool, Some(WORKER_POOL | WORKER_CHARACTER))
        });
        let source = sources.into_iter().find_map(|source| {
            Some(Source { spec: items(source.spec, "networkInterfaces").first()?, ..source })
        });
        if let Some(source) = source {
            interface.copy(&source, &["network", "subnetwork"]);
            if self.pool.network_project_id.is_empty() {
                interface.copy(&source, &["projectID"]);
            }
        }
        copied.extend(interface.copied);
        interface.value
    }

    /// The service account that the installer creates for workers. A project `a:b` is written `b.a` in it.
    fn default_service_account(&self, project: &str) -> String {
        let domain = project.rsplit(':').collect::<Vec<_>>().join(".");
        format!("{}-w@{domain}.iam.gserviceaccount.com", self.view.cluster.infra_id)
    }
}

impl Platform for Gcp<'_> {
    const KIND: &'static str = "GCPMachineProviderSpec";

    fn zone_of(&self, set: &MachineSet) -> Option<String> {
        Some(text(set.provider_spec(Self::KIND)?, "zone").to_owned()).filter(|zone| !zone.is_empty())
    }

    async fn zones<K: Reconciled>(&mut self, lookups: &mut Lookups<'_, K>) -> Result<Vec<Zone>, Failure> {
        let zones = if self.pool.zones.is_empty() {
            self.discover_zones(lookups).await?
        } else {
            self.pool.zones.clone()
        };
        let view = self.view;
        // Only a new set needs a name, so a pool that has all its sets needs no lease.
        let mut short_name = view.pool.name.clone();
        if !zones.iter().all(|zone| view.own_sets().any(|set| self.zone_of(set).as_ref() == Some(zone))) {
            let leases = lookups.pass.fetch_all_if_installed::<NameLease>().await;
            let leases = leases.map_err(|failure| failure.with_reason(GENERATION_FAILED))?;
            (short_name, self.new_lease) = lease::short_name(view, self.object, &leases)?;
            self.has_leased_name |= self.new_lease.is_some() || short_name != view.pool.name;
        }
        let zone = |key: String| {
            let name =
                format!("{}-{short_name}{}", view.cluster.infra_id, short_suffix(&self.cluster.region, &key));
            Zone { key, set_name: Some(name) }
        };
        Ok(zones.into_iter().map(zone).collect())
    }

    async fn prepare<K: Reconciled>(
        &mut self,
        lookups: &mut Lookups<'_, K>,
        slots: &[Slot<'_>],
    ) -> Result<(), Failure> {
        let new = new_zones(slots);
        if new.is_empty() {
            return Ok(());
        }
        if !self.pool.zones.is_empty() {
            self.check_listed(lookups, &new).await?;
        }
        if self.object.annotation(IMAGE_OVERRIDE).is_none() {
            self.master = lookups.master().await?;
        }
        check_prefix(self.view, &self.cluster.region, &new)
    }

    fn new_spec(&self, zone: &str) -> Result<NewSpec, Failure> {
        let mut copied = Vec::new();
        let mut disk = json!({"autoDelete": true, "boot": true, "labels": {}});
        if let Some(master) = self.master.as_ref().map(Source::from) {
            set(&mut disk, "image", &master.spec["disks"][0]["image"]);
            copied.push(describe_source("image", &disk["image"], &master.description));
        }
        let mut value = json!({
            "apiVersion": "machine.openshift.io/v1beta1",
            "kind": Self::KIND,
            "metadata": {},
            "userDataSecret": {"name": "worker-user-data"},
            "credentialsSecret": {"name": "gcp-cloud-credentials"},
            "projectID": self.project,
            "region": self.cluster.region,
            "zone": zone,
            "disks": [disk],
            "networkInterfaces": [self.network_interface(&mut copied)],
            "serviceAccounts": [{"scopes": ["https://www.googleapis.com/auth/cloud-platform"]}],
            "shieldedInstanceConfig": {},
            "canIPForward": false,
            "deletionProtection": false,
        });
        self.update_spec(zone, &mut value);
        if text(&value["disks"][0], "image").is_empty() {
            let cause =
                format!("no master Machine names an image; set the pool's annotation {IMAGE_OVERRIDE}");
            return Err(self.view.generation_failure(cause));
        }
        Ok(NewSpec { value, machine_type: self.pool.machine_type.clone(), copied })
    }

    fn update_spec(&self, _: &str, spec: &mut Value) {
        let (pool, os_disk) = (self.pool, &self.pool.os_disk);
        set(spec, "machineType", &pool.machine_type);
        set(spec, "onHostMaintenance", &pool.on_host_maintenance);
        set(spec, "resourceManagerTags", &pool.user_tags);
        set(spec, "tags", [&pool.tags[..], &[format!("{}-worker", self.view.cluster.infra_id)]].concat());
        let secure_boot = pool.secure_boot == "Enabled";
        if secure_boot != (text(spec, "shieldedInstanceConfig.secureBoot") == "Enabled") {
            set(spec, "shieldedInstanceConfig.secureBoot", secure_boot.then_some("Enabled"));
        }

        let mut disks = spec.get_mut("disks").and_then(Value::as_array_mut).into_iter().flatten();
        if let Some(disk) = disks.find(|disk| disk["boot"] == true) {
            set(disk, "sizeGb", if os_disk.size == 0 { DEFAULT_DISK_SIZE } else { os_disk.size });
            set(disk, "type", or(&os_disk.disk_type, DEFAULT_DISK_TYPE));
            set(disk, "encryptionKey", &os_disk.encryption_key);
            if let Some(image) = self.object.annotation(IMAGE_OVERRIDE) {
                set(disk, "image", image);
            }
        }
        if let Some(interface) =
            spec.pointer_mut("/networkInterfaces/0").filter(|_| !pool.network_project_id.is_empty())
        {
            set(interface, "projectID", &pool.network_project_id);
        }
        let default_account = self.default_service_account(text(spec, "projectID"));
        if let Some(account) = spec.pointer_mut("/serviceAccounts/0") {
            set(account, "email", or(&pool.service_account, &default_account));
        }
    }
}

async fn read_credentials<K: Reconciled>(
    pass: &Pass<K>,
    clouds: &Clouds,
    cluster: &RegionalCluster,
) -> Result<CredentialsFile, Failure> {
    clouds
        .credentials(
            pass,
            &cluster.credentials_secret_ref,
            CredentialsFile::SECRET_KEY,
            CredentialsFile::parse,
        )
        .await
}

fn cannot_discover(refusal: &str) -> Failure {
    let cause = format!(
        "the cluster's Secret cannot be used to ask GCP, because {refusal}; use a service account's key, or list the pool's zones"
    );
    generation_failure(LIST_ZONES, cause).permanent()
}

/// Credentials that are not a service account's key are a problem only if a pool `needs_discovery`.
pub async fn check_credentials<K: Reconciled>(
    pass: &Pass<K>,
    clouds: &Clouds,
    cluster: &RegionalCluster,
    needs_discovery: bool,
) -> Result<(), Failure> {
    let file = read_credentials(pass, clouds, cluster).await?;
    match (file.account, file.project) {
        (Ok(account), Some(project)) => {
            let zones = clouds.gcp.zones(&account, &project, &cluster.region).await;
            zones.map(drop).map_err(|error| lookup_failure(LIST_ZONES, &error))
        }
        (Err(refusal), _) if needs_discovery => Err(cannot_discover(refusal)),
        _ => Ok(()),
    }
}
