//! The groups and rules of a compute cluster.

use std::collections::BTreeMap;

use keelson_core::Permit;
use keelson_core::cloud::Verb;

use super::properties::{object_spec, property_spec, traversal};
use super::wire::xml::Element;
use super::{Error, MoRef, Result, Session, TaskState};

/// A rule that keeps the VMs of one group on the hosts of another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VmHostRule {
    pub vm_group: String,
    pub host_group: String,
    pub enabled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Groups {
    /// The members of each host group, by its name.
    pub hosts: BTreeMap<String, Vec<MoRef>>,
    /// The members of each VM group, by its name.
    pub vms: BTreeMap<String, Vec<MoRef>>,
    pub rules: Vec<VmHostRule>,
}

impl Groups {
    fn parse(configuration: &Element) -> Self {
        let groups = |class: &str, member: &str| {
            let members = |group: &Element| group.all(member).filter_map(Element::as_ref_to).collect();
            let groups = configuration.all("group").filter(|group| group.class() == class);
            groups.filter_map(|group| Some((group.get("name")?, members(group)))).collect()
        };
        let rule = |rule: &Element| {
            Some(VmHostRule {
                vm_group: rule.get("vmGroupName")?,
                host_group: rule.get("affineHostGroupName")?,
                enabled: rule.get("enabled") == Some(true),
            })
        };
        Self {
            hosts: groups("ClusterHostGroup", "host"),
            vms: groups("ClusterVmGroup", "vm"),
            rules: configuration.all("rule").filter_map(rule).collect(),
        }
    }

    pub fn vm_group(&self, name: &str) -> Result<&[MoRef]> {
        let members =
            self.vms.get(name).ok_or_else(|| Error::NotFound { kind: "VM group", sought: name.into() })?;
        Ok(members)
    }
}

impl Session {
    pub async fn groups(&self, cluster: &MoRef) -> Result<Groups> {
        let properties = self.forgetting_if_gone(self.properties(cluster, &["configurationEx"]).await)?;
        properties.at("configurationEx").map(Groups::parse).ok_or_else(|| Error::lacks("configurationEx"))
    }

    /// Adds a VM to a VM group, and returns once a read of the group confirms it.
    pub async fn add_to_group(
        &self,
        permit: Permit<'_>,
        cluster: &MoRef,
        group: &str,
        vm: &MoRef,
    ) -> Result<()> {
        self.join_group(Verb::Post(&permit), cluster, group, vm).await
    }

    /// An edit replaces the whole list of members, so edits of one group are made under a lock.
    pub(super) async fn join_group(
        &self,
        verb: Verb<'_>,
        cluster: &MoRef,
        group: &str,
        vm: &MoRef,
    ) -> Result<()> {
        let _lock = self.group_locks.lock((self.connection.url.clone(), cluster.clone(), group.into())).await;
        self.await_earlier_edits(cluster).await?;
        let groups = self.groups(cluster).await?;
        let members = groups.vm_group(group)?;
        if members.contains(vm) {
            return Ok(());
        }
        let task = self.start_task(verb, &set_members(cluster, group, members.iter().chain([vm]))).await?;
        let unknown =
            |error: Error| Error::NoReply(format!("the change of the group is unconfirmed: {error}"));
        let task = self.await_task(&task, self.connection.settings.timeout).await.map_err(unknown)?;
        if let Some(TaskState::Failed(fault)) = task.map(|task| task.state) {
            return Err(Error::Fault(fault));
        }
        if self.groups(cluster).await.map_err(unknown)?.vm_group(group)?.contains(vm) {
            Ok(())
        } else {
            Err(Error::BadReply(format!("the VM group {group:?} does not list the VM that was added to it")))
        }
    }

    /// Waits for running edits of the compute cluster. An edit can outlive its lock or the process that sent
    /// it, and would then overwrite a later edit.
    async fn await_earlier_edits(&self, cluster: &MoRef) -> Result<()> {
        let recent = object_spec(cluster, [traversal("recent", &cluster.kind, "recentTask", &[])]);
        let tasks =
            self.forgetting_if_gone(self.retrieve(vec![property_spec("Task", &["info"]), recent]).await)?;
        let is_unfinished_edit = |task: &Element| {
            matches!(task.text_at("info/state"), Some("queued" | "running"))
                && task.text_at("info/descriptionId").is_some_and(|id| id.ends_with(".reconfigureEx"))
        };
        for edit in tasks.iter().filter(|task| task.properties.as_ref().is_ok_and(is_unfinished_edit)) {
            let task = self.await_task(&edit.moref, self.connection.settings.timeout).await?;
            if task.is_some_and(|task| !task.has_ended()) {
                return Err(Error::Invalid(
                    "an earlier change of the compute cluster is still running".into(),
                ));
            }
        }
        Ok(())
    }
}

fn set_members<'a>(cluster: &MoRef, group: &str, members: impl IntoIterator<Item = &'a MoRef>) -> Element {
    let info = Element::typed("info", "ClusterVmGroup").field("name", group).references("vm", members);
    let edit = Element::new("groupSpec").field("operation", "edit").with(info);
    Element::method("ReconfigureComputeResource_Task", cluster)
        .with(Element::typed("spec", "ClusterConfigSpecEx").with(edit))
        .field("modify", true)
}

#[cfg(test)]
mod tests {
    use super::super::testing::{assert_outline, xml};
    use super::*;

    #[test]
    fn groups_are_read_by_kind_and_edited_in_schema_order() {
        let groups = Groups::parse(&xml(r#"<c>
            <rule><enabled>false</enabled><vmGroupName>g</vmGroupName><affineHostGroupName>h</affineHostGroupName></rule>
            <rule><vmGroupName>g</vmGroupName><antiAffineHostGroupName>h</antiAffineHostGroupName></rule>
            <group xsi:type="ClusterVmGroup"><name>g</name><vm type="VirtualMachine">vm-1</vm></group>
            <group xsi:type="ClusterHostGroup"><name>h</name></group></c>"#));
        assert_eq!(
            groups.rules,
            [VmHostRule { vm_group: "g".into(), host_group: "h".into(), enabled: false }]
        );
        assert!(groups.hosts["h"].is_empty() && groups.vm_group("h").is_err());
        assert_outline(
            &set_members(&MoRef::new("Cluster", "c"), "g", groups.vm_group("g").unwrap()),
            "ReconfigureComputeResource_Task(_this=Cluster:c spec:ClusterConfigSpecEx(groupSpec(operation=edit
               info:ClusterVmGroup(name=g vm=VirtualMachine:vm-1))) modify=true)",
        );
    }
}
