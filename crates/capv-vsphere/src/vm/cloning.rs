//! Clones an object's VM, at most once.

use keelson_core::{Change, Failure, Permit};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::bootstrap::Bootstrap;
use super::{Flow, Stop, Work};
use crate::api::{self, Amounts, CloneSpec, Quantity, Resources};
use crate::conditions::{self, reason};
use crate::step::{VCenterStep, failure};
use crate::vcenter::{self, Allocation, CloneMode, ClonePlan, CloneRequest, DataDisk, NewNic, Provisioning};

const STEP: &str = "clone the VM";
const HERTZ_PER_MHZ: u32 = 1_000_000;
const BYTES_PER_MIB: u32 = 1024 * 1024;
/// Stored with the intent, since the status that follows the clone is lost if the process ends before it.
const ORIGIN_ANNOTATION: &str = "keelson/clone-origin";

/// How a VM was cloned, which only the template's snapshots at that time can tell.
#[derive(Deserialize, Serialize)]
struct Origin {
    mode: api::CloneMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<String>,
}

impl Work<'_> {
    /// Says in the status how the VM was cloned, if that was done here.
    pub(super) fn report_origin(&mut self) {
        let stored = self.pass.object().annotations().get(ORIGIN_ANNOTATION);
        if let Some(Origin { mode, snapshot }) = stored.and_then(|text| serde_json::from_str(text).ok()) {
            let status = self.pass.status_mut();
            (status.clone_mode, status.snapshot) = (Some(mode), snapshot);
        }
    }

    /// Call it only after a search that found nothing. Returns the wait for the clone.
    pub(super) async fn start_clone(&mut self) -> Flow<Stop> {
        self.pass.ensure_settled()?;
        let (session, spec) = (self.session, &self.object.spec.clone);
        let mut request = request(spec)?;
        request.name = self.name.into();
        request.instance_uuid = self.object.metadata.uid.clone().unwrap_or_default();
        request
            .extra_config
            .extend(Bootstrap::read(self.pass).await?.iter().flat_map(Bootstrap::extra_config));
        let plan = self.resolve(request).await.step(STEP)?;
        let key = match &spec.crypto_key_id {
            Some(provider) => {
                let change = Change::create(
                    "encryption key",
                    format!("for VM {} at key provider {provider}", self.name),
                    "cryptoKeyID asks for one",
                );
                let generate = async |permit: Permit<'_>| session.generate_key(permit, provider).await;
                Some(self.pass.change(change, generate).await?.step("generate an encryption key")?)
            }
            None => None,
        };

        let (mode, kind) = match plan.mode {
            CloneMode::Linked => (api::CloneMode::LinkedClone, "linked"),
            CloneMode::Full => (api::CloneMode::FullClone, "full"),
        };
        let origin =
            json!(Origin { mode, snapshot: plan.snapshot.as_ref().map(|snapshot| snapshot.id.clone()) });
        self.pass
            .declare_intent(|object| {
                object.annotations_mut().insert(ORIGIN_ANNOTATION.into(), origin.to_string());
            })
            .await?;
        let change = Change::create(
            "VM",
            format!("{} as a {kind} clone of {}", self.name, spec.template),
            "it does not exist yet",
        );
        let task = match self
            .pass
            .change(change, async |permit| session.clone_vm(permit, &plan, key.as_ref()).await)
            .await?
        {
            Err(error) if error.is_refusal() => {
                self.pass.settle_intent("withdraw the intent to clone", |_| {}).await?;
                return Err(failure(STEP, &error).into());
            }
            task => task,
        };
        self.report_origin();
        let task = task.map_err(|error| {
            Failure::new(
                STEP,
                format!("{error}; the clone may be running, and is looked for before another attempt"),
            )
        })?;
        self.pass.status_mut().task_ref = Some(task.id.clone());
        self.pass.record_status();
        self.follow(&task);
        Ok(self.wait(
            reason::WAITING_FOR_CLONE,
            conditions::cloning().message,
            Some(self.reconciler.waits.poll),
        ))
    }

    /// Looks up all that the spec names in the inventory.
    async fn resolve(&self, mut request: CloneRequest) -> vcenter::Result<ClonePlan> {
        fn named(field: Option<&String>) -> &str {
            field.map_or("", String::as_str)
        }

        let (session, spec) = (self.session, &self.object.spec.clone);
        let datacenter = self.datacenter().await?;
        let template = session.template(&datacenter, &spec.template).await?;
        let pool = session.resource_pool(&datacenter, named(spec.resource_pool.as_ref())).await?;
        let (datastore, policy) = (named(spec.datastore.as_ref()), named(spec.storage_policy_name.as_ref()));
        request.datastore = session.choose_datastore(&datacenter, &pool, datastore, policy).await?;
        request.folder = session.folder(&datacenter, named(spec.folder.as_ref())).await?;
        request.pool = pool.moref;
        for device in &spec.network.devices {
            let network = session.network(&datacenter, &device.network_name).await?;
            request.nics.push(NewNic { network, mac: device.mac_addr.clone() });
        }
        if let Some(profile) = &spec.crypto_profile {
            request.crypto_profile = Some(session.policy(profile).await?);
        }
        request.plan(&template)
    }
}

