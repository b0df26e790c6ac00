//! Decides which cluster modules to create and which to destroy.

use keelson_capi_types::ProviderRef;
use keelson_core::Failure;

use crate::api::ClusterModule;
use crate::conditions::MISCONFIGURED;
use crate::vcenter::{MoRef, ModuleClusters};

/// A control plane or a MachineDeployment. The two may share a name.
#[derive(Debug, PartialEq)]
pub struct Group {
    pub control_plane: bool,
    pub name: String,
    pub template: ProviderRef,
    /// The zones that its Machines can be put in. If there is none, the template alone places them.
    pub zones: Vec<String>,
}

impl Group {
    pub fn owns(&self, module: &ClusterModule) -> bool {
        (self.control_plane, &self.name) == (module.control_plane, &module.target_object_name)
    }

    /// Whether the group needs a new module in this compute cluster. A module that vCenter does not list may
    /// be in any compute cluster, so no other is created beside it.
    pub fn lacks_module_in(
        &self,
        cluster: &MoRef,
        modules: &[ClusterModule],
        listed: &ModuleClusters,
    ) -> bool {
        let mut own = modules.iter().filter(|module| self.owns(module));
        own.all(|module| listed.get(&module.module_uuid).is_some_and(|id| *id != cluster.id))
    }
}

/// The kind and name of a group, for messages.
pub fn title(control_plane: bool, name: &str) -> String {
    format!("{} {name}", if control_plane { "KubeadmControlPlane" } else { "MachineDeployment" })
}

/// The modules whose group is gone.
pub fn obsolete<'a>(
    groups: &[Group],
    modules: &'a [ClusterModule],
) -> Result<Vec<&'a ClusterModule>, Failure> {
    let planes: Vec<_> = groups.iter().filter(|group| group.control_plane).map(|it| &*it.name).collect();
    if planes.len() > 1 {
        let cause = format!("the cluster has more than one KubeadmControlPlane: {}", planes.join(", "));
        return Err(Failure::new("choose the cluster modules", cause).with_reason(MISCONFIGURED));
    }
    Ok(modules.iter().filter(|module| !groups.iter().any(|group| group.owns(module))).collect())
}

/// Returns the reason if a vCenter of this version does not support cluster modules.
pub fn unsupported(version: &str) -> Option<String> {
    match version.split_once('.').and_then(|(major, _)| major.parse::<u32>().ok()) {
        Some(7..) => None,
        Some(_) => Some(format!("cluster modules need vCenter 7 or later, and this is {version}")),
        None => Some(format!("vCenter gives its version as {version:?}, which is no version number")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(control_plane: bool, name: &str) -> Group {
        Group { control_plane, name: name.into(), template: ProviderRef::default(), zones: Vec::new() }
    }

    fn module(control_plane: bool, name: &str) -> ClusterModule {
        ClusterModule { control_plane, target_object_name: name.into(), module_uuid: name.into() }
    }

    #[test]
    fn a_module_belongs_to_the_group_of_its_name_and_role() {
        let groups = [group(true, "same"), group(false, "same"), group(false, "kept")];
        let modules = [module(true, "same"), module(false, "kept"), module(false, "gone")];
        assert_eq!(obsolete(&groups, &modules), Ok(vec![&modules[2]]));
        let lacks = |group: Group| group.lacks_module_in(&MoRef::default(), &modules, &ModuleClusters::new());
        assert_eq!(groups.map(lacks), [false, true, false]);
    }

    #[test]
    fn a_group_lacks_a_module_only_where_vcenter_shows_that_it_has_none() {
        let (group, modules) = (group(true, "plane"), [module(true, "plane")]);
        let lacks = |id, listed: &_| group.lacks_module_in(&MoRef::new("Cluster", id), &modules, listed);
        let listed = ModuleClusters::from([("plane".into(), "east".into())]);
        assert_eq!([lacks("east", &listed), lacks("west", &listed)], [false, true]);
        assert!(!lacks("west", &ModuleClusters::new()));
    }

    #[test]
    fn two_control_planes_change_nothing() {
        let refused = obsolete(&[group(true, "a"), group(true, "b")], &[module(false, "gone")]).unwrap_err();
        assert!(refused.to_string().ends_with("more than one KubeadmControlPlane: a, b"), "{refused}");
    }

    #[test]
    fn modules_came_with_vcenter_7() {
        let supported = ["7.0.3", "10.0.0.1", "6.7.0", "", "latest"].map(|it| unsupported(it).is_none());
        assert_eq!(supported, [true, true, false, false, false]);
    }
}
