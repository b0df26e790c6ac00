//! Reads what decides whether a clone can succeed: privileges, free space, and what the hosts are connected to.

use super::properties::{object_spec, property_spec, traversal, visible};
use super::wire::xml::Element;
use super::{Error, MoRef, ResourcePool, Result, Session};

/// A host that can run a new VM.
#[derive(Clone)]
pub struct Host {
    pub datastores: Vec<MoRef>,
    pub networks: Vec<MoRef>,
}

#[derive(Clone)]
pub struct DatastoreState {
    pub name: String,
    /// It is accessible, and not in maintenance.
    pub is_usable: bool,
    pub free_bytes: i64,
}

impl Session {
    /// The hosts behind a resource pool that are connected and not in maintenance.
    pub async fn usable_hosts(&self, pool: &ResourcePool) -> Result<Vec<Host>> {
        let paths = ["datastore", "network", "runtime.connectionState", "runtime.inMaintenanceMode"];
        let hosts = object_spec(&pool.owner, [traversal("hosts", "ComputeResource", "host", &[])]);
        let found = self.retrieve(vec![property_spec("HostSystem", &paths), hosts]).await;
        let is_usable = |host: &Element| {
            host.text_at("runtime.connectionState") == Some("connected")
                && host.get("runtime.inMaintenanceMode") != Some(true)
        };
        let references =
            |host: &Element, path| host.items(path).iter().filter_map(Element::as_ref_to).collect();
        let hosts = visible(self.forgetting_if_gone(found)?)?.into_iter().filter(|(_, host)| is_usable(host));
        Ok(hosts
            .map(|(_, host)| Host {
                datastores: references(&host, "datastore"),
                networks: references(&host, "network"),
            })
            .collect())
    }

    pub async fn datastore_state(&self, datastore: &MoRef) -> Result<DatastoreState> {
        let properties = self.forgetting_if_gone(self.properties(datastore, &["summary"]).await)?;
        Ok(DatastoreState {
            name: properties.require("summary/name")?,
            is_usable: super::policy::is_usable(&properties),
            free_bytes: properties.require("summary/freeSpace")?,
        })
    }

    /// Whether a VM is marked as a template, and how many bytes its files take.
    pub async fn source_state(&self, template: &MoRef) -> Result<(bool, i64)> {
        let properties = self.properties(template, &["config.template", "summary.storage"]).await;
        let properties = self.forgetting_if_gone(properties)?;
        Ok((
            properties.get("config.template") == Some(true),
            properties.get("summary.storage/unshared").unwrap_or(0),
        ))
    }

    /// Those of the privileges that the account lacks on an object.
    pub async fn missing_privileges(
        &self,
        object: &MoRef,
        privileges: &[&'static str],
    ) -> Result<Vec<&'static str>> {
        let sessions = self.service_object("sessionManager").await?;
        let session: String =
            self.properties(&sessions, &["currentSession"]).await?.require("currentSession/key")?;
        let request =
            Element::method("HasPrivilegeOnEntity", &self.service_object("authorizationManager").await?)
                .reference("entity", object)
                .field("sessionId", session)
                .fields("privId", privileges);
        let answers = self.forgetting_if_gone(self.read(&request).await)?.children;
        if answers.len() != privileges.len() {
            return Err(Error::lacks("answer for each privilege"));
        }
        let lacking = privileges.iter().zip(answers).filter(|(_, answer)| answer.text != "true");
        Ok(lacking.map(|(privilege, _)| *privilege).collect())
    }
}
