//! Plays an IPAM provider.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::Result;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::Vsphere;
use super::kinds::{IP_ADDRESS, IP_ADDRESS_CLAIM};
use crate::capi::manifest;
use crate::harness::{Api, Object, merge};

/// Reserved for documentation, and never dialled.
const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// A pool of addresses. It has no object, since an infrastructure provider never reads one.
pub struct IpPool {
    api: Api,
    name: String,
    serving: JoinSet<()>,
}

impl Vsphere {
    /// A pool that binds no claim until it is told to.
    pub fn ip_pool(&self, name: &str) -> IpPool {
        IpPool { api: self.api.clone(), name: name.to_owned(), serving: JoinSet::new() }
    }
}

impl IpPool {
    /// An entry for a device's `addressesFromPools`.
    pub fn reference(&self) -> Value {
        json!({"apiGroup": "ipam.cluster.x-k8s.io", "kind": "InClusterIPPool", "name": self.name})
    }

    /// Until it is dropped, binds its claims to 192.0.2.10/24 and upwards, with the gateway 192.0.2.1.
    pub fn serving(mut self) -> Self {
        let (api, name, mut claims) = (self.api.clone(), self.name.clone(), self.api.watch(IP_ADDRESS_CLAIM));
        self.serving.spawn(async move {
            let (mut bound, mut hosts) = (BTreeSet::new(), 10..255);
            while let Some(claim) = claims.next().await {
                if claim.text("/spec/poolRef/name") == name
                    && bound.insert(claim.text("/metadata/uid").to_owned())
                {
                    let Some(host) = hosts.next() else { return };
                    let address =
                        json!({"address": Ipv4Addr::new(192, 0, 2, host), "prefix": 24, "gateway": GATEWAY});
                    // The claim may be gone already. Otherwise this explains the wait that fails.
                    if let Err(error) = bind(&api, &claim, address).await {
                        eprintln!("--- The pool {name} could not bind {}: {error:#}", claim.name());
                    }
                }
            }
        });
        self
    }

    /// Waits for a claim, and binds it to an IPAddress with this `address`, `prefix` and `gateway`.
    pub async fn bind(&self, claim: &str, address: Value) -> Result<()> {
        let is_ours = |claim: &Object| claim["spec"]["poolRef"] == self.reference();
        let claim = self.api.object(IP_ADDRESS_CLAIM, claim).until("names the pool", is_ours).await?;
        bind(&self.api, &claim, address).await
    }
}

async fn bind(api: &Api, claim: &Object, mut spec: Value) -> Result<()> {
    merge(&mut spec, json!({"claimRef": {"name": claim.name()}, "poolRef": claim["spec"]["poolRef"]}));
    let mut address = manifest(IP_ADDRESS, claim.name(), &spec);
    address["metadata"]["ownerReferences"] = json!([claim.as_controller()]);
    api.apply(address).await?;
    let bound = json!({"addressRef": {"name": claim.name()}});
    api.object(IP_ADDRESS_CLAIM, claim.name()).patch_status(bound).await.map(drop)
}
