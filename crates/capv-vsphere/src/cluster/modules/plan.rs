//! Decides which cluster modules to create and which to destroy.

use keelson_capi_types::ProviderRef;
use keelson_core::Failure;

use crate::api::ClusterModule;
use crate::conditions::MISCONFIGURED;

/// A control plane or a MachineDeployment. The two may share a name.
#[derive(Debug, PartialEq)]
pub struct Group {
    pub control_plane: bool,
    pub name: String,
    pub template: ProviderRef,
}

#[derive(Debug, PartialEq)]
pub struct Plan<'a> {
    /// Modules whose group is gone.
    pub destroy: Vec<&'a ClusterModule>,
    /// Groups that have no module.
    pub create: Vec<&'a Group>,
}

impl Group {
    pub fn owns(&self, module: &ClusterModule) -> bool {
        (self.control_plane, &self.name) == (module.control_plane, &module.target_object_name)
    }
}

/// How a group is called in messages.
pub fn title(control_plane: bool, name: &str) -> String {
    format!("{} {name}", if control_plane { "KubeadmControlPlane" } else { "MachineDeployment" })
}

pub fn plan<'a>(groups: &'a [Group], modules: &'a [ClusterModule]) -> Result<Plan<'a>, Failure> {
    let planes: Vec<_> = groups.iter().filter(|group| group.control_plane).map(|it| &*it.name).collect();
    if planes.len() > 1 {
        let cause = format!("the cluster has more than one KubeadmControlPlane: {}", planes.join(", "));
        return Err(Failure::new("choose the cluster modules", cause).with_reason(MISCONFIGURED));
    }
    Ok(Plan {
        destroy: modules.iter().filter(|module| !groups.iter().any(|group| group.owns(module))).collect(),
        create: groups.iter().filter(|group| !modules.iter().any(|module| group.owns(module))).collect(),
    })
}

/// Why a vCenter of this version can have no modules, if it cannot.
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
        Group { control_plane, name: name.into(), template: ProviderRef::default() }
    }

    fn module(control_plane: bool, name: &str) -> ClusterModule {
        ClusterModule { control_plane, target_object_name: name.into(), module_uuid: name.into() }
    }

    #[test]
    fn a_module_belongs_to_the_group_of_its_name_and_role() {
        let groups = [group(true, "same"), group(false, "same"), group(false, "kept")];
        let modules = [module(true, "same"), module(false, "kept"), module(false, "gone")];
        assert_eq!(
            plan(&groups, &modules),
            Ok(Plan { destroy: vec![&modules[2]], create: vec![&groups[1]] })
        );
    }

    #[test]
    fn two_control_planes_change_nothing() {
        let refused = plan(&[group(true, "a"), group(true, "b")], &[module(false, "gone")]).unwrap_err();
        assert!(refused.to_string().ends_with("more than one KubeadmControlPlane: a, b"), "{refused}");
    }

    #[test]
    fn modules_came_with_vcenter_7() {
        let supported = ["7.0.3", "10.0.0.1", "6.7.0", "", "latest"].map(|it| unsupported(it).is_none());
        assert_eq!(supported, [true, true, false, false, false]);
    }
}
