//! Clones an object's VM, at most once.

use std::sync::Arc;

use keelson_capi_types::contract;
use keelson_core::cloud::{CloudAttempt, failure};
use keelson_core::{Change, CreatePermit, Creator, Failure, Permit, Result};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::bootstrap::Bootstrap;
use super::ownership::{CLONE_ID_KEY, OWNER_KEY};
use super::record::VmRecord;
use super::{Pass, VmPass, VmResource, netplan};
use crate::api::{self, Amounts, CloneSpec, NetworkDevice, Quantity, Resources, VSphereMachine, VSphereVM};
use crate::conditions::{self, reason};
use crate::placement::Placement;
use crate::vcenter::{
    self, Allocation, CloneMode, ClonePlan, CloneRequest, CryptoKey, DataDisk, MoRef, NewNic, Provisioning,
    Session,
};

const ATTEMPT: &str = "clone the VM";
const HERTZ_PER_MHZ: u32 = 1_000_000;
const BYTES_PER_MIB: u32 = 1024 * 1024;
/// This annotation is stored with the intent. The status is written only after the clone request, so a crash
/// could lose it.
const ORIGIN_ANNOTATION: &str = "keelson/clone-origin";

/// How a VM was cloned. It cannot be derived later, because it depends on the snapshots that the template
/// had.
#[derive(Deserialize, Serialize)]
struct Origin {
    mode: api::CloneMode,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<String>,
}

/// A clone that is ready to be sent.
pub(super) struct PreparedClone {
    session: Arc<Session>,
    plan: ClonePlan,
    /// The object's record, with the instance UUID, the clone ID and the key of this clone.
    record: VmRecord,
}

impl Creator<VSphereVM> for VmResource<'_> {
    type Request = PreparedClone;
    type Reply = MoRef;
    type Error = vcenter::Error;

    async fn prepare(&mut self, pass: &mut Pass) -> Result<PreparedClone> {
        self.vm_pass(pass)?.ensure_never_found()?;
        self.earlier_clone.clear_task_ref(pass)?;
        self.vm_pass(pass)?.prepare_clone().await
    }

    fn record_request(&self, PreparedClone { plan, record, .. }: &PreparedClone, object: &mut VSphereVM) {
        let mode = match plan.mode {
            CloneMode::Linked => api::CloneMode::LinkedClone,
            CloneMode::Full => api::CloneMode::FullClone,
        };
        let origin = Origin { mode, snapshot: plan.snapshot.as_ref().map(|snapshot| snapshot.id.clone()) };
        object.annotations_mut().insert(ORIGIN_ANNOTATION.into(), json!(origin).to_string());
        VmRecord::edit(&mut object.metadata, |stored| stored.clone_from(record));
    }

    fn describe(&self, clone: &PreparedClone) -> Change {
        let kind = match clone.plan.mode {
            CloneMode::Linked => "linked",
            CloneMode::Full => "full",
        };
        let detail = format!("{} as a {kind} clone of {}", self.name(), self.object.spec.clone.template);
        Change::create("VM", detail, "it does not exist yet").named(self.name()).with_field(
            "template",
            (),
            &self.object.spec.clone.template,
        )
    }

    async fn create(&self, permit: CreatePermit<'_>, clone: &PreparedClone) -> vcenter::Result<MoRef> {
        clone.session.clone_vm(permit, &clone.plan, clone.record.encryption_key.as_ref()).await
    }

    fn is_refusal(error: &vcenter::Error) -> bool {
        error.is_refusal()
    }

    /// `await_clone` stores the task in the status. If that write is lost, the clone is found among the
    /// recent tasks of its template.
    fn record_reply(&self, _: &MoRef, _: &mut VSphereVM) {}

    fn explain(&self, _: &mut Pass, _: &PreparedClone, error: &vcenter::Error) -> Failure {
        failure(ATTEMPT, error)
    }
}

