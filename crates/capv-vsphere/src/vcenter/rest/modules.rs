//! Cluster modules: sets of VMs that vCenter tries to keep on different hosts.

use std::collections::BTreeMap;

use keelson_core::cloud::Verb;
use keelson_core::{CreatePermit, DestroyPermit, Permit};
use serde::Deserialize;
use serde_json::json;

use super::{Call, check_success, unless_absent, value};
use crate::vcenter::{Error, MoRef, Result, Session};

const MODULES: &str = "vcenter/cluster/modules";

/// The ID of each module's compute cluster, by the module's ID.
pub type ModuleClusters = BTreeMap<String, String>;

impl Session {
    /// Returns the new module's ID.
    pub async fn create_module(&self, permit: CreatePermit<'_>, cluster: &MoRef) -> Result<String> {
        let call = Call::new(Verb::Post(&permit), MODULES).body(json!({"spec": {"cluster": cluster.id}}));
        value(&self.rest.send(call).await?)
    }

    /// Succeeds if the module is gone afterwards, whether or not it was there.
    pub async fn delete_module(&self, permit: DestroyPermit<'_>, module: &str) -> Result<()> {
        unless_absent(self.rest.send(Call::new(Verb::Delete(&permit), MODULES).segment(module)).await)
            .map(drop)
    }

    /// The modules that the account can see.
    pub async fn modules(&self) -> Result<ModuleClusters> {
        #[derive(Deserialize)]
        struct Summary {
            module: String,
            cluster: String,
        }
        #[derive(Deserialize)]
        struct List {
            summaries: Option<Vec<Summary>>,
        }
        let List { summaries } = self.rest.read(Call::new(Verb::Get, MODULES)).await?;
        Ok(summaries.into_iter().flatten().map(|summary| (summary.module, summary.cluster)).collect())
    }

    /// The one of `modules` that is in the VM's compute cluster. If there is none, any that vCenter does not
    /// list is returned, because its compute cluster is unknown.
    pub async fn module_for(&self, vm: &MoRef, mut modules: Vec<String>) -> Result<Option<String>> {
        let cluster = self.pool_of(vm).await?.owner.id;
        let listed = self.modules().await.unwrap_or_default();
        modules.retain(|module| listed.get(module).is_none_or(|it| *it == cluster));
        Ok(modules.into_iter().min_by_key(|module| !listed.contains_key(module)))
    }

    /// Returns false only on a 404.
    pub async fn module_exists(&self, module: &str) -> Result<bool> {
        Ok(self.module_members(module).await?.is_some())
    }

    /// Whether the module has a member that still exists. A member that the account may not read counts as
    /// existing.
    pub async fn module_has_vms(&self, module: &str) -> Result<bool> {
        for member in self.module_members(module).await?.unwrap_or_default() {
            match self.properties(&member, &["name"]).await {
                Err(Error::Gone(_)) => {}
                Err(error) if !error.is_no_permission() => return Err(error),
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    /// Returns `None` only on a 404.
    pub async fn module_members(&self, module: &str) -> Result<Option<Vec<MoRef>>> {
        #[derive(Deserialize)]
        struct Members {
            vms: Option<Vec<String>>,
        }
        let members = unless_absent(self.rest.read(members(Verb::Get, module)).await)?;
        Ok(members.map(|Members { vms }| {
            vms.into_iter().flatten().map(|id| MoRef::new("VirtualMachine", id)).collect()
        }))
    }

    pub async fn add_to_module(&self, permit: Permit<'_>, module: &str, vm: &MoRef) -> Result<()> {
        self.edit_members(&permit, module, "add", vm).await
    }

    /// Succeeds if the VM is not in the module afterwards, also when there is no such module.
    pub async fn remove_from_module(&self, permit: Permit<'_>, module: &str, vm: &MoRef) -> Result<()> {
        match unless_absent(self.edit_members(&permit, module, "remove", vm).await) {
            // vCenter also reports failure for a VM that was no member.
            Err(error) if error.is_fault("Unsuccessful") => {
                let members = self.module_members(module).await?.unwrap_or_default();
                if members.contains(vm) { Err(error) } else { Ok(()) }
            }
            result => result.map(drop),
        }
    }

    async fn edit_members(&self, permit: &Permit<'_>, module: &str, action: &str, vm: &MoRef) -> Result<()> {
        let call = members(Verb::Post(permit), module)
            .query(format!("action={action}"))
            .body(json!({"vms": [vm.id]}));
        check_success(&self.rest.send(call).await?)
    }
}

fn members<'a>(verb: Verb<'a>, module: &str) -> Call<'a> {
    Call::new(verb, MODULES).segment("vm").segment(module).segment("members")
}
