//! A client for the metal-api calls that the extension makes. It does not depend on Kubernetes.
//!
//! No allocation is sent twice, because there are no idempotency keys. The server does not limit a search to
//! the caller's project, so every search method takes the project.

mod auth;
mod error;
mod transport;
mod types;

use std::net::IpAddr;

use keelson_core::cloud::Verb;
use keelson_core::{CreatePermit, DestroyPermit, Permit};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::auth::Credentials;
pub use self::error::Error;
pub use self::transport::{Connections, Endpoint, Metal};
use self::types::Capacity;
#[cfg(test)]
pub use self::types::{Allocation, Events};
pub use self::types::{AttachedNetwork, Event, Firewall, Image, Ip, Network, Reference};

/// A label's key and value.
pub type Label<'a> = (&'a str, &'a str);

pub struct NewFirewall<'a> {
    pub name: String,
    pub description: String,
    pub project: &'a str,
    pub partition: &'a str,
    pub size: &'a str,
    pub image: &'a str,
    pub ssh_key: Option<&'a str>,
    pub networks: Vec<String>,
    pub tags: Vec<String>,
    pub user_data: String,
}

pub struct NewNetwork<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub project: &'a str,
    pub partition: &'a str,
    pub label: Label<'a>,
}

/// The conditions of an IP search, in addition to the project.
#[derive(Clone, Copy, Default)]
pub struct IpFilter<'a> {
    pub address: Option<IpAddr>,
    pub network: Option<&'a str>,
    pub kind: Option<&'a str>,
    pub tag: Option<&'a str>,
}

impl Metal {
    pub async fn firewalls(&self, project: &str, tag: &str) -> Result<Vec<Firewall>, Error> {
        self.query(&["firewall", "find"], json!({"allocation_project": project, "tags": [tag]})).await
    }

    /// All firewalls and networks in the project.
    pub async fn firewalls_and_networks(
        &self,
        project: &str,
    ) -> Result<(Vec<Firewall>, Vec<Network>), Error> {
        let firewalls = self.find("firewall", json!({"allocation_project": project})).await?;
        Ok((firewalls, self.find("network", json!({"projectid": project})).await?))
    }

    /// Returns `None` if the machine is unknown or is no longer a firewall.
    pub async fn firewall(&self, machine: &str) -> Result<Option<Firewall>, Error> {
        match self.get(&["firewall", machine]).await {
            Err(Error::Refused(refusal))
                if refusal.is_from_api && refusal.text.contains("is not a firewall") =>
            {
                Ok(None)
            }
            read => if_found(read),
        }
    }

    pub async fn allocate_firewall(
        &self,
        permit: CreatePermit<'_>,
        new: &NewFirewall<'_>,
    ) -> Result<Firewall, Error> {
        let networks: Vec<_> =
            new.networks.iter().map(|id| json!({"networkid": id, "autoacquire": true})).collect();
        let request = json!({
            "name": new.name,
            "hostname": new.name,
            "description": new.description,
            "projectid": new.project,
            "partitionid": new.partition,
            "sizeid": new.size,
            "imageid": new.image,
            "ssh_pub_keys": new.ssh_key.as_slice(),
            "networks": networks,
            "tags": new.tags,
            "user_data": new.user_data,
        });
        let firewall: Firewall = self.post(&permit, &["firewall", "allocate"], request).await?;
        if firewall.allocation.is_none() {
            return Err(Error::BadReply(format!("machine {} has no allocation", firewall.id)));
        }
        Ok(firewall)
    }

    /// Frees whatever runs on the machine. The server does not check who owns it.
    pub async fn free_machine(&self, permit: DestroyPermit<'_>, machine: &str) -> Result<(), Error> {
        if_found(self.call::<Reference>(Verb::Delete(&permit), &["machine", machine, "free"], None).await)
            .map(drop)
    }

    /// The image that an allocation with this image name would use.
    pub async fn latest_image(&self, name: &str) -> Result<Image, Error> {
        self.get(&["image", name, "latest"]).await
    }

    pub async fn size(&self, id: &str) -> Result<Reference, Error> {
        self.get(&["size", id]).await
    }

    pub async fn sizes(&self) -> Result<Vec<Reference>, Error> {
        self.get(&["size"]).await
    }

    pub async fn images(&self) -> Result<Vec<Image>, Error> {
        self.get(&["image"]).await
    }

