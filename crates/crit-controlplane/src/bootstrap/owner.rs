//! The Machine or MachinePool that a CritConfig is for.

use keelson_capi_types::{ProviderRef, contract};
use keelson_core::Failure;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};

use super::{BootstrapReconciler, Pass};
use crate::api::CritConfig;
use crate::crit::Role;
use crate::views::{MachineDetail, MachineDetailSpec, MachinePool};

pub struct Owner {
    /// The owner's kind and name, for messages.
    pub title: String,
    pub cluster_name: String,
    pub role: Role,
    /// The Kubernetes version, or empty.
    pub version: String,
    config: ProviderRef,
    pub data_secret_name: Option<String>,
    pub is_pool: bool,
    pub is_deleting: bool,
    /// Whether a worker may still need a token. This is always true for a MachinePool.
    pub awaits_joining: bool,
}

impl BootstrapReconciler {
    pub(super) fn owner(&self, pass: &Pass) -> Result<Option<Owner>, Failure> {
        let meta = &pass.object().metadata;
        if let Some(name) = contract::owner_name::<MachineDetail>(meta) {
            let machine = pass.get(&self.machines, &pass.key().sibling(name))?;
            return Ok(machine.map(|machine| {
                let owner = Owner::of(&*machine, &machine.spec, role_of(&machine.metadata));
                Owner { awaits_joining: owner.awaits_joining && machine.node_name().is_none(), ..owner }
            }));
        }
        let Some(name) = contract::owner_name::<MachinePool>(meta) else { return Ok(None) };
        Ok(pass.get(&self.pools, &pass.key().sibling(name))?.map(|pool| Owner {
            cluster_name: pool.cluster_name().into(),
            is_pool: true,
            ..Owner::of(&*pool, pool.machine(), Role::Worker)
        }))
    }
}

impl Owner {
    /// If the owner's `configRef` does not name this CritConfig, returns a message that says so. The owner
    /// reference alone proves nothing, because a copy has it too.
    pub fn not_referenced(&self, config: &str) -> Option<String> {
        let (owner, ProviderRef { kind, name, .. }) = (&self.title, &self.config);
        if self.config.name_of::<CritConfig>() == Some(config) {
            None
        } else if name.is_empty() {
            Some(format!("{owner} has no bootstrap.configRef, so this config does nothing"))
        } else {
            Some(format!("{kind} {name} is the bootstrap config of {owner}, so this one does nothing"))
        }
    }

    fn of<K: Resource<DynamicType = ()>>(object: &K, spec: &MachineDetailSpec, role: Role) -> Self {
        let is_deleting = object.meta().deletion_timestamp.is_some();
        Self {
            title: format!("{} {}", K::kind(&()), object.name_any()),
            cluster_name: spec.cluster_name.clone(),
            role,
            version: spec.version.clone(),
            config: spec.bootstrap.config_ref.clone(),
            data_secret_name: Some(spec.bootstrap.data_secret_name.clone()).filter(|name| !name.is_empty()),
            is_pool: false,
            is_deleting,
            awaits_joining: role == Role::Worker && !is_deleting,
        }
    }
}

/// Reads the role from the control-plane label. A plane puts that label on both Machines and CritConfigs.
pub fn role_of(meta: &ObjectMeta) -> Role {
    let is_marked =
        meta.labels.as_ref().is_some_and(|labels| labels.contains_key(contract::CONTROL_PLANE_LABEL));
    if is_marked { Role::ControlPlane } else { Role::Worker }
}
