//! Adds a VM to its zone's VM group and to its cluster module, and attaches its tags.

use std::collections::HashSet;
use std::sync::Arc;

use keelson_capi_types::KubeadmControlPlane;
use keelson_capi_types::contract;
use keelson_core::cloud::CloudAttempt;
use keelson_core::{Change, Failure, Permit, Result};
use tokio::time::Instant;

use super::{DELETION_REASON, VmPass};
use crate::api::{VSphereMachine, v1beta1};
use crate::cluster::own_modules;
use crate::vcenter::{MoRef, Vm};

/// A VM group is read again this many poll intervals after the VM has joined it.
const POLLS_UNTIL_READ_BACK: u32 = 3;

/// The VM group that a zone's affinity rule keeps on the zone's hosts.
pub(super) struct VmGroup {
    cluster: MoRef,
    name: String,
}

fn joining(group: &str) -> String {
    format!("add the VM to the group {group}")
}

impl VmPass<'_> {
    /// The VM group of the machine's zone, if it has one.
    pub(super) async fn vm_group(&self) -> Result<Option<VmGroup>> {
        let placement = match self.reconciler.zones.placement(self.pass, &self.zone()?) {
            Ok(Some(placement)) => placement,
            Err(failure) if self.pass.status().ready != Some(true) => return Err(failure.into()),
            // A ready machine must not fail because its zone cannot be read.
            _ => return Ok(None),
        };
        let (session, topology) = (self.session, &placement.domain.spec.topology);
        let Some(name) = topology.hosts.as_ref().map(|hosts| &hosts.vm_group_name) else { return Ok(None) };
        let attempt = joining(name);
        let cluster = topology
            .compute_cluster
            .as_ref()
            .ok_or_else(|| Failure::new(&attempt, "its failure domain has no computeCluster"))?;
        let datacenter = placement.datacenter(session).await.attempt(&attempt)?;
        let cluster = session.compute_cluster(&datacenter, cluster).await.attempt(&attempt)?;
        Ok(Some(VmGroup { cluster, name: name.clone() }))
    }

    /// Whether a read of the group that began after `since` lists the VM. The members share that read, because
    /// its size grows with the fleet.
    pub(super) async fn was_in_group(&self, vm: &MoRef, group: &VmGroup, since: Instant) -> bool {
        let read = async {
            let groups = self.session.groups(&group.cluster).await?;
            Ok(Arc::new(groups.vm_group(&group.name)?.iter().cloned().collect::<HashSet<_>>()))
        };
        let members =
            self.session.shared(Some(since), &["VM group", &group.cluster.id, &group.name], read).await;
        members.is_ok_and(|members| members.contains(vm))
    }

    /// Adds the VM to its zone's VM group.
    ///
    /// An edit replaces the whole group, so another shard's edit can undo ours. Every pass therefore checks
    /// the group again.
    pub(super) async fn join_group(&mut self, vm: &Vm) -> Result<()> {
        let Some(group) = self.vm_group().await? else { return Ok(()) };
        if self.pass.status().ready == Some(true)
            && let Some(since) = Instant::now().checked_sub(self.reconciler.waits.poll)
            && self.was_in_group(&vm.moref, &group, since).await
        {
            return Ok(());
        }
        let (session, VmGroup { cluster, name: group }) = (self.session, &group);
        let attempt = joining(group);
        let groups = session.groups(cluster).await.attempt(&attempt)?;
        let is_member = groups.vm_group(group).attempt(&attempt)?.contains(&vm.moref);
        if !is_member || self.pass.status().ready != Some(true) {
            // Check again soon, instead of at the next resync. A concurrent edit has finished by then.
            self.pass.requeue_after(self.reconciler.waits.poll * POLLS_UNTIL_READ_BACK);
        }
        if is_member {
            return Ok(());
        }
        let change = Change::update(
            "VM group",
            format!("{group}: add VM {}", self.name),
            "its failure domain names the group",
        )
        .named(group);
        let add = async |permit: Permit<'_>| session.add_to_group(permit, cluster, group, &vm.moref).await;
        Ok(self.pass.change(change, add).await?.attempt(attempt)?)
    }

    /// The Machine's failure domain, or else the VSphereMachine's. Only v1beta1 has the second field.
    fn zone(&self) -> Result<String, Failure> {
        let of_machine = self.related.machine.as_ref().map(|machine| &machine.spec.failure_domain);
        if let Some(zone) = of_machine.filter(|zone| !zone.is_empty()) {
            return Ok(zone.clone());
        }
        let name = contract::owner_name::<VSphereMachine>(&self.object.metadata).unwrap_or_default();
        let owner = self.pass.get_unwatched(
            &self.reconciler.vsphere_machines,
            &self.pass.key().sibling(name),
            |_| true,
        )?;
        let zone = owner
            .map(|owner| v1beta1::saved_field(&owner.metadata, "/spec/failureDomain"))
            .unwrap_or_default();
        Ok(zone.as_str().unwrap_or_default().into())
    }

    /// The modules of which the VM should join one. There are none once it has done so.
    pub(super) fn modules_to_join(&self) -> Vec<String> {
        let joined = self.pass.status().module_uuid.as_ref();
        self.modules_of_group().filter(|all| joined.is_none_or(|it| !all.contains(it))).unwrap_or_default()
    }

    pub(super) async fn join_module(&mut self, vm: &Vm) -> Result<()> {
        let modules = self.modules_to_join();
        if modules.is_empty() {
            return Ok(());
        }
        let module =
            self.session.module_for(&vm.moref, modules).await.attempt("choose the VM's cluster module")?;
        // The cluster controller may still be creating the module. Recording it requeues this VM.
        let Some(module) = module else { return Ok(()) };
        let (session, attempt) = (self.session, format!("add the VM to cluster module {module}"));
        // The cluster controller recreates a module that is gone. Recording the new one requeues this VM.
        let Some(members) = session.module_members(&module).await.attempt(&attempt)? else { return Ok(()) };
        if !members.contains(&vm.moref) {
            let change = Change::update(
                "cluster module",
                format!("{module}: add VM {}", self.name),
                "its owner has the module",
            )
            .with_id(&module);
            let add = async |permit: Permit<'_>| session.add_to_module(permit, &module, &vm.moref).await;
            match self.pass.change(change, add).await? {
                // A module is only a preference for different hosts, so the VM starts without it.
                Err(error) if error.is_fault("Unsuccessful") => {
                    let text = format!("Failed to {attempt}: {error}");
                    self.pass.emit_warning("NotInClusterModule", text);
                    return Ok(());
                }
                added => added.attempt(attempt)?,
            }
        }
        self.pass.status_mut().module_uuid = Some(module);
        Ok(())
    }

    /// The modules of the Machine's control plane or MachineDeployment. The two may share a name.
    fn modules_of_group(&self) -> Option<Vec<String>> {
        let machine = self.related.machine.as_ref().filter(|_| self.reconciler.anti_affinity)?;
        let cluster =
            self.related.vsphere_cluster.as_ref().filter(|cluster| cluster.spec.allows_cluster_modules())?;
        let control_plane = contract::is_control_plane(machine);
        let owner = if control_plane {
            contract::owner_name::<KubeadmControlPlane>(&machine.metadata)?
        } else {
            contract::deployment_name(machine)?
        };
        let mut modules = own_modules(cluster);
        modules.retain(|module| module.control_plane == control_plane && module.target_object_name == owner);
        Some(modules.into_iter().map(|module| module.module_uuid).collect())
    }

    pub(super) async fn leave_module(&mut self, vm: &Vm) -> Result<()> {
        let Some(module) = self.pass.status().module_uuid.clone() else { return Ok(()) };
        let (session, change) = (
            self.session,
            Change::update("cluster module", format!("{module}: remove VM {}", self.name), DELETION_REASON)
                .with_id(&module),
        );
        let remove = async |permit: Permit<'_>| session.remove_from_module(permit, &module, &vm.moref).await;
        self.pass
            .change(change, remove)
            .await?
            .attempt(format!("remove the VM from cluster module {module}"))?;
        self.pass.status_mut().module_uuid = None;
        Ok(())
    }

    /// Attaches the missing tags. Tags are never detached, because somebody else may have attached them.
    pub(super) async fn attach_tags(&mut self, vm: &Vm) -> Result<()> {
        const ATTEMPT: &str = "attach the VM's tags";
        let (session, mut missing) = (self.session, self.object.spec.clone.tag_ids.clone());
        if !missing.is_empty() {
            let attached = session.attached_tags(&vm.moref).await.attempt(ATTEMPT)?;
            missing.retain(|tag| !attached.contains(tag));
        }
        if missing.is_empty() {
            return Ok(());
        }
        let change = Change::update(
            "VM",
            format!("{}: attach the tags {}", self.name, missing.join(", ")),
            "tagIDs names them",
        )
        .named(self.name)
        .with_id(&vm.moref.id);
        Ok(self
            .pass
            .change(change, async |permit| session.attach_tags(permit, &vm.moref, &missing).await)
            .await?
            .attempt(ATTEMPT)?)
    }
}