/// The part of the request that follows from the spec alone.
fn request(spec: &CloneSpec) -> Result<CloneRequest, Failure> {
    let resources = spec.resources.clone().unwrap_or_default();
    let shares = resources.shares.clone().unwrap_or_default();
    Ok(CloneRequest {
        mode: match spec.clone_mode() {
            api::CloneMode::LinkedClone => CloneMode::Linked,
            api::CloneMode::FullClone => CloneMode::Full,
        },
        snapshot: spec.snapshot.clone(),
        cpus: spec.num_cpus(),
        cores_per_socket: spec.num_cores_per_socket,
        memory_mib: spec.memory_mib(),
        cpu_allocation: allocation(&resources, |amounts| amounts.cpu.as_ref(), HERTZ_PER_MHZ, shares.cpu)?,
        memory_allocation: allocation(
            &resources,
            |amounts| amounts.memory.as_ref(),
            BYTES_PER_MIB,
            shares.memory,
        )?,
        extra_config: spec.custom_vmx_keys.clone(),
        disk_gib: spec.disk_gib.unwrap_or_default(),
        additional_disks_gib: spec.additional_disks_gib.clone(),
        data_disks: spec.data_disks.iter().map(data_disk).collect(),
        has_pci_devices: !spec.pci_devices.is_empty(),
        nested_hv: spec.nested_hv,
        migrate_encryption: spec.migrate_encryption.and_then(wire_name),
        ft_encryption_mode: spec.ft_encryption_mode.and_then(wire_name),
        ..CloneRequest::default()
    })
}

/// The API spells these values as vCenter does.
fn wire_name(value: impl Serialize) -> Option<String> {
    json!(value).as_str().map(String::from)
}

fn allocation(
    resources: &Resources,
    resource: fn(&Amounts) -> Option<&Quantity>,
    unit: u32,
    shares: Option<i32>,
) -> Result<Allocation, Failure> {
    let amount = |amounts: Option<&Amounts>| {
        let Some(quantity) = amounts.and_then(resource) else { return Ok(None) };
        let invalid =
            || format!("{} in spec.resources is negative, too large or no quantity", json!(quantity));
        let units = quantity.in_units_of(unit).ok_or_else(|| Failure::new(STEP, invalid()).permanent())?;
        Ok::<_, Failure>(Some(units).filter(|units| *units > 0))
    };
    Ok(Allocation {
        reservation: amount(resources.requests.as_ref())?,
        limit: amount(resources.limits.as_ref())?,
        shares: shares.filter(|shares| *shares > 0),
    })
}

fn data_disk(disk: &api::DataDisk) -> DataDisk {
    let provisioning = disk.provisioning_mode.map(|mode| match mode {
        api::ProvisioningMode::Thin => Provisioning::Thin,
        api::ProvisioningMode::Thick => Provisioning::Thick,
        api::ProvisioningMode::EagerlyZeroed => Provisioning::EagerlyZeroed,
    });
    DataDisk { name: disk.name.clone(), size_gib: disk.size_gib, provisioning }
}
