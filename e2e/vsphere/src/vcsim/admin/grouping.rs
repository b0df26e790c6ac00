//! Tags, groups with their rules, and cluster modules.

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use super::Admin;
use crate::vcsim::xml::{Ref, Xml};

const TAGGING: &str = "/rest/com/vmware/cis/tagging";
const MODULES: &str = "/rest/vcenter/cluster/modules";

/// A cluster module.
#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    /// Its UUID.
    pub id: String,
    /// The ID of its compute cluster.
    pub cluster: String,
    /// The IDs of its VMs, sorted.
    pub members: Vec<String>,
}

impl Admin {
    /// Creates a tag category, and returns its ID.
    pub async fn add_category(&self, name: &str) -> Result<String> {
        let spec =
            json!({"name": name, "description": "", "cardinality": "MULTIPLE", "associable_types": []});
        self.create(&format!("{TAGGING}/category"), &json!({"create_spec": spec})).await
    }

    /// Creates a tag in the category with this ID, and returns the tag's ID.
    pub async fn add_tag(&self, category: &str, name: &str) -> Result<String> {
        let spec = json!({"name": name, "description": "", "category_id": category});
        self.create(&format!("{TAGGING}/tag"), &json!({"create_spec": spec})).await
    }

    /// Attaches the tag with this ID.
    pub async fn attach_tag(&self, tag: &str, object: &Ref) -> Result<()> {
        self.associate(&format!("/id:{tag}?~action=attach"), object).await.map(drop)
    }

    /// Detaches the tag with this ID.
    pub async fn detach_tag(&self, tag: &str, object: &Ref) -> Result<()> {
        self.associate(&format!("/id:{tag}?~action=detach"), object).await.map(drop)
    }

    /// The IDs of an object's tags, sorted.
    pub async fn tags_of(&self, object: &Ref) -> Result<Vec<String>> {
        Ok(sorted(&self.associate("?~action=list-attached-tags", object).await?))
    }

    /// The hosts of a compute cluster.
    pub async fn hosts(&self, cluster: &Ref) -> Result<Vec<Ref>> {
        Ok(self
            .property(cluster, "host")
            .await?
            .children
            .iter()
            .filter_map(|host| host.reference(""))
            .collect())
    }

    /// Adds a host group to a compute cluster.
    pub async fn add_host_group(&self, cluster: &Ref, name: &str, hosts: &[Ref]) -> Result<()> {
        let group = Xml::new("info").typed("ClusterHostGroup").leaf("name", name);
        self.add_to(cluster, "groupSpec", hosts.iter().fold(group, |group, host| group.link("host", host)))
            .await
    }

    /// Adds a VM group to a compute cluster.
    pub async fn add_vm_group(&self, cluster: &Ref, name: &str, vms: &[Ref]) -> Result<()> {
        let group = Xml::new("info").typed("ClusterVmGroup").leaf("name", name);
        self.add_to(cluster, "groupSpec", vms.iter().fold(group, |group, vm| group.link("vm", vm))).await
    }

    /// Removes every VM from a group, as an edit that is based on a stale read does.
    pub async fn empty_vm_group(&self, cluster: &Ref, name: &str) -> Result<()> {
        self.edit(cluster, "groupSpec", "edit", Xml::new("info").typed("ClusterVmGroup").leaf("name", name))
            .await
    }

    /// Adds a rule that keeps a VM group on a host group.
    pub async fn add_affinity_rule(
        &self,
        cluster: &Ref,
        vms: &str,
        hosts: &str,
        is_enabled: bool,
    ) -> Result<()> {
        let rule = Xml::new("info")
            .typed("ClusterVmHostRuleInfo")
            .leaf("enabled", is_enabled)
            .leaf("name", format!("{vms}-on-{hosts}"))
            .leaf("vmGroupName", vms)
            .leaf("affineHostGroupName", hosts);
        self.add_to(cluster, "rulesSpec", rule).await
    }

    /// The members of a VM group, which must exist, sorted.
    pub async fn vm_group(&self, cluster: &Ref, name: &str) -> Result<Vec<Ref>> {
        let configuration = self.property(cluster, "configurationEx").await?;
        let group = configuration.all("group").into_iter().find(|group| group.text("name") == name);
        let members = group.with_context(|| format!("there is no group {name}"))?.all("vm");
        let mut members: Vec<_> = members.into_iter().filter_map(|vm| vm.reference("")).collect();
        members.sort();
        Ok(members)
    }

    /// Every cluster module, by ID.
    pub async fn modules(&self) -> Result<Vec<Module>> {
        let listed = self.rest(Method::GET, MODULES, &Value::Null).await?;
        let mut modules = Vec::new();
        for summary in listed["summaries"].as_array().into_iter().flatten() {
            let [id, cluster] =
                ["module", "cluster"].map(|key| summary[key].as_str().unwrap_or_default().to_owned());
            // It may have been deleted since the listing.
            if let Ok(members) =
                self.rest(Method::GET, &format!("{MODULES}/vm/{id}/members"), &Value::Null).await
            {
                modules.push(Module { id, cluster, members: sorted(&members["vms"]) });
            }
        }
        modules.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(modules)
    }

    /// Creates a cluster module, and returns its ID.
    pub async fn add_module(&self, cluster: &Ref) -> Result<String> {
        self.create(MODULES, &json!({"spec": {"cluster": cluster.id}})).await
    }

    /// Adds a VM to a cluster module.
    pub async fn add_to_module(&self, id: &str, vm: &Ref) -> Result<()> {
        let path = format!("{MODULES}/vm/{id}/members?action=add");
        let reply = self.rest(Method::POST, &path, &json!({"vms": [vm.id]})).await?;
        ensure!(reply["success"] == true, "the module did not take the VM: {reply}");
        Ok(())
    }

    /// Deletes a cluster module.
    pub async fn delete_module(&self, id: &str) -> Result<()> {
        self.rest(Method::DELETE, &format!("{MODULES}/{id}"), &Value::Null).await.map(drop)
    }

    async fn create(&self, path: &str, body: &Value) -> Result<String> {
        Ok(self.rest(Method::POST, path, body).await?.as_str().context("no ID came back")?.to_owned())
    }

    async fn associate(&self, action: &str, object: &Ref) -> Result<Value> {
        let body = json!({"object_id": {"type": object.kind, "id": object.id}});
        self.rest(Method::POST, &format!("{TAGGING}/tag-association{action}"), &body).await
    }

    async fn add_to(&self, cluster: &Ref, list: &str, info: Xml) -> Result<()> {
        self.edit(cluster, list, "add", info).await
    }

    async fn edit(&self, cluster: &Ref, list: &str, operation: &str, info: Xml) -> Result<()> {
        let spec = Xml::new("spec")
            .typed("ClusterConfigSpecEx")
            .with(Xml::new(list).leaf("operation", operation).with(info));
        let call = Xml::call("ReconfigureComputeResource_Task", cluster).with(spec).leaf("modify", true);
        self.run_task(&call).await.map(drop)
    }
}

fn sorted(list: &Value) -> Vec<String> {
    let mut ids: Vec<_> =
        list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect();
    ids.sort();
    ids
}
