//! What an administrator or a backup tool does to a VM behind the controller's back.

use anyhow::Result;

use super::Admin;
use crate::vcsim::xml::{Ref, Xml};
use crate::vcsim::{Vm, VmSeed};

const REMOVAL_ATTEMPTS: usize = 5;

impl Admin {
    /// Renames a VM or any other entity.
    pub async fn rename(&self, entity: &Ref, name: &str) -> Result<()> {
        self.run_task(&Xml::call("Rename_Task", entity).leaf("newName", name)).await.map(drop)
    }

    /// Moves an entity into a folder.
    pub async fn move_into(&self, folder: &Ref, entity: &Ref) -> Result<()> {
        self.run_task(&Xml::call("MoveIntoFolder_Task", folder).link("list", entity)).await.map(drop)
    }

    /// Moves a VM to another host.
    pub async fn migrate(&self, vm: &Ref, host: &Ref) -> Result<()> {
        self.run_task(&Xml::call("RelocateVM_Task", vm).with(Xml::new("spec").link("host", host)))
            .await
            .map(drop)
    }

    /// Sets one simple field of a VM's configuration.
    pub async fn reconfigure(&self, vm: &Vm, field: &str, value: &str) -> Result<()> {
        let call = Xml::call("ReconfigVM_Task", &vm.id).with(Xml::new("spec").leaf(field, value));
        self.run_task(&call).await.map(drop)
    }

    /// Adds a VM in a folder of its own, with the original's name, BIOS UUID and settings.
    pub async fn replicate(&self, original: &Vm) -> Result<Vm> {
        let folder = format!("/DC0/vm/replicas-of-{}", original.name);
        self.add_folder(&folder).await?;
        let seed = VmSeed {
            folder,
            nics: 1,
            extra_config: original.extra_config.clone(),
            ..VmSeed::named(&original.name)
        };
        let replica = self.add_vm(&seed).await?;
        self.reconfigure(&replica, "uuid", &original.bios_uuid).await.map(|()| replica)
    }

    /// Powers a VM off if it is on.
    pub async fn stop(&self, vm: &Vm) -> Result<()> {
        if self.vm(&vm.id).await?.is_on() { self.power_off(&vm.id).await } else { Ok(()) }
    }

    /// Destroys a VM, even one that is on. A controller may start the VM between the two steps, so they are
    /// tried again.
    pub async fn remove(&self, vm: &Vm) -> Result<()> {
        for _ in 1..REMOVAL_ATTEMPTS {
            self.stop(vm).await?;
            if self.destroy(&vm.id).await.is_ok() {
                return Ok(());
            }
        }
        self.stop(vm).await?;
        self.destroy(&vm.id).await
    }
}