impl VmPass<'_> {
    /// Fails if the object has had a VM. Such a VM is never cloned again, because a storage outage can hide
    /// it for hours.
    pub(super) fn ensure_never_found(&self) -> Result<(), Failure> {
        let Some(uuid) = self.bios_uuid() else { return Ok(()) };
        let cause = format!("no VM has the BIOS UUID {uuid}; it may come back, so no replacement is cloned");
        Err(Failure::new("find the VM", cause).with_reason(reason::NOT_FOUND_BY_BIOS_UUID))
    }

    /// Shows the clone mode and the snapshot in the status, if this provider cloned the VM.
    pub(super) fn report_origin(&mut self) {
        let stored = self.pass.object().annotations().get(ORIGIN_ANNOTATION);
        if let Some(Origin { mode, snapshot }) = stored.and_then(|text| serde_json::from_str(text).ok()) {
            let status = self.pass.status_mut();
            (status.clone_mode, status.snapshot) = (Some(mode), snapshot);
        }
    }

    /// A machine that is being deleted may create a VSphereVM only to search for its VM.
    fn is_machine_deleting(&self) -> Result<bool, Failure> {
        let Some(name) = contract::owner_name::<VSphereMachine>(&self.object.metadata) else {
            return Ok(false);
        };
        let is_alive = |machine: &VSphereMachine| machine.metadata.deletion_timestamp.is_none();
        let machine = self.pass.get_unwatched(
            &self.reconciler.vsphere_machines,
            &self.pass.key().sibling(name),
            is_alive,
        )?;
        Ok(machine.is_some_and(|machine| !is_alive(&machine)))
    }

    async fn prepare_clone(&mut self) -> Result<PreparedClone> {
        if self.is_machine_deleting()? {
            let message = "no VM is cloned while its VSphereMachine is being deleted".into();
            return Err(self.wait(reason::NOT_PROVISIONED, message, None));
        }
        let spec = &self.object.spec.clone;
        if let Some(index) = spec.network.devices.iter().position(NetworkDevice::awaits_static_address) {
            let message = format!(
                "network device {index} has no DHCP, address or pool; waiting for its ipAddrs to be filled in"
            );
            return Err(self.wait(reason::WAITING_FOR_STATIC_IP, message, None));
        }
        let (mut request, mut record) = (clone_request(spec)?, VmRecord::of(&self.pass.object().metadata)?);
        let uid = self.object.uid().unwrap_or_default();
        request.name = self.name.into();
        // Reuse the recorded instance UUID. A move changes the UID, and a clone from before the move must
        // still be recognised.
        request.instance_uuid.clone_from(record.instance_uuid.get_or_insert_with(|| uid.clone()));
        let bootstrap = Bootstrap::read(self.pass).await?;
        request.extra_config.extend(bootstrap.iter().flat_map(Bootstrap::extra_config));
        request.extra_config.insert(CLONE_ID_KEY.into(), record.clone_id.get_or_insert(uid).clone());
        request.extra_config.insert(OWNER_KEY.into(), self.pass.key().to_string());
        let zone = self.related.machine.as_ref().map_or("", |machine| &machine.spec.failure_domain);
        let placement = self.reconciler.zones.placement(self.pass, zone)?;
        let plan = self.resolve(request, placement).await.attempt(ATTEMPT)?;
        if let (Some(provider), None) = (&spec.crypto_key_id, &record.encryption_key) {
            record.encryption_key = Some(self.generate_key(provider).await?);
        }
        Ok(PreparedClone { session: Arc::clone(self.session), plan, record })
    }

    /// Generates an encryption key. A key cannot be searched for, so it is recorded at once, even if the
    /// object has been edited.
    async fn generate_key(&mut self, provider: &str) -> Result<CryptoKey> {
        let detail = format!("for VM {} at key provider {provider}", self.name);
        let (session, change) =
            (self.session, Change::create("encryption key", detail, "cryptoKeyID asks for one"));
        let generate = async |permit: Permit<'_>| session.generate_key(permit, provider).await;
        let key = self.pass.change(change, generate).await?.attempt("generate an encryption key")?;
        self.pass
            .save_with_retry("record the encryption key", |object| {
                VmRecord::edit(&mut object.metadata, |record| record.encryption_key = Some(key.clone()));
            })
            .await?;
        Ok(key)
    }

    /// Records the task of a clone that has just started, and returns the error that makes the pass wait for
    /// it.
    pub(super) fn await_clone(&mut self, task: &MoRef) -> keelson_core::Error {
        self.report_origin();
        self.pass.status_mut().task_ref = Some(task.id.clone());
        self.pass.retry_status_on_conflict();
        self.follow_task(task);
        self.wait(reason::WAITING_FOR_CLONE, conditions::cloning().message, Some(self.reconciler.waits.poll))
    }

    /// Resolves the spec's names in the inventory, and completes the request.
    async fn resolve(
        &self,
        mut request: CloneRequest,
        placement: Option<Placement>,
    ) -> vcenter::Result<ClonePlan> {
        fn named(field: Option<&String>) -> &str {
            field.map_or("", String::as_str)
        }

        let (session, spec) = (self.session, &self.object.spec.clone);
        let mut datacenter = self.datacenter().await?;
        if let Some(Placement { domain, .. }) = placement {
            let cluster = domain.spec.topology.compute_cluster.as_deref();
            datacenter = session.narrow_to_zone(datacenter, cluster).await?;
        }
        let template = session.template(&datacenter, &spec.template).await?;
        let pool = session.resource_pool(&datacenter, named(spec.resource_pool.as_ref())).await?;
        datacenter.ensure_in_zone(&pool)?;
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

/// Checks the spec, and returns the part of the request that follows from the spec alone.
pub fn clone_request(spec: &CloneSpec) -> Result<CloneRequest, Failure> {
    if let Some(index) = spec.network.devices.iter().position(|device| device.network_name.is_empty()) {
        let cause = format!("network device {index} has no networkName, and no failure domain gives it one");
        return Err(Failure::new(ATTEMPT, cause).permanent());
    }
    if !spec.is_windows() {
        netplan::check(&spec.network.devices)?;
    }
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

/// The name of an enum value for vCenter. The CRD uses the same spelling.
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
            || format!("{} in spec.resources is negative, too large or not a quantity", json!(quantity));
        let units = quantity.in_units_of(unit).ok_or_else(|| Failure::new(ATTEMPT, invalid()).permanent())?;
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