    /// The networks of all projects, and those that belong to none.
    pub async fn networks(&self) -> Result<Vec<Network>, Error> {
        self.get(&["network"]).await
    }

    pub async fn has_free_machine(&self, project: &str, partition: &str, size: &str) -> Result<bool, Error> {
        let request = json!({"id": partition, "sizeid": size, "projectid": project});
        let capacities: Vec<Capacity> = self.query(&["partition", "capacity"], request).await?;
        let mut servers = capacities.iter().filter(|of| of.id == partition).flat_map(|of| &of.servers);
        Ok(servers.any(|servers| servers.size == size && servers.free > 0))
    }

    pub async fn network(&self, id: &str) -> Result<Network, Error> {
        self.get(&["network", id]).await
    }

    pub async fn networks_labelled(
        &self,
        project: &str,
        (key, value): Label<'_>,
    ) -> Result<Vec<Network>, Error> {
        self.find("network", json!({"projectid": project, "labels": {key: value}})).await
    }

    pub async fn networks_with_prefix(&self, project: &str, prefix: &str) -> Result<Vec<Network>, Error> {
        self.find("network", json!({"projectid": project, "prefixes": [prefix]})).await
    }

    pub async fn allocate_network(
        &self,
        permit: CreatePermit<'_>,
        new: &NewNetwork<'_>,
    ) -> Result<Network, Error> {
        let NewNetwork { name, description, project, partition, label: (key, value) } = *new;
        let request = json!({
            "name": name,
            "description": description,
            "projectid": project,
            "partitionid": partition,
            "labels": {key: value},
        });
        self.post(&permit, &["network", "allocate"], request).await
    }

    /// A 404 counts as success. Only a later read proves that the network is gone.
    pub async fn free_network(&self, permit: DestroyPermit<'_>, id: &str) -> Result<(), Error> {
        self.free(&permit, "network", id).await
    }

    pub async fn ip(&self, address: impl ToString) -> Result<Option<Ip>, Error> {
        let address = address.to_string();
        if_found(self.get(&["ip", &address]).await)
    }

    pub async fn ips(&self, project: &str, filter: IpFilter<'_>) -> Result<Vec<Ip>, Error> {
        let IpFilter { address, network, kind, tag } = filter;
        let tags = tag.map(|tag| [tag]);
        let query = json!({"projectid": project, "ipaddress": address, "networkid": network, "type": kind, "tags": tags});
        self.find("ip", query).await
    }

    /// Replaces all tags. The server does not check whether they have changed since `ip` was read.
    pub async fn set_tags(&self, permit: Permit<'_>, ip: &Ip, tags: &[String]) -> Result<(), Error> {
        self.post::<Reference>(
            &permit,
            &["ip"],
            json!({"ipaddress": ip.address, "type": ip.kind, "tags": tags}),
        )
        .await
        .map(drop)
    }

    /// Succeeds if the IP is already gone.
    pub async fn free_ip(&self, permit: DestroyPermit<'_>, address: IpAddr) -> Result<(), Error> {
        self.free(&permit, "ip", &address.to_string()).await
    }

    async fn free(&self, permit: &Permit<'_>, resource: &str, id: &str) -> Result<(), Error> {
        let path = [resource, "free", id];
        let freed = match self.call::<Reference>(Verb::Delete(permit), &path, None).await {
            // Servers from before April 2022 accept only a POST here.
            Err(Error::Refused(refusal)) if refusal.status == 405 => {
                self.call(Verb::Post(permit), &path, None).await
            }
            freed => freed,
        };
        if_found(freed).map(drop)
    }

    async fn find<T: DeserializeOwned>(&self, resource: &str, mut query: Value) -> Result<Vec<T>, Error> {
        if let Value::Object(fields) = &mut query {
            fields.retain(|_, value| !value.is_null());
        }
        self.query(&[resource, "find"], query).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, Error> {
        self.call(Verb::Get, path, None).await
    }

    async fn query<T: DeserializeOwned>(&self, path: &[&str], body: Value) -> Result<T, Error> {
        self.call(Verb::Query, path, Some(body)).await
    }

    async fn post<T: DeserializeOwned>(
        &self,
        permit: &Permit<'_>,
        path: &[&str],
        body: Value,
    ) -> Result<T, Error> {
        self.call(Verb::Post(permit), path, Some(body)).await
    }
}

/// Turns a 404 from the API itself into `None`.
pub fn if_found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    result.map(Some).or_else(|error| if error.is_api(404) { Ok(None) } else { Err(error) })
}
